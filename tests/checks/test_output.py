import pytest

from sparkctl.checks.probes import language
from tests.checks.bench import only, only_probes, standing, verdict_of
from tests.support import standin
from tests.support.standin.patchsets import ENGINE, SAMPLER

OUTPUT = only_probes(*language.PROBES)
SERVING = "vllm/entrypoints/serving.py"


def test_garbled_text_with_health_at_200_fails(server, stock_baseline):
    server.patch(standin.GARBAGE).serve()
    for baseline in (stock_baseline, None):
        verdict = verdict_of(server, OUTPUT, baseline)
        assert standing(verdict) == "fail"
        assert verdict.summary.startswith("nonsense: ")


FAULTS = {
    "break top_k or top_p": (SAMPLER, "return ranked[:top_k]", "return ranked"),
    "always picks the likeliest": (SAMPLER, "if temperature == 0:", "if True:"),
    "run on past": (ENGINE, "ended = token == END and", "ended = False and"),
    "strays from prefill": (ENGINE, "forward(text), self", "forward(text[:-1]), self"),
    "the same tokens now read": (SERVING, ".decode(errors", ".upper().decode(errors"),
    "malformed answer": (ENGINE, '"logprob": logprob,', '"logprob": float("nan"),'),
}


@pytest.mark.slow
@pytest.mark.parametrize("said", FAULTS)
def test_subtle_faults_fail(server, stock_baseline, said):
    server.patch(standin.edit("fault", *FAULTS[said])).serve()
    verdict = verdict_of(server, OUTPUT, stock_baseline)
    assert standing(verdict) == "fail"
    assert said in verdict.summary


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--load-format=dummy", "--max-model-len=256"])
def test_an_unusual_server_is_not_taken_for_a_broken_one(server, flag):
    assert standing(verdict_of(server.serve(flag), only("output"))) == "pass"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "sampling", "expected"),
    [("cuda", True, "fail"), ("cpu", True, "pass"), ("cuda", False, "pass")],
)
def test_sampling_is_left_out_where_it_would_crash_the_engine(
    server, stock_baseline, device, sampling, expected
):
    server.patch(standin.edit("device", ENGINE, "with config:", f"with device_config={device},"))
    server.patch(standin.edit("fault", *FAULTS["break top_k or top_p"]))
    server.serve("--speculative-config=ngram")
    verdict = verdict_of(
        server, only_probes("output.sense", *["output.sampling"] * sampling), stock_baseline
    )
    assert standing(verdict) == expected


def test_a_playbooks_own_prompts_must_get_their_answers(server, stock_baseline):
    def asking(expect):
        return only_probes(
            "output.prompts", output={"prompts": [{"prompt": "one two one t", "expect": expect}]}
        )

    server.serve()
    assert standing(verdict_of(server, asking("^wo"), stock_baseline)) == "pass"
    verdict = verdict_of(server, asking("^hree"), stock_baseline)
    assert standing(verdict) == "fail"
    assert "'one two one t' got 'wo one" in verdict.summary

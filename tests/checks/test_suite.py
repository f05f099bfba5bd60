import itertools
import json
import time
from pathlib import Path

import pytest

from sparkctl import checks
from sparkctl.agent.messages import HttpReply
from sparkctl.checks import (
    ChecksConfig,
    Evidence,
    Expectation,
    await_health,
    judge,
    measure_baseline,
)
from sparkctl.errors import Refused
from tests.checks import bench, traffic
from tests.checks.bench import (
    Intercepted,
    blocking,
    only,
    only_probes,
    probes_of,
    standing,
    verdict_of,
)
from tests.support import standin
from tests.support.standin.patchsets import ENGINE

PATIENT = ChecksConfig(performance=bench.PATIENT)


def standings(judgement):
    return {verdict.check: standing(verdict) for verdict in judgement.verdicts}


def test_a_server_with_a_key_passes_against_its_stored_evidence(server):
    server.api_key = "key"
    first = judge(server.serve("--api-key=key"), PATIENT, [], None)
    assert all("no baseline" in verdict.summary for verdict in first.verdicts[:3])
    stored = Evidence.load(json.loads(json.dumps(first.evidence.model_dump(mode="json"))))
    assert stored == first.evidence
    second = judge(server, PATIENT, [], stored)
    assert second.passed
    assert standings(second) == {
        "prefix_cache": "pass",
        "output": "pass",
        "performance": "pass",
        "logs": "skipped",
    }
    rows = [row for verdict in second.verdicts for row in verdict.rows]
    assert [row.name for row in rows if row.before and row.after] == [
        "prefix cache hits",
        "loss on a fixed text",
        "KV capacity",
        "time to first token",
        "decode rate",
        "sampled decode rate",
        "throughput",
        "sampled throughput",
        "long prefill rate",
        "long decode rate",
        "resident memory",
    ]
    assert second.evidence.long_context.prompt_tokens > 30_000


def test_an_embedding_server_is_checked_by_its_embeddings(server):
    server.serve("--runner=pooling")
    assert "finished an embedding" in await_health(server, PATIENT, replaces=None).summary
    baseline = measure_baseline(server, PATIENT)
    assert set(standings(judge(server, PATIENT, [], baseline)).values()) == {"pass", "skipped"}
    server.serve("--runner=pooling", GARBLE=1)
    assert standings(judge(server, PATIENT, [], baseline))["output"] == "fail"


def test_every_check_runs_after_a_failure_and_one_can_be_accepted(server, stock_baseline):
    server.serve(CACHE="none", GARBLE=1)
    seen = []
    judgement = judge(
        server, PATIENT, [], stock_baseline, accept=["prefix_cache"], on_verdict=seen.append
    )
    assert not judgement.passed
    assert tuple(seen) == judgement.verdicts
    assert [*map(standing, seen)] == ["fail, warning", "fail", "pass", "skipped"]


@pytest.mark.slow
def test_an_engine_that_dies_meanwhile_cant_be_accepted(server):
    server.patch(
        standin.edit("dies", ENGINE, "if envs.FREEZE:", 'if "top_k" in request and 1 / 0:')
    )
    judgement = judge(server.serve(), only("output"), [], None, accept=["output", "health"])
    assert standings(judgement) == {"output": "skipped", "health": "fail"}
    assert "ZeroDivisionError" in judgement.verdicts[-1].summary


def test_nor_can_one_that_freezes(server):
    frozen = False

    def freeze_on_sampling(path, body):
        nonlocal frozen
        frozen |= "top_k" in body
        return HttpReply(0, error="no answer within 300 s") if frozen and body else None

    freezing = Intercepted(server.serve(), freeze_on_sampling)
    judgement = judge(freezing, only("output"), [], None, accept=["output", "health"])
    assert standings(judgement) == {"output": "skipped", "health": "fail"}
    assert "frozen" in judgement.verdicts[-1].hint


def rejecting(server, status):
    """Answers the cache's probes with an error."""
    reply = HttpReply(status, b"not like that")
    return Intercepted(server, lambda _, body: isinstance(body.get("prompt"), list) and reply)


def test_a_probe_that_the_server_rejects_is_never_a_silent_skip(server, stock_baseline):
    config, rejects = only("prefix_cache"), rejecting(server.serve(), 400)
    with pytest.raises(
        Refused, match=r"(?s)not like that.*prefix_cache: false.*--accept prefix_cache"
    ):
        measure_baseline(rejects, config)
    accepted = measure_baseline(rejects, config, accept=["prefix_cache"])
    assert standing(verdict_of(rejects, config, accepted)) == "inconclusive"
    assert (
        standing(verdict_of(rejects, config, accepted, accept=["prefix_cache"]))
        == "inconclusive, warning"
    )
    assert standing(verdict_of(rejects, config, stock_baseline)) == "fail"


def test_a_server_error_on_the_baseline_is_left_for_the_release_to_mend(server):
    config, broken = only("prefix_cache"), rejecting(server.serve(), 500)
    baseline = measure_baseline(broken, config)
    assert standing(verdict_of(broken, config, baseline)) == "fail"
    assert standing(verdict_of(server, config, baseline)) == "pass"


def test_a_front_end_that_takes_no_list_of_prompts_hides_no_dead_cache(server):
    def one_prompt(_, body):
        prompt = body.get("prompt")
        return isinstance(prompt, list) and not isinstance(prompt[0], int) and HttpReply(400)

    config = ChecksConfig(performance=False)
    baseline = measure_baseline(Intercepted(server.serve(), one_prompt), config)
    assert baseline.output.own_scores
    crowded = traffic.WithTraffic(
        Intercepted(server.serve(CACHE="none"), one_prompt), traffic.missing
    )
    assert blocking(*judge(crowded, config, [], baseline).verdicts).keys() == {"prefix_cache"}


def test_a_probe_that_kills_the_old_server_keeps_what_was_measured(server):
    server.patch(
        standin.edit("dies", ENGINE, "if envs.FREEZE:", 'if "top_k" in request and 1 / 0:')
    )
    baseline = measure_baseline(server.serve(), PATIENT)
    assert baseline.prefix_cache
    assert "ZeroDivisionError" in baseline.breakdown.summary


def test_a_queue_that_is_often_full_fails_no_check(server):
    turns = itertools.cycle([HttpReply(503, b"busy"), HttpReply(503, b"busy"), None])
    crowded = Intercepted(server.serve(), lambda _, body: "max_tokens" in body and next(turns))
    asking = {"prompts": [{"prompt": "one two one t", "expect": "^wo"}]}
    config = only_probes("output.stop", output=asking, logs=True, concurrency=1)
    expectations = [Expectation("fix", [{"prompt": "Hi"}], ["engine ready"])]
    assert standing(await_health(crowded, config, replaces=None)) == "pass"
    assert standings(judge(crowded, config, expectations, None)) == {
        "output": "pass",
        "logs": "pass",
    }


def test_a_server_that_only_pools_is_exercised_there_and_meets_no_floor(server):
    inputs = []

    def pool(path, body):
        if path == "/pooling":
            inputs.append(body["input"])
            return HttpReply(200, b"{}")
        return HttpReply(404) if path == "/v1/embeddings" else None

    pooling = Intercepted(server.serve("--runner=pooling"), pool)
    expectation = Expectation("fix", [{"prompt": "Hi"}, {"input": "Pool me"}], ["engine ready"])
    assert standing(verdict_of(pooling, only("logs"), None, [expectation])) == "pass"
    assert "Pool me" in inputs
    assert standing(verdict_of(pooling, only("prefix_cache"))) == "skipped"
    assert standing(verdict_of(pooling, only("prefix_cache", {"min_hit_ratio": 0.9}))) == "fail"


def test_broken_metrics_fail_the_cache_check_and_not_health(server, stock_baseline):
    broken = Intercepted(server.serve(), lambda path, _: path == "/metrics" and HttpReply(500))
    config = only("prefix_cache")
    assert standing(await_health(broken, config, replaces={})) == "pass"
    assert standing(verdict_of(broken, config, stock_baseline)) == "fail"


def test_another_models_evidence_is_no_baseline(server, stock_baseline):
    other = stock_baseline.model_copy(update={"model": "another"})
    verdict = verdict_of(server.serve(), only("prefix_cache"), other)
    assert "no baseline" in verdict.summary


@pytest.mark.parametrize("stored", [None, "text", {"format": 2}, {"output": {"continuations": 1}}])
def test_unreadable_evidence_is_no_baseline(stored):
    assert Evidence.load(stored) is None


def test_checks_that_are_off_make_no_request():
    off = ChecksConfig.model_validate(False)
    assert await_health(None, off, replaces={}).outcome == "skipped"
    assert measure_baseline(None, off) is None
    assert judge(None, off, [], None).verdicts == ()


def test_the_evidence_of_an_earlier_sparkctl_is_still_a_baseline(server):
    stored = Evidence.load(json.loads(Path(__file__).with_name("evidence-1.json").read_text()))
    sound = checks.verify(server.serve(), PATIENT, [], stored, full=True)
    assert sound.passed
    assert probes_of(*sound.verdicts)["output.loss"].numbers["baseline_loss"]
    worse = checks.verify(server.serve(CACHE="half", KV_BLOCKS=2048), PATIENT, [], stored)
    assert blocking(*worse.verdicts).keys() == {"prefix_cache", "performance.capacity"}


def test_verify_fails_for_what_was_not_accepted_and_for_what_got_worse(server):
    config = only("prefix_cache")
    baseline = measure_baseline(server.serve(), config)
    accepted = judge(server.serve(CACHE="half"), config, [], baseline, accept=["prefix_cache"])
    as_before = judge(server, config, [], measure_baseline(server, config))
    assert accepted.passed
    assert as_before.passed
    assert checks.verify(server, config, [], accepted.evidence).passed
    assert not checks.verify(server, config, [], as_before.evidence).passed
    later = judge(server, config, [], as_before.evidence, accept=["prefix_cache"])
    assert checks.verify(server, config, [], later.evidence).passed
    assert not checks.verify(server.serve(CACHE="none"), config, [], accepted.evidence).passed


def test_plain_verify_sends_nothing_heavy(server, stock_baseline):
    bodies = []
    watched = Intercepted(server.serve(), lambda _, body: bodies.append(body))
    assert checks.verify(watched, PATIENT, [], stock_baseline).passed
    assert max(len(body.get("prompt", "")) for body in bodies) <= 2048
    assert sum(body.get("max_tokens", 0) for body in bodies if "prompt" in body) < 1500


def test_only_limits_the_run(server, stock_baseline):
    server.serve(CACHE="none", GARBLE=1)
    [verdict] = judge(server, PATIENT, [], stock_baseline, only=["output.sense"]).verdicts
    assert [*probes_of(verdict)] == [*blocking(verdict)] == ["output.sense"]


def test_what_the_budget_has_no_time_for_is_listed_and_blocks_nothing(server):
    def stall_long_prompts(_, body):
        late = HttpReply(0, error="no answer", late=True)
        return len(body.get("prompt", "")) > 10_000 and late

    slow = Intercepted(server.serve(), stall_long_prompts)
    config = only_probes("output.stop", "output.long_context")
    verdict = verdict_of(slow, config, measure_baseline(slow, config))
    assert standing(verdict) == "pass"
    assert verdict.summary == "passed: stop; no time for: long_context"


def test_no_request_is_given_more_time_than_the_budget_has_left(server):
    class Timed(Intercepted):
        def replay(self, calls, *, timeout, **options):
            ends.append(time.monotonic() + timeout)
            return super().replay(calls, timeout=timeout, **options)

        def progress(self, text):
            began.extend([time.monotonic()] * text.startswith("probing"))

    began, ends = [], []
    config = ChecksConfig(budget=2, performance=bench.PATIENT, health={"request_timeout": 1000})
    checks.measure(Timed(server.serve(TOKEN_SECONDS=0.01), lambda *_: None), config)
    probing = [end - began[0] for end in ends if end - began[0] < 500]
    assert len(began) == 7
    assert 0 < max(probing) < 2.5

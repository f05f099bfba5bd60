import json

import pytest

from sparkctl.agent.messages import HttpReply
from sparkctl.checks import ChecksConfig, Evidence, await_health, judge, measure_baseline
from tests.checks.bench import only, standing, verdict_of
from tests.support import standin
from tests.support.standin.patchsets import ENGINE

# No test judges a timing that it has not set itself.
PATIENT = ChecksConfig(performance={"max_slowdown": 1e6})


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
    assert [row.name for row in second.rows if row.before and row.after] == [
        "prefix cache hits",
        "loss on a fixed text",
        "KV capacity",
        "time to first token",
        "decode rate",
    ]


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
@pytest.mark.parametrize(
    ("trouble", "said"), [("1 / 0", "ZeroDivisionError"), ("time.sleep(3600)", "no answer")]
)
def test_an_engine_that_breaks_down_meanwhile_cant_be_accepted(server, trouble, said):
    on_sampling = f'if request.get("top_k") and {trouble}:'
    server.patch(standin.edit("trouble", ENGINE, "if envs.FREEZE:", on_sampling)).serve()
    config = only("output", health={"request_timeout": 3})
    judgement = judge(server, config, [], None, accept=["output", "health"])
    assert standings(judgement) == {"output": "fail, warning", "health": "fail"}
    assert said in judgement.verdicts[-1].summary


class Rejecting:
    """Answers the first few cache probes with an error."""

    def __init__(self, server, status, times):
        self._server = server
        self._status = status
        self.left = times

    def __getattr__(self, name):
        return getattr(self._server, name)

    def http(self, path, body=None, *, timeout):
        if self.left and isinstance((body or {}).get("prompt"), list):
            self.left -= 1
            return HttpReply(self._status, b"try later")
        return self._server.http(path, body, timeout=timeout)

    def sleep(self, seconds):
        pass


def test_inconclusive_is_tried_three_times_and_lands_only_if_it_was_so_before(server):
    config = only("prefix_cache")
    sound = measure_baseline(server.serve(), config)
    unclear = measure_baseline(Rejecting(server, 429, 3), config)
    assert standing(verdict_of(Rejecting(server, 429, 2), config, sound)) == "pass"
    busy = Rejecting(server, 429, 100)
    assert standing(verdict_of(busy, config, sound)) == "inconclusive"
    assert busy.left == 97
    assert standing(verdict_of(busy, config, None)) == "inconclusive"
    assert standing(verdict_of(busy, config, unclear)) == "inconclusive, warning"
    broken = Rejecting(server, 500, 100)
    assert standing(verdict_of(broken, config, unclear)) == "fail"
    assert standing(verdict_of(broken, config, measure_baseline(broken, config))) == "fail, warning"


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

import itertools
import json
import math
import subprocess
import sys

import pytest

from sparkctl.agent.messages import HttpReply
from sparkctl.checks import (
    ChecksConfig,
    Evidence,
    Expectation,
    await_health,
    judge,
    measure_baseline,
)
from tests.checks.bench import Intercepted, only, standing, verdict_of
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
    rows = [row for verdict in second.verdicts for row in verdict.rows]
    assert [row.name for row in rows if row.before and row.after] == [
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
def test_an_engine_that_dies_meanwhile_cant_be_accepted(server):
    server.patch(
        standin.edit("dies", ENGINE, "if envs.FREEZE:", 'if "top_k" in request and 1 / 0:')
    )
    judgement = judge(server.serve(), only("output"), [], None, accept=["output", "health"])
    assert standings(judgement) == {"output": "fail, warning", "health": "fail"}
    assert "ZeroDivisionError" in judgement.verdicts[-1].summary


def test_nor_can_one_that_freezes(server):
    frozen = False

    def freeze_on_sampling(path, body):
        nonlocal frozen
        frozen |= "top_k" in body
        return HttpReply(0, error="no answer within 300 s") if frozen and body else None

    freezing = Intercepted(server.serve(), freeze_on_sampling)
    judgement = judge(freezing, only("output"), [], None, accept=["output", "health"])
    assert standings(judgement) == {"output": "fail, warning", "health": "fail"}
    assert "frozen" in judgement.verdicts[-1].hint


def rejecting(server, status, attempts=math.inf):
    """Answers the cache probes of the first attempts with an error. Each has a new prompt."""
    rejected = []

    def reject(path, body):
        prompt = body.get("prompt")
        if isinstance(prompt, list) and prompt not in rejected and len(rejected) < attempts:
            rejected.append(prompt)
        return HttpReply(status, b"try later") if prompt in rejected else None

    return Intercepted(server, reject)


def test_inconclusive_is_tried_three_times_and_lands_only_if_it_was_so_before(server):
    config = only("prefix_cache")
    sound = measure_baseline(server.serve(), config)
    busy, broken = rejecting(server, 429), rejecting(server, 500)
    unclear = measure_baseline(busy, config)
    assert standing(verdict_of(rejecting(server, 429, 2), config, sound)) == "pass"
    assert standing(verdict_of(rejecting(server, 429, 3), config, sound)) == "inconclusive"
    assert standing(verdict_of(busy, config, None)) == "inconclusive"
    assert standing(verdict_of(busy, config, unclear)) == "inconclusive, warning"
    blurred = sound.model_copy(update={"verdicts": unclear.verdicts})
    assert standing(verdict_of(busy, config, blurred)) == "inconclusive, warning"
    assert standing(verdict_of(broken, config, unclear)) == "fail"


def test_a_queue_that_is_often_full_fails_no_check(server):
    turns = itertools.cycle([HttpReply(503, b"busy"), HttpReply(503, b"busy"), None])
    crowded = Intercepted(server.serve(), lambda path, body: next(turns) if body else None)
    config = only("output", {"prompts": [{"prompt": "one two one t", "expect": "^wo"}]}, logs=True)
    expectations = [Expectation("fix", [{"prompt": "Hi"}], ["engine ready"])]
    assert standing(await_health(crowded, config, replaces=None)) == "pass"
    assert standings(judge(crowded, config, expectations, None)) == {
        "output": "pass",
        "logs": "pass",
    }


@pytest.mark.parametrize(("status", "without"), [(500, "fail, warning"), (400, "skipped")])
def test_a_floor_is_not_met_by_probes_that_fail_as_before(server, status, without):
    plain, floor = only("prefix_cache"), only("prefix_cache", {"min_hit_ratio": 0.9})
    broken = rejecting(server.serve(), status)
    baseline = measure_baseline(broken, plain)
    assert standing(verdict_of(broken, plain, baseline)) == without
    assert standing(verdict_of(broken, floor, baseline)) == "fail"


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


def test_broken_metrics_are_blamed_only_on_the_release_that_broke_them(server, stock_baseline):
    broken = Intercepted(server.serve(), lambda path, _: path == "/metrics" and HttpReply(500))
    config = only("prefix_cache")
    assert standing(await_health(broken, config, replaces={})) == "pass"
    assert standing(verdict_of(broken, config, measure_baseline(broken, config))) == "fail, warning"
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


def test_checks_that_are_off_load_no_probe():
    code = (
        "import sys; from sparkctl.checks import ChecksConfig, await_health, preflight\n"
        "off = ChecksConfig(enabled=False)\n"
        "preflight(None, off), await_health(None, off, replaces={}), print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "sparkctl.checks.health" in loaded
    assert not loaded & {"sparkctl.checks.replies", "sparkctl.checks.probes", "prometheus_client"}

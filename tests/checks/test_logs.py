import pytest

from sparkctl.checks import Expectation, logs
from tests.checks.bench import only, standing, verdict_of
from tests.support import standin

LOGS = only("logs", {"timeout": 0.01})
FIX = Expectation("fix", confirm=["engaged"], forbid=["falling back"])
ENGAGED = {"engaged": "(EngineCore pid=1) INFO 12-25 08:00:00 [x.py:1] fix engaged"}


@pytest.mark.parametrize(
    ("expectations", "found", "expected", "summary"),
    [
        ([FIX], ENGAGED, "pass", "fix engaged"),
        ([FIX], {}, "fail", "fix: no line of this start matches 'engaged'"),
        ([FIX], ENGAGED | {"falling back": "no\x07"}, "fail", "fix: the log has 'no\\x07'"),
        ([Expectation("waived", forbid=["x"])], {}, "pass", "nothing forbidden was logged"),
        ([Expectation("silent")], {}, "skipped", "no patch set names a line to look for"),
    ],
)
def test_verdict(expectations, found, expected, summary):
    verdict = logs.judge(expectations, found)
    assert (standing(verdict), verdict.summary) == (expected, summary)


def test_a_long_line_is_not_cut_inside_a_word_that_may_be_a_key():
    verdict = logs.judge([FIX], {"engaged": "fix engaged" + " with" * 28 + " sk-0123-456789"})
    assert verdict.summary.endswith(" with...")


def test_a_missing_confirmation_shows_how_to_waive_it():
    assert "patchsets: [{name: fix, confirm: false}]" in logs.judge([FIX], {}).hint


def test_the_exercise_comes_first_and_an_earlier_start_confirms_nothing(server):
    patch = standin.ON_REQUEST
    exercised = Expectation("fix", patch["exercise"], patch["confirm"])
    server.patch(patch).serve()
    assert standing(verdict_of(server, LOGS, None, [exercised])) == "pass"
    server.serve()
    idle = Expectation("fix", confirm=patch["confirm"])
    assert standing(verdict_of(server, LOGS, None, [idle])) == "fail"


def test_a_line_is_found_through_colour_codes_and_rotation(server):
    server.serve()
    log = (server.folder / "service/logs/latest").resolve()
    log.rename(f"{log}.1")
    log.touch()
    expectation = Expectation("fix", confirm=[r"^\(EngineCore pid=\d+\) INFO .* engine ready$"])
    assert verdict_of(server, LOGS, None, [expectation]).summary == "fix: engine ready"


def test_a_rejected_exercise_fails_and_a_logged_key_is_not_shown(server):
    server.api_key = "s3cret-key"
    server.serve("--api-key=s3cret-key")
    rejected = Expectation("fix", [{"prompt": "Hi", "top_k": "many"}])
    assert "fix: its exercise failed" in verdict_of(server, LOGS, None, [rejected]).summary
    verdict = verdict_of(server, LOGS, None, [Expectation("fix", confirm=["api_key"])])
    assert "'api_key': <redacted>" in verdict.summary
    assert "s3cret" not in verdict.model_dump_json()


def test_a_confirmation_outlives_the_log_but_a_forbidden_line_still_counts(server):
    server.serve()
    gone = Expectation("fix", confirm=["logged long ago"])
    assert standing(verdict_of(server, LOGS, None, [gone])) == "fail"
    verdict = verdict_of(server, LOGS, None, [gone], confirmed=["fix"])
    assert (standing(verdict), verdict.summary) == ("pass", "fix: confirmed at the commit")
    forbidding = Expectation("fix", confirm=["logged long ago"], forbid=["engine ready"])
    assert standing(verdict_of(server, LOGS, None, [forbidding], confirmed=["fix"])) == "fail"

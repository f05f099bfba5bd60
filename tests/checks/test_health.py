import itertools
import os
import signal
import threading

import pytest

from sparkctl.agent.messages import HttpReply, ServiceStatus
from sparkctl.checks import ChecksConfig, await_health, drain, judge, measure_baseline, preflight
from sparkctl.errors import Refused
from tests.checks.bench import Intercepted, only
from tests.checks.local_server import Replaying
from tests.support import standin
from tests.support.standin.patchsets import ENGINE

DEFAULTS = ChecksConfig()


def health_of_a_start(server, config=DEFAULTS, **env):
    return await_health(server, config, replaces=server.launch(server.command(), env))


def test_a_crash_at_the_start_shows_the_engines_own_exception(server):
    verdict = health_of_a_start(server.patch(standin.CRASH))
    assert verdict.blocking
    assert verdict.summary.startswith("the server exited: AttributeError: ")


def test_a_frozen_engine_fails_though_it_lists_its_models(server):
    server.launch(server.command(), {"STANDIN_FREEZE": "1"})
    await_health(server, ChecksConfig(health=False), replaces={})
    assert server.http("/v1/models", timeout=60).status == 200
    hasty = ChecksConfig(health={"request_timeout": 0.3})
    verdict = await_health(server, hasty, replaces=None)
    assert verdict.blocking
    assert "no answer within 0.3 s" in verdict.summary
    assert "frozen" in verdict.hint
    assert measure_baseline(server, hasty) is None


@pytest.mark.slow
def test_an_engine_that_dies_on_its_first_request_fails_with_the_cause(server):
    server.patch(standin.edit("dies", ENGINE, "if envs.FREEZE:", "if request['nothing']:"))
    verdict = health_of_a_start(server)
    assert verdict.blocking
    assert verdict.summary.endswith("KeyError: 'nothing'")


def test_a_start_that_outlasts_the_timeout_fails(server):
    config = ChecksConfig(health={"timeout": 0.1})
    verdict = health_of_a_start(server, config, STANDIN_START_SECONDS="600")
    assert verdict.summary.startswith("/health did not answer within 0.1 s")


@pytest.mark.slow
def test_a_server_that_was_killed_is_down_and_has_no_baseline(server):
    os.killpg(os.getpgid(standin.loaded(server.serve().port)["pid"]), signal.SIGKILL)
    assert await_health(server, DEFAULTS, replaces=None).blocking
    assert measure_baseline(server, DEFAULTS) is None
    assert drain(server, 60) == 0
    preflight(server, DEFAULTS)


def test_a_wrong_key_or_url_is_refused_before_anything_stops(server):
    server.api_key = "right-key"
    preflight(server.serve("--api-key=right-key"), DEFAULTS)
    for key in (None, "wrong-key"):
        server.api_key = key
        with pytest.raises(Refused, match=r"(?s)401.*vllm_api_key"):
            preflight(server, DEFAULTS)
    server.api_key = "right-key"
    server.url += "/v1"
    with pytest.raises(Refused, match="without /v1"):
        preflight(server, DEFAULTS)


class Scripted(Replaying):
    """Ranks that go through the given statuses, on a clock that only waiting moves."""

    def __init__(self, statuses, *, answers=True, process_started_at=1000):
        self.statuses = statuses
        self.answers = answers
        self.pages = {"/metrics": f"process_start_time_seconds {process_started_at}\n".encode()}
        self.clock = 0

    def status(self):
        return self.statuses(self.clock)

    def http(self, path, body=None, *, timeout):
        return HttpReply(200, self.pages.get(path, b"")) if self.answers else HttpReply(0)

    def log_tail(self, lines):
        return {"worker": ["torch.OutOfMemoryError: CUDA out of memory"]}

    def monotonic(self):
        return self.clock

    def sleep(self, seconds):
        self.clock += seconds

    def progress(self, text):
        pass


NEW = ServiceStatus(True, start_id="new", started_at=1000)


@pytest.mark.parametrize(
    ("status", "process_started_at", "said"),
    [
        (ServiceStatus(True, start_id="old"), 1000, "still the process from before"),
        (ServiceStatus(True, start_id="new", foreign="pid 7"), 1000, "has the port: pid 7"),
        (ServiceStatus(True, start_id="new", restarts=1), 1000, "restart policy"),
        (NEW, 400, "600 s older than this start"),
    ],
)
def test_an_answer_counts_only_from_the_new_process(status, process_started_at, said):
    server = Scripted(lambda _: {"head": status}, process_started_at=process_started_at)
    verdict = await_health(server, DEFAULTS, replaces={"head": "old"})
    assert verdict.blocking
    assert said in verdict.summary


def test_any_ranks_exit_is_seen_within_two_seconds(monkeypatch):
    def statuses(clock):
        return {"head": NEW, "worker": NEW if clock < 600 else ServiceStatus(False)}

    server = Scripted(statuses, answers=False)
    monkeypatch.setattr("sparkctl.checks.health.time", server)
    verdict = await_health(server, DEFAULTS, replaces={})
    assert verdict.summary.startswith("the server on worker exited: torch.OutOfMemoryError")
    assert 600 <= server.clock < 601


class HeldUp(Intercepted):
    """Two ranks, whose first completion waits until it is `let_go`. `worker` is asked meanwhile."""

    def __init__(self, worker):
        scripted = Scripted(self._statuses)
        scripted.pages["/v1/models"] = b'{"data": [{"id": "model"}]}'
        scripted.pages["/v1/completions"] = b'{"choices": [{"text": "Hi"}]}'
        super().__init__(scripted, self._hold)
        self.let_go = threading.Event()
        self._worker = worker
        self._holding = False

    def _hold(self, path, body):
        if body:
            self._holding = True
            self.let_go.wait()
            self._holding = False

    def _statuses(self, clock):
        return {"head": NEW, "worker": self._worker(self) if self._holding else NEW}


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr("sparkctl.checks.watch._LOOK_EVERY", 0.001)


@pytest.mark.parametrize(
    "check",
    [
        lambda server: await_health(server, DEFAULTS, replaces={}),
        lambda server: judge(server, only("output"), [], None).verdicts[-1],
    ],
    ids=["health", "later"],
)
def test_a_workers_exit_is_seen_while_a_request_hangs(eager, check):
    server = HeldUp(lambda _: ServiceStatus(False))
    verdict = check(server)
    server.let_go.set()
    assert verdict.blocking
    assert verdict.summary.startswith("the server on worker exited: torch.OutOfMemoryError")


def test_a_slow_request_outlasts_looks_that_find_nothing(eager):
    looks = itertools.count()

    def worker(server):
        if next(looks) == 3:
            server.let_go.set()
        return NEW

    assert await_health(HeldUp(worker), DEFAULTS, replaces={}).outcome == "pass"

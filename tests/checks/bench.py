"""A stand-in to run checks on, and short ways to say which and what came of it."""

import shutil
from dataclasses import replace

from sparkctl.checks import ChecksConfig, judge
from sparkctl.checks.config import PROBE_NAMES
from tests.checks.local_server import LocalServer, Replaying
from tests.support import standin

COMPARED = ("prefix_cache", "output", "performance")
SWITCHES = set(PROBE_NAMES) - {"output.prompts", "performance.min_speedup"}
ABLE = ("--enable-auto-tool-choice", "--reasoning-parser=any", "--limit-mm-per-prompt=1")
# No test judges a timing that it has not set itself.
PATIENT = {"max_slowdown": 1e6, "samples": 2}


def only(check, settings=True, **more):
    """A playbook's `checks:` with one of those that take many requests."""
    written = {**dict.fromkeys(("logs", *COMPARED), False), check: settings, **more}
    return ChecksConfig.model_validate(written)


class StandinServer(LocalServer):
    def __init__(self, folder):
        self.port = standin.free_port()
        self.install = standin.install(folder / "venv")
        super().__init__(folder, f"http://127.0.0.1:{self.port}")

    def command(self, *flags):
        return self.install.command(self.port, *flags)

    def serve(self, *flags, **env):
        """(Re)start it. `CACHE="half"` sets STANDIN_CACHE."""
        self.start(self.command(*flags), {f"STANDIN_{k}": str(v) for k, v in env.items()})
        return self

    def sleep(self, seconds):
        super().sleep(seconds / 10)

    def patch(self, patchset):
        for edit in patchset["edits"]:
            file = self.install.site_packages / edit["file"]
            text = file.read_text()
            assert text.count(edit["find"]) == 1
            file.write_text(text.replace(edit["find"], edit["replace"]))
            shutil.rmtree(file.with_name("__pycache__"), ignore_errors=True)
        return self


class Intercepted(Replaying):
    """A server whose requests `intercept(path, body)` may answer first. It never sleeps."""

    def __init__(self, server, intercept):
        self._server = server
        self._intercept = intercept

    def __getattr__(self, name):
        return getattr(self._server, name)

    def http(self, path, body=None, *, timeout):
        return self._intercept(path, body or {}) or self._server.http(path, body, timeout=timeout)

    def sleep(self, seconds):
        pass


class Clocked(Intercepted):
    """A stand-in whose tokens take exactly `step` seconds, whatever this machine is doing."""

    def __init__(self, server, step):
        super().__init__(server, lambda *_: None)
        self.step = step

    def replay(self, calls, **options):
        done = self._server.replay(calls, **options)
        replies = []
        for reply in done.replies:
            times = tuple(self.step * count for count in range(1, len(reply.line_times) + 1))
            replies.append(replace(reply, line_times=times, seconds=max(times, default=self.step)))
        return replace(done, replies=tuple(replies), reading=replace(done.reading, waited=0))


def switches(*names, **more):
    """A playbook's `checks:` with just those probes."""
    off = {name: False for name in SWITCHES if name not in names}
    unused = {check: False for check in COMPARED if not any(n.startswith(check) for n in names)}
    return {"logs": False, **unused, **off, **more}


def only_probes(*names, **more):
    return ChecksConfig.model_validate(switches(*names, **more))


def verdict_of(server, config, baseline=None, expectations=(), **options):
    [verdict] = judge(server, config, expectations, baseline, **options).verdicts
    return verdict


def probes_of(*verdicts):
    return {probe.check: probe for verdict in verdicts for probe in verdict.parts}


def blocking(*verdicts):
    """The summary of each probe that stands in the release's way."""
    return {name: each.summary for name, each in probes_of(*verdicts).items() if each.blocking}


def standing(verdict):
    """Its outcome, with "warning" for a failure that is let through."""
    return f"{verdict.outcome}, warning" if verdict.warning else verdict.outcome

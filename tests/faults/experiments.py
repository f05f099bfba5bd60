"""Rigs whose `failing` run is a `compare` or a `bisect`, of two starts and a restore."""

import shutil
from contextlib import contextmanager
from unittest.mock import patch

import yaml

from sparkctl import api, checks
from sparkctl.checks.verdict import failed, passed
from sparkctl.deploy import planning, recovery, saved
from sparkctl.deploy.server import UnitServer
from tests.faults import toy
from tests.faults.rig import Machine, Rig
from tests.support.standin import write_patchset


class _Guarded(Machine):
    def guarded_change(self, pending):
        """The first guard must do, since an agent can die before it posts the next."""
        return [*dict(pending.replaced), pending.change.id][0]


class _Experimenting(Rig):
    success = "unchanged"

    def __init__(self, folder, ranks=1):
        super().__init__(folder, ranks, kind=_Guarded)

    @contextmanager
    def wired(self):
        """The toy has no HTTP, so here the probes only look at what it has loaded."""

        def health(*_, **__):
            return (passed if all(self.serves()) else failed)("health", "it runs, or does not")

        def judge(*_, **__):
            verdict = (failed if "bravo" in self.serves() else passed)("output", "its mark")
            return checks.Judgement((verdict,), checks.Evidence())

        probes = {
            "await_health": health,
            "judge": judge,
            "measure": lambda *_, **__: checks.Evidence(),
        }
        with (
            super().wired(),
            patch.multiple(checks, **probes),
            patch.object(recovery, "await_health", health),
            patch.object(planning, "preflight", lambda *_: None),
            patch.multiple(UnitServer, answers=lambda _: all(self.serves()), version=lambda _: b""),
        ):
            yield self

    def roll_out(self, mark, *, failing=False):
        if not failing:
            return super().roll_out(mark)
        shutil.rmtree(self.project / saved.FOLDER, ignore_errors=True)
        return self.experiment(mark)


class Comparing(_Experimenting):
    def experiment(self, mark):
        toy.want(self.project, mark, confirm_timeout=600)
        (self.project / "playbooks/stock.yml").write_text(yaml.safe_dump([{"hosts": "all"}]))
        return api.compare(self.selection, playbooks=["site", "stock"])


class Bisecting(_Experimenting):
    def experiment(self, mark):
        toy.want(self.project, mark, confirm_timeout=600)
        idle = {"name": "idle", "version": "1.0.0", "files": {"vllm/idle.py": "idle.py"}}
        write_patchset(self.project, idle).joinpath("idle.py").write_text("IDLE = True\n")
        (play,) = yaml.safe_load((playbook := self.project / "playbooks/site.yml").read_text())
        playbook.write_text(yaml.safe_dump([play | {"patchsets": ["marks", "idle"]}]))
        report = api.bisect(self.selection)
        assert report.exit_code or report.culprits == ["patchsets.marks"], report.attempts
        return report

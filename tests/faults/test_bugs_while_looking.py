"""The commands that change nothing tell a bug in the agent from a host that refuses."""

import pytest
from typer.testing import CliRunner

from sparkctl.agent.errors import AgentError
from sparkctl.cli.app import app
from sparkctl.deploy import link
from sparkctl.doctor import diagnosis


@pytest.mark.parametrize("command", ["status", "history", "logs", "doctor"])
@pytest.mark.parametrize(("kind", "exit_code"), [(AgentError, 1), (ZeroDivisionError, 70)])
def test_the_exit_code_says_whose_fault_it_is(make_rig, monkeypatch, command, kind, exit_code):
    def fail():
        raise kind("no status here")

    with make_rig(2, clustered=False) as rig:
        monkeypatch.chdir(rig.project)
        monkeypatch.setattr(diagnosis, "open_pipe", link.open_pipe)
        monkeypatch.setattr(diagnosis, "Client", link.Client)
        rig.machines[1].server.status = fail
        ended = CliRunner().invoke(app, [command], catch_exceptions=False)
    assert ended.exit_code == exit_code
    assert "no status here" in ended.output
    assert "rank0" in ended.output

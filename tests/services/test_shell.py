import pytest

from sparkctl.agent import procfs, shell
from sparkctl.agent.errors import AgentError
from sparkctl.agent.messages import CommandResult
from tests.services.waiting import eventually


def test_both_streams_and_the_exit_code_come_back(monkeypatch):
    monkeypatch.setenv("OURS", "1")
    result = shell.run_shell('cat; echo "$OURS $ADDED"; echo err >&2; exit 4', 30, {"ADDED": "$2"})
    assert result == CommandResult(4, "1 $2\nerr\n")


def test_only_the_end_of_a_flood_is_kept():
    result = shell.run_shell("head -c 10000000 /dev/zero; echo end", 30)
    assert (result.exit_code, len(result.output)) == (0, shell.MAX_OUTPUT)
    assert result.output.endswith("end\n")


@pytest.mark.parametrize("rest", ["wait", "exec >&- 2>&-; wait", "yes"])
def test_running_out_of_time_kills_the_whole_group(tmp_path, rest):
    command = f"sleep 60 >&- 2>&- & echo $! >{tmp_path}/pid; {rest}"
    assert shell.run_shell(command, 0.3).exit_code is None
    eventually(lambda: not procfs.find(int((tmp_path / "pid").read_text())))


def test_what_is_left_in_the_background_lives_on_and_may_print(tmp_path):
    later = f"until [ -e {tmp_path}/go ]; do sleep 0.01; done; seq 99999 && touch {tmp_path}/done"
    assert shell.run_shell(f"({later}) & echo launched", 30) == CommandResult(0, "launched\n")
    (tmp_path / "go").touch()
    eventually((tmp_path / "done").exists)


def test_a_missing_program_is_named():
    result = shell.run(["no-such-program"], 30)
    assert result.exit_code == 127
    assert "no-such-program" in result.output


def test_closing_a_stream_kills_its_program():
    chunks = shell.stream(["sh", "-c", "echo $$; exec sleep 60"], 30)
    pid = int(next(chunks))
    chunks.close()
    assert procfs.find(pid) is None


@pytest.mark.parametrize(
    ("command", "timeout", "message"),
    [("echo why; exit 2", 30, "exit code 2: why"), ("sleep 60", 0.05, "did not finish")],
)
def test_a_stream_that_fails_raises(command, timeout, message):
    with pytest.raises(AgentError, match=message):
        list(shell.stream(["sh", "-c", command], timeout))

"""`commands`: a playbook's own commands, run on the host."""

from collections.abc import Sequence

from sparkctl.agent.redaction import redact_output
from sparkctl.checks.config import CommandCheck
from sparkctl.checks.server import Server
from sparkctl.checks.verdict import Verdict, failed, one_line, passed
from sparkctl.text import counted

CHECK = "commands"


def run(server: Server, commands: Sequence[CommandCheck]) -> Verdict:
    for number, command in enumerate(commands, start=1):
        shown = f"command {number}"  # Never the line itself, which may hold credentials.
        server.progress(f"running {shown}")
        result = server.run(command.run, timeout=command.timeout)
        if result.exit_code is None:
            return failed(CHECK, f"{shown} did not end within {command.timeout:g} s")
        if result.exit_code != 0:
            output = redact_output(result.output, command.run)
            last_line = one_line(output.strip().rpartition("\n")[2])
            summary = f"{shown} exited with {result.exit_code}: {last_line}".removesuffix(": ")
            return failed(CHECK, summary).showing({"exit_code": result.exit_code})
    return passed(CHECK, f"{counted(len(commands), 'command')} succeeded")

"""A play's `before_stop` and `after_commit`, which take a host out of service and bring it back.

The host notes that it owes the second before it runs the first. So whoever is there once it serves
again can pay: this controller, the guard, or the next run.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import durable, shell, wire
from .errors import AgentError
from .redaction import redact_output

HOOK_TIMEOUT = 600
_OWED = "rejoin.json"


@dataclass(frozen=True)
class Hooks:
    before_stop: tuple[str, ...]
    after_commit: tuple[str, ...]
    env: dict[str, str]
    load_timeout: float
    """How long a guard waits for the model."""


def leave(folder: Path, hooks: Hooks, release: str) -> None:
    if hooks.after_commit:
        durable.write(folder / _OWED, wire.dumps(hooks))
    _run("before_stop", hooks.before_stop, {**hooks.env, "SPARKCTL_RELEASE": release})


def rejoin(folder: Path, release: str, today: Hooks | None = None) -> None:
    """Today's commands go before the noted ones, which may be why it is still owed."""
    if is_owed(folder) and (hooks := today if today and today.after_commit else owed(folder)):
        _run("after_commit", hooks.after_commit, {**hooks.env, "SPARKCTL_RELEASE": release})
    durable.remove(folder / _OWED)


def is_owed(folder: Path) -> bool:
    return (folder / _OWED).exists()


def owed(folder: Path) -> Hooks | None:
    with suppress(FileNotFoundError, ValueError):
        hooks: Hooks = wire.decode(Hooks, json.loads((folder / _OWED).read_bytes()))
        return hooks
    return None


def _run(key: str, commands: Sequence[str], env: Mapping[str, str]) -> None:
    """A command can hold credentials, so an error gives only its number."""
    for number, command in enumerate(commands, start=1):
        done = shell.run_shell(command, HOOK_TIMEOUT, env)
        if done.exit_code != 0:
            how = "timed out" if done.exit_code is None else f"exited {done.exit_code}"
            output = redact_output(done.output, command)
            raise AgentError(f"{key}: hook {number} {how}\n{output[-2000:]}".strip())

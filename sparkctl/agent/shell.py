"""Runs other programs, always with a deadline and never with unbounded output."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Generator, Mapping, Sequence

from .errors import AgentError
from .messages import CommandResult

MAX_OUTPUT = 256 * 1024
_CHUNK = 64 * 1024
_POLL = 0.02


def run_shell(command: str, timeout: float, env: Mapping[str, str] | None = None) -> CommandResult:
    """Like `run`, for a line of shell."""
    return run(["/bin/sh", "-c", command], timeout, env)


def run(argv: Sequence[str], timeout: float, env: Mapping[str, str] | None = None) -> CommandResult:
    """Run a program with `env` added to ours, and keep the end of its stdout and stderr.

    What it leaves in the background lives on, unless it runs out of time: then its whole
    process group is killed. As in a shell, a program that can't be started gives 127.
    """
    try:
        child = _spawn(argv, env)
    except AgentError as error:
        return CommandResult(127, str(error))
    kept = bytearray()
    exit_code = None
    with contextlib.suppress(TimeoutError):
        for chunk in _output(child, timeout):
            kept += chunk
            del kept[:-MAX_OUTPUT]
        exit_code = child.returncode
    return CommandResult(exit_code, kept.decode(errors="replace"))


def syntax_error(command: str) -> str:
    """What the shell says against it, without running it or showing it to `ps`."""
    try:
        parsed = subprocess.run(
            ["/bin/sh", "-n"], input=os.fsencode(command), capture_output=True, timeout=30
        )
    except subprocess.TimeoutExpired:
        return ""
    return parsed.stderr.decode(errors="replace").strip() if parsed.returncode else ""


def stream(
    argv: Sequence[str], timeout: float, env: Mapping[str, str] | None = None
) -> Generator[bytes, None, None]:
    """A program's stdout and stderr as they come. Raises if it fails; closing it kills it."""
    child = _spawn(argv, env)
    last = b""
    try:
        with contextlib.closing(_output(child, timeout)) as chunks:
            for last in chunks:
                yield last
    except TimeoutError:
        raise AgentError(f"{argv[0]} did not finish in {timeout:g} s") from None
    if child.returncode:
        said = last[-500:].decode(errors="replace").strip()
        raise AgentError(f"{argv[0]} failed with exit code {child.returncode}: {said}")


def _spawn(argv: Sequence[str], env: Mapping[str, str] | None) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise AgentError(f"can't run {argv[0]}: {error}") from error


def _output(child: "subprocess.Popen[bytes]", timeout: float) -> Generator[bytes, None, None]:
    assert child.stdout
    pipe = child.stdout.fileno()
    deadline = time.monotonic() + timeout
    try:
        while child.poll() is None:
            if time.monotonic() > deadline:
                raise TimeoutError
            if chunk := _read(pipe, _POLL):
                yield chunk
            elif chunk is not None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(_POLL)
        yield from _remainder(pipe)
    finally:
        if child.returncode is None:
            _kill(child)
        child.stdout.close()


def _read(pipe: int, wait: float) -> bytes | None:
    """Empty at the end of the output, and None when nothing came in time."""
    waiter = select.poll()
    waiter.register(pipe, select.POLLIN)
    return os.read(pipe, _CHUNK) if waiter.poll(wait * 1000) else None


def _remainder(pipe: int) -> Generator[bytes, None, None]:
    """What a program that has ended left in its pipe, which holds 1 MiB at the most."""
    for _ in range(17):
        chunk = _read(pipe, 0)
        if chunk == b"":
            return
        if chunk is None:
            break
        yield chunk
    # Something in the background still has the pipe, and would die writing to a closed one.
    subprocess.call(
        ["/bin/sh", "-c", "exec 3<&0; cat <&3 &"],
        stdin=pipe,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )


def _kill(child: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(5)

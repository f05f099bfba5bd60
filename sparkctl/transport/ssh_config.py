"""Finds the ssh_config options for a host, without a process for each.

paramiko's reader ignores `Include`. This one follows it, and leaves a configuration that has
`Match` blocks or canonical names to `ssh -G`.
"""

import fnmatch
import functools
import glob
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from sparkctl.errors import BadInput
from sparkctl.transport import openssh
from sparkctl.transport.ssh_args import Option, parse_args, parse_setting

T = TypeVar("T")
SYSTEM_CONFIG = Path("/etc/ssh/ssh_config")
_MAX_DEPTH = 16


def parsed_once(parse: Callable[[Path], T]) -> Callable[[Path], T]:
    """Parses a file once for a whole fleet, and again when it changes.

    The result raises `OSError` where the file can't be read.
    """
    lock = threading.Lock()

    @functools.lru_cache(maxsize=1024)
    def parse_version(path: Path, _version: tuple[int, ...]) -> T:
        return parse(path)

    def parsed(path: Path) -> T:
        with lock:
            stat = path.stat()
            return parse_version(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns))

    return parsed


class _NeedsClient(Exception):
    pass


def matches(name: str, patterns: Iterable[str]) -> bool:
    """OpenSSH's rule: one pattern fits, and no negated one. Only * and ? are special."""
    fitting = [
        pattern
        for pattern in patterns
        if fnmatch.fnmatchcase(name, pattern.removeprefix("!").replace("[", "[[]"))
    ]
    return bool(fitting) and not any(pattern.startswith("!") for pattern in fitting)


def options_for(host: str, args: Sequence[str]) -> list[Option]:
    """All the options that apply, the strongest first."""
    given = parse_args(tuple(args))
    try:
        return [*given, *_from_files(host, given)]
    except _NeedsClient as reason:
        if not openssh.installed():
            raise BadInput(
                f"{reason}, which only the OpenSSH client can read",
                "Install it, or name a simpler file with -F in ansible_ssh_common_args.",
            ) from None
    return [*given, *_from_client(host, args)]


def _from_client(host: str, args: Sequence[str]) -> Iterator[Option]:
    for option in _parse(openssh.print_config(args, host)):
        # It prints a key's path unquoted, spaces and all.
        quoted = option.keyword == "identityfile"
        yield Option(option.keyword, f'"{option.value}"', option.written) if quoted else option


def _from_files(host: str, given: Sequence[Option]) -> Iterator[Option]:
    user_folder = Path.home() / ".ssh"
    if chosen := [option.value for option in given if option.keyword == "-F"]:
        if chosen[-1] != "none":
            yield from _applying(Path(chosen[-1]), host, user_folder)
        return
    yield from _applying(user_folder / "config", host, user_folder)
    yield from _applying(SYSTEM_CONFIG, host, SYSTEM_CONFIG.parent)


def _applying(path: Path, host: str, folder: Path, depth: int = 0) -> Iterator[Option]:
    if depth > _MAX_DEPTH:
        raise BadInput(f"{path} includes itself, or its includes nest too deeply")
    try:
        options = _read(path)
    except OSError:
        return
    active = True
    for option in options:
        if option.keyword == "host":
            active = matches(host, option.words())
        elif option.keyword == "match" or (
            option.keyword == "canonicalizehostname" and option.value != "no"
        ):
            raise _NeedsClient(f"{path} uses {option.written}")
        elif active and option.keyword == "include":
            for pattern in option.words():
                for found in sorted(glob.glob(os.path.expanduser(pattern), root_dir=folder)):
                    yield from _applying(folder / found, host, folder, depth + 1)
        elif active:
            yield option


@parsed_once
def _read(path: Path) -> list[Option]:
    return _parse(path.read_text(encoding="utf-8", errors="replace"))


def _parse(text: str) -> list[Option]:
    return [option for line in text.splitlines() if (option := parse_setting(line))]

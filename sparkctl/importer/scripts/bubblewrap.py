"""Builds the sandbox: no network, no privileges, and the machine's files read-only."""

import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sparkctl.errors import Refused

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--uid", "0", "--gid", "0", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session"),
)
_KERNEL = ("--dev", "/dev", "--proc", "/proc", "--remount-ro", "/proc")
_TEMPORARY = (Path("/tmp"), Path("/var/tmp"))
_OWN_RISK = "To run the script unconfined, with all your rights, pass --no-sandbox."


def find_bubblewrap() -> str:
    """The program's path, once it has been seen to work here."""
    program = shutil.which("bwrap")
    if program is None:
        raise Refused(
            "there is no sandbox, so the script was not run: bubblewrap (bwrap) is not installed",
            f"On Debian and Ubuntu: apt install bubblewrap. {_OWN_RISK}",
        )
    trial = [program, *_ISOLATION, "--ro-bind", "/", "/", *_KERNEL, "/bin/sh", "-c", ":"]
    result = subprocess.run(trial, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        raise Refused(
            f"there is no sandbox, so the script was not run: {result.stderr.strip()}",
            "bubblewrap needs user namespaces, which containers and AppArmor may forbid. "
            + _OWN_RISK,
        )
    return program


def private_folders() -> list[Path]:
    """Shown empty: they hold the user's keys, and the sockets of agents and daemons."""
    folders = _resolved([*_TEMPORARY, Path("/run"), Path.home()])
    return sorted(folder for folder in folders if folder.is_dir() and folder != Path("/"))


@dataclass(frozen=True)
class View:
    """The file system as a script sees it. Every path is free of symbolic links."""

    visible: Sequence[Path]
    """Shown even within a private folder."""
    read_only: Mapping[Path, Path]
    writable: Mapping[Path, Path]
    """Like `read_only`: for each place in the sandbox, the real folder."""

    def arguments(self, cwd: Path) -> list[str]:
        arguments = [*_ISOLATION, *self._mirror(Path("/")), *_KERNEL]
        for folder in self._private:
            arguments += ["--tmpfs", str(folder)]
        for path in sorted(set(self.visible)):
            if _within(path, self._private):
                arguments += self._mirror(path)
        for socket in self._reachable_sockets():
            arguments += ["--ro-bind", "/dev/null", str(socket)]
        for place, real in sorted({**self.read_only, **self.writable}.items()):
            arguments += [
                "--bind" if place in self.writable else "--ro-bind",
                str(real),
                str(place),
            ]
        for folder in (Path("/"), *self._private):
            if folder not in _resolved(_TEMPORARY):
                arguments += ["--remount-ro", str(folder)]
        return [*arguments, "--chdir", str(cwd)]

    @cached_property
    def _private(self) -> list[Path]:
        return private_folders()

    @cached_property
    def _mounts(self) -> list[Path]:
        return [Path("/dev"), Path("/proc"), *self.read_only, *self.writable]

    def _mirror(self, path: Path) -> Iterator[str]:
        """No mount point can be made in a read-only folder, so bind its entries one by one."""
        if path in self._mounts or path in self._private:
            return
        if path.is_symlink():
            yield from ("--symlink", str(path.readlink()), str(path))
        elif path == Path("/") or (path.is_dir() and self._lacks_mount_point(path)):
            for entry in sorted(path.iterdir()):
                yield from self._mirror(entry)
        else:
            yield from ("--ro-bind-try", str(path), str(path))

    def _lacks_mount_point(self, folder: Path) -> bool:
        return any(folder in mount.parents and not mount.is_dir() for mount in self._mounts)

    def _reachable_sockets(self) -> list[Path]:
        """A read-only mount does not stop anyone from connecting to a socket in it."""
        rows = Path("/proc/net/unix").read_text(errors="replace").splitlines()[1:]
        names = {row.split(maxsplit=7)[-1] for row in rows}
        paths = {Path(name) for name in names if name.startswith("/")}
        return sorted(
            path
            for path in {path.resolve() for path in paths if _is_socket(path)}
            if not _within(path, self._mounts)
            and (_within(path, self.visible) or not _within(path, self._private))
        )


def _resolved(paths: Sequence[Path]) -> set[Path]:
    return {path.resolve() for path in paths}


def _within(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _is_socket(path: Path) -> bool:
    try:
        return path.is_socket()
    except PermissionError:
        return False

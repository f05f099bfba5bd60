"""The temporary folder in which a script finds its Python, its tools and its workspace."""

import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from sparkctl.importer.scripts.inside.tool import TOOLS

_INSIDE = Path(__file__).parent / "inside"
_PYTHON_NAMES = ["python", "python3", *(f"python3.{minor}" for minor in range(10, 15))]
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_SUDO = """\
while [ "${1#-}" != "$1" ]; do
    case $1 in -u | -g) shift ;; esac
    shift
done
exec env "$@"
"""


@dataclass(frozen=True)
class Stage:
    path: Path

    @property
    def site_packages(self) -> Path:
        """Where the scratch copy goes, so that `sysconfig` and `site` lead to it."""
        version = "{}.{}".format(*sys.version_info)
        return self.path / "venv" / "lib" / f"python{version}" / "site-packages"

    @property
    def python(self) -> Path:
        return self.path / "venv" / "bin" / "python3"

    @property
    def hooks(self) -> Path:
        return self.path / "hooks"

    @property
    def original(self) -> Path:
        """Where the sandbox shows the real site-packages, read-only."""
        return self.path / "original"

    @property
    def run(self) -> Path:
        """Holds all else that a run may write."""
        return self.path / "run"

    @property
    def workspace(self) -> Path:
        return self.run / "workspace"

    @property
    def script_copy(self) -> Path:
        return self.run / "source"

    @property
    def journal(self) -> Path:
        return self.run / "journal"

    def build(self) -> None:
        programs = self.python.parent
        for folder in (programs, self.hooks, self.original):
            folder.mkdir(parents=True)
        interpreter = Path(sys.executable).resolve()
        (programs.parent / "pyvenv.cfg").write_text(
            f"home = {interpreter.parent}\ninclude-system-site-packages = false\n"
        )
        (programs.parent / "lib64").symlink_to("lib")
        for name in _PYTHON_NAMES:
            (programs / name).symlink_to(interpreter)
        for name in ("sitecustomize.py", "watch.py", "tool.py"):
            shutil.copyfile(_INSIDE / name, self.hooks / f"_{name}")
        (self.hooks / "_sitecustomize.py").rename(self.hooks / "sitecustomize.py")
        shutil.copyfile(_INSIDE / "tool.py", self.hooks / "pip.py")
        for tool in TOOLS:
            _write_program(programs / tool, f'exec {shlex.join(self.helper("tool"))} {tool} "$@"\n')
        _write_program(programs / "sudo", _SUDO)

    def helper(self, name: str) -> list[str]:
        return [str(self.python), "-IS", str(self.hooks / f"_{name}.py")]

    def clear(self) -> None:
        shutil.rmtree(self.run, ignore_errors=True)
        for folder in (self.workspace, self.run / "home"):
            folder.mkdir(parents=True)
        self.journal.touch()

    def environment(self, root: Path) -> dict[str, str]:
        """Built from nothing, since the user's own may hold tokens."""
        return {
            "PATH": os.pathsep.join([str(self.python.parent), _SYSTEM_PATH]),
            "HOME": str(self.run / "home"),
            "LANG": "C.UTF-8",
            "PYTHONUTF8": "1",
            "PYTHONPATH": str(self.hooks),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUNBUFFERED": "1",
            "PYTHON_ROOT": str(root),
            "SITE_PACKAGES": str(root),
            "VLLM_SITE_PACKAGES": str(root),
            "WORKSPACE_DIR": str(self.workspace),
            "SPARKCTL_SCRATCH": str(self.site_packages),
            "SPARKCTL_JOURNAL": str(self.journal),
        }


def _write_program(path: Path, body: str) -> None:
    path.write_text(f"#!/bin/sh\n{body}")
    path.chmod(0o755)

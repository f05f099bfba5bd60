"""The temporary folder in which a script finds its Python, its tools and its workspace."""

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from sparkctl.importer.scripts.inside.tool import TOOLS

_INSIDE = Path(__file__).parent / "inside"
# On the script's PYTHONPATH, so the underscores keep them out of the way of its own modules.
_HOOKS = {
    "sitecustomize.py": "sitecustomize.py",
    "pip.py": "tool.py",
    "_tool.py": "tool.py",
    "_watch.py": "watch.py",
}
_PYTHON_NAMES = ["python", "python3", *(f"python3.{minor}" for minor in range(10, 15))]
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_SUDO = """\
while [ "${1#-}" != "$1" ]; do
    case $1 in -u | -g) shift ;; esac
    shift
done
exec env "$@"
"""
# Scripts hide these failures with `2>/dev/null || true`. A reverse check is meant to fail.
_WATCHED = """\
PATH={path} {tool} "$@" && exit
status=$?
case " {tool} $* " in
    *" -R "* | *" --reverse "*) ;;
    " patch "* | *" apply "*) printf 'failure\\t%s\\n' "{tool} $*" >> "$SPARKCTL_JOURNAL" ;;
esac
exit $status
"""


@dataclass(frozen=True)
class Interpreter:
    path: Path
    name: str
    """As in lib/python3.12."""
    prefix: Path


def interpreter_for(root: Path) -> Interpreter:
    """The install's own version where this machine has it, since scripts try `import torch`.

    A program within the install is never taken: it may be an image's, built for another CPU.
    """
    own = "python{}.{}".format(*sys.version_info)
    name = root.parent.name
    if name != own and re.fullmatch(r"python3\.\d\d", name) and len(root.parents) > 2:
        install = root.parents[2]
        for candidate in (install / "bin" / name, Path("/usr/bin", name)):
            program = candidate.resolve()
            if program.is_file() and not program.is_relative_to(install):
                return Interpreter(program, name, program.parents[1])
    return Interpreter(Path(sys.executable).resolve(), own, Path(sys.base_prefix))


@dataclass(frozen=True)
class Stage:
    path: Path
    interpreter: Interpreter

    @property
    def site_packages(self) -> Path:
        """Where the scratch copy goes, so that `sysconfig` and `site` lead to it."""
        return self.path / "venv" / "lib" / self.interpreter.name / "site-packages"

    @property
    def python(self) -> Path:
        return self.path / "venv" / "bin" / "python3"

    @property
    def python_alias(self) -> Path:
        """Stands in for an interpreter that a script names by its path."""
        return self.hooks / "python"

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
    def empty_folder(self) -> Path:
        return self.run / "cwd"

    @property
    def home(self) -> Path:
        return self.run / "home"

    @property
    def script_copy(self) -> Path:
        return self.run / "source"

    @property
    def journal(self) -> Path:
        return self.run / "journal"

    @property
    def started(self) -> Path:
        """Appears once the sandbox is up."""
        return self.run / "started"

    def build(self) -> None:
        programs = self.python.parent
        for folder in (programs, self.hooks, self.original):
            folder.mkdir(parents=True)
        interpreter = self.interpreter.path
        (programs.parent / "pyvenv.cfg").write_text(
            f"home = {interpreter.parent}\ninclude-system-site-packages = false\n"
        )
        (programs.parent / "lib64").symlink_to("lib")
        for name in _PYTHON_NAMES:
            (programs / name).symlink_to(interpreter)
        for name, source in _HOOKS.items():
            shutil.copyfile(_INSIDE / source, self.hooks / name)
        _write_program(self.python_alias, f'exec {shlex.quote(str(self.python))} "$@"\n')
        for tool in TOOLS:
            _write_program(programs / tool, f'exec {shlex.join(self.helper("tool"))} {tool} "$@"\n')
        for tool in ("git", "patch"):
            if shutil.which(tool, path=_SYSTEM_PATH):
                _write_program(programs / tool, _WATCHED.format(path=_SYSTEM_PATH, tool=tool))
        _write_program(programs / "sudo", _SUDO)

    def helper(self, name: str) -> list[str]:
        return [str(self.python), "-IS", str(self.hooks / f"_{name}.py")]

    def clear(self) -> None:
        shutil.rmtree(self.run, ignore_errors=True)
        for folder in (self.workspace, self.empty_folder, self.home):
            folder.mkdir(parents=True)
        self.journal.touch()

    def environment(self, root: Path) -> dict[str, str]:
        """Built from nothing, since the user's own may hold tokens."""
        return {
            "PATH": os.pathsep.join([str(self.python.parent), _SYSTEM_PATH]),
            "HOME": str(self.home),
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
            "SPARKCTL_STARTED": str(self.started),
        }


def _write_program(path: Path, body: str) -> None:
    path.write_text(f"#!/bin/sh\n{body}")
    path.chmod(0o755)

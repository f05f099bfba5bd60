"""Virtual environments in the state folder. One that is built never gains or loses a package."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .. import durable, shell, wire
from ..errors import AgentError, Busy
from ..hashing import digest
from ..settings import Launch, Runtime
from ..store import LOCK_PATIENCE, locked
from .base import Progress, Runtimes

PIP = "pip.zip"
"""The controller's own, which it sends as it does a wheel: a host need have no installer."""
_RECORD = "runtime.json"
_LEAST_ROOM = 256 << 20
_INSTALL_TIMEOUT = 6 * 3600
_WHEEL = re.compile(r"[0-9a-f]{64}/.+\.whl")


class Venvs(Runtimes):
    @property
    def _folder(self) -> Path:
        return self.state_folder / "venvs"

    def find(self, wanted: Runtime) -> Runtime | None:
        fitting = [
            each
            for each in self._built()
            if each.as_asked() == wanted.as_asked() and wanted.id in ("", each.id)
        ]
        return wanted if wanted in fitting else next(reversed(fitting), None)

    def build(self, wanted: Runtime, env: Mapping[str, str], progress: Progress) -> Runtime:
        durable.make_folder(self._folder)
        if (free := shutil.disk_usage(self._folder).free) < _LEAST_ROOM:
            raise AgentError(
                f"too little disk for a venv: {self._folder} has {free >> 20} MiB free"
            )
        with locked(self._folder, LOCK_PATIENCE):
            # Scripts name their interpreter, so a venv is built where it stays.
            venv = self._folder / secrets.token_hex(4)
            try:
                built = self._install(wanted, venv, env, progress)
                if twin := self.find(built):  # nothing newer was to be had
                    return twin
                os.sync()  # installers don't, and the record says that it is whole
                durable.write(venv / _RECORD, wire.dumps(built))
                return built
            finally:
                if not (venv / _RECORD).exists():
                    shutil.rmtree(venv, ignore_errors=True)

    def python(self, launch: Launch, env: Mapping[str, str]) -> list[str]:
        return [os.path.expanduser(launch.vllm_python)]

    def prune(self, keep: Collection[Runtime]) -> None:
        kept = {each.location for each in keep}
        with suppress(Busy, FileNotFoundError), locked(self._folder, patience=0):
            for venv in self._folder.iterdir():
                if str(venv) not in kept:
                    durable.remove(venv / _RECORD)
                    shutil.rmtree(venv)

    def _built(self) -> list[Runtime]:
        """Oldest first."""
        found = []
        for record in sorted(self._folder.glob(f"*/{_RECORD}"), key=os.path.getmtime):
            with suppress(ValueError):
                runtime = wire.decode(Runtime, json.loads(record.read_bytes()))
                if Path(runtime.location, "bin/python").exists():
                    found.append(runtime)
        return found

    def _install(
        self, wanted: Runtime, venv: Path, env: Mapping[str, str], progress: Progress
    ) -> Runtime:
        progress("making a venv")
        base = os.path.expanduser(wanted.python)
        _run(f"{wanted.python} can't make a venv", [base, "-m", "venv", "--without-pip", str(venv)])
        wheels = [line for line in wanted.packages if _WHEEL.fullmatch(line)]
        lines = [(self.wheels / it).as_uri() if it in wheels else it for it in wanted.packages]
        listed, pinned = venv / "requirements.txt", venv / "constraints.txt"
        durable.create(listed, "\n".join(lines).encode())
        durable.create(pinned, "\n".join(map("==".join, wanted.versions.items())).encode())
        install = [*self._installer(venv), "-r", str(listed), "-c", str(pinned)]
        _run("the packages can't be installed", install, env, progress)
        (site,) = venv.glob("lib/python*/site-packages")
        installed = sorted(path.stem.partition("-") for path in site.glob("*.dist-info"))
        versions = {re.sub(r"[_.]+", "-", name).lower(): it for name, _, it in installed}
        if not (site / "vllm/__init__.py").exists():
            raise AgentError("the play's packages bring no vLLM; add one, such as vllm==0.36.0")
        contents = [site.parent.name, os.uname().machine, sorted(versions.items()), sorted(wheels)]
        identity = digest(wire.dumps(contents))[:12]
        return replace(wanted, id=identity, location=str(venv), versions=versions)

    def _installer(self, venv: Path) -> list[str]:
        python = str(venv / "bin/python")
        # Where its installer puts it, which a non-interactive login has no PATH to.
        places = os.pathsep.join([*os.get_exec_path(), os.path.expanduser("~/.local/bin")])
        if uv := shutil.which("uv", path=places):
            return [uv, "pip", "install", "--python", python, "--compile-bytecode", "--color=never"]
        pip = max(self.wheels.glob(f"*/{PIP}"), key=os.path.getmtime)
        quiet = ["--disable-pip-version-check", "--no-input", "--progress-bar=off", "--no-color"]
        return [python, f"{pip}/pip", "install", *quiet]


def _run(
    failure: str,
    argv: Sequence[str],
    env: Mapping[str, str] | None = None,
    progress: Progress = lambda text: None,
) -> None:
    said = ""
    try:
        for chunk in shell.stream(argv, _INSTALL_TIMEOUT, env):
            said = (said + chunk.decode(errors="replace"))[-8000:]
            progress(said.strip().rpartition("\n")[2].strip()[:120])
    except AgentError as error:
        # Both installers end on their reasons, after many lines of progress.
        reasons = re.search(r"^\s*(ERROR|error|\u00d7).*", said, re.MULTILINE | re.DOTALL)
        raise AgentError(f"{failure}: {reasons[0].strip()[:1500] if reasons else error}") from None

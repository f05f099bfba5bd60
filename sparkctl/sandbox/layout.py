"""Where a project's sandbox keeps its files, and the record of what it is."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pydantic

from sparkctl.errors import Refused
from sparkctl.sandbox.models import ModelName

# ssh, Jinja or a PATH would give one of these a meaning of its own.
_UNSAFE_IN_A_PATH = re.compile(r'[%$"\\{:\x00-\x1f\ud800-\udfff]')


@dataclass(frozen=True)
class HostRecord:
    name: str
    ssh_port: int
    url: str
    site_packages: Path


class SandboxRecord(pydantic.BaseModel, frozen=True):
    folder: Path
    model: ModelName
    python: Path
    """The interpreter whose vLLM the hosts were copied from."""
    hosts: tuple[HostRecord, ...]


@dataclass(frozen=True)
class SandboxPaths:
    project: Path

    @property
    def folder(self) -> Path:
        return self.project / ".sparkctl" / "sandbox"

    @property
    def inventory(self) -> Path:
        return self.project / "inventory" / "sandbox.yml"

    @property
    def client_key(self) -> Path:
        return self.folder / "client_key"

    @property
    def known_hosts(self) -> Path:
        return self.folder / "known_hosts"

    def require_plain_path(self) -> None:
        if found := _UNSAFE_IN_A_PATH.search(str(self.project)):
            raise Refused(
                f"the sandbox can't live in {self.project}: its path holds {found[0]!r}",
                "Use a project folder with a plainer path. Spaces and accents are fine.",
            )

    def load(self) -> SandboxRecord | None:
        """None unless a whole sandbox was built in this very place."""
        try:
            record = SandboxRecord.model_validate_json((self.folder / "sandbox.json").read_bytes())
        except (FileNotFoundError, pydantic.ValidationError):
            return None
        return record if record.folder == self.folder and self.inventory.exists() else None

    def save(self, record: SandboxRecord) -> None:
        (self.folder / "sandbox.json").write_text(record.model_dump_json(), encoding="utf-8")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The lock is on the project's folder, which outlasts the sandbox's."""
        descriptor = os.open(self.project, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Refused(
                    "another `sparkctl sandbox` command is at work in this project"
                ) from None
            yield
        finally:
            os.close(descriptor)

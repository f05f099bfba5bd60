"""What composing a release needs to know about an install."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from sparkctl.errors import Refused


class Tree(Protocol):
    """A pristine site-packages folder. A call may cost a round trip, so each takes a batch."""

    @property
    def vllm_version(self) -> str | None: ...

    @property
    def python_version(self) -> tuple[int, int]: ...

    def read(self, paths: Sequence[str]) -> Mapping[str, bytes | None]:
        """Each file's bytes, or None where there is no such file."""

    def recorded(self, paths: Sequence[str]) -> Mapping[str, str | None]:
        """Each file's SHA-256, in hex, by the RECORD of the wheel that installed it."""

    def find_modules(self, names: Sequence[str]) -> Mapping[str, bool | None]:
        """Whether each dotted name can be imported, or None where that is not known."""

    def search(self, packages: Sequence[str], pattern: str) -> Sequence[str]:
        """The Python files of these packages in which the regex may match."""

    def check_syntax(self, files: Mapping[str, bytes]) -> Mapping[str, tuple[int, str]]:
        """The line and the message for each file that the install's Python can't compile."""


class UnusablePath(Refused):
    """A path at which this install can't have a file patched."""


class OutsideTree(UnusablePath):
    """A path is a link, or lies under one, that leads out of site-packages."""

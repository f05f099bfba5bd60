"""A patch set with its files loaded, so that it can be stored and composed again anywhere."""

from collections.abc import Mapping

from pydantic import Field, JsonValue, model_validator

from sparkctl.documents import Document, Environment
from sparkctl.patching.fields import (
    Blob,
    Name,
    Regex,
    Requirement,
    Sha256,
    SitePath,
    Text,
    VersionLabel,
    admits,
)


class Edit(Document):
    file: SitePath
    """Relative to site-packages, in any package."""
    find: Text = Field(min_length=1)
    """Text that must occur exactly once."""
    replace: Text
    """What takes its place."""
    optional: bool = False
    """Leave this edit out, and say so, where it does not fit."""

    @model_validator(mode="after")
    def _changes_something(self) -> "Edit":
        if self.find == self.replace:
            raise ValueError("`find` and `replace` are the same, so this edit changes nothing")
        return self


class File(Document):
    content: Blob | None
    """None deletes the file."""
    base: tuple[Sha256, ...] = ()
    """The files that it may replace. With none, it can only be added."""


class Variant(Document):
    edits: tuple[Edit, ...] = ()
    diff: Blob | None = None
    files: dict[SitePath, File] = Field(default_factory=dict)


class Upstream(Document):
    file: SitePath
    contains: Text = Field(min_length=1)
    """Text that shows the fix to be there already."""
    note: str = ""
    """What to report when it is."""


class Confirm(Document):
    pattern: Regex
    """Must appear in this start's log, on any rank."""
    when_env: str | None = None
    """Only when the release gives this variable a value."""
    unless_env: Environment = Field(default_factory=dict)
    """Not when the release gives any of these variables this value."""

    def is_due(self, env: Mapping[str, str]) -> bool:
        if self.when_env is not None and not env.get(self.when_env):
            return False
        return all(env.get(name) != value for name, value in self.unless_env.items())


class Source(Document):
    url: str
    """The pull request or the commit."""
    commit: str
    """The commit whose changes were taken."""


class Description(Document):
    """All that a patch set says besides its changes."""

    name: Name
    version: VersionLabel
    summary: str = ""
    """One line."""
    source: Source | None = None
    """Where `patchset import` took it from."""
    requires: Requirement | None = None
    """The versions of vLLM that it is meant for."""
    upstream: tuple[Upstream, ...] = ()
    """If any one is there, there is nothing to do."""
    exercise: tuple[dict[str, JsonValue], ...] = ()
    """Completion requests that make the patched path run."""
    confirm: tuple[Regex | Confirm, ...] = ()
    """Log lines that prove that it ran."""
    forbid: tuple[Regex, ...] = ()
    """Log lines that prove that it failed."""


class PatchSet(Description):
    variants: tuple[Variant, ...] = Field(min_length=1)

    def confirm_patterns(self, env: Mapping[str, str]) -> list[str]:
        return [
            entry if isinstance(entry, str) else entry.pattern
            for entry in self.confirm
            if isinstance(entry, str) or entry.is_due(env)
        ]

    def is_meant_for(self, vllm_version: str | None) -> bool:
        if self.requires is None or vllm_version is None:
            return True
        return admits(self.requires, vllm_version)

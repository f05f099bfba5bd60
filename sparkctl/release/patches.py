"""All that a release's files are composed from. Hosts keep it beside the release."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pydantic

from sparkctl.agent.redaction import is_wholly_secret, secrets_of_env
from sparkctl.agent.state import Release
from sparkctl.checks import Expectation
from sparkctl.errors import BadInput, Refused
from sparkctl.patching import Composition, PatchSet, Tree, compose, find_patchset
from sparkctl.patching.trial import added_to
from sparkctl.project.playbook import Play


def names_of(release: Release) -> list[str]:
    return [pinned.partition("@")[0] for pinned in release.patchsets]


class Patches(pydantic.BaseModel, frozen=True):
    patchsets: tuple[PatchSet, ...] = ()
    waived: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    own_compile_cache: bool | None = None
    env_in_launch: bool = False
    """The server is started with `env`. Otherwise that travels as a module among the files."""

    @classmethod
    def of(cls, play: Play, project: Path) -> "Patches":
        found = [(find_patchset(use.name, project), use) for use in play.patchsets]
        names = [patchset.name for patchset, _ in found]
        if twice := {name for name in names if names.count(name) > 1}:
            raise BadInput(f"the play for {play.pattern} lists the patch set {min(twice)} twice")
        return cls(
            patchsets=tuple(patchset for patchset, _ in found),
            waived=tuple(patchset.name for patchset, use in found if not use.confirm),
            env=play.env,
            own_compile_cache={"own": True, "shared": False}.get(play.compile_cache),
        )

    @classmethod
    def parse(cls, stored: bytes) -> "Patches":
        try:
            return cls.model_validate_json(stored)
        except pydantic.ValidationError:
            raise Refused("the stored release can't be read", "Upgrade sparkctl.") from None

    @cached_property
    def stored(self) -> bytes:
        return self.model_dump_json().encode()

    @property
    def secrets(self) -> list[str]:
        return secrets_of_env(self.env)

    def with_secrets_of(self, today: "Patches") -> "Patches":
        """So that going back revives no revoked key."""
        keys = {name: it for name, it in today.env.items() if is_wholly_secret(name, it)}
        return self.changed(env={name: keys.get(name, it) for name, it in self.env.items()})

    def plus(self, *added: PatchSet) -> "Patches":
        return self.changed(patchsets=added_to(self.patchsets, added))

    def changed(self, **fields: Any) -> "Patches":
        """Unlike `model_copy`, it does not carry over what was cached."""
        return Patches(**{name: getattr(self, name) for name in Patches.model_fields} | fields)

    def compose(self, tree: Tree) -> Composition:
        if self.env_in_launch:
            return compose(self.patchsets, tree)
        return compose(self.patchsets, tree, env=self.env, own_compile_cache=self.own_compile_cache)

    def expectations(self, release: Release) -> list[Expectation]:
        applied = names_of(release)
        return [
            Expectation(
                patchset.name,
                exercise=patchset.exercise,
                confirm=[] if patchset.name in self.waived else patchset.confirm_patterns(self.env),
                forbid=patchset.forbid,
            )
            for patchset in self.patchsets
            if patchset.name in applied
        ]

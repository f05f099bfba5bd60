"""All that a release is composed from. Hosts keep it beside the release."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import pydantic

from sparkctl.agent.state import Release
from sparkctl.checks import Expectation
from sparkctl.errors import BadInput, Refused
from sparkctl.patching import Composition, PatchSet, Tree, compose, env_warnings, find_patchset
from sparkctl.patching.trial import added_to
from sparkctl.project.playbook import Play


def names_of(release: Release) -> list[str]:
    return [pinned.partition("@")[0] for pinned in release.patchsets]


class Recipe(pydantic.BaseModel, frozen=True):
    patchsets: tuple[PatchSet, ...] = ()
    waived: tuple[str, ...] = ()
    env: Mapping[str, str] = {}
    own_compile_cache: bool | None = None

    @classmethod
    def of(cls, play: Play, project: Path) -> "Recipe":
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
    def parse(cls, stored: bytes) -> "Recipe":
        try:
            return cls.model_validate_json(stored)
        except pydantic.ValidationError:
            raise Refused("the stored release can't be read", "Upgrade sparkctl.") from None

    @cached_property
    def stored(self) -> bytes:
        return self.model_dump_json().encode()

    @property
    def secrets(self) -> list[str]:
        return [value for name, value in self.env.items() if env_warnings({name: value})]

    def plus(self, *added: PatchSet) -> "Recipe":
        return Recipe(
            patchsets=added_to(self.patchsets, added),
            waived=self.waived,
            env=self.env,
            own_compile_cache=self.own_compile_cache,
        )

    def compose(self, tree: Tree) -> Composition:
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

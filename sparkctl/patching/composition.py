"""A release as a pure function of pristine bytes."""

import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import MappingProxyType

from sparkctl.agent.hashing import digest
from sparkctl.patching import environment
from sparkctl.patching.analysis.review import Reviewer
from sparkctl.patching.changes import Files, differing
from sparkctl.patching.model import PatchSet
from sparkctl.patching.stack import Outcome, Stack, paths_needed
from sparkctl.patching.tree import Tree, UnusablePath

STOCK = "stock"


@dataclass(frozen=True)
class Composition:
    outcomes: tuple[Outcome, ...]
    """One for each patch set, in order; and last, one named `env` if that can't be delivered."""
    files: Mapping[str, bytes | None]
    """The target bytes of each file that differs from pristine. None deletes it."""
    pristine: Mapping[str, bytes | None]
    """The same files as they were. None for one that is added."""
    off_record: tuple[str, ...]
    """The files named by the patch sets that are not as their wheel shipped them."""
    id: str

    @property
    def refused(self) -> bool:
        return any(outcome.state == "conflict" for outcome in self.outcomes)


def compose(
    patchsets: Sequence[PatchSet],
    tree: Tree,
    *,
    env: Mapping[str, str] = MappingProxyType({}),
    own_compile_cache: bool | None = None,
) -> Composition:
    """Resolve patch sets and `env` against one install. A conflict is an outcome, not an error."""
    own_cache = bool(env) if own_compile_cache is None else own_compile_cache
    needs_env_module = bool(env) or own_cache
    needs = [paths_needed(p) if p.is_meant_for(tree.vllm_version) else set() for p in patchsets]
    pristine, unusable = _read(
        tree, set(environment.PATHS if needs_env_module else ()).union(*needs)
    )
    left_out = {
        position: outcome
        for position, (patchset, paths) in enumerate(zip(patchsets, needs, strict=True))
        if (outcome := _ruled_out(patchset, tree, _first_cause(paths, unusable)))
    }
    stack, outcomes = _stack_without_faults(patchsets, tree, pristine, left_out)
    target = dict(stack.files)
    if needs_env_module:
        try:
            if cause := _first_cause(environment.PATHS, unusable):
                raise environment.Undeliverable(cause)
            _deliver_env(target, pristine, env, own_cache)
        except environment.Undeliverable as error:
            outcomes.append(Outcome("env", "", "conflict", f"env: {error}"))
    files = differing(target, pristine)
    return Composition(
        outcomes=tuple(outcomes),
        files=files,
        pristine={path: pristine[path] for path in files},
        off_record=_off_record(tree, pristine),
        id=_release_id(files),
    )


def _read(tree: Tree, paths: Collection[str]) -> tuple[Files, dict[str, str]]:
    """The pristine files, and the cause for each path that the install can't give."""
    with suppress(UnusablePath):
        return dict(tree.read(sorted(paths))) if paths else {}, {}
    pristine: Files = {}
    unusable = {}
    for path in sorted(paths):
        try:
            pristine.update(tree.read([path]))
        except UnusablePath as error:
            unusable[path] = error.message
    return pristine, unusable


def _first_cause(paths: Collection[str], unusable: Mapping[str, str]) -> str | None:
    return next((cause for path, cause in unusable.items() if path in paths), None)


def _ruled_out(patchset: PatchSet, tree: Tree, bad_path: str | None) -> Outcome | None:
    name, version = patchset.name, patchset.version
    if not patchset.is_meant_for(tree.vllm_version):
        detail = f"requires vLLM {patchset.requires}, and this is {tree.vllm_version}"
        return Outcome(name, version, "not-applicable", detail)
    return Outcome(name, version, "conflict", f"{name}: {bad_path}") if bad_path else None


def _stack_without_faults(
    patchsets: Sequence[PatchSet], tree: Tree, pristine: Files, left_out: dict[int, Outcome]
) -> tuple[Stack, list[Outcome]]:
    """Stack and analyse; then again without the faulty, whose faults can hide those of others."""
    reviewer = Reviewer(tree, pristine)
    while True:
        stack = Stack(pristine)
        outcomes = [
            left_out.get(position) or Outcome(each.name, each.version, *stack.add(each, position))
            for position, each in enumerate(patchsets)
        ]
        review = reviewer.review(stack)
        for position, detail in review.faults.items():
            left_out[position] = replace(outcomes[position], state="conflict", detail=detail)
        if not review.faults:
            for position, note in review.notes.items():
                outcome = outcomes[position]
                outcomes[position] = replace(outcome, detail=f"{outcome.detail}; {note}")
            return stack, outcomes


def _deliver_env(target: Files, pristine: Files, env: Mapping[str, str], own_cache: bool) -> None:
    target[environment.PACKAGE] = environment.with_import(target[environment.PACKAGE])
    target[environment.MODULE] = environment.module(env, own_cache)
    if own_cache:
        release = _release_id(differing(target, pristine))
        target[environment.MODULE] = environment.module(env, own_cache, release)


def _release_id(files: Files) -> str:
    """The env module names the release's own cache folder, so that name is left out of the hash."""
    hashes = {
        path: None if content is None else digest(environment.without_release(path, content))
        for path, content in files.items()
    }
    return digest(json.dumps(hashes).encode())[:12] if files else STOCK


def _off_record(tree: Tree, pristine: Files) -> tuple[str, ...]:
    recorded = tree.recorded(sorted(pristine)) if pristine else {}
    return tuple(
        path
        for path, content in sorted(pristine.items())
        if recorded.get(path) and (content is None or digest(content) != recorded[path])
    )

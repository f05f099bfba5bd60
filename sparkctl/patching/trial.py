"""Composes patch sets on a tree only to see what would happen."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sparkctl.errors import BadInput
from sparkctl.patching.composition import compose
from sparkctl.patching.diff_writer import unified_diff
from sparkctl.patching.library import catalogue, find_patchset
from sparkctl.patching.model import PatchSet
from sparkctl.patching.stack import Outcome
from sparkctl.patching.tree import Tree


@dataclass(frozen=True)
class Trial:
    outcomes: list[Outcome]
    refused: bool
    off_record: list[str]
    diff: str | None


def releases_named(references: Sequence[str], project: Path) -> list[list[PatchSet]]:
    """The named patch sets as one release; with no names, every patch set as one of its own."""
    if not references:
        current = [entry for entry in catalogue(project) if "@" not in entry.reference]
        return [[find_patchset(entry.reference, project)] for entry in current]
    patchsets = [find_patchset(reference, project) for reference in references]
    name, times = Counter(patchset.name for patchset in patchsets).most_common(1)[0]
    if times > 1:
        raise BadInput(f"the patch set {name} is named {times} times")
    return [patchsets]


def added_to(applied: Sequence[PatchSet], added: Sequence[PatchSet]) -> tuple[PatchSet, ...]:
    """One that is there already is replaced where it stands."""
    return (*{patchset.name: patchset for patchset in (*applied, *added)}.values(),)


def try_releases(
    releases: Sequence[Sequence[PatchSet]],
    tree: Tree,
    *,
    diff: bool,
    applied: Sequence[PatchSet] = (),
) -> Trial:
    results = [compose(added_to(applied, patchsets), tree) for patchsets in releases]
    return Trial(
        outcomes=[
            outcome
            for patchsets, result in zip(releases, results, strict=True)
            for outcome in result.outcomes
            if outcome.state == "conflict" or outcome.name in (each.name for each in patchsets)
        ],
        refused=any(result.refused for result in results),
        off_record=sorted({path for result in results for path in result.off_record}),
        diff="".join(unified_diff(r.pristine, r.files) for r in results) if diff else None,
    )

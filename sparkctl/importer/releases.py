"""Chooses the release to export, and resolves it against an install."""

from collections.abc import Sequence

from sparkctl.errors import BadInput, Refused
from sparkctl.importer.base import Base
from sparkctl.patching import Composition
from sparkctl.project.playbook import Play, Use
from sparkctl.project.selection import Selection, plays_of, served_units
from sparkctl.release.patches import Patches


def chosen_play(selection: Selection, play: str | None, patchsets: Sequence[str]) -> Play:
    """One of the named patch sets; or else the named play, the only one, or the selected host's."""
    if patchsets:
        return Play(hosts=["all"], patchsets=[Use(name=name) for name in patchsets])
    plays = plays_of(selection)
    if play is None and len(plays) == 1:
        return plays[0]
    if play is None and selection.hosts:
        return served_units(selection, whole=False)[0].play
    return _named_play(plays, play)


def release_for(recipe: Patches, base: Base) -> Composition:
    release = recipe.compose(base.tree)
    if release.refused:
        details = [outcome.detail for outcome in release.outcomes if outcome.state == "conflict"]
        raise Refused("\n".join([f"the release does not fit {base.label}", *details]))
    if not release.files:
        details = [f"{each.name}: {each.state}: {each.detail}" for each in release.outcomes]
        raise Refused("\n".join([f"the release changes nothing in {base.label}", *details]))
    return release


def _named_play(plays: Sequence[Play], wanted: str | None) -> Play:
    numbered = {str(number): play for number, play in enumerate(plays, 1)}
    found = [play for key, play in numbered.items() if wanted in (key, play.name, play.pattern)]
    if len(found) == 1:
        return found[0]
    choices = ", ".join(f"{key} ({play.name or play.pattern})" for key, play in numbered.items())
    fault = "the playbook has several plays" if wanted is None else f"no single play is {wanted!r}"
    raise BadInput(fault, f"Choose one with --play: {choices}.")

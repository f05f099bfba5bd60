"""The way from the files that one install has to those of a release."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sparkctl.agent.hashing import digest, digest_or_none
from sparkctl.agent.host import Host
from sparkctl.agent.messages import FileChange
from sparkctl.agent.redaction import hide
from sparkctl.agent.state import STOCK, Release
from sparkctl.errors import Refused
from sparkctl.patching import Composition, unified_diff
from sparkctl.release.drift import Footprint
from sparkctl.release.spec import Recipe
from sparkctl.release.tree import Agent

_DRIFT_LINES = 60


@dataclass(frozen=True)
class Route:
    release: Release
    moves: tuple[FileChange, ...]
    previous: str | None
    """Where a rollback will lead from the release."""
    contents: Mapping[str, bytes] = field(default_factory=dict)
    """By hash, what the host may not have yet."""
    hand_edits: tuple[FileChange, ...] = ()
    """From what each file should hold to what someone has made of it."""

    @property
    def kept(self) -> list[str]:
        return [edit.path for edit in self.hand_edits if edit.new]


def route_to_composed(agent: Agent, recipe: Recipe, composition: Composition) -> Route:
    files = tuple(
        FileChange(path, digest_or_none(composition.pristine[path]), digest_or_none(content))
        for path, content in composition.files.items()
    )
    applied = [outcome for outcome in composition.outcomes if outcome.state == "applies"]
    pinned = tuple(f"{outcome.name}@{outcome.version}" for outcome in applied)
    release = Release(composition.id, files, pinned, digest(recipe.stored)) if files else STOCK
    contents = [recipe.stored, *composition.files.values()] if files else []
    footprint = Footprint(agent.survey)
    return Route(
        release,
        footprint.moves_to(release),
        footprint.way_back_from(release),
        {digest(content): content for content in contents if content is not None},
        _hand_edits(footprint),
    )


def route_to_stored(agent: Agent, release: Release, previous: str | None) -> Route:
    """The release was composed long ago, so the files that it starts from may have changed."""
    footprint = Footprint(agent.survey)
    untracked = [move for move in release.files if move.path not in agent.survey.hashes]
    now = agent.call(Host.hashes, [move.path for move in untracked]) if untracked else {}
    edited = [FileChange(m.path, m.old, now[m.path]) for m in untracked if now[m.path] != m.old]
    moves = footprint.moves_to(release, now)
    return Route(release, moves, previous, hand_edits=(*_hand_edits(footprint), *edited))


def stored_recipe(agent: Agent, release: Release) -> Recipe:
    if release.recipe is None:
        return Recipe()
    return Recipe.parse(agent.call(Host.blobs, [release.recipe])[release.recipe])


def stored_secrets(agent: Agent) -> list[str]:
    """Those in the committed release's `env`, which the playbook may no longer have."""
    try:
        return stored_recipe(agent, agent.survey.state.release).secrets
    except Refused:
        return []


def refuse_hand_edits(agent: Agent, route: Route) -> None:
    if not route.hand_edits:
        return
    lines = hide(diff_of(agent, route.hand_edits), stored_secrets(agent)).splitlines()
    if len(lines) > _DRIFT_LINES:
        lines[_DRIFT_LINES:] = [f"... and {len(lines) - _DRIFT_LINES} more lines"]
    paths = ", ".join(edit.path for edit in route.hand_edits)
    raise Refused(
        "\n".join([f"drift: changed by hand since the release: {paths}", *lines]),
        "--overwrite goes ahead and keeps a copy. `sparkctl patchset import` makes a patch set "
        "of an edited tree.",
    )


def diff_of(
    agent: Agent, moves: Sequence[FileChange], known: Mapping[str, bytes] | None = None
) -> str:
    contents = dict(known or {})
    for data in agent.call(Host.read, [move.path for move in moves]).values():
        if data is not None:
            contents[digest(data)] = data
    missing = {name for m in moves for name in (m.old, m.new) if name and name not in contents}
    contents.update(agent.call(Host.blobs, sorted(missing)))
    return unified_diff(
        {move.path: contents[move.old] if move.old else None for move in moves},
        {move.path: contents[move.new] if move.new else None for move in moves},
    )


def _hand_edits(footprint: Footprint) -> tuple[FileChange, ...]:
    survey, drifted = footprint.survey, footprint.paths("drifted")
    return tuple(
        FileChange(move.path, move.new, survey.hashes[move.path])
        for move in survey.state.release.files
        if move.path in drifted
    )

"""The way from what one host has to a release."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sparkctl.agent.hashing import digest, digest_or_none
from sparkctl.agent.host import Host
from sparkctl.agent.messages import FileChange
from sparkctl.agent.redaction import hide
from sparkctl.agent.settings import Launch
from sparkctl.agent.state import FOUND, STOCK, Release
from sparkctl.agent.survey import Survey
from sparkctl.errors import Refused
from sparkctl.patching import Composition, unified_diff
from sparkctl.patching.environment import MODULE as ENV_MODULE
from sparkctl.release.drift import Drift, is_older_than_files, was_checked
from sparkctl.release.keys import differ_only_in_secrets, release_id, with_compile_cache
from sparkctl.release.patches import Patches
from sparkctl.release.tree import Agent

_DRIFT_LINES = 60


@dataclass(frozen=True)
class Transition:
    release: Release
    install: Drift
    """The one that the release goes into."""
    moves: tuple[FileChange, ...]
    previous: str | None
    """Where a rollback will lead from the release."""
    contents: Mapping[str, bytes] = field(default_factory=dict)
    """By hash, what the host may not have yet."""
    hand_edits: tuple[FileChange, ...] = ()
    vacated: tuple[FileChange, ...] = ()
    """Takes the committed release out of its install, if that is another one."""
    repairs: tuple[FileChange, ...] = ()
    """Come first, and give the running server back the files that a reinstall took."""

    @property
    def kept(self) -> list[str]:
        return [edit.path for edit in self.hand_edits if edit.new]


def install_for(agent: Agent, launch: Launch) -> Drift:
    survey = agent.survey
    if launch.install == survey.state.release.launch.install:
        found = Drift.of(survey)
    else:
        found = Drift.of(survey, agent.call(Host.survey_site, launch), launch)
    if found.site.error:
        raise Refused(found.site.error)
    return found


def composed(launch: Launch, patches: Patches, composition: Composition, install: Drift) -> Release:
    # In a container the server is another user, and the host's other users can't look in.
    is_on_the_host = not getattr(launch.service, "container", None)
    modes = {ENV_MODULE: 0o600} if patches.secrets and is_on_the_host else {}
    files = tuple(
        FileChange(
            path, digest_or_none(composition.pristine[path]), digest_or_none(new), modes.get(path)
        )
        for path, new in composition.files.items()
    )
    applied = [outcome for outcome in composition.outcomes if outcome.state == "applies"]
    pinned = tuple(f"{outcome.name}@{outcome.version}" for outcome in applied if files)
    launch = with_compile_cache(launch, patches, composition.id, install.site.install.identity)
    blob = digest(patches.stored) if files or patches.env_in_launch else None
    return Release(release_id(composition.id, launch, patches), files, pinned, blob, launch)


def to_composed(
    agent: Agent, install: Drift, launch: Launch, patches: Patches, composition: Composition
) -> Transition:
    release = composed(launch, patches, composition, install)
    contents = [*composition.files.values(), patches.stored if release.patches else None]
    by_hash = {digest(content): content for content in contents if content is not None}
    way = _between(agent.survey, install, release, way_back(agent.survey, release))
    return replace(way, contents=by_hash)


def to_stored(agent: Agent, install: Drift, release: Release, previous: str | None) -> Transition:
    """The release was composed long ago, so the files that it starts from may have changed."""
    untracked = [move for move in release.files if move.path not in install.site.hashes]
    paths = [move.path for move in untracked]
    now = agent.call(Host.hashes, paths, install.launch) if untracked else {}
    edited = [FileChange(m.path, m.old, now[m.path]) for m in untracked if now[m.path] != m.old]
    way = _between(agent.survey, install, release, previous, now)
    return replace(way, hand_edits=(*way.hand_edits, *edited))


def way_back(survey: Survey, release: Release) -> str | None:
    """Where a rollback should lead once that release is committed."""
    state = survey.state
    had, record = state.release, state.committed
    if had.launch.service is None:
        return None
    is_restart = release.id == had.id and differ_only_in_secrets(had.launch, release.launch)
    if record is None and survey.service.running and had.launch != release.launch:
        return FOUND
    if record is None or Drift.of(survey).upgraded:
        return STOCK.id if release.files else None
    return record.change.previous if is_restart else record.change.id


def _between(
    survey: Survey,
    install: Drift,
    release: Release,
    previous: str | None,
    others: Mapping[str, str | None] | None = None,
) -> Transition:
    old = Drift.of(survey)
    loaded_the_release = was_checked(survey) or is_older_than_files(survey)
    repairs = old.repairs() if loaded_the_release else ()
    if repairs:
        old = old.repaired()
    stays = install.site.key == survey.site.key
    if stays and repairs and install.is_same_build:
        moves = install.repaired().moves_to(release, others)
    else:
        moves = install.moves_to(release, others)
    applied = [] if stays or old.upgraded else old.changes("applied")
    vacated = tuple(replace(move, old=move.new, new=move.old) for move in applied)
    return Transition(release, install, moves, previous, {}, install.hand_edits(), vacated, repairs)


def stored_patches(agent: Agent, release: Release) -> Patches:
    if release.patches is None:
        return Patches()
    return Patches.parse(agent.call(Host.blobs, [release.patches])[release.patches])


def stored_secrets(agent: Agent) -> list[str]:
    """Those in the committed release's `env`, which the playbook may no longer have."""
    try:
        return stored_patches(agent, agent.survey.state.release).secrets
    except Refused:
        return []


def refuse_hand_edits(agent: Agent, way: Transition) -> None:
    if not way.hand_edits:
        return
    lines = hide(diff_of(agent, way, way.hand_edits), stored_secrets(agent)).splitlines()
    if len(lines) > _DRIFT_LINES:
        lines[_DRIFT_LINES:] = [f"... and {len(lines) - _DRIFT_LINES} more lines"]
    paths = ", ".join(edit.path for edit in way.hand_edits)
    raise Refused(
        "\n".join([f"drift: changed by hand since the release: {paths}", *lines]),
        "--overwrite goes ahead and keeps a copy. `sparkctl patchset import` makes a patch set "
        "of an edited tree.",
    )


def diff_of(agent: Agent, way: Transition, moves: Sequence[FileChange]) -> str:
    contents = dict(way.contents)
    for data in agent.call(Host.read, [move.path for move in moves], way.install.launch).values():
        if data is not None:
            contents[digest(data)] = data
    missing = {name for m in moves for name in (m.old, m.new) if name and name not in contents}
    contents.update(agent.call(Host.blobs, sorted(missing)))
    return unified_diff(
        {move.path: contents[move.old] if move.old else None for move in moves},
        {move.path: contents[move.new] if move.new else None for move in moves},
    )

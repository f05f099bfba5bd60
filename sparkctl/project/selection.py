"""From a project's files and the command line to the units that a command works on."""

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sparkctl.checks import Workload, load_workload
from sparkctl.documents import find_yaml, load
from sparkctl.errors import BadInput, Refused
from sparkctl.inventory import Host, Inventory, Target, is_host_list, load_inventory
from sparkctl.project.playbook import Play, Playbook
from sparkctl.release.spec import Spec, SpecReader
from sparkctl.transport import check_endpoint

DEFAULT_PLAYBOOK = Path("playbooks", "site.yml")
NO_PLAY = Play(hosts=("all",))


@dataclass(frozen=True, kw_only=True)
class Selection:
    project: Path = Path()
    playbook: Path | None = None
    hosts: str | None = None
    """An Ansible pattern that narrows the playbook's hosts, or a list such as `me@box,`."""
    inventory: Sequence[str] = ()
    extra_vars: Sequence[str] = ()
    forks: int | None = None
    """How many units to work on at once."""


@dataclass(frozen=True)
class Assignment:
    """What stops, starts and rolls back together, and the play that governs it."""

    ranks: tuple[Target, ...]
    play: Play
    spec: Spec | None = None
    """What the play asks of them, for a command that needs it."""
    inventory_names: Container[str] = ()
    workload: Workload | None = None


def planned_units(selection: Selection) -> list[Assignment]:
    """The playbook's hosts, with the release that each should serve."""
    path = _required_playbook(selection)
    plays = _load_plays(path)
    scope = _Scope(selection, path)
    play_of = scope.match(plays, str(path))
    chosen = [host for host in play_of if scope.narrowed is None or host in scope.narrowed]
    if not chosen:
        raise BadInput(f"no play in {path} is for a host that {selection.hosts!r} matches")
    readers = {id(play): SpecReader(play, selection.project) for play in plays}
    workloads = {
        it.workload: load_workload(selection.project / it.workload) for it in plays if it.workload
    }
    return [
        Assignment(
            ranks,
            play,
            readers[id(play)].spec_for(ranks),
            scope.names,
            workloads.get(play.workload or ""),
        )
        for ranks, play in scope.units(chosen, play_of, whole=True)
    ]


def served_units(selection: Selection, *, whole: bool) -> list[Assignment]:
    """The hosts of --hosts, or else of the playbook, for commands that need no patch sets.

    They must work in an emergency, so with --hosts a broken default playbook is passed over.
    """
    path = playbook_path(selection)
    scope = _Scope(selection, path)
    try:
        play_of = scope.match(_load_plays(path), str(path)) if path else {}
    except BadInput:
        if scope.narrowed is None or selection.playbook:
            raise
        play_of = {}
    chosen = list(scope.narrowed or play_of or scope.select("all"))
    units = scope.units(chosen, play_of, whole=whole)
    return [Assignment(ranks, play, None, scope.names) for ranks, play in units]


def todays_launches(units: Sequence[Assignment], selection: Selection) -> list[Assignment]:
    """Adds what each play asks for today, where it can be read, for the secrets in it."""
    readers: dict[int, SpecReader] = {}

    def with_spec(unit: Assignment) -> Assignment:
        with suppress(BadInput):
            if id(unit.play) not in readers:  # its patch sets and files may be gone
                bare = unit.play.model_copy(update={"patchsets": (), "packages": (), "files": ()})
                readers[id(unit.play)] = SpecReader(bare, selection.project)
            spec = readers[id(unit.play)].spec_for(unit.ranks)
            return replace(unit, spec=spec)
        return unit

    return [*map(with_spec, units)]


def plays_of(selection: Selection) -> list[Play]:
    return _load_plays(_required_playbook(selection))


def _required_playbook(selection: Selection) -> Path:
    path = playbook_path(selection)
    if path is None:
        raise BadInput(
            f"there is no {selection.project / DEFAULT_PLAYBOOK}",
            "Name a playbook, or start a project with `sparkctl init`.",
        )
    return path


def playbook_path(selection: Selection) -> Path | None:
    if selection.playbook is None:
        return find_yaml(selection.project / DEFAULT_PLAYBOOK)
    for folder in (selection.project, selection.project / DEFAULT_PLAYBOOK.parent):
        path = folder / selection.playbook
        if found := path if path.is_file() else find_yaml(path):
            return found
    hint = "Hosts go after --hosts, and a release after --to."
    is_word = selection.playbook.stem == str(selection.playbook)
    raise BadInput(f"there is no playbook {selection.playbook}", hint if is_word else "")


def _load_plays(path: Path) -> list[Play]:
    plays: list[Play] = load(path, Playbook)
    return plays


class _Scope:
    def __init__(self, selection: Selection, playbook: Path | None) -> None:
        hosts = selection.hosts
        self._ad_hoc = is_host_list(hosts, selection.inventory, selection.project)
        self._inventory: Inventory = load_inventory(
            [hosts] if hosts and self._ad_hoc else selection.inventory,
            selection.project,
            selection.extra_vars,
            playbook_dir=playbook.parent if playbook else None,
        )
        self.names = self._inventory.hosts.keys()
        self.narrowed = None if hosts is None else self.select("all" if self._ad_hoc else hosts)

    def select(self, pattern: str, *, allow_empty: bool = False) -> dict[str, Host]:
        found = self._inventory.select(pattern, allow_empty=allow_empty)
        return {host.name: host for host in found}

    def match(self, plays: Sequence[Play], source: str) -> dict[str, Play]:
        play_of: dict[str, Play] = {}
        for play in plays:
            try:
                hosts = self.select(
                    "all" if self._ad_hoc else play.pattern, allow_empty=len(plays) > 1
                )
            except BadInput as error:
                raise BadInput(f"{source}: {error.message}", error.hint) from None
            if shared := [name for name in hosts if name in play_of]:
                raise BadInput(
                    f"{source}: two plays match {shared[0]}: "
                    f"{play_of[shared[0]].pattern!r} and {play.pattern!r}",
                    "A host serves one release; list all its patch sets in one play.",
                )
            play_of.update(dict.fromkeys(hosts, play))
        return play_of

    def units(
        self, names: Sequence[str], play_of: dict[str, Play], *, whole: bool
    ) -> list[tuple[tuple[Target, ...], Play]]:
        groups: dict[object, list[Target]] = {}
        for target in map(self._target, names):
            groups.setdefault(target.cluster or (target.name,), []).append(target)
        if whole:
            self._refuse_half_clusters({*names}, groups)
        units = []
        for group in groups.values():
            ranks = tuple(sorted(group, key=lambda target: target.rank))
            plays = [play_of.get(target.name, NO_PLAY) for target in ranks]
            if whole and any(play is not plays[0] for play in plays):
                raise BadInput(f"the ranks of cluster {ranks[0].cluster} are in different plays")
            units.append((ranks, plays[0]))
        return units

    def _target(self, name: str) -> Target:
        host = self._inventory.hosts.get(name) or self.select(name)[name]
        target = self._inventory.target(host)
        try:
            check_endpoint(target.endpoint)
        except BadInput as error:
            raise BadInput(f"{name}: {error.message}", error.hint) from None
        return target

    def _refuse_half_clusters(self, names: set[str], groups: dict[object, list[Target]]) -> None:
        if not any(isinstance(key, str) for key in groups):
            return
        for name, host in self._inventory.hosts.items():
            if name not in names and (cluster := self._inventory.cluster_of(host)) in groups:
                raise Refused(
                    f"only part of cluster {cluster} is selected: {name} is left out",
                    "Its ranks stop, start and roll back together, so select them all.",
                )

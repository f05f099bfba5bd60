"""Decides what a unit needs, and finds every reason to refuse it before anything stops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sparkctl.agent.hashing import digest
from sparkctl.agent.host import Host
from sparkctl.agent.messages import FileChange
from sparkctl.agent.redaction import hide
from sparkctl.agent.settings import Launch
from sparkctl.agent.state import Release
from sparkctl.checks import Expectation, preflight
from sparkctl.deploy import building
from sparkctl.deploy.images import ImageSupply
from sparkctl.deploy.link import ONE_INSTALL_EACH, Link
from sparkctl.deploy.results import PatchSetReport
from sparkctl.deploy.server import UnitServer, running_server
from sparkctl.deploy.unit import Unit
from sparkctl.errors import Refused
from sparkctl.patching import PatchSet, env_warnings
from sparkctl.release.drift import Drift, staleness
from sparkctl.release.keys import differences, emptied_secrets, parts_of
from sparkctl.release.patches import Patches, names_of
from sparkctl.release.spec import Spec
from sparkctl.release.suspects import suspects_of
from sparkctl.release.transition import (
    Transition,
    diff_of,
    install_for,
    refuse_hand_edits,
    stored_patches,
    to_composed,
)
from sparkctl.release.tree import Composer
from sparkctl.text import counted

_MOST_KEYS_IN_A_REASON = 4


@dataclass(frozen=True, kw_only=True)
class Options:
    overwrite: bool = False
    """Replace files that were changed by hand, and keep copies."""
    restart: bool = False
    """Restart and check a unit even if it has the release already."""
    upgrade: bool = False
    """Take the newest image, packages and weights that the play allows."""
    no_way_back: bool = False
    """Stop a server although it could not be started again as it is."""
    diff: bool = False
    dry_run: bool = False
    """Build and download nothing."""


@dataclass(frozen=True)
class Plan:
    unit: Unit
    hosts: Mapping[str, Transition]
    """Empty in a dry run that would have to build a runtime first."""
    reason: str = ""
    """Why the unit restarts. Empty when it has nothing to do."""
    expectations: Sequence[Expectation] = ()
    changed: Sequence[str] = ()
    """The keys that differ from the committed release, on rank 0."""
    removes: Sequence[str] = ()
    """Patch sets that it has and the release does not."""
    no_way_back: Sequence[str] = ()
    """Why an undo would not bring back the server that runs."""
    patchsets: Sequence[PatchSet] = ()

    @property
    def release(self) -> Release:
        return self.hosts[self.unit.head.name].release


class Planner:
    """One for a run: what hosts have in common is worked out once."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._composer = Composer()
        self.images = ImageSupply(upgrade=options.upgrade)
        self._diffs: dict[tuple[FileChange, ...], str] = {}
        self._stored: dict[str | None, Patches] = {}

    def plan(self, unit: Unit, spec: Spec) -> Plan:
        unit.begin("plan", "planning")
        unit.each(lambda link: _refuse_emptied_secrets(link, spec.launches[link.name]))
        for warning in () if spec.patches.env_in_launch else env_warnings(spec.patches.env):
            unit.warn(warning)
        if not (hosts := self.compose(unit, spec)):
            unit.warn(
                "its patch sets and flags can be tried only once a rollout has built its runtime"
            )
            return Plan(unit, {}, "its runtime has yet to be built")
        plan = self.describe(unit, hosts, spec.patches)
        if plan.reason:
            obstacles = unit.each(lambda link: self._check(link, hosts[link.name]))
            plan = replace(plan, no_way_back=[text for texts in obstacles for text in texts])
        else:
            unit.each(refuse_other_server)
        if unit.head.survey.service.running:
            preflight(_server_to_ask(plan), unit.play.checks)
        if plan.no_way_back and not self._options.no_way_back:
            raise Refused(
                f"the running server could not be started again as it is: {plan.no_way_back[0]}",
                "If the new release failed, there would be no way back. --no-way-back goes ahead.",
            )
        return plan

    def compose(self, unit: Unit, spec: Spec) -> dict[str, Transition]:
        """What the spec comes to on each rank. Nothing, if a dry run lacks its runtime."""
        self.images.add_hosts(unit.links)
        self.remember(spec.patches)
        launches = unit.by_host(lambda link: self._resolve(link, spec))
        if any(launch.runtime and not launch.runtime.id for launch in launches.values()):
            for link in unit.links:
                link.report.reason = "its runtime has yet to be built"
                self._show_differences(link, launches[link.name], spec.patches)
            return {}
        hosts = unit.by_host(lambda link: self.compose_on(link, launches[link.name], spec.patches))
        refuse_unlike_ranks(hosts)
        return hosts

    def compose_on(self, link: Link, launch: Launch, patches: Patches) -> Transition:
        install = install_for(link, launch)
        refuse_unaccounted(install)
        composition = self._composer.compose(patches, link, install)
        link.report.patchsets = {
            each.name: PatchSetReport(each.version, each.state, each.detail)
            for each in composition.outcomes
        }
        link.report.off_record = list(composition.off_record)
        if conflicts := [each.name for each in composition.outcomes if each.state == "conflict"]:
            version = install.site.install.vllm_version
            raise Refused(
                f"conflict: {', '.join(conflicts)} can't be applied to vLLM {version}",
                "`sparkctl patchset port` carries a patch set to another version.",
            )
        return to_composed(link, install, launch, patches, composition)

    def describe(self, unit: Unit, hosts: Mapping[str, Transition], patches: Patches) -> Plan:
        """Tell the report what changes, and why the unit restarts if it does."""
        described = unit.each(lambda link: self._describe(link, hosts[link.name], patches))
        reasons = [reason for reason, _ in described]
        reason = next(filter(None, reasons), "--restart" if self._options.restart else "")
        listed = [patchset.name for patchset in patches.patchsets]
        removes: dict[str, None] = {}
        for link in unit.links:
            had = names_of(link.survey.state.release) if reason else []
            link.report.removes = gone = [name for name in had if name not in listed]
            link.report.reason = reason
            removes |= dict.fromkeys(gone)
        expectations = patches.expectations(hosts[unit.head.name].release)
        return Plan(
            unit, hosts, reason, expectations, described[0][1], [*removes], (), patches.patchsets
        )

    def patches_of(self, link: Link, release: Release) -> Patches:
        if release.patches not in self._stored:
            self._stored[release.patches] = stored_patches(link, release)
            link.run.secrets.update(self._stored[release.patches].secrets)
        return self._stored[release.patches]

    def remember(self, patches: Patches) -> None:
        """These are new, so no host can be asked for them."""
        self._stored[digest(patches.stored)] = patches

    def refuse_hand_edits(self, link: Link, way: Transition) -> None:
        if not self._options.overwrite:
            refuse_hand_edits(link, way)

    def _resolve(self, link: Link, spec: Spec) -> Launch:
        options, state = self._options, link.survey.state
        launch = spec.launches[link.name]
        if options.upgrade and not options.dry_run:
            launch = self.images.pinned(link, launch)
            built = self._build(link, launch, spec) if launch.runtime else launch
            return building.fetch_model(link, built, spec)
        launch = building.pinned(launch, state)
        if options.dry_run:
            unbuilt = launch.runtime and replace(launch.runtime, id="")
            return building.find_runtime(link, launch) or replace(launch, runtime=unbuilt)
        launch = self.images.pinned(link, launch)
        launch = building.find_runtime(link, launch) or self._build(link, launch, spec)
        had, bare = state.release.launch, Patches(env_in_launch=True)
        if link.survey.service.running and parts_of(had, bare) == parts_of(launch, bare):
            return launch
        return building.fetch_model(link, launch, spec)

    def _build(self, link: Link, launch: Launch, spec: Spec) -> Launch:
        self.images.provide(link, launch)
        return building.build_runtime(link, launch, spec.wheels)

    def _describe(self, link: Link, way: Transition, patches: Patches) -> tuple[str, list[str]]:
        """Returns why the host needs a restart, if it does, and the keys that change."""
        survey, release = link.survey, way.release
        if release.files and (others := way.install.site.shared_with):
            message = f"{link.name} and {others[0]} are served from one install"
            raise Refused(message, ONE_INSTALL_EACH)
        moves = way.install.moves_to(release) if way.repairs else way.moves
        link.report.target = release.id
        link.report.files = {
            move.path: "add" if move.old is None else "change" if move.new else "delete"
            for move in moves
        }
        if self._options.diff and moves:
            if moves not in self._diffs:
                self._diffs[moves] = diff_of(link, way, moves)
            link.report.diff = hide(self._diffs[moves], link.run.secrets)
        is_other_launch = release.launch != survey.state.release.launch
        changed = (
            self._show_differences(link, release.launch, patches)
            if moves or is_other_launch
            else []
        )
        if is_other_launch and survey.state.release.launch.service:
            keys, rest = changed[:_MOST_KEYS_IN_A_REASON], changed[_MOST_KEYS_IN_A_REASON:]
            what = ", ".join(keys) + (f" and {len(rest)} more" if rest else "")
            differs = f"{what or 'the launch'} to change"
        else:
            differs = f"{counted(len(moves), 'file')} to change" if moves else ""
        down = "" if survey.service.running else "the server is down"
        return Drift.of(survey).describe() or differs or down or staleness(survey), changed

    def _show_differences(self, link: Link, launch: Launch, patches: Patches) -> list[str]:
        had = link.survey.state.release
        try:
            old_patches = self.patches_of(link, had)
        except Refused:  # they can't be shown, and need not be
            old_patches = Patches()
        link.report.differences = differences((had.launch, old_patches), (launch, patches))
        link.report.changes = [*link.report.differences]
        return [*link.report.differences]

    def _check(self, link: Link, way: Transition) -> list[str]:
        """Refuse what can't be started. Returns why the running server could not be, again."""
        self.refuse_hand_edits(link, way)
        survey, launch = link.survey, way.release.launch
        obstacles = link.call(Host.check_service, launch, [move.path for move in way.moves])
        if launch.args and (way.moves or launch != survey.state.release.launch):
            sources = {m.path: m.new for m in way.release.files if m.new and m.path.endswith(".py")}
            try:
                link.call(
                    Host.try_arguments, launch, {p: way.contents[it] for p, it in sources.items()}
                )
            except Refused as refusal:
                link.report.suspects = suspects_of(refusal.message, (), link.report.changes, ())
                raise
        return [*survey.outdated, *obstacles]


def refuse_unaccounted(install: Drift) -> None:
    if install.site.unaccounted:
        raise Refused(install.site.unaccounted, LOST_STATE)


LOST_STATE = (
    "Only that folder has the original files. Connect as that user with that sparkctl_state_dir, "
    "or put the folder back. If it is lost, reinstall vLLM, make its container anew or empty its "
    "mod folder. Two servers need an install each."
)


def refuse_unlike_ranks(hosts: Mapping[str, Transition]) -> None:
    (head, ours), *workers = hosts.items()
    for name, theirs in workers:
        builds = [way.install.site.install for way in (ours, theirs)]
        runtimes = [way.release.launch.runtime for way in (ours, theirs)]
        if differing := {m.path for m in {*ours.release.files} ^ {*theirs.release.files}}:
            what = f"files: {', '.join(sorted(differing))} on {name} is not as on {head}"
        elif builds[0].identity.split(":")[:2] != builds[1].identity.split(":")[:2]:
            ours_is, theirs_is = (build.vllm_version for build in builds)
            what = f"builds: vLLM {ours_is} on {head}, and {theirs_is} on {name}"
        elif ours.release.id != theirs.release.id:
            versions = [set(runtime.versions.items()) if runtime else set() for runtime in runtimes]
            packages = ", ".join(sorted({package for package, _ in versions[0] ^ versions[1]}))
            what = f"runtimes or weights on {head} and {name}" + (
                f": {packages}" if packages else ""
            )
        else:
            continue
        hint = "Give every rank the same build of vLLM. --upgrade resolves the play anew on all."
        raise Refused(f"the ranks would serve different {what}", hint)


def refuse_other_server(link: Link) -> None:
    if foreign := link.survey.service.foreign:
        raise Refused(f"a server that sparkctl did not start holds the port: {foreign}")


def _refuse_emptied_secrets(link: Link, launch: Launch) -> None:
    """A variable that is unset on the controller must not open a server to everyone."""
    if emptied := emptied_secrets(link.survey.state.release.launch, launch):
        raise Refused(
            f"{emptied[0]} is empty, and the host has a value for it",
            "Set what it is looked up from. To do without it, take it out of the file.",
        )


def _server_to_ask(plan: Plan) -> UnitServer:
    """Today's key must fit the running server, unless the way that it starts changes too."""
    head = plan.unit.head
    is_same_start = plan.release.launch == head.survey.state.release.launch and not plan.no_way_back
    if is_same_start and "env.VLLM_API_KEY" not in plan.changed:
        return UnitServer(plan.unit, plan.release.launch)
    return running_server(plan.unit)

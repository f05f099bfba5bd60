"""`rollback`: a former release, from each host's own copy."""

from collections.abc import Mapping
from dataclasses import replace

from sparkctl.agent.hashing import digest
from sparkctl.agent.host import Host
from sparkctl.agent.settings import ManagedSettings
from sparkctl.agent.state import FOUND, STOCK, Record, Release, State
from sparkctl.checks import CHECK_NAMES
from sparkctl.deploy import building
from sparkctl.deploy.deployment import Deployment
from sparkctl.deploy.fleet import Fleet, fleet_of
from sparkctl.deploy.link import Link
from sparkctl.deploy.planning import Options, Plan, Planner, refuse_unaccounted
from sparkctl.deploy.recovery import Recovered, Recovery, Stuck, rejoin_if_owed
from sparkctl.deploy.run import Run
from sparkctl.deploy.unit import Unit
from sparkctl.deploy.waves import forget_turns, run_waves
from sparkctl.errors import Refused, SparkctlError
from sparkctl.project.selection import served_units, todays_launches
from sparkctl.release.drift import Drift
from sparkctl.release.keys import emptied_secrets, release_id, with_compile_cache, with_secrets_of
from sparkctl.release.patches import Patches
from sparkctl.release.transition import Transition, install_for, to_stored, way_back

_SHORTEST_ID = 4
_GOING_BACK = ("rollback", "revert")


def deploy(deployment: Deployment, plan: Plan) -> None:
    """The server may be the reason for the rollback, so nothing waits to measure it first."""
    try:
        deployment.build(plan)
        _withdraw(deployment)
        deployment.switch()
        deployment.await_health()
        deployment.commit(deployment.check(None, accept=CHECK_NAMES))
    except Exception as error:
        deployment.restore(error)
    else:
        deployment.rejoin()


def _withdraw(deployment: Deployment) -> None:
    """A server that does not answer has no clients to lose, and may be why the hook fails."""
    try:
        deployment.withdraw()
    except SparkctlError as error:
        if deployment.was_serving:
            raise
        deployment.unit.warn(f"going on, since the server does not answer: {error.message}")


def roll_back(run: Run, options: Options, to: str | None) -> None:
    planner, recovery, committed = Planner(options), Recovery(), list[Unit]()
    units = todays_launches(served_units(run.selection, whole=True), run.selection)
    with fleet_of(units, run) as fleet:
        turns: dict[Unit, set[str]] = {}

        def read_turns(unit: Unit) -> None:
            unit.each(Link.require_release)
            turns[unit] = {link.survey.awaited_turn for link in unit.links} - {""}

        fleet.each(recovery, first=[Unit.connect, read_turns])
        staying = _staying(fleet, turns, recovery.results) if to is None else []
        moving = [unit for unit in fleet.units if unit not in staying]
        plans = fleet.each(lambda unit: _plan(unit, planner, to), moving)
        if not fleet.failed:
            for unit in (plan.unit for plan in plans if not plan.reason):
                unit.conclude("unchanged")
                staying.append(unit)
            committed = run_waves(fleet, [it for it in plans if it.reason], "rollback", deploy)
        if not (fleet.failed or run.interrupted):  # the run that ended early is now undone
            forget_turns([it for unit in turns if turns[unit] for it in unit.links])
        fleet.each(rejoin_if_owed, [it for it in staying if not it.head.survey.state.stopped])
        recovery.conclude(committed)


# Which units go back


def _staying(
    fleet: Fleet, turns: Mapping[Unit, set[str]], recoveries: Mapping[Unit, Recovered | None]
) -> list[Unit]:
    """Conclude the units that take no step back, by what each noted of a run that ended early."""
    units = [unit for unit in fleet.units if unit not in fleet.failed]
    goes_on = any("rollback" in turns[unit] for unit in units)
    staying = []
    for unit in units:
        recovered = recoveries[unit]
        if recovered and recovered.finished == (recovered.change.action in _GOING_BACK):
            fleet.each(lambda unit: _conclude_recovered(unit, recoveries[unit]), [unit])
        elif goes_on and "rollback" not in turns[unit] and not recovered:
            _leave(unit, "the rollback that ended early had no more to do here, so it stays")
        elif "rollout" in turns[unit] and not recovered:
            _leave(unit, "the rollout that ended early did not change it, so it stays")
        elif not _has_way_back(unit) and any(map(_has_way_back, units)):
            _leave(unit, "it has no earlier release")
        else:
            continue
        staying.append(unit)
    return staying


def _leave(unit: Unit, reason: str) -> None:
    unit.warn(reason)
    unit.conclude("unchanged")


def _conclude_recovered(unit: Unit, recovered: Recovered | None) -> None:
    """Settling the abandoned change was all the step back that the user asked for."""
    assert recovered
    down = [link.name for link in unit.links if not link.survey.service.running]
    if down and recovered.change.was_running and not recovered.troubles:
        raise Stuck(
            SparkctlError(f"the server is down on {', '.join(down)}", "`sparkctl start` starts it.")
        )
    unit.conclude("rolled-back")


def _has_way_back(unit: Unit) -> bool:
    return any(_previous(link.survey.state) for link in unit.links)


def _previous(state: State) -> str | None:
    return state.committed.change.previous if state.committed else None


# Where they go


def _plan(unit: Unit, planner: Planner, to: str | None) -> Plan:
    unit.begin("plan", "planning")
    today = unit.spec.patches if unit.spec else Patches()
    hosts = unit.by_host(lambda link: _transition(link, planner, to, today))
    if len({way.release.id for way in hosts.values()}) > 1:
        targets = ", ".join(f"{host} to {way.release.id}" for host, way in hosts.items())
        raise Refused(f"the ranks would part ways: {targets}", "Name one release with --to.")
    release = hosts[unit.head.name].release
    plan = planner.describe(unit, hosts, planner.patches_of(unit.head, release))
    unit.each(lambda link: planner.refuse_hand_edits(link, hosts[link.name]))
    if plan.reason:
        unit.each(lambda link: link.call(Host.check_port, hosts[link.name].release.launch))
    return replace(plan, no_way_back=[it for link in unit.links for it in link.survey.outdated])


def _transition(link: Link, planner: Planner, to: str | None, today: Patches) -> Transition:
    state = link.survey.state
    refuse_unaccounted(Drift.of(link.survey))
    name = to or _previous(state)
    if name is None:
        raise Refused(
            f"it is on release {state.release.id}, and there is none before that",
            "`sparkctl history` lists what `rollback --to` can return to.",
        )
    record, contents = None, {}
    if name == STOCK.id:
        release, patches = _unpatched(link, planner)
        contents = {release.patches: patches.stored} if release.patches else {}
    elif name == FOUND and not to:
        release = replace(STOCK, launch=state.launch)
    else:
        record = _named(state, name) if to else _kept(state, name)
        release = record.change.release
    launch, running = release.launch, state.release.launch
    if emptied_secrets(running, link.wanted) or (running.args and not link.wanted.args):
        launch = with_secrets_of(launch, running)  # an unset variable, or no playbook to read
    launch = with_secrets_of(launch, link.wanted)
    found = building.find_runtime(link, launch) or building.build_runtime(link, launch, {})
    release, install = replace(release, launch=found), install_for(link, found)
    if record and release.files and record.change.identity != install.site.install.identity:
        raise Refused(
            f"release {release.id} was made for another build of vLLM, and its files would "
            f"corrupt this one, {install.site.install.vllm_version}",
            "`sparkctl rollout` composes one for this build; `--to stock` removes what is left.",
        )
    earlier = record.change.previous if record else None
    previous = way_back(link.survey, release) if to else earlier
    had = planner.patches_of(link, release)
    if (renewed := had.with_secrets_of(today)).env != had.env:  # which is among its files
        planner.remember(renewed)
        return replace(planner.compose_on(link, found, renewed), previous=previous)
    return replace(to_stored(link, install, release, previous), contents=contents)


def _unpatched(link: Link, planner: Planner) -> tuple[Release, Patches]:
    """The committed launch on the files that vLLM came with."""
    release = link.survey.state.release
    patches = Patches()
    if isinstance(release.launch.service, ManagedSettings):
        patches = planner.patches_of(link, release).changed(patchsets=(), waived=())
    planner.remember(patches)
    launch = with_compile_cache(release.launch, patches, STOCK.id, link.survey.install.identity)
    blob = digest(patches.stored) if patches.env_in_launch else None
    return Release(release_id(STOCK.id, launch, patches), patches=blob, launch=launch), patches


def _kept(state: State, change: str) -> Record:
    if record := state.find(change):
        return record
    raise Refused(
        "the release before this one is no longer in the host's history",
        "`sparkctl history` lists those that are, and `--to stock` always works.",
    )


def _named(state: State, name: str) -> Record:
    served = [record for record in state.history if record.change.release.launch.service]
    latest = {record.change.release.id: record for record in served}
    begun = [id for id in latest if id.startswith(name) and len(name) >= _SHORTEST_ID]
    if name in latest or len(begun) == 1:
        return latest.get(name) or latest[begun[0]]
    known = ", ".join(dict.fromkeys([*reversed(latest), STOCK.id]))
    raise Refused(f"{name!r} names no single release in its history", f"It has: {known}.")

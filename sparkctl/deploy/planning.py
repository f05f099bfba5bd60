"""Decides what a unit needs, and finds every reason to refuse it before anything stops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparkctl.agent.host import Host
from sparkctl.agent.messages import FileChange, ServiceStatus
from sparkctl.agent.redaction import hide
from sparkctl.checks import Expectation, preflight
from sparkctl.deploy.link import Link
from sparkctl.deploy.results import PatchSetReport
from sparkctl.deploy.server import UnitServer
from sparkctl.deploy.unit import Unit
from sparkctl.errors import Refused
from sparkctl.patching import env_warnings
from sparkctl.release.drift import Footprint
from sparkctl.release.route import Route, diff_of, refuse_hand_edits, route_to_composed
from sparkctl.release.spec import Recipe, names_of
from sparkctl.release.tree import Composer
from sparkctl.text import counted


@dataclass(frozen=True, kw_only=True)
class Options:
    overwrite: bool = False
    """Replace files that were changed by hand, and keep copies."""
    restart: bool = False
    """Restart and check a unit even if it has the release already."""
    diff: bool = False


@dataclass(frozen=True)
class Plan:
    unit: Unit
    routes: Mapping[str, Route]
    """By host."""
    expectations: Sequence[Expectation] = ()
    reason: str = ""
    """Why the unit restarts. Empty when it has nothing to do."""

    @property
    def release(self) -> str:
        return self.routes[self.unit.head.name].release.id


class Planner:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._composer = Composer()
        self._diffs: dict[tuple[FileChange, ...], str] = {}

    def plan(self, unit: Unit, recipe: Recipe) -> Plan:
        unit.begin("plan", "planning")
        for warning in env_warnings(recipe.env):
            unit.warn(warning)
        routes = self.compose(unit, recipe)
        expectations = recipe.expectations(routes[unit.head.name].release)
        for link in unit.links:
            if routes[link.name].moves:
                listed = [patchset.name for patchset in recipe.patchsets]
                had = names_of(link.survey.state.release)
                link.report.removes = [name for name in had if name not in listed]
        return self.admit(unit, routes, expectations)

    def compose(self, unit: Unit, recipe: Recipe) -> dict[str, Route]:
        routes = unit.by_host(lambda link: self._route(link, recipe))
        ours = routes[unit.head.name].release
        for name, route in routes.items():
            if route.release.id != ours.id:
                differing = {m.path for m in {*ours.files} ^ {*route.release.files}}
                raise Refused(
                    f"the ranks would serve different files: {', '.join(sorted(differing))} on "
                    f"{name} is not as on {unit.head.name}",
                    "Install the same build of vLLM on every rank.",
                )
        return routes

    def admit(
        self, unit: Unit, routes: Mapping[str, Route], expectations: Sequence[Expectation]
    ) -> Plan:
        """Describe the routes in the report, and refuse them if the unit can't take them."""
        reasons = unit.each(lambda link: self.describe(link, routes[link.name]))
        reason = next(filter(None, reasons), "--restart" if self._options.restart else "")
        for link in unit.links:
            link.report.reason = reason
        unit.each(lambda link: self._vet(link, routes[link.name], restarts=bool(reason)))
        if unit.head.survey.service.running:
            preflight(UnitServer(unit), unit.play.checks)
        return Plan(unit, routes, expectations, reason)

    def _route(self, link: Link, recipe: Recipe) -> Route:
        composition = self._composer.compose(recipe, link)
        link.report.patchsets = {
            each.name: PatchSetReport(each.version, each.state, each.detail)
            for each in composition.outcomes
        }
        link.report.off_record = list(composition.off_record)
        if conflicts := [each.name for each in composition.outcomes if each.state == "conflict"]:
            version = link.survey.install.vllm_version
            raise Refused(
                f"conflict: {', '.join(conflicts)} can't be applied to vLLM {version}",
                "`sparkctl patchset port` carries a patch set to another version.",
            )
        return route_to_composed(link, recipe, composition)

    def describe(self, link: Link, route: Route) -> str:
        """Put the route in the report, and return why the host needs a restart, if it does."""
        link.report.target = route.release.id
        link.report.files = {
            move.path: "add" if move.old is None else "change" if move.new else "delete"
            for move in route.moves
        }
        if self._options.diff and route.moves:
            if route.moves not in self._diffs:
                self._diffs[route.moves] = diff_of(link, route.moves, route.contents)
            link.report.diff = hide(self._diffs[route.moves], link.run.secrets)
        footprint = Footprint(link.survey)
        changes = f"{counted(len(route.moves), 'file')} to change" if route.moves else ""
        down = "" if link.survey.service.running else "the server is down"
        return footprint.flaw() or changes or down or footprint.staleness()

    def _vet(self, link: Link, route: Route, *, restarts: bool) -> None:
        if not self._options.overwrite:
            refuse_hand_edits(link, route)
        refuse_foreign(link.survey.service)
        if restarts:
            link.call(Host.check_service, [move.path for move in route.moves])


def refuse_foreign(status: ServiceStatus) -> None:
    if status.foreign:
        raise Refused(
            f"a server that sparkctl did not start holds the port: {status.foreign}",
            "Stop it yourself and run again, or describe it in vllm_service: `sparkctl doctor` "
            "prints the lines.",
        )

"""Has each host record its running server as the release that the new play describes."""

import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from sparkctl.agent.host import Host
from sparkctl.agent.settings import Launch
from sparkctl.agent.state import Change
from sparkctl.deploy import building
from sparkctl.deploy.fleet import fleet_of
from sparkctl.deploy.images import ImageSupply
from sparkctl.deploy.link import Link
from sparkctl.deploy.planning import refuse_unaccounted, refuse_unlike_ranks
from sparkctl.deploy.recovery import refuse_unsettled
from sparkctl.deploy.run import Run
from sparkctl.deploy.unit import RankError, Unit
from sparkctl.errors import Refused
from sparkctl.project.selection import Selection, planned_units
from sparkctl.release.drift import Drift
from sparkctl.release.transition import Transition, install_for, to_composed
from sparkctl.release.tree import HostTree


@dataclass(frozen=True)
class Running:
    pid: int
    originals: Mapping[str, bytes | None]
    """Of the files that the play's patch set changes."""
    lacks_weights: bool
    """They are only in its container, so a new one needs them on the host."""


def record(
    selection: Selection, running: Mapping[str, Running], hidden: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Returns each host's release id, and warnings. `hidden` has the values of the lookups."""
    with _exported(hidden):
        assignments = planned_units(selection)
    with fleet_of(assignments, Run("adopt", selection)) as fleet:
        try:
            ways = [_prepare(unit, running) for unit in fleet.units]
            for unit, way in zip(fleet.units, ways, strict=True):
                _commit(unit, way, running)
        except RankError as error:
            raise Refused(fleet.run.redact(f"{error.host}: {error.message}"), error.hint) from None
    warnings = [f"{link.name}: {text}" for link in fleet.links for text in link.report.warnings]
    return {host: each.release.id for way in ways for host, each in way.items()}, warnings


def _prepare(unit: Unit, running: Mapping[str, Running]) -> dict[str, Transition]:
    unit.connect()
    refuse_unsettled(unit)
    unit.each(lambda link: _refuse_second_server(unit, link))
    unit.hold()
    launches = _built(unit)
    ways = unit.by_host(lambda it: _transition(unit, it, launches[it.name], running[it.name]))
    refuse_unlike_ranks(ways)
    return ways


def _refuse_second_server(unit: Unit, link: Link) -> None:
    """A host has one release. The server that runs as that would be left with no keeper."""
    assert unit.spec
    had, wanted = link.survey.state.release.launch.url, unit.spec.launches[link.name].url
    is_serving = link.survey.state.committed and link.survey.service.running
    if is_serving and urlsplit(had).port != urlsplit(wanted).port:
        raise Refused(
            f"that name stands for the server at {had}, which sparkctl runs",
            "Name the machine once more in the inventory, with ansible_host, and adopt that host.",
        )


def _built(unit: Unit) -> Mapping[str, Launch]:
    """With the very image that rank 0 runs, which other ranks get from it if they lack it."""
    assert unit.spec
    launches = unit.spec.launches
    if not (wanted := launches[unit.head.name].runtime) or not wanted.image:
        return launches
    if not (image := unit.head.call(Host.look_for_image, wanted.image, "")):
        raise Refused(f"{unit.head.name} no longer has the image {wanted.image}")
    runtime, supply = replace(wanted, digest=image.pin), ImageSupply(upgrade=False)
    supply.add_hosts(unit.links)

    def build(link: Link) -> Launch:
        launch = replace(launches[link.name], runtime=runtime)
        supply.provide(link, launch)
        return building.build_runtime(link, launch, {})

    return unit.by_host(build)


def _transition(unit: Unit, link: Link, launch: Launch, running: Running) -> Transition:
    assert unit.spec
    if running.lacks_weights:
        building.fetch_model(link, launch, unit.spec)
    install = install_for(link, launch)
    refuse_unaccounted(install)
    if unknown := {change.path for change in install.files} - running.originals.keys():
        raise Refused(
            f"sparkctl has patched {min(unknown)} here, in an earlier release",
            "Stop the server, and roll that play out again.",
        )
    patches = unit.spec.patches
    composition = patches.compose(_Unpatched(link, install, running.originals))
    if failed := [each for each in composition.outcomes if each.state != "applies"]:
        raise Refused(f"the changes in its files make no sound patch set: {failed[0].detail}")
    way = to_composed(link, install, launch, patches, composition)
    # An image gets the patches as a layer for its next start. An install has them in place.
    return way if launch.runtime else replace(way, moves=())


def _commit(unit: Unit, ways: Mapping[str, Transition], running: Mapping[str, Running]) -> None:
    change_id = secrets.token_hex(6)

    def commit(link: Link) -> None:
        assert unit.spec
        way, server = ways[link.name], running[link.name]
        change = Change(
            id=change_id,
            action="adopt",
            by=unit.run.report.by,
            host=link.name,
            site=way.install.site.key,
            identity=way.install.site.install.identity,
            release=way.release,
            moves=way.moves,
            previous=None,
            was_running=True,
            cluster=link.target.cluster,
        )
        originals = [content for content in server.originals.values() if content is not None]
        contents = [*way.contents.values(), *unit.spec.files.values(), *originals]
        link.report.warnings += link.call(Host.adopt, change, contents, server.pid)

    unit.each(commit)


class _Unpatched(HostTree):
    def __init__(self, link: Link, install: Drift, originals: Mapping[str, bytes | None]) -> None:
        super().__init__(link, install)
        self._originals = originals

    def read(self, paths: Sequence[str]) -> Mapping[str, bytes | None]:
        return {path: self._originals.get(path, now) for path, now in super().read(paths).items()}


@contextmanager
def _exported(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)

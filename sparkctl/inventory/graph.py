"""Groups and hosts as the sources declare them, before variables are merged."""

import graphlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from sparkctl.documents import Place, Table
from sparkctl.inventory.names import MAX_HOSTS, check_name


@dataclass
class Group:
    name: str
    place: Place
    vars: Table = field(default_factory=Table)
    priority: int = 1
    depth: int = 0
    # Dictionaries serve as ordered sets.
    hosts: dict[str, None] = field(default_factory=dict)
    children: dict[str, None] = field(default_factory=dict)
    parents: dict[str, Place] = field(default_factory=dict)


@dataclass
class DeclaredHost:
    place: Place
    vars: Table = field(default_factory=Table)
    groups: set[str] = field(default_factory=set)


class Graph:
    def __init__(self, *, deep: bool = False) -> None:
        self.deep = deep
        self.groups: dict[str, Group] = {}
        self.hosts: dict[str, DeclaredHost] = {}
        for name in ("all", "ungrouped"):
            self.add_group(name, Place("the inventory"))
        self.add_child("all", "ungrouped", Place("the inventory"))

    def add_group(self, name: str, place: Place) -> None:
        if name not in self.groups:
            check_name(name, place)
            self.groups[name] = Group(name, place)

    def add_child(self, parent: str, child: str, place: Place) -> None:
        self.groups[parent].children.setdefault(child)
        self.groups[child].parents.setdefault(parent, place)

    def add_host(
        self, name: str, group: str, place: Place, port: int | None = None
    ) -> DeclaredHost:
        if name not in self.hosts:
            check_name(name, place)
            if len(self.hosts) == MAX_HOSTS:
                raise place.error(f"past the limit of {MAX_HOSTS:,} hosts")
            self.hosts[name] = DeclaredHost(place)
            if port:  # as in Ansible, only a host's first mention sets its port
                self.hosts[name].vars.put("ansible_port", port, place)
        self.groups[group].hosts.setdefault(name)
        self.hosts[name].groups.add(group)
        return self.hosts[name]

    def set_group_vars(self, name: str, variables: Table) -> None:
        group, key = self.groups[name], "ansible_group_priority"
        group.vars.overlay(variables, deep=self.deep)
        if key in group.vars:
            try:
                group.priority = int(group.vars.pop(key))
            except (TypeError, ValueError, OverflowError):
                raise variables.places[key].error(f"{key} should be a whole number") from None

    def finish(self) -> None:
        """Once every source is read: hang loose groups from `all`, and fill `ungrouped`."""
        for group in self.groups.values():
            if group.name != "all" and not group.parents:
                self.add_child("all", group.name, group.place)
        for name in self._parents_first():
            group = self.groups[name]
            group.depth = max((self.groups[up].depth + 1 for up in group.parents), default=0)
        for name, member in self.hosts.items():
            if member.groups <= {"all", "ungrouped"}:
                self.add_host(name, "ungrouped", member.place)
            else:
                member.groups.discard("ungrouped")
                self.groups["ungrouped"].hosts.pop(name, None)

    def members(self, group: str) -> list[str]:
        """A group's own hosts, then those of its children, level by level."""
        below = self._walk([group], lambda each: each.children)
        return list(dict.fromkeys(host for each in below for host in each.hosts))

    def lineage(self, groups: Iterable[str]) -> list[Group]:
        """These groups and all above them, from the weakest variables to the strongest."""
        above = self._walk(groups, lambda each: each.parents)
        return sorted(above, key=lambda each: (each.depth, each.priority, each.name))

    def _walk(self, start: Iterable[str], step: Callable[[Group], Iterable[str]]) -> list[Group]:
        queue = list(start)
        seen = set(queue)
        for name in queue:
            fresh = [each for each in step(self.groups[name]) if each not in seen]
            seen.update(fresh)
            queue.extend(fresh)
        return [self.groups[name] for name in queue]

    def _parents_first(self) -> list[str]:
        parents = {name: group.parents for name, group in self.groups.items()}
        try:
            return list(graphlib.TopologicalSorter(parents).static_order())
        except graphlib.CycleError as error:
            loop = error.args[1]
            place = parents[loop[-1]][loop[-2]]
            raise place.error(f"a group contains itself: {' > '.join(loop)}") from None

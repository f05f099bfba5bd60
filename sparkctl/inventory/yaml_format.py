"""Ansible's YAML and JSON inventories."""

from sparkctl.documents import Place, Table, suggestion
from sparkctl.inventory.graph import Graph
from sparkctl.inventory.names import expand

_SECTIONS = ("hosts", "vars", "children")


def read_groups(data: object, source: str, graph: Graph) -> None:
    if not isinstance(data, Table | None):
        hint = "It begins with a group's name, as in 'all:', and has 'hosts:' under that."
        raise Place(source, 1).error("an inventory is a mapping of groups", hint)
    groups = data or Table()
    for name, body in groups.items():
        _group(str(name), body, groups.places[name], graph)


def _group(name: str, body: object, place: Place, graph: Graph) -> None:
    graph.add_group(name, place)
    if body is None:
        return
    if not isinstance(body, Table):
        hint = "A group holds 'hosts:', 'vars:' and 'children:', indented under its name."
        raise place.error(f"the group {name!r} should be a mapping", hint)
    for key in body:
        entries = _section(name, body, key)
        if key == "vars":
            graph.set_group_vars(name, entries)
            continue
        for entry, value in entries.items():
            where = Place(place.source, entries.places[entry].line)
            if key == "hosts":
                _hosts(str(entry), value, name, where, graph)
            else:
                _group(str(entry), value, where, graph)
                graph.add_child(name, str(entry), where)


def _section(group: str, body: Table, key: str) -> Table:
    value, place = body[key], body.places[key]
    if key not in _SECTIONS:
        hint = "Hosts go under 'hosts:', variables under 'vars:' and groups under 'children:'."
        raise place.error(
            f"unknown key {key!r} in the group {group!r}", suggestion(str(key), _SECTIONS) or hint
        )
    if isinstance(value, Table):
        return value
    entries = Table()
    if isinstance(value, str) and key != "vars" and len(value.split()) == 1:
        entries.put(value, None, place)
    elif value is not None:
        hint = "Write one 'name:' a line, with the colon and without a dash."
        raise place.error(f"{group}.{key} should be a mapping", hint)
    return entries


def _hosts(written: str, variables: object, group: str, place: Place, graph: Graph) -> None:
    if variables and not isinstance(variables, Table):
        hint = "An address goes under the host, as 'ansible_host: ADDRESS'."
        raise place.error(f"the host {written!r} should hold a mapping of variables", hint)
    if written.startswith(("ansible_", "sparkctl_")) or (written in _SECTIONS and variables):
        raise place.error(f"{written!r} stands where a host should", "Check its indentation.")
    names, port = expand(written, place)
    for name in names:
        member = graph.add_host(name, group, place, port)
        if isinstance(variables, Table):
            member.vars.overlay(variables, deep=graph.deep)

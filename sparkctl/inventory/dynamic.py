"""Inventories with a script or a plugin, as ansible-inventory lists them."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sparkctl.documents import Items, Place, Table
from sparkctl.inventory.ansible_tools import run_tool
from sparkctl.inventory.graph import Graph
from sparkctl.inventory.vault import Encrypted, Unsafe


class NeedsAnsible(Exception):
    def __init__(self, path: Path, what: str) -> None:
        self.place = Place(str(path))
        self.what = what


def read_with_ansible(
    sources: Sequence[str],
    need: NeedsAnsible,
    project: Path,
    playbook_dir: Path,
    ignored: re.Pattern[str],
) -> Graph:
    """All the sources go together, since a plugin may build on the hosts of those before it."""
    argv = ["ansible-inventory", "--list"]
    argv += [f"--inventory={os.path.abspath(s) if os.path.exists(s) else s}" for s in sources]
    if playbook_dir.is_dir():
        argv.append(f"--playbook-dir={playbook_dir.absolute()}")
    env = {
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
        "ANSIBLE_INVENTORY_IGNORE_REGEX": ignored.pattern,
        "ANSIBLE_INVENTORY_EXPORT": "false",
    }
    output = run_tool(argv, project, need.what, need.place, env)
    try:
        listing = json.loads(output)
    except ValueError:
        raise need.place.error("ansible-inventory printed something other than JSON") from None
    return _graph(listing, need.place)


def _graph(listing: dict[str, Any], place: Place) -> Graph:
    graph = Graph()
    hostvars = listing.pop("_meta", {}).get("hostvars", {})
    for name, body in listing.items():
        graph.add_group(name, place)
        for child in body.get("children", ()):
            graph.add_group(child, place)
            graph.add_child(name, child, place)
        for host in _restored(body.get("hosts", []), place):
            graph.add_host(str(host), name, place)
    for name, member in graph.hosts.items():
        member.vars = _restored(hostvars.get(name, {}), place)
    return graph


def _restored(value: Any, place: Place) -> Any:
    match value:
        case {"__ansible_vault": str(text)}:
            return Encrypted(text)
        case {"__ansible_unsafe": str(text)}:
            return Unsafe(text)
        case dict():
            table = Table()
            for key, item in value.items():
                table.put(key, _restored(item, place), place)
            return table
        case list():
            items = Items()
            for item in value:
                items.add(_restored(item, place), place)
            return items
    return value

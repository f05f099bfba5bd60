"""Merges each host's variables in Ansible's order."""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from sparkctl.documents import Place, Table
from sparkctl.inventory.graph import DeclaredHost, Graph
from sparkctl.inventory.host import Host
from sparkctl.inventory.sources import YAML_SUFFIXES, names_in, walk
from sparkctl.inventory.vault import Vault, parse_variables

_SUFFIXES = ("", *YAML_SUFFIXES)
# Blanks part the words of `-e`, except inside quotes and Jinja's braces.
_WORD = re.compile(r"""(?:\{\{.*?\}\}|\{%.*?%\}|"(?:\\.|[^"\\])*"|'[^']*'|\S)+""", re.DOTALL)


class Precedence:
    """`roots` and `playbook_roots` may hold group_vars/ and host_vars/, the weakest first.

    Each layer is merged within itself before it meets the next. With `hash_behaviour = merge`,
    a flat merge gives other results than Ansible's.
    """

    def __init__(
        self,
        graph: Graph,
        roots: Sequence[Path],
        playbook_roots: Sequence[Path],
        extra_vars: Sequence[str],
        vault: Vault,
    ) -> None:
        self._graph = graph
        self._roots = roots, playbook_roots
        self._folder = functools.cache(lambda root, kind: _VarsFolder(root / kind, vault))
        self._extra = self._merge(_extra(each, vault) for each in extra_vars if each.strip())
        self._inherited = functools.cache(self._inherit)

    def host(self, name: str, member: DeclaredHost) -> Host:
        groups, inherited = self._inherited(frozenset(member.groups))
        files = self._from_files("host_vars", [name])
        variables = self._merge([inherited, member.vars, *files, self._extra])
        return Host(name, groups, variables, member.place)

    def _inherit(self, direct: frozenset[str]) -> tuple[tuple[str, ...], Table]:
        groups = [group for group in self._graph.lineage(direct) if group.name != "all"]
        names = [group.name for group in groups]
        layers = [
            self._graph.groups["all"].vars,
            self._merge(group.vars for group in groups),
            *self._from_files("group_vars", ["all"]),
            *self._from_files("group_vars", names),
        ]
        return tuple(sorted(names)), self._merge(layers)

    def _from_files(self, kind: str, names: Sequence[str]) -> list[Table]:
        """One layer from beside the inventory, and one from beside the playbook."""

        def under(root: Path) -> Table:
            folder = self._folder(root, kind)
            return self._merge(table for name in names for table in folder.tables(name))

        return [self._merge(map(under, roots)) for roots in self._roots]

    def _merge(self, layers: Iterable[Table]) -> Table:
        merged = Table()
        for layer in layers:
            merged.overlay(layer, deep=self._graph.deep)
        return merged


class _VarsFolder:
    def __init__(self, path: Path, vault: Vault) -> None:
        self._path = path
        self._vault = vault
        self._entries = set(names_in(path)) if os.path.isdir(path) else set()
        self.tables = functools.cache(self._tables)

    def _tables(self, name: str) -> list[Table]:
        # As in Ansible, the first spelling that exists is the only one read.
        entry = next((name + end for end in _SUFFIXES if name + end in self._entries), None)
        paths = walk(self._path / entry, _is_ignored) if entry else ()
        return [_variables(self._vault.read(path), str(path)) for path in paths]


def _is_ignored(path: Path) -> bool:
    allowed = ("",) if os.path.isdir(path) else _SUFFIXES
    return path.name.startswith(".") or path.name.endswith("~") or path.suffix not in allowed


def _variables(text: str, source: str) -> Table:
    data = parse_variables(text, source)
    if data and not isinstance(data, Table):
        hint = "Write 'name: value' lines: this is YAML, even beside an INI inventory."
        raise Place(source, 1).error("should be a mapping of variables", hint)
    return data or Table()


def _extra(argument: str, vault: Vault) -> Table:
    if argument.startswith("@"):
        path = Path(os.path.expanduser(argument[1:]))
        return _variables(vault.read(path), str(path))
    if argument.lstrip().startswith(("{", "[")):
        return _variables(argument, "--extra-vars")
    place, variables = Place("--extra-vars"), Table()
    for word in _WORD.findall(argument):
        name, equals, value = word.partition("=")
        if not name or not equals:
            hint = "Give name=value, '{name: value}' or @FILE. A value with spaces needs quotes."
            raise place.error("expected name=value", hint)
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1].replace(f"\\{value[0]}", value[0])
        variables.put(name, value, place)
    return variables

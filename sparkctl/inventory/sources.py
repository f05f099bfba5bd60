"""Finds the files behind `-i`, and tells their formats apart."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from sparkctl.documents import Place, Table
from sparkctl.errors import BadInput
from sparkctl.inventory.config import Config
from sparkctl.inventory.dynamic import NeedsAnsible
from sparkctl.inventory.graph import Graph
from sparkctl.inventory.ini_format import SECTION, read_ini
from sparkctl.inventory.names import expand
from sparkctl.inventory.vault import parse_variables
from sparkctl.inventory.yaml_format import read_groups

YAML_SUFFIXES = (".yml", ".yaml", ".json")

Reader = Callable[[Path], str]

_DEFAULT_NAMES = ("inventory", "inventory.yml", "inventory.yaml", "inventory.ini")
_FIRST_LINE = re.compile(r"^[ \t]*([^\s#;].*)", re.MULTILINE)
_YAML_OPENING = re.compile(r"---|\{|%YAML|- |[^\s=:]+:(\s|$)")


def own_sources(project: Path, config: Config) -> list[str]:
    if config.inventory and not config.machine_wide:
        return config.inventory
    for path in (project / name for name in _DEFAULT_NAMES):
        if path.exists() and any(walk(path, lambda each: config.ignored.search(each.name))):
            return [str(path)]
    return []


def default_sources(project: Path, config: Config) -> list[str]:
    """A project's own inventory outranks one that is set for all of the user's Ansible work."""
    return own_sources(project, config) or config.inventory


def is_inline(source: str) -> bool:
    return "," in source and not os.path.exists(source)


def walk(
    path: Path, skip: Callable[[Path], object], above: frozenset[str] = frozenset()
) -> Iterator[Path]:
    """`path`, or the files under it in Ansible's order."""
    if not os.path.isdir(path):
        yield path
        return
    real = os.path.realpath(path)
    if real in above:
        raise BadInput(f"{path}: a link leads back to a folder that holds it")
    for name in names_in(path):
        if not skip(path / name):
            yield from walk(path / name, skip, above | {real})


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError as error:
        raise BadInput(f"{folder}: can't be read: {error.strerror}") from error


def read_source(source: str, ignored: re.Pattern[str], read: Reader, graph: Graph) -> None:
    if is_inline(source):
        _read_inline(source, graph)
        return
    for path in walk(Path(source), lambda each: ignored.search(each.name)):
        _read_file(path, read, graph)


def _read_inline(source: str, graph: Graph) -> None:
    place = Place("the host list")
    for written in filter(None, map(str.strip, source.split(","))):
        names, port = expand(written, place)
        for name in names:
            if name not in graph.hosts:
                graph.add_host(name, "ungrouped", place, port)


def _read_file(path: Path, read: Reader, graph: Graph) -> None:
    if _is_program(path):
        raise NeedsAnsible(path, "an inventory script")
    text = read(path)
    if path.suffix == ".toml":
        raise NeedsAnsible(path, "a TOML inventory")
    if re.match(r"#! ?/", text) and path.suffix not in (".ini", *YAML_SUFFIXES):
        raise BadInput(f"{path}: this script is not executable", f"Run: chmod +x {path}")
    if not _is_yaml(path, text):
        read_ini(text, str(path), graph)
        return
    data = parse_variables(text, str(path))
    if isinstance(data, Table) and isinstance(data.get("plugin"), str):
        raise NeedsAnsible(path, "an inventory plugin")
    read_groups(data, str(path), graph)


def _is_program(path: Path) -> bool:
    """The mode alone won't tell: on a Windows drive, every file is executable."""
    if not (os.path.isfile(path) and os.access(path, os.X_OK | os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe"))


def _is_yaml(path: Path, text: str) -> bool:
    first = _FIRST_LINE.search(text)
    if first is None:
        return False
    if path.suffix.lower() in YAML_SUFFIXES:
        return path.suffix == ".json" or not SECTION.fullmatch(first[1])
    return bool(_YAML_OPENING.match(first[1]))

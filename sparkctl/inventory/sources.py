"""Finds the files behind `-i`, and tells their formats apart."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from sparkctl.documents import Place, Table
from sparkctl.errors import BadInput
from sparkctl.inventory.dynamic import NeedsAnsible
from sparkctl.inventory.graph import Graph
from sparkctl.inventory.ini_format import SECTION, read_ini
from sparkctl.inventory.names import expand
from sparkctl.inventory.vault import Vault, parse_variables
from sparkctl.inventory.yaml_format import read_groups

YAML_SUFFIXES = (".yml", ".yaml", ".json")

_FIRST_LINE = re.compile(r"^[ \t]*([^\s#;].*)", re.MULTILINE)
_YAML_OPENING = re.compile(r"---|\{|%YAML|- |[^\s=:]+:(\s|$)")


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
    for name in listing(path):
        if not skip(path / name):
            yield from walk(path / name, skip, above | {real})


def listing(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError as error:
        raise BadInput(f"{folder}: can't be read: {error.strerror}") from error


def read_source(source: str, ignored: re.Pattern[str], vault: Vault, graph: Graph) -> None:
    if is_inline(source):
        _read_inline(source, graph)
        return
    for path in walk(Path(source), lambda each: ignored.search(each.name)):
        _read_file(path, vault, graph)


def _read_inline(source: str, graph: Graph) -> None:
    place = Place("the host list")
    for written in filter(None, map(str.strip, source.split(","))):
        names, port = expand(written, place)
        for name in names:
            graph.add_host(name, "ungrouped", place, port)


def _read_file(path: Path, vault: Vault, graph: Graph) -> None:
    if _is_program(path):
        raise NeedsAnsible(path, "an inventory script")
    text = vault.read(path)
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

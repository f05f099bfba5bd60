"""Lays out a new project. What is there already is kept as it is."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from sparkctl.agent.hashing import digest
from sparkctl.documents import find_yaml
from sparkctl.errors import Refused
from sparkctl.inventory import has_own_inventory
from sparkctl.starter.schemas import KINDS, schema_text

_EARLIER_STARTERS = ("5ccb3e890fb2294f", "c661ea28e4787e67")
"""The hashes of the two files as earlier versions wrote them, which projects still have."""


@dataclass(frozen=True)
class Started:
    written: list[str]
    kept: list[str]
    """Not written, since the project has that file or one that does its job."""


def start_project(folder: Path) -> Started:
    # A second inventory or site playbook would hide the project's own, or clash with it.
    covered = {
        "inventory/hosts.yml": has_own_inventory(folder),
        "playbooks/site.yml": find_yaml(folder / "playbooks/site.yml") is not None,
    }
    started = Started([], [])
    for name, text in _files():
        is_new = not covered.get(name) and _create(folder / name, text)
        (started.written if is_new else started.kept).append(name)
    return started


def is_as_init_wrote_it(path: Path) -> bool:
    """True of a starter inventory or playbook that nobody has edited."""
    if not path.is_file():
        return False
    content = path.read_bytes().replace(b"\r\n", b"\n")
    starters = [_template(name).encode() for name in ("hosts.yml", "site.yml")]
    return content in starters or digest(content).startswith(_EARLIER_STARTERS)


def _files() -> Iterator[tuple[str, str]]:
    yield "inventory/hosts.yml", _template("hosts.yml")
    yield "playbooks/site.yml", _template("site.yml")
    yield "patchsets/.gitkeep", ""
    yield ".gitignore", _template("gitignore")
    yield ".vscode/settings.json", _template("vscode.json")
    for kind in KINDS:
        yield f".schemas/{kind}.json", schema_text(kind)


def _template(name: str) -> str:
    return (resources.files(__package__) / "files" / name).read_text(encoding="utf-8")


def _create(path: Path, text: str) -> bool:
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except (FileExistsError, NotADirectoryError) as error:
        raise Refused(f"{path} can't be written: a file is in the way of its folder") from error
    except OSError as error:
        raise Refused(f"{path} can't be written: {error.strerror}") from error
    return True

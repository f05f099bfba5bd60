"""Puts an adopted play into the project. Nothing that the user has written is replaced."""

import filecmp
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from sparkctl.adopt import arguments
from sparkctl.adopt.draft import PlayDraft
from sparkctl.agent.redaction import redact
from sparkctl.documents import find_yaml
from sparkctl.errors import BadInput, Refused
from sparkctl.importer.folders import files
from sparkctl.inventory.references import REFERENCE, Secrets, with_lookups
from sparkctl.patching.fields import check_name
from sparkctl.starter.project import is_as_init_wrote_it
from sparkctl.text import printable

_LOOKED_UP = re.compile(r"lookup\('+env'+, '+(\w+)")
_DATA = (".jinja", ".j2", ".jinja2", ".json", ".txt", ".yaml", ".yml", ".pem", ".crt")
_PROJECTS_OWN = ("inventory", "playbooks", "patchsets", "group_vars", "host_vars", "ansible")


@dataclass(frozen=True, kw_only=True)
class Adopted:
    playbook: Path
    written: list[str]
    """Files and patch sets, by their path in the project."""
    secrets: list[str]
    """The variables to export where sparkctl runs."""
    left_out: list[str]
    notes: list[str]
    releases: dict[str, str] = field(default_factory=dict)
    """The id that each host has recorded its running server under."""


def playbook_path(project: Path, name: str) -> Path:
    """Where the play will go. Refuses a place that is taken."""
    try:
        check_name(name)
    except ValueError as error:
        raise BadInput(str(error)) from None
    stem = name.removesuffix(".yml").removesuffix(".yaml")
    path = project / "playbooks" / f"{stem}.yml"
    taken = find_yaml(path)
    if taken and not is_as_init_wrote_it(taken):
        raise Refused(f"{taken} exists already", "Give the new play another name with --name.")
    return taken or path


@contextmanager
def writing(
    plays: Mapping[str, PlayDraft],
    playbook: Path,
    staging: Path,
    secrets: Secrets,
    inventory: Mapping[Path, object] | None = None,
) -> Iterator[Adopted]:
    """Write a play for each pattern of hosts, and take it all back if the block fails.

    `staging` holds the new patch sets, and `inventory` the documents for further files.
    """
    project, drafts = playbook.parent.parent, list(plays.values())
    contents: dict[Path, bytes] = {}
    for draft in drafts:
        _hide_secrets(draft, secrets)
        _place_files(draft, project, playbook.stem, contents)
    patchsets = {it: made for d in drafts for it, made in _new_patchsets(d, project, staging)}
    left_out = [*dict.fromkeys(_shown(each) for draft in drafts for each in draft.left_out)]
    heading = [f"Adopted from {draft.origin}." for draft in drafts]
    heading += ["", "Not carried over:", *(f"- {each}" for each in left_out)] * bool(left_out)
    lines = printable("\n".join(heading)).splitlines()
    documents = [_play(draft, hosts) for hosts, draft in plays.items()]
    texts = {path: inventory_text(data) for path, data in (inventory or {}).items()}
    texts[playbook] = "".join(f"# {line}".rstrip() + "\n" for line in lines)
    texts[playbook] += _to_yaml(with_lookups(documents, _for_play))
    contents |= {path: text.encode() for path, text in texts.items()}
    with ExitStack() as undo:
        _write(patchsets, contents, undo)
        yield Adopted(
            playbook=playbook,
            written=[str(path.relative_to(project)) for path in (*patchsets, *contents)],
            secrets=sorted({*_LOOKED_UP.findall("".join(texts.values()))}),
            left_out=left_out,
            notes=[*dict.fromkeys(_shown(each) for draft in drafts for each in draft.notes)],
        )
        undo.pop_all()


def inventory_text(document: object) -> str:
    return _to_yaml(with_lookups(document))


def _write(folders: Mapping[Path, Path], contents: Mapping[Path, bytes], undo: ExitStack) -> None:
    try:
        for path in (*folders, *contents):
            for parent in reversed([each for each in path.parents if not each.exists()]):
                parent.mkdir()
                undo.callback(parent.rmdir)
            if path in folders:
                undo.callback(shutil.rmtree, path, ignore_errors=True)
                shutil.copytree(folders[path], path)
                continue
            before = path.read_bytes() if path.exists() else None
            path.write_bytes(contents[path])
            undo.callback(path.unlink if before is None else partial(path.write_bytes, before))
    except OSError as error:
        raise Refused(f"{error.filename} can't be written: {error.strerror}") from None


def _to_yaml(data: object) -> str:
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=sys.maxsize)


def _for_play(text: str) -> str:
    """A play renders only lookups, and has no way to quote one."""
    if re.search(r"\{\{\s*lookup\(", text):
        raise Refused(f"a play would take this text for a lookup of its own: {_shown(text)}")
    return text


def _play(draft: PlayDraft, hosts: str) -> dict[str, Any]:
    play = {
        "hosts": hosts,
        "image": draft.image,
        "packages": draft.packages,
        "model": draft.model,
        "args": arguments.as_mapping(draft.args) or draft.args,
        "files": list(draft.files),
        "env": draft.env,
        "patchsets": draft.patchsets,
        "mounts": draft.mounts,
        "docker_options": draft.docker_options,
        "compile_cache": "shared" if "VLLM_CACHE_ROOT" in draft.env else None,
    }
    return {key: value for key, value in play.items() if value}


def _hide_secrets(draft: PlayDraft, secrets: Secrets) -> None:
    draft.env = secrets.hide_env(draft.env)
    draft.args = secrets.hide_args(draft.args)
    for text in (draft.model or "", draft.image or "", *draft.mounts, *draft.docker_options):
        if REFERENCE.search(text) or redact(text) != text:
            raise Refused(f"a play can look up a secret only in args and env: {_shown(text)}")
    for package in [each for each in draft.packages if redact(each) != each]:
        draft.packages.remove(package)
        draft.left_out.append(f"the package {package}: its URL holds a secret")


def _shown(text: str) -> str:
    return redact(REFERENCE.sub(r"$\1", text))


def _place_files(draft: PlayDraft, project: Path, name: str, placed: dict[Path, bytes]) -> None:
    """A file keeps its path, unless that is taken or would mean something to sparkctl or Python."""

    def is_free(path: Path, content: bytes) -> bool:
        is_same = not os.path.lexists(path) or (path.is_file() and path.read_bytes() == content)
        return is_same and placed.get(path, content) == content

    for old, content in list(draft.files.items()):
        parts = PurePosixPath(old).parts
        is_plain = not any(part.startswith((".", "/")) for part in parts)
        is_inert = (len(parts) > 1 or old.endswith(_DATA)) and not old.startswith(_PROJECTS_OWN)
        moved = "/".join(["files", name, *filter(None, (part.lstrip("./") for part in parts))])
        choices = ["/".join(parts), moved] if is_plain and is_inert else [moved]
        new = next((path for path in choices if is_free(project / path, content)), None)
        if new is None:
            raise Refused(f"{project / moved} exists already", "Choose another --name.")
        placed[project / new] = draft.files[new] = draft.files.pop(old)
        if new == moved:
            draft.replace_path(old, new)


def _new_patchsets(draft: PlayDraft, project: Path, staging: Path) -> Iterator[tuple[Path, Path]]:
    """Each folder with its source. One that the project has from another recipe is used again."""
    for name in draft.patchsets:
        folder, made = project / "patchsets" / name, staging / "patchsets" / name
        edits = [each for each in files(made) if each not in ("README.md", "patchset.yaml")]
        if not os.path.lexists(folder):
            yield folder, made
        elif filecmp.cmpfiles(made, folder, edits, shallow=False)[0] != edits:
            raise Refused(f"{folder} exists already, with other changes", "Rename or remove it.")

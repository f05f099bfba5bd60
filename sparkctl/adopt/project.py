"""Puts an adopted play into the project. Nothing that the user has written is replaced."""

import filecmp
import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from sparkctl.adopt import arguments
from sparkctl.adopt.draft import PlayDraft
from sparkctl.agent.discovery.references import (
    REFERENCE,
    args_without_secrets,
    env_without_secrets,
)
from sparkctl.agent.redaction import redact
from sparkctl.documents import find_yaml
from sparkctl.errors import BadInput, Refused
from sparkctl.importer.folders import files
from sparkctl.patching.fields import check_name
from sparkctl.starter.project import is_as_init_wrote_it
from sparkctl.text import printable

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


def write_play(
    draft: PlayDraft,
    hosts: str,
    playbook: Path,
    staging: Path,
    others: Mapping[Path, str] | None = None,
) -> Adopted:
    """`staging` holds the new patch sets, and `others` are further files to write."""
    project = playbook.parent.parent
    _hide_secrets(draft)
    _place_files(draft, project, playbook.stem)
    patchsets = _place_patchsets(draft, project, staging)
    left_out = [_shown(each) for each in dict.fromkeys(draft.left_out)]
    play = _play(draft, hosts)
    heading = [f"Adopted from {draft.origin}."]
    heading += ["", "Not carried over:", *(f"- {each}" for each in left_out)] * bool(left_out)
    comment = "".join(
        f"# {line}".rstrip() + "\n" for line in printable("\n".join(heading)).splitlines()
    )
    texts = {**(others or {}), playbook: comment + to_yaml([play])}
    contents = {project / path: content for path, content in draft.files.items()}
    contents |= {path: text.encode(errors="surrogateescape") for path, text in texts.items()}
    try:
        for folder, source in patchsets.items():
            shutil.copytree(source, folder)
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise Refused(f"{error.filename} can't be written: {error.strerror}") from None
    return Adopted(
        playbook=playbook,
        written=[str(path.relative_to(project)) for path in (*patchsets, *contents)],
        secrets=sorted({*REFERENCE.findall("\n".join(_texts(draft)))}),
        left_out=left_out,
        notes=[_shown(each) for each in dict.fromkeys(draft.notes)],
    )


def to_yaml(data: object) -> str:
    """Text from a recipe or a host stays text: only our own references become templates."""
    return yaml.safe_dump(_templated(data), sort_keys=False, allow_unicode=True, width=sys.maxsize)


def _templated(data: object) -> object:
    if isinstance(data, dict):
        return {key: _templated(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_templated(item) for item in data]
    if not isinstance(data, str):
        return data
    if any(opening in data for opening in ("{{", "{%", "{#", "{\0")):
        data = data.replace("{", "{{ '{' }}")
    return REFERENCE.sub(r"{{ lookup('env', '\1') }}", data)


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
    }
    return {key: value for key, value in play.items() if value}


def _hide_secrets(draft: PlayDraft) -> None:
    draft.args = args_without_secrets(draft.args, draft.env)
    draft.env = env_without_secrets(draft.env)
    for package in [each for each in draft.packages if redact(each) != each]:
        draft.packages.remove(package)
        draft.left_out.append(f"the package {package}: its URL holds a secret")


def _texts(draft: PlayDraft) -> list[str]:
    return [draft.model or "", *draft.args, *draft.env.values(), *draft.mounts]


def _shown(text: str) -> str:
    return redact(REFERENCE.sub(r"$\1", text))


def _place_files(draft: PlayDraft, project: Path, name: str) -> None:
    """A file keeps its path, unless that is taken or would mean something to sparkctl or Python."""
    for path, content in list(draft.files.items()):
        parts = PurePosixPath(path).parts
        is_plain = not any(part.startswith((".", "/")) for part in parts)
        is_inert = len(parts) > 1 or path.endswith(_DATA)
        may_stay = is_plain and is_inert and not parts[0].startswith(_PROJECTS_OWN)
        if may_stay and _is_free(project / path, content):
            continue
        new = "/".join(["files", name, *filter(None, (part.lstrip("./") for part in parts))])
        if not _is_free(project / new, content):
            raise Refused(f"{project / new} exists already", "Choose another --name.")
        draft.files[new] = draft.files.pop(path)
        draft.replace_path(path, new)


def _is_free(path: Path, content: bytes) -> bool:
    return not os.path.lexists(path) or (path.is_file() and path.read_bytes() == content)


def _place_patchsets(draft: PlayDraft, project: Path, staging: Path) -> dict[Path, Path]:
    """Those to copy. One that the project has already, as from another recipe, is used again."""
    new = {}
    for name in draft.patchsets:
        folder, made = project / "patchsets" / name, staging / "patchsets" / name
        if not made.is_dir():
            continue
        if not os.path.lexists(folder):
            new[folder] = made
            continue
        edits = [each for each in files(made) if each not in ("README.md", "patchset.yaml")]
        if filecmp.cmpfiles(made, folder, edits, shallow=False)[0] != edits:
            raise Refused(f"{folder} exists already, with other changes", "Rename or remove it.")
    return new

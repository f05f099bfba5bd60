"""`adopt SOURCE`: a play from a recipe or a Compose file."""

import re
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from sparkctl.adopt import shell
from sparkctl.adopt.compose import is_compose_file, read_compose_file
from sparkctl.adopt.draft import PlayDraft
from sparkctl.adopt.launchers import is_launcher_recipe, read_launcher_recipe
from sparkctl.adopt.mods import edits_an_install, take_mods
from sparkctl.adopt.project import Adopted, playbook_path, writing
from sparkctl.adopt.vllm_recipes import is_vllm_recipe, read_vllm_recipe
from sparkctl.documents import parse_yaml, read_text
from sparkctl.errors import BadInput, Refused
from sparkctl.importer.base import Base
from sparkctl.inventory.references import Secrets

BaseFinder = Callable[[str | None], AbstractContextManager[Base | None]]
"""Gives the install to run mods against. It is told the version that the image's tag shows."""

_FORMATS = (
    (is_compose_file, read_compose_file),
    (is_vllm_recipe, read_vllm_recipe),
    (is_launcher_recipe, read_launcher_recipe),
)
_OFFICIAL_IMAGE = re.compile(r"(?:docker\.io/)?vllm/vllm-openai[\w-]*:v(\d+\.\d+\.\d+)(?:[-@].*)?")


def adopt_recipe(
    source: Path,
    project: Path,
    *,
    name: str,
    hosts: str,
    settings: Mapping[str, str],
    find_base: BaseFinder,
) -> Adopted:
    playbook = playbook_path(project, name)
    draft = read_recipe(source, settings)
    if draft.nodes > 1:
        draft.notes.append(
            f"it runs on {draft.nodes} hosts: give them one vllm_cluster, and each its vllm_rank"
        )
    official = _OFFICIAL_IMAGE.fullmatch(draft.image or "")
    needs_base = any(map(edits_an_install, draft.mods))
    with (
        find_base(official[1] if official else None) if needs_base else nullcontext() as base,
        tempfile.TemporaryDirectory(prefix="sparkctl-") as staging,
    ):
        take_mods(draft, base, Path(staging))
        with writing({hosts: draft}, playbook, Path(staging), Secrets()) as adopted:
            return adopted


def read_recipe(source: Path, settings: Mapping[str, str]) -> PlayDraft:
    data = parse_yaml(read_text(source), str(source))
    if data is None:
        raise BadInput(f"{source} is empty")
    read = next(
        (read for is_its, read in _FORMATS if isinstance(data, dict) and is_its(data)), None
    )
    if read is None:
        raise BadInput(
            f"{source} is neither a recipe nor a Compose file",
            "`sparkctl patchset import` takes a mod, a script or a diff.",
        )
    try:
        draft = read(source, data, settings)
    except shell.Unreadable as error:
        hint = "Write the value into the file, or adopt the server while it runs."
        raise Refused(f"{source} can't be read without running it: {error}", hint) from None
    if not draft.model:
        raise Refused(f"{source}: its command names no model", "Put it right after `vllm serve`.")
    if "VLLM_HOST_IP" in draft.env:
        del draft.env["VLLM_HOST_IP"]
        draft.left_out.append("env.VLLM_HOST_IP: each host's own address comes from the inventory")
    return draft

"""Starts a new patch set."""

from pathlib import Path

from sparkctl.errors import BadInput, Refused
from sparkctl.patching.fields import check_name
from sparkctl.patching.manifest import MANIFEST

_MANIFEST = """\
name: "{name}"
version: "0.1.0"
summary: Say in one line what this changes.
# requires: ">=0.23,<0.36"

# Paths are relative to site-packages, and each `find` must occur exactly once.
# After `|2`, what is indented by more than two spaces keeps the rest, as Python needs.
edits:
  - file: vllm/v1/core/kv_cache_manager.py
    find: |2
              self.enable_caching = enable_caching
    replace: |2
              self.enable_caching = enable_caching
              print("{name} engaged", flush=True)

# diff: fix.diff
# files: {{vllm/my_kernel.py: my_kernel.py}}
# upstream: [{{file: vllm/v1/core/kv_cache_manager.py, contains: "text of upstream's own fix"}}]
# exercise: [{{prompt: Hi, max_tokens: 4}}]

# A rollout is undone unless each of these regexes appears in the server's log.
confirm:
  - '{pattern} engaged'
"""
_README = """\
# {name}

## The problem

## Who needs it

## Settings

## Evidence
"""


def create_patchset(name: str, project: Path) -> Path:
    try:
        folder = project / "patchsets" / check_name(name)
    except ValueError as error:
        raise BadInput(str(error)) from None
    try:
        folder.parent.mkdir(exist_ok=True)
        if folder.exists():
            raise BadInput(f"{folder} exists already", "Choose another name.")
        folder.mkdir()
        manifest = _MANIFEST.format(name=name, pattern=name.replace(".", r"\."))
        (folder / MANIFEST).write_text(manifest, encoding="utf-8")
        (folder / "README.md").write_text(_README.format(name=name), encoding="utf-8")
    except OSError as error:
        raise Refused(f"{folder} can't be written: {error.strerror}") from None
    return folder

"""Resolves a launch on its host, while the old server serves: its runtime, weights and flags."""

import io
import time
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import IO

import pip

from sparkctl.agent.hashing import digest
from sparkctl.agent.host import Host
from sparkctl.agent.runtimes.venv import PIP
from sparkctl.agent.settings import Launch, ManagedSettings
from sparkctl.agent.state import State
from sparkctl.deploy.link import Link
from sparkctl.release.spec import Spec

PATIENCE = 24 * 3600
_PIECE = 8 << 20
_PROGRESS_EVERY = 0.5


def pinned(launch: Launch, state: State) -> Launch:
    """An unchanged play comes to what it had before: the same image, versions and weights."""
    past = [record.change.release.launch for record in reversed(state.history)]
    if (wanted := launch.runtime) and not wanted.id:
        had = [each.runtime for each in past if each.runtime]
        same_image = (it.digest for it in had if wanted.image and it.image == wanted.image)
        wanted = replace(wanted, digest=next(same_image, ""))
        same = (
            each for each in past if each.runtime and each.runtime.as_asked() == wanted.as_asked()
        )
        if found := next(same, None):
            launch = replace(launch, runtime=found.runtime, vllm_python=found.vllm_python)
        else:
            launch = replace(launch, runtime=wanted)
    same_model = (it for it in past if _model(it) == _model(launch))
    return replace(launch, revision=launch.revision or next(same_model, launch).revision)


def find_runtime(link: Link, launch: Launch) -> Launch | None:
    """None if it has yet to be built."""
    if launch.runtime is None:
        return launch
    committed = link.survey.state.release.launch
    # A survey has just looked into a venv. What it says of an image may come from a cache.
    is_seen = not launch.runtime.image and not link.survey.site.error
    if launch.runtime == committed.runtime and is_seen:
        return launch
    return link.call(Host.find_runtime, launch)


def build_runtime(link: Link, launch: Launch, wheels: Mapping[str, Path]) -> Launch:
    assert launch.runtime
    link.run.emit([link.name], "step", "building the runtime", "build")
    for name in launch.runtime.packages:
        if name in wheels:
            with wheels[name].open("rb") as wheel:
                _upload(link, name, wheel)
    if not launch.runtime.image:
        _upload(link, f"{digest(_pip())}/{PIP}", io.BytesIO(_pip()))
    return link.call_until(show_progress(link), Host.build_runtime, launch, timeout=PATIENCE)


def fetch_model(link: Link, launch: Launch, spec: Spec | None = None) -> Launch:
    """Also the play's files, which may be the model, or be named by its flags."""
    if launch.files:
        contents = spec.files if spec else {}
        needed = [contents[name] for name in launch.files.values() if name in contents]
        link.call(Host.lay_out_files, launch, needed)
    if not isinstance(launch.service, ManagedSettings):
        return launch
    return link.call_until(show_progress(link), Host.fetch_weights, launch, timeout=PATIENCE)


def _model(launch: Launch) -> object:
    return launch.model, launch.args.get("revision")


def _upload(link: Link, name: str, file: IO[bytes]) -> None:
    size = file.seek(0, io.SEEK_END)
    sent = link.call(Host.upload, name, 0, b"", size)
    while sent < size:
        text = f"sending {Path(name).name}: {sent >> 20} of {size >> 20} MiB"
        link.run.emit([link.name], "progress", text, "build")
        file.seek(sent)
        sent = link.call(Host.upload, name, sent, file.read(_PIECE), size)


def show_progress(link: Link) -> Callable[[], None]:
    asked_at, shown = time.monotonic(), ""

    def show() -> None:
        nonlocal asked_at, shown
        link.run.raise_if_cancelled()
        if time.monotonic() - asked_at > _PROGRESS_EVERY:
            text, asked_at = link.call(Host.progress), time.monotonic()
            if text != shown:
                link.run.emit([link.name], "progress", shown := text, "build")

    return show


@cache
def _pip() -> bytes:
    """The controller's, which runs from a zip on any Python."""
    home, archive = Path(pip.__file__).parent, io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for path in sorted(filter(Path.is_file, home.rglob("*"))):
            if path.suffix not in (".pyc", ".exe"):
                entry = zipfile.ZipInfo(str(path.relative_to(home.parent)))
                packed.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return archive.getvalue()

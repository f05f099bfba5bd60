"""Whatever is slow or can fail about a new launch, done while the old server still serves."""

import inspect
import json
import os
import re
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import AgentError
from ..settings import Launch, ManagedSettings, Runtime
from ..sites.base import result_of
from . import errands, runtimes_like
from .base import Progress

_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_PARSER_TIMEOUT = 300
_DOWNLOAD_TIMEOUT = 24 * 3600


def with_runtime(launch: Launch, runtime: Runtime) -> Launch:
    python = runtime.python if runtime.image else f"{runtime.location}/bin/python"
    return replace(launch, runtime=runtime, vllm_python=python)


def fetch_weights(launch: Launch, folder: Path, progress: Progress) -> Launch:
    """Pins the model to the revision that is downloaded. A drafter's weights come along."""
    model = os.path.expanduser(launch.model or "")
    if model.startswith("/") and not os.path.exists(model) and not _has_mounts(launch):
        raise AgentError(f"the model {model} is not on this host")
    if not _is_on_the_hub(model, launch):
        return launch
    asked = launch.revision or _value(launch, "revision")
    config_only = _value(launch, "load-format") == "dummy"

    def fetch(model: str, revision: str | None) -> Any:
        request = {"model": model, "revision": revision, "config_only": config_only}
        return _send("fetch_weights", request, launch, folder, _DOWNLOAD_TIMEOUT, progress)

    with suppress(ValueError, LookupError, TypeError):
        drafter = json.loads(_value(launch, "speculative-config") or "")
        if "/" in drafter["model"] and _is_on_the_hub(drafter["model"], launch):
            fetch(drafter["model"], drafter.get("revision"))
    return replace(launch, revision=fetch(model, asked) or launch.revision)


def try_arguments(launch: Launch, folder: Path, patched: Mapping[str, bytes]) -> None:
    """Where the runtime can't be asked, the start will tell."""
    if launch.files and not launch.files_folder(folder).is_dir():
        return  # a plan sends no files, and the arguments may name them
    request = {
        "arguments": launch.arguments,
        "patched": {path: source.decode(errors="replace") for path, source in patched.items()},
        "validate": isinstance(launch.service, ManagedSettings),  # a user's line adds its own
    }
    _send("try_arguments", request, launch, folder, _PARSER_TIMEOUT, lambda text: None)


def _is_on_the_hub(model: str, launch: Launch) -> bool:
    is_a_file = any(f"{path}/".startswith(f"{model}/") for path in launch.files)
    elsewhere = "download-dir" in launch.args or "VLLM_USE_MODELSCOPE" in _env(launch)
    return bool(_HUB_NAME.fullmatch(model)) and not is_a_file and not elsewhere


def _has_mounts(launch: Launch) -> bool:
    """A path may then be the container's, and only a start can tell whether it is there."""
    service = launch.service
    return isinstance(service, ManagedSettings) and bool(service.mounts or service.docker_options)


def _value(launch: Launch, flag: str) -> str | None:
    words = launch.args.get(flag, ())
    return words[-1].removeprefix(f"--{flag}=") if words else None


def _env(launch: Launch) -> dict[str, str]:
    return dict(getattr(launch.service, "env", {}))


def _send(
    errand: str,
    request: Mapping[str, Any],
    launch: Launch,
    folder: Path,
    timeout: float,
    progress: Progress,
) -> Any:
    """Returns None if the runtime gives no answer."""
    env = _env(launch) | {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    env.pop("VLLM_CACHE_ROOT", None)
    python = runtimes_like(launch.runtime or Runtime(), folder).python(launch, env)
    files = launch.files_folder(folder)
    cwd = files if files.is_dir() else os.path.expanduser(getattr(launch.service, "cwd", "") or "~")
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*python, "-c", inspect.getsource(errands)],
        stdin=pipe,
        stdout=pipe,
        stderr=subprocess.DEVNULL,
        cwd=cwd,
        env=os.environ | env,
        text=True,
        errors="replace",
    ) as child:
        assert child.stdin
        assert child.stdout
        deadline = threading.Timer(timeout, child.kill)
        deadline.start()
        try:
            with suppress(BrokenPipeError), child.stdin:
                child.stdin.write(json.dumps({"errand": errand, **request}) + "\n")
            for line in child.stdout:
                if line.startswith(errands.PROGRESS):
                    progress(line.removeprefix(errands.PROGRESS).strip())
                elif line.startswith(errands.ANSWER):
                    return result_of(json.loads(line.removeprefix(errands.ANSWER)))
        finally:
            deadline.cancel()
    return None

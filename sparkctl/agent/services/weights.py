"""Whether the model that a running server loaded is still on the disk, for its next start."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..discovery.commandline import flag, is_server
from ..procfs import Process

_REPOSITORY = re.compile(r"[\w-][\w.-]*/[\w.-]+")
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".tensors")


def missing_weights(processes: Iterable[Process]) -> list[str]:
    """A sentence for each model that one of these serves and could not load again."""
    sentences = set()
    for process in processes:
        with suppress(PermissionError):  # Another user's server: there is no telling.
            if is_server(argv := process.argv()) and (model := _model_in(argv)):
                sentences.add(_describe_loss(process, argv, model))
    return sorted(sentences - {""})


def _model_in(argv: Sequence[str]) -> str | None:
    after_serve = argv[argv.index("serve") + 1 :] if "serve" in argv else []
    if after_serve and not after_serve[0].startswith("-"):
        return after_serve[0]
    return flag(argv, "--model")


def _describe_loss(process: Process, argv: Sequence[str], model: str) -> str:
    root = Path(f"/proc/{process.pid}/root")  # as it sees the disk, from a container too
    if not os.listdir(root):
        return ""
    env, cwd = process.environment(), process.link("cwd")

    def seen(path: str) -> Path:
        return root / os.path.join(cwd, path).lstrip("/")

    has_loaded = process.has_mapped("libtorch") and flag(argv, "--load-format") != "dummy"
    if os.path.lexists(folder := seen(model)):
        emptied = has_loaded and folder.is_dir() and not _has_weights(folder.iterdir())
        return f"the weights in its model's folder, {model}, are gone" if emptied else ""
    if model.startswith(("/", "./", "../")):
        return f"its model, {model}, is gone"
    if not _REPOSITORY.fullmatch(model) or env.get("VLLM_USE_MODELSCOPE"):
        return ""
    cache = flag(argv, "--download-dir") or _hub_cache(env)
    name = f"models--{model.replace('/', '--')}"
    # The cache's own commands leave a repository's lock folder behind.
    was_cached = has_loaded or (seen(cache) / ".locks" / name).exists()
    if was_cached and not _has_weights((seen(cache) / name).glob("snapshots/*/*")):
        return f"the weights of its model, {model}, are gone from {cache}"
    return ""


def _hub_cache(env: Mapping[str, str]) -> str:
    """As huggingface_hub finds it."""
    caches = env.get("XDG_CACHE_HOME") or "~/.cache"
    home = env.get("HF_HOME") or f"{caches}/huggingface"
    cache = env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return re.sub(r"^~(?=/|$)", lambda _: env.get("HOME") or str(Path.home()), cache)


def _has_weights(paths: Iterable[Path]) -> bool:
    return any(path.name.endswith(_WEIGHTS) for path in paths)

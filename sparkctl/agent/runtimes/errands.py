"""What is done in a new runtime's own Python before the stop: fetch weights, and try the flags.

That Python runs this file on its own, so it imports nothing from the agent. It reads a request
from stdin, and prints lines that begin with PROGRESS, and last one that begins with ANSWER.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.machinery
import importlib.util
import io
import json
import os
import shutil
import sys
import threading
import time
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

PROGRESS, ANSWER = "sparkctl-progress ", "sparkctl-answer "
GIB = 1024**3
_OTHER_FORMATS = [
    "original/*",
    "metal/*",
    "onnx/*",
    "*.onnx",
    "*.gguf",
    "*.h5",
    "*.msgpack",
    "*.ot",
]
_PICKLED = ["*.bin", "*.pt", "*.pth"]


class Refusal(Exception):
    pass


def fetch_weights(model: str, revision: str | None, config_only: bool) -> str | None:
    """Returns the commit that is now in the cache, or None where it can't be known."""
    try:
        hub = importlib.import_module("huggingface_hub")
    except ImportError:
        return None
    try:
        info = hub.HfApi().model_info(model, revision=revision, files_metadata=True)
    except Exception as error:
        with contextlib.suppress(Exception):  # with no hub at hand, the cache will do
            optional = _OTHER_FORMATS + _PICKLED + ["*.safetensors"] * config_only
            cached = hub.snapshot_download(
                model, revision=revision, ignore_patterns=optional, local_files_only=True
            )
            return Path(cached).name
        raise Refusal(_explain(model, error)) from None
    sizes = {each.rfilename: each.size or 0 for each in info.siblings}
    ignored = list(_OTHER_FORMATS)
    if config_only or any(name.endswith(".safetensors") for name in sizes):
        ignored += _PICKLED + ["*.safetensors"] * config_only
    missing = sum(
        size
        for name, size in sizes.items()
        if not any(fnmatch(name, pattern) for pattern in ignored)
        and not isinstance(hub.try_to_load_from_cache(model, name, revision=info.sha), str)
    )
    cache = Path(hub.constants.HF_HUB_CACHE)
    cache.mkdir(parents=True, exist_ok=True)
    blobs = cache / f"models--{model.replace('/', '--')}" / "blobs"
    begun = _bytes_in(blobs, "*.incomplete")
    if missing - begun > (free := shutil.disk_usage(cache).free):
        needs = f"{missing / GIB:.1f} GiB, and {cache} has {free / GIB:.1f} GiB free"
        raise Refusal(f"too little disk for the weights of {model}: they need {needs}")
    had = _bytes_in(blobs, "*") - begun
    threading.Thread(target=_show_download, args=(model, blobs, had, missing), daemon=True).start()
    try:
        hub.snapshot_download(model, revision=info.sha, ignore_patterns=ignored)
    except Exception as error:
        raise Refusal(_explain(model, error)) from None
    return str(info.sha)


def _explain(model: str, error: Exception) -> str:
    token = "HF_TOKEN: \"{{ lookup('env', 'HF_TOKEN') }}\" to the play's env"
    causes = {
        "GatedRepoError": f"it is gated. Accept its terms on the hub, and add {token}",
        "RepositoryNotFoundError": f"the hub has no such model. If it is private, add {token}",
        "RevisionNotFoundError": "it has no such revision",
    }
    return f"can't download {model}: {causes.get(type(error).__name__, error)}"


def _show_download(model: str, blobs: Path, had: int, missing: int) -> None:
    while missing:
        done = _bytes_in(blobs, "*") - had
        _say(f"{PROGRESS}downloading {model}: {done / GIB:.1f} of {missing / GIB:.1f} GiB")
        time.sleep(1)


def _bytes_in(folder: Path, pattern: str) -> int:
    total = 0
    for path in folder.glob(pattern):
        with contextlib.suppress(OSError):  # it has just been given its name
            total += path.stat().st_size
    return total


def try_arguments(arguments: list[str], patched: dict[str, str], validate: bool) -> bool:
    """Returns whether vLLM's parser could be asked. It sees the patches, which may add flags."""
    sys.meta_path.insert(0, _PatchedFiles(patched))
    try:
        serve = importlib.import_module("vllm.entrypoints.cli.serve")
        parsers = importlib.import_module("vllm.utils.argparse_utils")
        command, parser = serve.ServeSubcommand(), parsers.FlexibleArgumentParser(prog="vllm")
        command.subparser_init(parser.add_subparsers(dest="subparser"))
    except (Exception, SystemExit):
        return False
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint), contextlib.redirect_stdout(complaint):
            parsed = parser.parse_args(["serve", *arguments])
            if validate:
                command.validate(parsed)
    except SystemExit:
        cause = complaint.getvalue().rpartition("error: ")[2].strip()[-600:]
        raise Refusal(f"vLLM refuses the arguments: {cause}") from None
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise Refusal(f"vLLM refuses the arguments: {error}") from None
    except Exception:
        return False
    return True


class _PatchedFiles(importlib.machinery.SourceFileLoader):
    """Imports a release's sources from memory, since the install must stay as it is."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        for suffix in (".py", "/__init__.py"):
            if (file := name.replace(".", "/") + suffix) in self._sources:
                vllm = importlib.machinery.PathFinder.find_spec("vllm")
                origin = Path(str(vllm and vllm.origin)).parents[1] / file
                folders = None if suffix == ".py" else [str(origin.parent)]
                return importlib.util.spec_from_file_location(
                    name, origin, loader=self, submodule_search_locations=folders
                )
        return None

    def exec_module(self, module: Any) -> None:
        stem = module.__name__.replace(".", "/")
        source = self._sources.get(f"{stem}.py", self._sources.get(f"{stem}/__init__.py", ""))
        exec(compile(source, module.__file__, "exec", dont_inherit=True), module.__dict__)


def _say(line: str) -> None:
    os.write(1, f"\n{line}\n".encode())


if __name__ == "__main__":
    sys.path[:] = filter(None, sys.path)  # a folder named vllm here is not what serves
    request = json.loads(sys.stdin.readline())
    try:
        answer = {"result": globals()[request.pop("errand")](**request)}
    except Refusal as refusal:
        answer = {"error": str(refusal)}
    _say(ANSWER + json.dumps(answer))
    os._exit(0)

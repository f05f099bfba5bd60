"""Loaded by every Python that a patch script starts.

Scripts import vLLM to learn where its files are, and the controller has no torch. So a module of
vLLM that can't finish importing is left as far as it got, with its `__file__` in place.
"""

import contextlib
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


class LenientLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with contextlib.suppress(Exception):
            super().exec_module(module)


class VllmFinder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "vllm":
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = LenientLoader(name, spec.origin)
        return spec


def record_downloads(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "urllib.Request":
        with open(os.environ["SPARKCTL_JOURNAL"], "a") as journal:
            journal.write(f"download\t{arguments[0]}\n")


if __name__ == "sitecustomize" and "SPARKCTL_SCRATCH" in os.environ:
    sys.meta_path.insert(0, VllmFinder)
    sys.addaudithook(record_downloads)
    if os.environ["SPARKCTL_SCRATCH"] not in sys.path:
        sys.path.append(os.environ["SPARKCTL_SCRATCH"])

"""Runs under vLLM's interpreter, with an official tree on the path and the patched files aside.

Usage: harness.py PATCHED_FOLDER PROBE...; the last line of output is the results, in JSON.
"""

import contextlib
import importlib
import importlib.util
import io
import json
import sys
from pathlib import Path
from unittest.mock import MagicMock

PATCHED = Path(sys.argv[1])


def stock(name):
    return importlib.import_module(name)


def patched(name):
    """The patched file as a second module, so that one import of vLLM serves before and after."""
    path = PATCHED / f"{name.replace('.', '/')}.py"
    stock(name.rpartition(".")[0]).__path__.append(str(path.parent))
    spec = importlib.util.spec_from_file_location(f"{name}_patched", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def observed(function, *arguments):
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            result = function(*arguments)
    except (AssertionError, ValueError) as error:
        result = {"error": str(error)}
    return {**result, "printed": printed.getvalue()}


if __name__ == "__main__":
    # Older versions import this at start-up, for a model format that no probe uses.
    for absent in ("gguf", "gguf.constants", "gguf.quants"):
        sys.modules.setdefault(absent, MagicMock())
    results = {name: importlib.import_module(name).probe() for name in sys.argv[2:]}
    print(f"\n{json.dumps(results)}")

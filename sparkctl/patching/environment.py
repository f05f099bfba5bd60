"""A playbook's `env` as a module that vLLM imports before anything else."""

import ast
import codecs
import re
from collections.abc import Mapping

from sparkctl.agent.redaction import is_secret
from sparkctl.patching.analysis.syntax import parse
from sparkctl.patching.diff_reader import split_lines

PACKAGE = "vllm/__init__.py"
MODULE = "vllm/_sparkctl_env.py"
PATHS = (PACKAGE, MODULE)

_IMPORT = b"from . import _sparkctl_env  # noqa: F401  # isort:skip\n"
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_READ_BEFORE_PYTHON_STARTS = ("LD_", "PYTHON")
_RELEASE_LINE = re.compile(rb'^_RELEASE = "\w*"$', re.MULTILINE)

_SET_VARIABLES = '''\
"""Written by sparkctl from the playbook's `env`. It overrides the launcher's values."""

import os

ENV = {{
{entries}}}
os.environ.update(ENV)
'''

# No variable moves only the torch.compile cache, so the root moves and the rest is linked back.
_OWN_CACHE = '''
_RELEASE = "{release}"


def _use_own_compile_cache():
    """vLLM's cache key leaves out variables that it doesn't know, so a stale graph could run."""
    default = os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "vllm")
    root = os.path.abspath(os.path.expanduser(os.environ.get("VLLM_CACHE_ROOT", default)))
    parent, name = os.path.split(root)
    if os.path.basename(parent) == "sparkctl" and len(name) == len(_RELEASE):
        root = os.path.dirname(parent)  # Inherited from a process that ran this already.
    own = os.environ["VLLM_CACHE_ROOT"] = os.path.join(root, "sparkctl", _RELEASE)
    for shared in ("deep_gemm", "flashinfer_autotune_cache", "modelinfos"):
        try:
            os.makedirs(own, exist_ok=True)
            os.makedirs(os.path.join(root, shared), exist_ok=True)
            os.symlink(os.path.join("..", "..", shared), os.path.join(own, shared))
        except OSError:
            pass  # Linked already, or read-only; at worst that cache starts cold.


_use_own_compile_cache()
'''


class Undeliverable(Exception):
    """The install has no place for the module."""


def check_env(env: Mapping[str, str], *, at_launch: bool = False) -> None:
    """Raise ValueError for a variable that a module can't set, or that nothing can."""
    for name, value in env.items():
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a variable's name: use letters, digits and '_'")
        if name.startswith(_READ_BEFORE_PYTHON_STARTS) and not at_launch:
            raise ValueError(
                f"{name} is read before Python starts, so a release can't set it; "
                "set it where the server is launched"
            )
        if re.search("[\0\ud800-\udfff]", value):
            raise ValueError(f"the value of {name} has a character that no variable can hold")


def env_warnings(env: Mapping[str, str]) -> list[str]:
    return [
        f"env: {name} looks like a secret. It would be stored as plain text in site-packages "
        "and in each host's history; set it where the server is launched instead."
        for name, value in env.items()
        if is_secret(name, value)
    ]


def module(env: Mapping[str, str], own_cache: bool, release: str = "") -> bytes:
    entries = "".join(f"    {name!a}: {value!a},\n" for name, value in sorted(env.items()))
    cache = _OWN_CACHE.format(release=release) if own_cache else ""
    return (_SET_VARIABLES.format(entries=entries) + cache).encode()


def without_release(path: str, content: bytes) -> bytes:
    return _RELEASE_LINE.sub(b"", content) if path == MODULE else content


def with_import(package: bytes | None) -> bytes:
    """vllm/__init__.py with the import as early as Python allows."""
    if package is None:
        raise Undeliverable(f"there is no {PACKAGE} to import it from")
    if _IMPORT in package:
        return package
    parsed = parse(package)
    if parsed is None:
        raise Undeliverable(f"{PACKAGE} can't be parsed")
    text = package.removeprefix(codecs.BOM_UTF8)
    lines = split_lines(text if text.endswith(b"\n") or not text else text + b"\n")
    at = _lines_of_preamble(parsed) or _lines_of_comment(lines)
    return b"".join([package.removesuffix(text), *lines[:at], _IMPORT, *lines[at:]])


def _lines_of_preamble(parsed: ast.Module) -> int:
    """The docstring and `from __future__` must stay first."""
    preamble = parsed.body[:1] if ast.get_docstring(parsed) is not None else []
    preamble += [
        s for s in parsed.body if isinstance(s, ast.ImportFrom) and s.module == "__future__"
    ]
    return (preamble[-1].end_lineno or 0) if preamble else 0


def _lines_of_comment(lines: list[bytes]) -> int:
    return next((n for n, line in enumerate(lines) if not line.startswith(b"#")), len(lines))

"""Whether a module's own source offers a name. In doubt, it does."""

import ast
import re
from functools import lru_cache

from sparkctl.patching.analysis.imports import imports_of
from sparkctl.patching.analysis.scopes import bound_names, top_level
from sparkctl.patching.analysis.syntax import parse

_PLAINLY_BOUND = rb"^(?:(?:def|class) NAME\b|NAME *=|[ \t]+global [\w, ]*\bNAME\b)"
_BINDS_NAMES_AS_IT_RUNS = re.compile(
    rb"\b(?:globals|vars)\(\)|\bsys\.modules\[|\bexec\(|\b__path__\b|\bglobal_enum\b"
)


def may_export(module: str, source: bytes, name: str) -> bool:
    word = re.escape(name).encode()
    plainly_bound = _PLAINLY_BOUND.replace(b"NAME", word)
    if name.startswith("__") or re.search(plainly_bound, source, re.MULTILINE):
        return True
    parsed = _parse(source)
    if parsed is None:
        return True
    names = bound_names(parsed)
    if name in names:
        return True
    if "__getattr__" in names and module.partition(".")[0] == "vllm" and _serves_a_table(parsed):
        return bool(re.search(rb"\b%b\b" % word, source))
    return "__getattr__" in names or bool(_BINDS_NAMES_AS_IT_RUNS.search(source))


def star_imports(path: str, source: bytes) -> list[str]:
    """The modules whose names it passes on."""
    parsed = _parse(source)
    return [
        found.module
        for node in (top_level(parsed) if parsed else ())
        if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"
        for found in imports_of(node, path)
    ]


@lru_cache(maxsize=8)
def _parse(source: bytes) -> ast.Module | None:
    return parse(source)


def _serves_a_table(module: ast.Module) -> bool:
    """vLLM's lazy modules spell out each name that they serve, unless they pass it on."""
    for node in top_level(module):
        if isinstance(node, ast.FunctionDef) and node.name == "__getattr__":
            text = ast.unparse(node)
            return "raise " in text and not re.search(r"getattr\([^()]*, name\b", text)
    return False

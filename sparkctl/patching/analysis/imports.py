"""The imports that a patch adds and nothing guards."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from sparkctl.patching.analysis.revision import Revision
from sparkctl.patching.analysis.scopes import Function

_CATCHES_IMPORT_ERROR = re.compile(r"\b(?:ImportError|ModuleNotFoundError|(?:Base)?Exception)\b")
_ASKS_WHAT_IS_INSTALLED = re.compile(
    r"TYPE_CHECKING|find_spec|version|platform|hasattr|available|installed|(?<![a-z])ha(?:s|ve)_",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Import:
    module: str
    name: str | None
    """None for `import module` and for `from module import *`."""
    line: int = field(compare=False)


def new_imports(revision: Revision, path: str) -> list[Import]:
    package = path.split("/")[:-1]
    after = list(_unguarded(revision.after, package))
    added = Counter(after) - Counter(_unguarded(revision.before, package))
    return [found for found in after if found in added]


def _unguarded(node: ast.AST, package: list[str], guarded: bool = False) -> Iterator[Import]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield from () if guarded else _imports(node, package)
        return
    # A function's body runs later, outside the `try` around its definition.
    guarded_inside = _is_guard(node) or (guarded and not isinstance(node, Function))
    for child in ast.iter_child_nodes(node):
        is_conditional = isinstance(node, ast.If) and _is_guard(node)
        if not isinstance(child, ast.expr) and not is_conditional:
            yield from _unguarded(child, package, guarded_inside)


def _is_guard(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return bool(_ASKS_WHAT_IS_INSTALLED.search(ast.unparse(node.test)))
    if isinstance(node, ast.With):
        managers = " ".join(ast.unparse(item.context_expr) for item in node.items)
        return "suppress(" in managers and bool(_CATCHES_IMPORT_ERROR.search(managers))
    return any(
        handler.type is None or _CATCHES_IMPORT_ERROR.search(ast.unparse(handler.type))
        for handler in getattr(node, "handlers", ())
    )


def _imports(node: ast.Import | ast.ImportFrom, package: list[str]) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        yield from (Import(alias.name, None, node.lineno) for alias in node.names)
        return
    module = node.module or ""
    if node.level > len(package):
        module = "." * node.level + module
    elif node.level:
        module = ".".join(filter(None, [*package[: len(package) - node.level + 1], module]))
    for alias in node.names:
        yield Import(module, None if alias.name == "*" else alias.name, alias.lineno)

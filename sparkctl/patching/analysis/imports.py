"""The imports that a patch adds and nothing guards."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sparkctl.patching.analysis.revision import Revision
from sparkctl.patching.analysis.syntax import Function

_CATCHES_IMPORT_ERROR = re.compile(r"\b(?:ImportError|ModuleNotFoundError|(?:Base)?Exception)\b")
_ASKS_WHAT_IS_INSTALLED = re.compile(
    r"TYPE_CHECKING|find_spec|version|platform|hasattr|available|installed|(?<![a-z])ha(?:s|ve)_",
    re.IGNORECASE,
)
_ON_A_SPARK = {
    f"{negation}current_platform.is_{platform}()": platform.startswith("cuda") != bool(negation)
    for platform in ("cuda", "cuda_alike", "rocm", "tpu", "xpu")
    for negation in ("", "not ")
}
_IMPORTS_ENVS = {"import vllm.envs as envs", "from vllm import envs"}


@dataclass(frozen=True)
class Import:
    module: str
    name: str | None
    """None for `import module` and for `from module import *`."""
    line: int = field(compare=False)

    @property
    def modules(self) -> list[str]:
        """The name can be that of a submodule."""
        return [self.module, f"{self.module}.{self.name}"] if self.name else [self.module]


def new_imports(revision: Revision, path: str) -> list[Import]:
    after = needed_imports(revision.after, path)
    added = Counter(after) - Counter(needed_imports(revision.before, path))
    return [found for found in after if found in added]


def needed_imports(module: ast.Module, path: str) -> list[Import]:
    statements = list(_unguarded(module.body))
    imports = [
        found
        for statement in statements
        if isinstance(statement, ast.Import | ast.ImportFrom)
        for found in imports_of(statement, path)
    ]
    return imports + _settings_read(module, statements)


def _unguarded(block: Sequence[ast.stmt], guarded: bool = False) -> Iterator[ast.stmt]:
    """The statements that run whatever is installed."""
    for statement in block:
        if isinstance(statement, ast.If) and _is_guard(statement):
            answer = _ON_A_SPARK.get(ast.unparse(statement.test))
            branch = statement.orelse if answer is False else statement.body
            if answer is not None:
                yield from _unguarded(branch, guarded)
            guarded = guarded or any(isinstance(s, ast.Return | ast.Raise) for s in branch)
            continue
        if not guarded:
            yield statement
        # A function's body runs later, outside the `try` around its definition.
        guarded_inside = _is_guard(statement) or (guarded and not isinstance(statement, Function))
        for inner in _blocks(statement):
            yield from _unguarded(inner, guarded_inside)


def _blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    holders = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [getattr(each, part, []) for each in holders for part in ("body", "orelse", "finalbody")]


def _is_guard(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return bool(_ASKS_WHAT_IS_INSTALLED.search(ast.unparse(node.test)))
    if isinstance(node, ast.With):
        managers = " ".join(ast.unparse(item.context_expr) for item in node.items)
        return "suppress(" in managers and bool(_CATCHES_IMPORT_ERROR.search(managers))
    return any(
        handler.type is None or _CATCHES_IMPORT_ERROR.search(ast.unparse(handler.type))
        for handler in getattr(node, "handlers", ())
    )


def _settings_read(module: ast.Module, statements: list[ast.stmt]) -> list[Import]:
    """`envs.VLLM_X` is an import in all but form, and those names come and go between versions."""
    imports = (ast.unparse(s) for s in module.body if isinstance(s, ast.Import | ast.ImportFrom))
    if not _IMPORTS_ENVS.intersection(imports):
        return []
    nodes = [
        node
        for statement in statements
        for child in ast.iter_child_nodes(statement)
        if isinstance(child, ast.expr)
        for node in ast.walk(child)
    ]
    # A name in quotes is being asked after, as by hasattr.
    quoted = {node.value for node in nodes if isinstance(node, ast.Constant)}
    return [
        Import("vllm.envs", node.attr, node.lineno)
        for node in nodes
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Load)
        and getattr(node.value, "id", None) == "envs"
        and node.attr.isupper()
        and node.attr not in quoted
    ]


def imports_of(node: ast.Import | ast.ImportFrom, path: str) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        yield from (Import(alias.name, None, node.lineno) for alias in node.names)
        return
    module, package = node.module or "", path.split("/")[:-1]
    if node.level > len(package):
        module = "." * node.level + module
    elif node.level:
        module = ".".join(filter(None, [*package[: len(package) - node.level + 1], module]))
    for alias in node.names:
        yield Import(module, None if alias.name == "*" else alias.name, alias.lineno)

"""Names that would raise NameError."""

import ast
from collections import Counter
from dataclasses import dataclass

from pyflakes import checker, messages

from sparkctl.patching.analysis.revision import Revision
from sparkctl.patching.analysis.syntax import Function, is_for_type_checkers, outer_functions

_NEWER_BUILTINS = {
    "BaseExceptionGroup": (3, 11),
    "ExceptionGroup": (3, 11),
    "PythonFinalizationError": (3, 13),
}


@dataclass(frozen=True)
class Use:
    name: str
    function: str
    line: int
    is_shadowed: bool

    @property
    def fault(self) -> str:
        if self.is_shadowed:
            return f"undefined name {self.name!r}: the function makes it a local further down"
        return f"undefined name {self.name!r}"


def newly_undefined(revision: Revision, path: str, python: tuple[int, int]) -> list[Use]:
    """Rewrites the revision's trees."""
    after = _undefined(revision.after, path, python)
    if not after:
        return []
    known = Counter((use.name, use.function) for use in _undefined(revision.before, path, python))
    now = Counter((use.name, use.function) for use in after)
    return [use for use in after if now[use.name, use.function] > known[use.name, use.function]]


def _undefined(module: ast.Module, path: str, python: tuple[int, int]) -> list[Use]:
    builtins = [name for name, since in _NEWER_BUILTINS.items() if python >= since]
    as_run = _AsRun(module, python).visit(module)
    found = checker.Checker(as_run, path, builtins=builtins, withDoctest=False).messages
    uses = [
        Use(
            message.message_args[0],
            _function_at(module, message.lineno),
            message.lineno,
            isinstance(message, messages.UndefinedLocal),
        )
        for message in found
        if isinstance(message, messages.UndefinedName | messages.UndefinedLocal)
    ]
    return sorted(uses, key=lambda use: (use.line, use.name))


def _function_at(module: ast.Module, line: int) -> str:
    for name, function in outer_functions(module):
        if function.lineno <= line <= (function.end_lineno or 0):
            return name
    return ""


class _AsRun(ast.NodeTransformer):
    """Removes what never runs: TYPE_CHECKING blocks, and annotations that aren't evaluated.

    pyflakes counts both, so it would miss a name that only type checkers import, and fault one
    that only they read.
    """

    def __init__(self, module: ast.Module, python: tuple[int, int]) -> None:
        self._lazy_annotations = python >= (3, 14) or any(
            isinstance(statement, ast.ImportFrom)
            and statement.module == "__future__"
            and any(alias.name == "annotations" for alias in statement.names)
            for statement in module.body
        )
        self._in_function = False

    def visit_If(self, node: ast.If) -> ast.AST:
        if is_for_type_checkers(node):
            node.body = [ast.copy_location(ast.Pass(), node)]
        return self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        # pyflakes reads strings as types in annotations, casts and subscripts of typing's names.
        if isinstance(node.value, str):
            node.value = None
        return node

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> ast.AST:
        # pyflakes sees that an assignment shadows a global in use, but not that an import does.
        if not self._in_function:
            return node
        names = (alias.asname or alias.name.partition(".")[0] for alias in node.names)
        assignment = ast.Assign([ast.Name(name, ast.Store()) for name in names], ast.Constant(None))
        return ast.fix_missing_locations(ast.copy_location(assignment, node))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        return self.visit_Import(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        if self._lazy_annotations:
            node.annotation = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if self._lazy_annotations or self._in_function:
            node.annotation = ast.copy_location(ast.Constant(None), node)
        if node.value is None and not self._in_function:
            # It binds nothing, and would hide from pyflakes that a function sets the global.
            return ast.copy_location(ast.Expr(self.visit(node.annotation)), node)
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: Function) -> ast.AST:
        if self._lazy_annotations:
            node.returns = None
        outer, self._in_function = self._in_function, True
        self.generic_visit(node)
        self._in_function = outer
        return node

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return self.visit_FunctionDef(node)

"""What a module binds and runs at its top level."""

import ast
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
_NEW_SCOPE = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


def is_for_type_checkers(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test).split(".")[-1] == "TYPE_CHECKING"


def top_level(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that run in this node's own scope, without those only type checkers see."""
    skips_body = isinstance(node, ast.If) and is_for_type_checkers(node)
    for child in (
        node.orelse if isinstance(node, ast.If) and skips_body else ast.iter_child_nodes(node)
    ):
        yield child
        if not isinstance(child, _NEW_SCOPE):
            yield from top_level(child)


def bound_names(module: ast.Module) -> set[str]:
    names = set()
    for node in top_level(module):
        if isinstance(node, Function | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def outer_functions(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, Function]]:
    """Functions and methods that no other function holds, by qualified name."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Function):
            yield prefix + child.name, child
        elif isinstance(child, ast.ClassDef):
            yield from outer_functions(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from outer_functions(child, prefix)

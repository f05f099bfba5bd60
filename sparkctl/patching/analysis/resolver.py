"""Tells which imports would fail on the patched install."""

import ast
import difflib
import importlib
import re
from collections.abc import Collection
from functools import lru_cache

from sparkctl.patching.analysis.imports import Import, imports_of
from sparkctl.patching.analysis.syntax import OWN_PYTHON, bound_names, parse, top_level
from sparkctl.patching.changes import Files
from sparkctl.patching.tree import OutsideTree, Tree

# The same on every platform, and harmless to import, so the controller's copy can answer.
_PORTABLE_STDLIB = {
    *("abc", "collections", "collections.abc", "contextlib", "dataclasses", "enum"),
    *("functools", "itertools", "math", "types", "typing"),
}
_PLAINLY_BOUND = rb"^(?:(?:def|class) NAME\b|NAME *=|[ \t]+global [\w, ]*\bNAME\b)"
_BINDS_NAMES_AS_IT_RUNS = re.compile(
    rb"\b(?:globals|vars)\(\)|\bsys\.modules\[|\bexec\(|\b__path__\b|\bglobal_enum\b"
)


class Resolver:
    """Asks the tree in batches, and never twice for the same thing."""

    def __init__(self, tree: Tree, pristine: Files) -> None:
        self._tree = tree
        self._pristine = dict(pristine)
        self._installed: dict[str, bool | None] = {}

    def failures(self, imports: Collection[Import], changed: Files) -> dict[Import, str]:
        self._read({path for i in imports if i.name for path in source_paths(i.module)})
        unsettled = [found for found in imports if not self._is_settled(found, changed)]
        self._locate({name for found in unsettled for name in found.modules})
        causes = {found: self._cause(found, changed) for found in unsettled}
        return {found: cause for found, cause in causes.items() if cause}

    def read(self, paths: Collection[str], changed: Files) -> Files:
        self._read(set(paths))
        return {path: self._content(path, changed) for path in paths}

    def _read(self, paths: set[str]) -> None:
        if wanted := sorted(paths - self._pristine.keys()):
            try:
                self._pristine.update(self._tree.read(wanted))
            except OutsideTree:
                # One link must not hide the rest of the batch.
                for path in wanted if len(wanted) > 1 else ():
                    self._read({path})
                self._pristine = dict.fromkeys(wanted) | self._pristine

    def _locate(self, modules: set[str]) -> None:
        if wanted := sorted(m for m in modules - self._installed.keys() if not m.startswith(".")):
            self._installed.update(self._tree.find_modules(wanted))

    def _content(self, path: str, changed: Files) -> bytes | None:
        return changed.get(path, self._pristine.get(path))

    def _source(self, module: str, changed: Files) -> bytes | None:
        contents = (self._content(path, changed) for path in source_paths(module))
        return next((content for content in contents if content is not None), None)

    def _is_settled(self, found: Import, changed: Files) -> bool:
        if self._source(found.module, changed) is None:
            return False
        return found.name is None or self._may_offer(found.module, found.name, changed, set())

    def _may_offer(self, module: str, name: str, changed: Files, seen: set[str]) -> bool:
        seen.add(module)
        for path, source in self.read(source_paths(module), changed).items():
            if source is not None:
                return _may_export(module, source, name) or any(
                    other not in seen and self._may_offer(other, name, changed, seen)
                    for other in _star_imports(path, source)
                )
        return True

    def _exists(self, module: str, changed: Files) -> bool | None:
        stem = module.replace(".", "/")
        for path, content in changed.items():
            is_extension = path.startswith(f"{stem}.") and path.endswith(".so")
            provides = path == f"{stem}.py" or path.startswith(f"{stem}/") or is_extension
            if provides and content is not None:
                return True
        return False if f"{stem}.py" in changed else self._installed.get(module)

    def _cause(self, found: Import, changed: Files) -> str:
        module, name = found.module, found.name
        if module.startswith("."):
            return f"the relative import {module} reaches above its package"
        source = self._source(module, changed)
        if source is None and self._exists(module, changed) is False:
            return f"this install has no module {module}"
        if name is None:
            return ""
        if module in _PORTABLE_STDLIB and self._tree.python_version == OWN_PYTHON:
            is_there = hasattr(importlib.import_module(module), name)
            return "" if is_there else f"the install's Python has no {module}.{name}"
        if source is None:
            return ""
        is_package = self._content(source_paths(module)[0], changed) is not None
        if is_package and self._exists(f"{module}.{name}", changed) is not False:
            return ""
        return f"this install's {module} has no name {name!r}{_suggestion(source, name)}"


def source_paths(module: str) -> tuple[str, ...]:
    """Where a module's source can be; a package comes first, as for Python."""
    if module.startswith("."):
        return ()
    stem = module.replace(".", "/")
    return f"{stem}/__init__.py", f"{stem}.py"


def _suggestion(source: bytes, name: str) -> str:
    parsed = parse(source)
    close = difflib.get_close_matches(name, sorted(bound_names(parsed)), 1, 0.8) if parsed else []
    return f"; the nearest is {close[0]!r}" if close else ""


def _may_export(module: str, source: bytes, name: str) -> bool:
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


def _star_imports(path: str, source: bytes) -> list[str]:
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

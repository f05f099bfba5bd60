"""Modules that a script's edits import, and that its author copies into place by other means."""

import ast
import sys

from sparkctl.errors import Refused
from sparkctl.importer.base import Base
from sparkctl.importer.capture import Capture, FileChange
from sparkctl.importer.folders import files
from sparkctl.importer.scripts.script import Script
from sparkctl.importer.scripts.verdict import absent_modules
from sparkctl.patching.analysis.syntax import parse


def add_companions(capture: Capture, script: Script, base: Base) -> None:
    """Take those that lie beside the script into the patch set."""
    unread = list(capture.changes)
    while unread:
        importer = unread.pop()
        for name in sorted(_imports(importer) - sys.stdlib_module_names):
            if _is_provided(name, capture, base):
                continue
            if added := _beside(script, name):
                capture.changes += added
                unread += added
                capture.notes.append(
                    f"added {name} from beside the script, since {importer.path} now imports it"
                )
            elif name in absent_modules(script):
                raise Refused(
                    f"{importer.path} would import {name}, but {name}.py is neither "
                    f"in {base.label} nor beside {script.name}",
                    f"Put {name}.py in {script.folder}, and it joins the patch set.",
                )


def _is_provided(name: str, capture: Capture, base: Base) -> bool:
    tops = {change.path.partition("/")[0] for change in capture.changes}
    return bool(tops & {name, f"{name}.py"} or base.tree.find_modules([name])[name])


def _beside(script: Script, name: str) -> list[FileChange]:
    package = script.folder / name
    if (package / "__init__.py").is_file():
        paths = [f"{name}/{path}" for path in files(package)]
    else:
        paths = [f"{name}.py"] if (script.folder / f"{name}.py").is_file() else []
    return [FileChange(path, None, (script.folder / path).read_bytes()) for path in paths]


def _imports(change: FileChange) -> set[str]:
    """The top-level modules that the file imports only after the change."""
    if not change.path.endswith(".py"):
        return set()
    return _imported(change.new) - _imported(change.old)


def _imported(source: bytes | None) -> set[str]:
    syntax = parse(source or b"")
    names: list[str] = []
    for node in ast.walk(syntax) if syntax else ():
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}

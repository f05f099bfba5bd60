"""Compiles for a local site-packages folder, whose Python may not be the controller's."""

import base64
import json
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from sparkctl.patching.analysis.syntax import OWN_PYTHON, syntax_error

_COMPILE = """
import base64, json, sys
errors = {}
for path, source in json.load(sys.stdin).items():
    try:
        compile(base64.b64decode(source), path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        errors[path] = [getattr(error, "lineno", 1) or 1, getattr(error, "msg", str(error))]
json.dump([sys.version_info[:2], errors], sys.stdout)
"""

Errors = dict[str, tuple[int, str]]


def version_of(root: Path) -> tuple[int, int]:
    """By the folder's place, as in lib/python3.12/site-packages; or else the controller's."""
    found = re.fullmatch(r"python3\.(\d+)t?", root.parent.name)
    return (3, int(found[1])) if found else OWN_PYTHON


def check_syntax(files: Mapping[str, bytes], python: tuple[int, int], root: Path) -> Errors:
    program = "python{}.{}".format(*python)
    beside = [str(prefix / "bin" / program) for prefix in root.parents[2:3]]
    for candidate in [*beside, program] if python != OWN_PYTHON else []:
        if (errors := _ask(candidate, python, files)) is not None:
            return errors
    caveat = f" (judged without {program}, which is not on PATH)" if python > OWN_PYTHON else ""
    found = {path: syntax_error(source, python) for path, source in files.items()}
    return {path: (error[0], error[1] + caveat) for path, error in found.items() if error}


def _ask(program: str, python: tuple[int, int], files: Mapping[str, bytes]) -> Errors | None:
    """None if it is missing, is for another machine, or is another version than its name says."""
    if not shutil.which(program):
        return None
    request = json.dumps({path: base64.b64encode(data).decode() for path, data in files.items()})
    command = [program, "-I", "-S", "-c", _COMPILE]
    try:
        reply = subprocess.run(command, input=request, capture_output=True, text=True, timeout=60)
        version, errors = json.loads(reply.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    if tuple(version) != python:
        return None
    return {path: (line, message) for path, (line, message) in errors.items()}

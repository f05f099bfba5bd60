"""Chooses the Python that runs a patch script."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Interpreter:
    path: Path
    name: str
    """As in lib/python3.12."""
    prefix: Path


def interpreter_for(root: Path) -> Interpreter:
    """The install's own version where this machine has it, since scripts try `import torch`.

    A program within the install is never taken: it may be an image's, built for another CPU.
    """
    own = "python{}.{}".format(*sys.version_info)
    name = root.parent.name
    if name != own and re.fullmatch(r"python3\.\d\d", name) and len(root.parents) > 2:
        install = root.parents[2]
        for candidate in (install / "bin" / name, Path("/usr/bin", name)):
            program = candidate.resolve()
            if program.is_file() and not program.is_relative_to(install):
                return Interpreter(program, name, program.parents[1])
    return Interpreter(Path(sys.executable).resolve(), own, Path(sys.base_prefix))

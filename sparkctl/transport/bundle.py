"""Packs the agent into the zip that each link begins with."""

import io
import marshal
import threading
import zipfile
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from sparkctl import agent
from sparkctl.agent.loader import PACKAGE

_UNCHECKED_PYC_HEADER = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)
_building = threading.Lock()


def bundle() -> bytes:
    with _building:
        return _build()


@cache
def _build() -> bytes:
    """A host with the controller's Python version runs the bytecode; any other, the source."""
    home = Path(agent.__file__).parent
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for path in sorted(home.rglob("*.py")):
            name, source = f"{PACKAGE}/{path.relative_to(home)}", path.read_bytes()
            code = SourceFileLoader(name, str(path)).get_code(name)  # from its .pyc, if it has one
            bytecode = _UNCHECKED_PYC_HEADER + marshal.dumps(code)
            for entry, data in ((name, source), (f"{name}c", bytecode)):
                packed.writestr(zipfile.ZipInfo(entry), data, zipfile.ZIP_DEFLATED, 1)
    return archive.getvalue()

import tempfile
from pathlib import Path

import pytest

from tests.faults.rig import Rig


@pytest.fixture
def make_rig():
    """In memory where there is a folder for that, since a sweep syncs thousands of files."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as top:
        yield lambda ranks=1, rig=Rig, **how: rig(
            Path(tempfile.mkdtemp(dir=top)), ranks, **how
        ).wired()

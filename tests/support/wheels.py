import shutil
import sys

import pytest

from sparkctl.errors import Refused
from sparkctl.patching import wheel_tree
from tests.support.needs import need

# One on each side of every point where a bundled patch set changes its variant or its state.
VERSIONS = (
    "0.20.2",
    "0.21.0",
    "0.23.0",
    "0.24.0",
    "0.27.1",
    "0.28.0",
    "0.29.0",
    "0.33.0",
    "0.35.0",
    "0.36.0",
)


def official_tree(version):
    """The sources and dist-info of an official wheel, from the cache. Don't change them."""
    try:
        return wheel_tree(version)
    except Refused as error:
        return need(False, str(error))


def runnable_tree(version):
    """The same, for a test that imports it."""
    if sys.version_info < (3, 11) and tuple(map(int, version.split("."))) >= (0, 33):
        pytest.skip(f"vLLM {version} needs Python 3.11")
    return official_tree(version)


def copy_of_official_tree(version, destination):
    return shutil.copytree(official_tree(version), destination)

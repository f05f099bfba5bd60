import shutil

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
)


def official_tree(version):
    """The sources and dist-info of an official wheel, from the cache. Don't change them."""
    try:
        return wheel_tree(version)
    except Refused as error:
        return need(False, str(error))


def copy_of_official_tree(version, destination):
    return shutil.copytree(official_tree(version), destination)

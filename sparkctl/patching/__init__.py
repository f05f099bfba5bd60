"""Patch sets, and the pure function from pristine bytes to a release."""

from sparkctl.patching.composition import STOCK, Composition, compose
from sparkctl.patching.diff_reader import BadDiff, FileDiff, Hunk, parse_diff
from sparkctl.patching.diff_writer import unified_diff
from sparkctl.patching.directory import DirectoryTree
from sparkctl.patching.environment import check_env, env_warnings
from sparkctl.patching.library import bundled_folder, find_patchset, patchset_folders
from sparkctl.patching.manifest import Manifest, load_patchset
from sparkctl.patching.model import Confirm, Edit, File, PatchSet, Upstream, Variant
from sparkctl.patching.stack import Outcome, State
from sparkctl.patching.tree import OutsideTree, Tree
from sparkctl.patching.wheels import wheel_tree

__all__ = [
    "STOCK",
    "BadDiff",
    "Composition",
    "Confirm",
    "DirectoryTree",
    "Edit",
    "File",
    "FileDiff",
    "Hunk",
    "Manifest",
    "Outcome",
    "OutsideTree",
    "PatchSet",
    "State",
    "Tree",
    "Upstream",
    "Variant",
    "bundled_folder",
    "check_env",
    "compose",
    "env_warnings",
    "find_patchset",
    "load_patchset",
    "parse_diff",
    "patchset_folders",
    "unified_diff",
    "wheel_tree",
]

"""Static analysis reports what a patch brings, and nothing else."""

import shutil
import sys
from textwrap import dedent

import pytest

from sparkctl.agent.hashing import digest
from sparkctl.patching import DirectoryTree, compose
from sparkctl.patching.analysis.syntax import OWN_PYTHON
from tests.patching.builders import MemoryTree, edit, patchset, states, write_tree

TARGET = "vllm/core/target.py"
LAZY = "def __getattr__(name):\n    if name in {}:\n        return 1\n    raise AttributeError\n"
INSTALL = {
    TARGET: dedent("""\
        import os
        from typing import TYPE_CHECKING

        import vllm.envs as envs
        from vllm.platforms import current_platform

        if TYPE_CHECKING:
            from vllm.config import Config

        LIMIT = 1
        SEED: int
        NEVER_SET: int
        # TOP

        def set_seed():
            global SEED
            SEED = 1

        def untouched():
            import long_gone
            return LIMIT + never_defined

        def patched(size):
            home = os.sep
            # BODY
            return size, home
        """),
    "vllm/__init__.py": LAZY.format(["LLM"]),
    "vllm/envs.py": LAZY.format(["VLLM_PORT"]),
    "vllm/config.py": "class Config: ...\nif True:\n    A, (B, C) = 1, (2, 3)\n",
    "vllm/platforms.py": "current_platform = None\n",
    "vllm/reexports.py": "from vllm.config import *\nfrom .reexports import *\n",
    "vllm/compiled.py": "from vllm._C import *\n",
    "vllm/typed.py": "import typing\nif typing.TYPE_CHECKING:\n    from os import sep\n",
    "vllm/core/__init__.py": "",
    "vllm/core/sibling.py": "def cdiv(a, b): ...\n",
    "vllm/namespace/inner.py": "",
    "vllm/broken.py": "size = 1\ndef (\n",
    "vllm/_C.abi3.so": b"\0",
    "torch/__init__.py": "",
    "linked.pth": "elsewhere\n",
    "elsewhere/linked.py": "",
}
FAULTS = {
    "if size": "syntax error",
    "break": "syntax error: 'break' outside loop",
    "x = '\0'": "syntax error",
    "print(layer_buckets)": "undefined name 'layer_buckets'",
    "print(f'{layer_buckets}')": "undefined name 'layer_buckets'",
    "print(never_defined)": "undefined name 'never_defined'",
    "print(NEVER_SET)": "undefined name 'NEVER_SET'",
    "print(Config())": "undefined name 'Config'",
    "import os": "undefined name 'os': the function makes it a local",
    "import absent": "no module absent",
    "import long_gone": "no module long_gone",
    "import vllm.core.absent": "no module vllm.core.absent",
    "from torch.absent import x": "no module torch.absent",
    "from vllm.config import Confg": "vllm.config has no name 'Confg'; the nearest is 'Config'",
    "from vllm import Absent": "vllm has no name 'Absent'",
    "from vllm.typed import sep": "vllm.typed has no name 'sep'",
    "from vllm.reexports import Absent": "vllm.reexports has no name 'Absent'",
    "from collections import Mapping": "has no collections.Mapping",
    "from .sibling import absent": "vllm.core.sibling has no name 'absent'",
    "from . import absent": "vllm.core has no name 'absent'",
    "from .... import absent": "reaches above its package",
    "from typing import Absent": "has no typing.Absent",
    "print(envs.VLLM_ABSENT)": "vllm.envs has no name 'VLLM_ABSENT'",
    "if size:\n    import absent": "no module absent",
    "try:\n    import absent\nexcept KeyError:\n    pass": "no module absent",
    "try:\n    def f():\n        import absent\nexcept ImportError:\n    pass": "no module absent",
    "if current_platform.is_cuda():\n    import absent": "no module absent",
    "if current_platform.is_rocm():\n    return\nimport absent": "no module absent",
    "if not current_platform.is_cuda():\n    return\nimport absent": "no module absent",
}
HARMLESS = [
    "print(size, LIMIT, os.sep, __file__, [n for n in range(size)])",
    "unused = 1",
    "print(SEED)",
    "x: Config = 1",
    "x = '\\d' is 1",
    "import json, os.path as p, torch, linked, vllm._C, vllm.namespace.inner",
    "from collections.abc import Mapping",
    "from vllm import LLM, config, __version__",
    "from vllm.config import A, C",
    "from vllm.reexports import Config as Again",
    "from vllm._C import anything",
    "from vllm.compiled import anything",
    "from vllm.namespace import inner",
    "from .sibling import cdiv",
    "from .. import core",
    "print(envs.VLLM_PORT, hasattr(envs, 'VLLM_NEW') and envs.VLLM_NEW)",
    "try:\n    import absent\nexcept ImportError:\n    absent = None",
    "try:\n    from vllm.config import Absent\nexcept (KeyError, Exception):\n    pass",
    "import contextlib\nwith contextlib.suppress(ModuleNotFoundError):\n    import absent",
    "import importlib.util\nif importlib.util.find_spec('absent'):\n    import absent",
    "if TYPE_CHECKING:\n    import absent",
    "if current_platform.is_rocm():\n    import absent",
    "if not current_platform.is_rocm():\n    return\nimport absent",
    "try:\n    maybe\nexcept NameError:\n    pass",
]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return DirectoryTree(write_tree(tmp_path_factory.mktemp("site"), INSTALL))


def in_body(code, **options):
    return patchset(edit("# BODY", code.replace("\n", "\n    "), TARGET), **options)


@pytest.mark.parametrize(("code", "said"), FAULTS.items(), ids=map(ascii, FAULTS))
def test_a_fault_is_refused_before_anything_runs(tree, code, said):
    release = compose([in_body(code)], tree)
    assert (states(release), release.files) == (["conflict"], {})
    assert said in release.outcomes[0].detail


@pytest.mark.parametrize("code", HARMLESS)
def test_no_false_alarm(tree, code):
    assert compose([in_body(code)], tree).outcomes[0].detail == "1 change in 1 file"


def test_a_fault_is_quoted_with_its_place(tree):
    assert compose([in_body("print(buckets)")], tree).outcomes[0].detail == (
        f"fix: {TARGET}:25: undefined name 'buckets'\n       25 |     print(buckets)"
    )


def test_removing_a_name_that_untouched_code_uses_is_a_fault(tree):
    release = compose([patchset(edit("LIMIT = 1\n", "", TARGET))], tree)
    assert "undefined name 'LIMIT'" in release.outcomes[0].detail


def test_annotations_count_only_where_python_evaluates_them(tree):
    define = edit("# TOP", "def f(config: Config): ...", TARGET)
    lazy = edit("import os\n", "from __future__ import annotations\nimport os\n", TARGET)
    eager = "conflict" if OWN_PYTHON < (3, 14) else "applies"
    assert states(compose([patchset(define)], tree)) == [eager]
    assert states(compose([patchset(define, lazy)], tree)) == ["applies"]


def test_a_file_that_was_broken_before_is_not_the_fault_of_the_patch(tree):
    assert states(compose([patchset(edit("1", "2", "vllm/broken.py"))], tree)) == ["applies"]


def test_added_files_are_analysed_and_can_be_imported(tree):
    def state(source, path="kernels/top.py"):
        return states(compose([in_body("from kernels.top import run", files={path: source})], tree))

    assert state("def run(): ...") == ["applies"]
    assert state(b"\0", "kernels/top.cpython-312-aarch64-linux-gnu.so") == ["applies"]
    assert state("def walk(): ...") == ["conflict"]
    assert state("def run(): return absent") == ["conflict"]


def test_the_whole_release_is_judged_together(tree):
    provider = patchset(edit("# TOP", "SHARED = 1", TARGET), name="provider")
    assert states(compose([in_body("print(SHARED)"), provider], tree)) == ["applies", "applies"]


def test_the_fault_is_laid_on_the_patch_set_that_brought_it(tree):
    sound = patchset(edit("# TOP", "A = 1", TARGET), name="sound")
    for faulty in (in_body("print(absent)"), in_body("if size")):
        assert states(compose([faulty, sound], tree)) == ["conflict", "applies"]
        assert states(compose([sound, faulty], tree)) == ["applies", "conflict"]


def test_a_patch_set_that_takes_away_what_another_imports_is_named(tree):
    sibling = "vllm/core/sibling.py"
    renames = patchset(edit("cdiv", "ceil_div", sibling), name="taker")
    deletes = patchset(files={sibling: (None, digest(INSTALL[sibling].encode()))}, name="taker")
    for taker in (renames, deletes):
        release = compose([taker, in_body("from .sibling import cdiv")], tree)
        assert "that module is changed by taker" in release.outcomes[1].detail


LIBRARY = "vllm/core/maths.py"
MATHS = "def cdiv(a, b): ...\n"
RENAMES = edit("def cdiv", "def ceil_div", LIBRARY)
DELETES = {LIBRARY: (None, digest(MATHS.encode()))}


def with_user(root, source):
    files = {LIBRARY: MATHS, "vllm/core/user.py": source, "vllm/core/__init__.py": ""}
    return DirectoryTree(write_tree(root, {**files, "vllm/maths.py": MATHS, "torch.py": ""}))


@pytest.mark.parametrize(
    ("source", "renamed", "deleted"),
    [
        ("from vllm.core.maths import cdiv", "conflict", "conflict"),
        ("from .maths import (\n    cdiv as up,\n)", "conflict", "conflict"),
        ("def f():\n    from ..core.maths import \\\n        cdiv", "conflict", "conflict"),
        ("import os, vllm.core.maths", "applies", "conflict"),
        ("from vllm.core import (\n    maths,\n)", "applies", "conflict"),
        ("from vllm.maths import cdiv", "applies", "applies"),
        ("from .maths import never_there  # cdiv", "applies", "applies"),
        ("try:\n    from .maths import cdiv\nexcept ImportError:\n    pass", "applies", "applies"),
    ],
)
def test_an_untouched_file_must_keep_what_it_imports(tmp_path, source, renamed, deleted):
    tree = with_user(tmp_path, source)
    assert states(compose([patchset(RENAMES)], tree)) == [renamed]
    assert states(compose([patchset(files=DELETES)], tree)) == [deleted]


def test_the_patch_set_that_takes_a_name_away_must_see_to_its_users(tmp_path):
    tree = with_user(tmp_path, "from .maths import cdiv\n")
    others = edit("\n", "\nA = 1\n", LIBRARY), edit("from", "import os\nfrom", "vllm/core/user.py")
    release = compose([patchset(RENAMES), patchset(*others, name="bystander")], tree)
    assert states(release) == ["conflict", "applies"]
    assert release.outcomes[0].detail == (
        "fix: vllm/core/user.py:2: this install's vllm.core.maths has no name 'cdiv'\n"
        f"  fix takes it away, by its change to {LIBRARY}"
    )
    follows = edit("cdiv", "ceil_div", "vllm/core/user.py")
    assert states(compose([patchset(RENAMES, follows)], tree)) == ["applies"]


def test_a_link_out_of_the_install_hides_no_other_file(tmp_path):
    tree = with_user(tmp_path / "site", "from .maths import cdiv\n")
    (tmp_path / "site/vllm/linked.py").symlink_to(
        shutil.copy(tree.root / "vllm/core/user.py", tmp_path)
    )
    assert states(compose([patchset(RENAMES)], tree)) == ["conflict"]


def test_a_wheel_without_its_dependencies_is_given_the_benefit_of_the_doubt(tmp_path):
    files = {TARGET: INSTALL[TARGET], "vllm/other.py": "import msgspec\n"}
    wheel = DirectoryTree(write_tree(tmp_path, files))
    assert states(compose([in_body("import torch.nn, triton, msgspec")], wheel)) == ["applies"]
    assert states(compose([in_body("import absent")], wheel)) == ["conflict"]


def test_syntax_is_judged_by_the_python_of_the_host():
    class NewerHost(MemoryTree):
        def check_syntax(self, files):
            return {path: (1, "the host says no") for path in files if b"bad" in files[path]}

    host = NewerHost({"m.py": "x = 1\n"}, python_version=(3, 99))
    (unknown_here,) = compose([patchset(edit("1", "a ?? b", "m.py"))], host).outcomes
    assert unknown_here.state == "applies"
    assert "names and imports in m.py were not checked" in unknown_here.detail
    (fine_here,) = compose([patchset(edit("1", "'bad'", "m.py"))], host).outcomes
    assert "m.py:1: syntax error: the host says no" in fine_here.detail


@pytest.mark.parametrize(("minor", "state"), [(10, "conflict"), (11, "applies")])
def test_a_local_root_is_judged_by_the_python_in_its_path(tmp_path, minor, state):
    if (3, minor) > OWN_PYTHON and not shutil.which(f"python3.{minor}"):
        pytest.skip(f"neither {sys.executable} nor PATH has Python 3.{minor}")
    root = write_tree(tmp_path / f"lib/python3.{minor}/site-packages", {"m.py": "x = 1\n"})
    since_3_11 = edit("x = 1", "try: pass\nexcept* OSError: pass", "m.py")
    assert states(compose([patchset(since_3_11)], DirectoryTree(root))) == [state]


def test_quotes_around_an_untouched_function_are_a_syntax_error_if_it_has_a_docstring():
    function = 'def old():\n    """Two words."""\n'
    tree = MemoryTree({TARGET: f"# TOP\n{function}# END\n"})
    quoting = [edit(mark, '"""', TARGET) for mark in ("# TOP", "# END")]
    [outcome] = compose([patchset(*quoting)], tree).outcomes
    assert f"{TARGET}:3: syntax error" in outcome.detail

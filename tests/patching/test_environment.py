"""A playbook's `env`, as a real Python imports it."""

import json
import subprocess
import sys

import pytest

from sparkctl.patching import check_env, env_warnings
from tests.patching.builders import composed, edit, patchset, result, states, write_tree

INIT = "vllm/__init__.py"
BODY = "import os\nSEEN = dict(os.environ)\n"


def imported(root, launcher_env):
    """The environment as the package's first statement saw it, and its docstring."""
    script = "import json, vllm; print(json.dumps([vllm.SEEN, vllm.__doc__]))"
    env = {"HOME": str(root), "PYTHONUTF8": "1", **launcher_env}
    return json.loads(subprocess.check_output([sys.executable, "-BSc", script], cwd=root, env=env))


def install(root, env, init=BODY):
    release = composed({INIT: init}, env=env)
    write_tree(root, result({INIT: init}, release))
    return release


@pytest.mark.parametrize(
    ("init", "docstring"),
    [
        (BODY, None),
        (f'# SPDX\n"""Two\nlines."""\n{BODY}', "Two\nlines."),
        (f'"""Doc."""\nfrom __future__ import (\n    annotations,\n)\n{BODY}', "Doc."),
        (f'"""Doc."""\n{BODY}'.replace("\n", "\r\n"), "Doc."),
        (f"\ufeff{BODY}", None),
        (f"# coding: latin-1\n{BODY}# é".encode("latin-1"), None),
    ],
)
def test_it_runs_first_and_overrides_the_launcher(tmp_path, init, docstring):
    env = {"SIZE": "8", "EMPTY": "", "TEXT": "it's \"é\" \\ {x} $HOME\n'''"}
    install(tmp_path, env, init)
    seen, doc = imported(tmp_path, {"SIZE": "1", "KEPT": "yes"})
    assert {name: seen[name] for name in (*env, "KEPT")} == {**env, "KEPT": "yes"}
    assert doc == docstring


def test_each_release_with_env_has_a_compile_cache_of_its_own(tmp_path):
    shared = tmp_path / "cache"
    roots = []
    for size in "12":
        release = install(tmp_path, {"SIZE": size})
        roots.append(imported(tmp_path, {"VLLM_CACHE_ROOT": str(shared)})[0]["VLLM_CACHE_ROOT"])
        assert roots[-1] == str(shared / "sparkctl" / release.id)
    assert roots[0] != roots[1]
    assert (shared / "sparkctl" / release.id / "modelinfos").samefile(shared / "modelinfos")
    in_a_worker, _ = imported(tmp_path, {"VLLM_CACHE_ROOT": roots[1]})
    assert in_a_worker["VLLM_CACHE_ROOT"] == roots[1]


def test_no_env_means_no_module():
    assert composed({INIT: BODY}).files == {}


def test_the_order_of_variables_does_not_change_the_release():
    orders = {"A": "1", "B": "2"}, {"B": "2", "A": "1"}
    first, second = (composed({INIT: BODY}, env=env) for env in orders)
    assert first == second


def test_it_goes_in_beside_a_patch_to_the_same_file(tmp_path):
    fix = patchset(edit("import os\n", '"""Patched."""\nimport os\n', INIT))
    write_tree(tmp_path, composed({INIT: BODY}, fix, env={"A": "1"}).files)
    seen, doc = imported(tmp_path, {})
    assert (seen["A"], doc) == ("1", "Patched.")


def test_an_image_with_an_env_baked_in_gets_no_second_import():
    baked = result({}, composed({INIT: BODY}, env={"A": "1"}))
    assert [*composed(baked, env={"A": "2"}).files] == ["vllm/_sparkctl_env.py"]


@pytest.mark.parametrize("init", [None, "def ("])
def test_an_install_with_no_place_for_it_is_a_conflict(init):
    release = composed({INIT: init}, env={"A": "1"})
    assert (states(release), release.files) == (["conflict"], {})


@pytest.mark.parametrize(
    ("name", "value"),
    [("LD_PRELOAD", "x"), ("PYTHONPATH", "x"), ("A=B", "x"), ("1A", "x"), ("NUL", "\0")],
)
def test_what_a_module_cannot_set_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        check_env({"FINE": "1", name: value})


def test_only_secrets_are_warned_of_and_their_values_are_not_shown():
    names = ["HF_TOKEN", "VLLM_API_KEY", "VLLM_MAX_TOKENS", "TOKENIZERS_PARALLELISM"]
    warnings = env_warnings(dict.fromkeys(names, "hunter2"))
    assert [warning.split()[1] for warning in warnings] == names[:2]
    assert "hunter2" not in str(warnings)

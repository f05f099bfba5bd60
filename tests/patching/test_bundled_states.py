"""The bundled patch sets on official wheels, stock and as the older scripts leave them."""

import ast
import runpy
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
from packaging.version import Version

from sparkctl.patching import DirectoryTree, bundled_folder, compose, find_patchset
from sparkctl.patching.library import create_patchset
from sparkctl.patching.wheels import wheel_version
from tests.patching.builders import edit, patchset, states, write_tree
from tests.support.needs import CHECKOUT, reference_material
from tests.support.wheels import VERSIONS, official_tree

pytestmark = pytest.mark.wheels

# Each state holds from its version on.
EXPECTED = {
    "cache-trace": {"0.20": "not-applicable", "0.26": "applies"},
    "prefix-align": {"0.20": "applies", "0.28": "upstream"},
    "turboquant-workspace": {"0.20": "not-applicable", "0.21": "applies", "0.24": "upstream"},
    "fast-lm-head": {"0.20": "not-applicable", "0.26": "applies"},
    "idle-wait": {"0.20": "applies"},
    "kv-group-size": {"0.20": "applies"},
    "topk-topp": {"0.20": "not-applicable", "0.23": "applies"},
}
UTILS = "vllm/v1/core/kv_cache_utils.py"


class Changed(DirectoryTree):
    """An official tree with some files in place of its own."""

    def __init__(self, version, files):
        super().__init__(official_tree(version))
        self.files = files

    def read(self, paths):
        return {path: self.files.get(path, stock) for path, stock in super().read(paths).items()}


def bundled(*names):
    return [find_patchset(name, CHECKOUT) for name in names]


def expected(name, version):
    since = [state for first, state in EXPECTED[name].items() if Version(first) <= Version(version)]
    return since[-1]


def test_every_bundled_patch_set_has_expected_states_a_readme_and_a_playbook():
    names = {manifest.parent.name for manifest in bundled_folder().glob("*/patchset.yaml")}
    assert names == EXPECTED.keys()
    for name in names:
        assert (bundled_folder() / name / "README.md").is_file()
        assert name in (CHECKOUT / "playbooks" / f"{name}.yml").read_text()


@pytest.mark.parametrize("version", VERSIONS)
def test_all_together_and_then_again(version):
    patchsets, wanted = bundled(*EXPECTED), [expected(name, version) for name in EXPECTED]
    release = compose(patchsets, Changed(version, {}), env={"A": "1"})
    assert (states(release), release.off_record) == (wanted, ())
    assert not any("not checked" in outcome.detail for outcome in release.outcomes)

    again = compose(patchsets, Changed(version, release.files), env={"A": "1"})
    assert states(again) == [state.replace("applies", "upstream") for state in wanted]
    assert set(again.files) <= {"vllm/_sparkctl_env.py"}
    assert set(again.off_record) == {path for path, old in release.pristine.items() if old}


@pytest.mark.parametrize("version", VERSIONS)
def test_a_new_patch_set_applies(version, tmp_path):
    create_patchset("mine", tmp_path)
    assert states(compose([find_patchset("mine", tmp_path)], Changed(version, {}))) == ["applies"]


@pytest.mark.parametrize("version", VERSIONS)
def test_idle_wait_leaves_no_reader_a_spin_of_its_own(version):
    """Its last variant would still fit a version that has one."""
    files = compose(bundled("idle-wait"), Changed(version, {})).files
    source = ast.parse(files["vllm/distributed/device_communicators/shm_broadcast.py"])
    spinning = {
        node.name
        for node in ast.walk(source)
        if isinstance(node, ast.FunctionDef) and "sched_yield()" in ast.unparse(node)
    }
    assert spinning == {"wait", "acquire_write"}


def test_on_an_untagged_build_with_no_shared_workspace_the_analysis_decides():
    tree = Changed("0.20.2", {})
    tree.vllm_version = "0.1.dev20051+g487ecf187"
    (outcome,) = compose(bundled("turboquant-workspace"), tree).outcomes
    assert outcome.state == "conflict"
    assert "undefined name 'current_workspace_manager'" in outcome.detail


@pytest.mark.parametrize(
    ("line", "old", "new", "said"),
    [
        ("print(layer_buckets)", "0.24.0", "0.27.1", "undefined name 'layer_buckets'"),
        (
            "from vllm.v1.attention.backends.turboquant_attn import current_workspace_manager",
            "0.20.2",
            "0.21.0",
            "has no name 'current_workspace_manager'",
        ),
    ],
)
def test_a_name_that_this_version_lacks_is_refused_in_the_plan(line, old, new, said):
    anchor = "        group_size = max_num_layers\n"
    fix = patchset(edit(anchor, f"{anchor}    {line}\n", UTILS))
    assert states(compose([fix], Changed(new, {}))) == ["applies"]
    (outcome,) = compose([fix], Changed(old, {})).outcomes
    assert outcome.state == "conflict"
    assert said in outcome.detail


def run_script(number, root):
    """Runs an older script on `root`, and says whether it got to its end."""

    def apply(path, find, replace, *_):
        assert path.read_text().count(find) == 1
        path.write_text(path.read_text().replace(find, replace))

    (source,) = reference_material("seeds").glob(f"{number}_*")
    script = root / "script.py"
    script.write_text(
        source.read_text().replace("/usr/local/lib/python3.12/site-packages", str(root))
    )
    with (
        mock.patch.dict(sys.modules, _patchlib=SimpleNamespace(apply=apply)),
        mock.patch("sysconfig.get_paths", return_value={"purelib": str(root)}),
        mock.patch("sys.argv", [str(script), str(root)]),
    ):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except RuntimeError:
            return False
    return True


@pytest.mark.parametrize(
    ("script", "name", "version", "finishes"),
    [
        ("000", "prefix-align", "0.23.0", True),
        ("000", "prefix-align", "0.27.1", True),
        ("002", "turboquant-workspace", "0.23.0", True),
        ("002", "turboquant-workspace", "0.28.0", False),
        ("003", "kv-group-size", "0.29.0", True),
    ],
)
def test_what_a_script_applied_is_not_applied_twice(tmp_path, script, name, version, finishes):
    runner = "vllm/v1/worker/gpu_model_runner.py"
    stock = Changed(version, {}).read(
        [UTILS, runner, "vllm/v1/attention/backends/turboquant_attn.py"]
    )
    assert run_script(script, write_tree(tmp_path, stock)) == finishes
    scripted = {path: (tmp_path / path).read_bytes() for path in stock}

    release = compose(bundled(*EXPECTED), Changed(version, scripted))
    assert states(release) == ["upstream" if n == name else expected(n, version) for n in EXPECTED]
    assert set(release.off_record) == {path for path in stock if scripted[path] != stock[path]}
    assert release.off_record


def test_the_kernel_applies_on_top_of_the_script_that_it_replaces(tmp_path):
    names = ["metadata", "rejection_sampler", "ops/topk_topp_sampler"]
    paths = [f"vllm/v1/sample/{name}.py" for name in names]
    paths += ["vllm/v1/worker/gpu_input_batch.py", "vllm/v1/worker/gpu/sample/states.py"]
    paths += ["vllm/v1/worker/gpu/sample/sampler.py"]
    assert run_script("004", write_tree(tmp_path, Changed("0.29.0", {}).read(paths)))
    scripted = {path: (tmp_path / path).read_bytes() for path in paths}
    release = compose(bundled("topk-topp"), Changed("0.29.0", scripted))
    assert states(release) == ["applies"]
    assert release.off_record


def test_latest_names_the_newest_release_on_the_index():
    official_tree(VERSIONS[-1])  # Skips where there is no index.
    assert Version(wheel_version("latest")) >= Version(VERSIONS[-1])

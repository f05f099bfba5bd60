import pytest

from tests.importer.bench import read_tree, write_tree

GROUPING = """\
def group_layers(layers, smallest_bucket):
    group_size = smallest_bucket
    padding = -len(layers) % group_size
    padded = layers + [None] * padding
    return padded, group_size
"""
HASHING = """\
def hash_block(parent_hash, token_ids):
    combined = (parent_hash, tuple(token_ids))
    return hash(combined)
"""
UTILS, PLANNING = "vllm/utils.py", "vllm/planning.py"
NVIDIA, XPU = "vllm/nvidia/model.py", "vllm/xpu/model.py"
OLD = f"{HASHING}\n\n{GROUPING}"
MANIFEST = f"""\
name: fix
version: "1.0.0"
# Why it is needed.
edits:
  - file: {UTILS}
    find: |
      def group_layers(layers, smallest_bucket):
          group_size = smallest_bucket
          padding = -len(layers) % group_size
          padded = layers + [None] * padding
    replace: |
      def group_layers(layers, smallest_bucket):
          group_size = max(8, smallest_bucket)
          padding = -len(layers) % group_size
          padded = layers + [None] * padding
"""
NEARBY = GROUPING.replace("[None]", "['pad']")


def patched(text):
    return text.replace("= smallest_bucket", "= max(8, smallest_bucket)").encode()


def unrelated(count, name="step"):
    return "".join(f"def {name}_{n}(value):\n    return '{name}', {n}\n\n\n" for n in range(count))


def install(bench, version, files):
    metadata = {f"vllm-{version}.dist-info/METADATA": f"Name: vllm\nVersion: {version}\n"}
    return write_tree(bench.folder / version, {"vllm/__init__.py": "", **metadata, **files})


@pytest.fixture
def port(bench):
    write_tree(bench.patchset, {"patchset.yaml": MANIFEST})
    old = install(bench, "1.0", {UTILS: OLD})

    def port(files, *arguments):
        new = install(bench, "2.0", files)
        return bench.run("port", "fix", "--from", old, "--to", new, *arguments)

    return port


@pytest.mark.parametrize(
    ("files", "home", "note"),
    [
        ({UTILS: f"{HASHING}\n\n{NEARBY}"}, UTILS, "Added a variant"),
        ({UTILS: f"{NEARBY}\n\n{HASHING}"}, UTILS, "Added a variant"),
        ({UTILS: HASHING, PLANNING: GROUPING}, PLANNING, f"to {PLANNING}:"),
        ({UTILS: HASHING, PLANNING: f"A = 1\n\n\n{NEARBY}"}, PLANNING, f"to {PLANNING}:"),
        ({PLANNING: OLD}, PLANNING, f"{UTILS} is now {PLANNING}"),
    ],
    ids=["changed nearby", "reordered", "moved", "moved and changed", "file renamed"],
)
def test_a_change_is_carried_to_the_new_version(bench, port, files, home, note):
    result = port(files)
    assert result.code == 0, result.text
    assert note in result.text
    assert bench.composed(bench.folder / "2.0") == {home: patched(files[home])}
    assert bench.composed(bench.folder / "1.0") == {UTILS: patched(OLD)}
    assert "# Why it is needed." in (bench.patchset / "patchset.yaml").read_text()


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({UTILS: OLD.replace("= smallest_bucket", "= 4")}, "both sides change"),
        ({UTILS: HASHING}, "group_layers is gone"),
        ({}, "the file is gone"),
        ({UTILS: HASHING, PLANNING: "def group_layers(x):\n    return x\n"}, f"be in {PLANNING}"),
    ],
    ids=["same line", "code removed", "file removed", "moved and reworded"],
)
def test_what_cannot_be_merged_is_marked_and_the_patch_set_is_left_alone(
    bench, port, files, reason
):
    result = port(files)
    assert result.code == 1
    assert reason in result.text
    merged = (bench.project / "patchsets/fix.port-2.0" / UTILS).read_text()
    assert "<<<<<<< fix\n" in merged
    assert "max(8, smallest_bucket)" in merged
    assert read_tree(bench.patchset) == {"patchset.yaml": MANIFEST.encode()}


@pytest.mark.parametrize(
    "files",
    [
        {UTILS: HASHING, NVIDIA: GROUPING, XPU: GROUPING},
        {NVIDIA: f"{GROUPING}\n\n{unrelated(9)}", XPU: f"{OLD}\n\n{unrelated(9, 'old')}"},
    ],
    ids=["two copies", "a file split by platform"],
)
def test_code_that_is_now_in_two_files_is_a_conflict_that_names_both(bench, port, files):
    install(bench, "1.0", {UTILS: f"{OLD}\n\n{unrelated(9, 'old')}"})
    result = port(files)
    assert result.code == 1
    assert f"may now be in {NVIDIA}, {XPU}" in result.text
    assert port(files, "--continue").code == 0
    both = {path: patched(files[path]) for path in (NVIDIA, XPU)}
    assert bench.composed(bench.folder / "2.0") == both


def test_a_new_copy_of_code_that_stays_is_named(bench, port):
    result = port({UTILS: f"{HASHING}\n\n{NEARBY}", NVIDIA: GROUPING})
    assert result.code == 0
    assert f"a copy of this code is now in {NVIDIA}" in result.text


def test_one_common_line_does_not_lead_into_an_unrelated_file(bench, port):
    function = (
        "def p(s):\n    return (\n        s.rows_per_block\n        * s.h\n        * s.w\n    )\n"
    )
    edit = f"{{file: {UTILS}, find: s.w, replace: s.w * 2}}"
    write_tree(bench.patchset, {"patchset.yaml": f"name: fix\nversion: '1'\nedits: [{edit}]"})
    install(bench, "1.0", {UTILS: f"{function}\n\n{HASHING}"})
    stranger = "def other(s):\n    return (\n        s.rows_per_block\n    )\n"
    result = port({UTILS: HASHING, PLANNING: stranger})
    assert result.code == 1
    assert list(read_tree(bench.project / "patchsets/fix.port-2.0")) == [UTILS]


def test_a_conflict_holds_the_change_and_not_all_that_left_with_it(bench, port):
    install(bench, "1.0", {UTILS: f"{unrelated(40)}{GROUPING}\n\n{unrelated(40, 'more')}{HASHING}"})
    assert port({UTILS: HASHING}).code == 1
    merged = (bench.project / "patchsets/fix.port-2.0" / UTILS).read_text()
    assert merged.startswith(f"{HASHING}<<<<<<< fix")
    assert len(merged.splitlines()) < 25


def test_a_resolved_conflict_becomes_the_variant(bench, port):
    files = {UTILS: OLD.replace("= smallest_bucket", "= 4")}
    workbench = bench.project / "patchsets/fix.port-2.0"
    assert port(files).code == 1
    assert port(files).code == 2
    assert "conflict marker" in port(files, "--continue").text
    write_tree(workbench, {UTILS: patched(OLD).replace(b"max(8", b"max(16")})
    assert port(files, "--continue").code == 0
    assert b"max(16" in bench.composed(bench.folder / "2.0")[UTILS]
    assert not workbench.exists()


def test_what_editors_and_merge_tools_leave_is_not_ported(bench, port):
    files = {UTILS: OLD.replace("= smallest_bucket", "= 4")}
    workbench = bench.project / "patchsets/fix.port-2.0"
    assert port(files).code == 1
    (workbench / UTILS).rename(workbench / f"{UTILS}.orig")
    write_tree(workbench, {UTILS: patched(OLD), "vllm/.utils.py.swp": b"\0", ".DS_Store": b"\0"})
    assert f"backup files: vllm/.utils.py.swp, {UTILS}.orig" in port(files, "--continue").text
    assert bench.composed(bench.folder / "2.0") == {UTILS: patched(OLD)}


@pytest.mark.parametrize("manifest", ["patchset.yaml", "patchset.yml"])
def test_a_patch_set_may_be_named_by_its_manifest(bench, manifest):
    write_tree(bench.patchset, {manifest: MANIFEST})
    old, new = install(bench, "1.0", {UTILS: OLD}), install(bench, "2.0", {PLANNING: OLD})
    assert bench.run("port", f"patchsets/fix/{manifest}", "--from", old, "--to", new).code == 0
    assert bench.composed(new) == {PLANNING: patched(OLD)}


def test_a_clean_merge_that_would_not_run_is_a_conflict(bench, port):
    uses_constant = MANIFEST.replace("max(8,", "max(LEAST,")
    write_tree(bench.patchset, {"patchset.yaml": uses_constant})
    install(bench, "1.0", {UTILS: f"LEAST = 8\n{OLD}"})
    result = port({UTILS: f"LEAST = 8\n{HASHING}", PLANNING: GROUPING})
    assert result.code == 1
    assert "LEAST" in result.text


@pytest.mark.parametrize("text", [f"A = 1\n{OLD}", patched(OLD)], ids=["fits", "upstream"])
def test_no_variant_is_added_where_none_is_needed(bench, port, text):
    assert port({UTILS: text}, "--json").json["state"] == "unneeded"
    assert read_tree(bench.patchset) == {"patchset.yaml": MANIFEST.encode()}


def test_it_must_apply_to_the_old_version(bench, port):
    install(bench, "1.0", {UTILS: HASHING})
    assert "--from names a version that it applies to" in port({UTILS: HASHING}).text

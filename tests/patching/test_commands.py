"""`sparkctl patchset list`, `new` and `check`."""

import json
import zipfile

import pytest

from sparkctl.cli.app import main
from tests.patching.builders import write_tree


def manifest(name, find):
    return f'name: {name}\nversion: "1"\nedits: [{{file: vllm/m.py, find: "{find}", replace: "2"}}]'


@pytest.fixture
def sparkctl(tmp_path, monkeypatch, capsys):
    files = {
        "site/vllm/m.py": "x = 1\n",
        "patchsets/good/patchset.yaml": manifest("good", "1"),
        "patchsets/stale/patchset.yaml": manifest("stale", r"x = [red]\e[2J"),
    }
    monkeypatch.chdir(write_tree(tmp_path, files))

    def run(command, expect=0):
        monkeypatch.setattr("sys.argv", ["sparkctl", "patchset", *command.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == expect, out + err
        return json.loads(out) if "--json" in command else out + err

    return run


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A folder of wheels that pip takes for the index. They are for a machine of another kind."""
    for version, source in {"0.29.0": "x = 1\n", "0.35.0": "x = 3\n"}.items():
        path = tmp_path / f"vllm-{version}-cp38-abi3-manylinux_2_28_aarch64.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            info = f"vllm-{version}.dist-info"
            wheel.writestr("vllm/m.py", source)
            wheel.writestr("vllm/_C.abi3.so", "large")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\n")
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n"
            )
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("SPARKCTL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "wheels"


def test_check_reports_and_changes_nothing(sparkctl, tmp_path):
    report = sparkctl("check good --root site --json")["patchsets"]
    assert report == {"good": {"state": "applies", "detail": "1 change in 1 file", "version": "1"}}
    assert "-x = 1\n+x = 2\n" in sparkctl("check patchsets/good --root site --diff")
    assert [path.name for path in (tmp_path / "site").rglob("*")] == ["vllm", "m.py"]
    assert (tmp_path / "site/vllm/m.py").read_text() == "x = 1\n"


def test_check_refuses_the_drift_that_apply_would(sparkctl, tmp_path):
    sparkctl("apply good --root site")
    assert sparkctl("check good --root site --json")["drifted"] == []
    write_tree(tmp_path, {"site/vllm/m.py": "x = 3\n"})
    assert sparkctl("check good --root site --json", expect=1)["drifted"] == ["vllm/m.py"]
    assert "drift: vllm/m.py" in sparkctl("check good --root site", expect=1)


def test_a_conflict_is_exit_1_and_its_text_stays_text(sparkctl):
    report = sparkctl("check stale good --root site --json", expect=1)["patchsets"]
    assert [each["state"] for each in report.values()] == ["conflict", "applies"]
    assert r"x = [red]\x1b[2J" in sparkctl("check stale --root site", expect=1)


@pytest.mark.parametrize("command", ["check", "apply"])
def test_a_path_that_leaves_by_a_link_is_a_conflict(sparkctl, tmp_path, command):
    outside = (tmp_path / "site/vllm/m.py").rename(tmp_path / "m.py")
    (tmp_path / "site/vllm/m.py").symlink_to(outside)
    report = sparkctl(f"{command} good --root site --json", expect=1)["patchsets"]
    assert report["good"]["state"] == "conflict"
    assert outside.read_text() == "x = 1\n"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("check good", "either --root"),
        ("check good --root site --vllm 0.29.0", "either --root"),
        ("check good good --root site", "named 2 times"),
        ("check god --root site", "Did you mean 'good'"),
        ("check good --root absent", "not a folder"),
        ("check good --vllm newest", "not a version"),
        ("check good --vllm ,", "not a version"),
        ("new good", "exists already"),
        ("new ../up", "not a name"),
    ],
)
def test_bad_usage_is_exit_2(sparkctl, command, said):
    assert said in sparkctl(command, expect=2)


def test_a_new_patch_set_is_listed_beside_the_bundled(sparkctl):
    sparkctl("new 1.10")
    listed = sparkctl("list --json")["patchsets"]
    assert (listed["1.10"]["origin"], listed["prefix-align"]["origin"]) == ("project", "bundled")


def test_one_bad_file_does_not_hide_the_rest_of_the_list(sparkctl, tmp_path):
    write_tree(tmp_path, {"patchsets/bad/patchset.yaml": "name: ["})
    shown = sparkctl("list", expect=2)
    assert "bad/patchset.yaml" in shown
    assert "kv-group-size" in shown


@pytest.mark.slow
def test_a_table_shows_what_an_upgrade_would_break(sparkctl, index):
    shown = sparkctl("check good --vllm 0.29,v0.35.0", expect=1)
    assert "vLLM    good\n0.29.0  applies\n0.35.0  conflict\n" in shown
    assert "On vLLM 0.35.0:\n  good: edit 1: vllm/m.py: 0 matches" in shown
    assert [path.name for path in (index / "0.29.0/vllm").iterdir()] == ["m.py"]
    assert "Fetching" not in sparkctl("check good --vllm 0.29.0")


@pytest.mark.slow
def test_a_version_that_does_not_exist_leaves_nothing_in_the_cache(sparkctl, index):
    assert "could not fetch vLLM 0.99.0" in sparkctl("check good --vllm 0.99.0", expect=1)
    assert not any(index.iterdir())

"""Showing and comparing recorded traces, through the command."""

import json
import shutil
import sys

import pytest

from sparkctl.cli.app import main
from tests.trace.bench import RECORDED


@pytest.fixture
def trace(tmp_path, monkeypatch, capsys):
    shutil.copytree(RECORDED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # they would outlast the test

    def run(*arguments, expect=0):
        monkeypatch.setattr(sys, "argv", ["sparkctl", "trace", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == expect, out + err
        return err if expect else out

    return run


def rewritten(folder, change):
    document = json.loads((folder / "drafter.json").read_text())
    change(document["traces"]["bench"])
    (folder / "changed.json").write_text(json.dumps(document))
    return "changed.json"


def test_the_map_shows_the_one_missing_block_and_the_diagnosis_comes_last(trace):
    shown = trace("--load", "drafter.json")
    assert "HybridKVCacheCoordinator: scheduler block 16, hash block 16" in shown
    assert "1      sliding-window  16     128     yes      1: layers.1" in shown
    repeat = shown.split("  repeat: ")[1].split("\n\n")[0].splitlines()
    assert [" ".join(line.split()) for line in repeat] == [
        "500 tokens, 500 seen before; hit 0 of a possible 496",
        f"0 FullAttentionManager {'+' * 31} 499 -> 480 (drops one); within 0-30",
        f"1 SlidingWindowManager {'.' * 22}x{'+' * 8} 496 -> 0 (drops one); within 23-30",
        "cache_blocks(500, 501, 502, 503) left 0-30 in group 0; 23-30 in group 1",
    ]
    assert "--prefix-cache-retention-interval 128" in shown.rstrip().splitlines()[-1]


def test_verbose_shows_each_call(trace):
    assert "cache_blocks(501) left 0-30 of 31 counted in" in trace("--load", "plain.json", "-v")


def test_with_and_without_a_drafter(trace):
    shown = trace("--load", "drafter.json", "--compare", "plain.json")
    table = [line.split() for line in shown.split("Side by side\n")[1].splitlines()]
    assert table[:2] == [["plain.json", "drafter.json"], ["drafter", "no", "yes"]]
    assert ["repeat", "496", "of", "496", "0", "of", "496"] in table
    assert "differs in drafter (no -> yes) from plain.json. Its hits fall from 67% to 0%" in shown


def test_two_retention_intervals_as_json_that_can_be_loaded_again(trace, tmp_path):
    printed = trace("--load", "retained.json", "--compare", "drafter.json", "--json")
    comparison = json.loads(printed)["comparison"]
    assert comparison["settings"] == {"retention interval": ["0", "64"]}
    assert comparison["hits"]["extension"] == [[0, 496], [480, 496]]
    (tmp_path / "again.json").write_text(printed, encoding="utf-16")
    assert "hit 480 of a possible 496" in trace("--load", "again.json")


def test_a_trace_beside_itself(trace):
    shown = trace("--load", "plain.json", "--compare", "plain.json")
    assert "plain.json has the settings of plain.json (saved). Both hit 67%" in shown


def test_a_servers_text_stays_text(trace, tmp_path):
    name = rewritten(tmp_path, lambda each: each.update(model="[red]\x1b]0;x\x07"))
    assert "[red]\\x1b]0;x\\x07 on vLLM" in trace("--load", name)


@pytest.mark.parametrize(
    ("change", "told"),
    [
        (lambda each: each.pop("layout"), "traces.bench.layout: Field required"),
        (lambda each: each["layout"].update(step=0), "layout.step"),
        (lambda each: each["layout"]["groups"].pop(), "names a group that the layout lacks"),
        (lambda each: each["probes"][0].update(tokens=10**12), "probes.0.tokens"),
    ],
)
def test_a_damaged_trace(trace, tmp_path, change, told):
    assert told in trace("--load", rewritten(tmp_path, change), expect=2)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--compare", "absent.json"], "absent.json: no such file"),
        (["--compare", "text"], "text: not a saved trace (Invalid JSON"),
        (["--load", "failed.json"], "that run ended without a trace"),
        (["--load", "plain.json", "--hosts", "lab"], "--load shows a saved trace"),
        (["--save", "absent/trace.json"], "its folder does not exist"),
        (["--save", "."], "not a regular file"),
        (["--save", "text"], "would overwrite a file that sparkctl did not write"),
        (["--tokens", "1"], "at least 2 tokens"),
    ],
)
def test_bad_usage_is_found_before_any_host_is_looked_for(trace, tmp_path, arguments, told):
    (tmp_path / "text").write_text("repeat: 500 tokens")
    (tmp_path / "failed.json").write_text('{"traces": {}}')
    assert told in trace(*arguments, expect=2)

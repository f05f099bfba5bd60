"""What the sandbox says before it installs or starts anything, and how it keeps its cache."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from sparkctl.errors import BadInput, Refused
from sparkctl.sandbox import lifecycle
from sparkctl.sandbox.layout import SandboxPaths
from sparkctl.sandbox.machine import GIB, Machine, require_disk
from sparkctl.sandbox.steps import Silent, cached_folder, run_step

PC = Machine(
    system="Linux",
    architecture="x86_64",
    glibc=(2, 36),
    python=(3, 12),
    cpu_flags=frozenset({"avx2"}),
    free_memory=16 * GIB,
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARKCTL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(Machine, "this", lambda: PC)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"system": "Darwin"}, "needs Linux, and this is Darwin"),
        ({"architecture": "riscv64"}, "no wheel for riscv64"),
        ({"cpu_flags": frozenset()}, "AVX2"),
        ({"glibc": (2, 28)}, "glibc 2.31"),
        ({"glibc": ()}, "glibc 2.31"),
        ({"python": (3, 15)}, "Python 3.10 to 3.14"),
        ({"free_memory": 3 * GIB}, "2 hosts needs 4 GiB"),
    ],
)
def test_an_unfit_machine_is_refused_before_any_download(tmp_path, monkeypatch, change, said):
    monkeypatch.setattr(Machine, "this", lambda: replace(PC, **change))
    with pytest.raises(Refused, match=said):
        lifecycle.up(SandboxPaths(tmp_path), lifecycle.UpOptions(), Silent())
    assert not any(tmp_path.iterdir())


def test_a_spark_needs_no_avx2():
    spark = replace(PC, architecture="aarch64", cpu_flags=frozenset())
    assert spark.require_wheels() is None


def test_too_small_a_disk_names_the_way_out(tmp_path):
    with pytest.raises(Refused, match="SPARKCTL_CACHE_DIR"):
        require_disk(tmp_path, 1 << 30)


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (None, "can't be run"),
        ("echo hello", "is not a Python interpreter"),
        (f'exec "{sys.executable}" -S "$@"', "has no vLLM"),
    ],
)
def test_an_interpreter_that_will_not_do(tmp_path, script, said):
    python = tmp_path / "python"
    if script:
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)
    with pytest.raises(BadInput, match=said):
        lifecycle.up(SandboxPaths(tmp_path), lifecycle.UpOptions(python=python), Silent())


@pytest.mark.parametrize("name", ["100%d", "{{ x }}", "${HOME}", 'a"b', "a:b", "a\nb"])
def test_a_path_that_ssh_or_jinja_would_misread(tmp_path, name):
    (tmp_path / name).mkdir()
    with pytest.raises(Refused, match="plainer path"):
        lifecycle.up(SandboxPaths(tmp_path / name), lifecycle.UpOptions(), Silent())


def test_a_failed_step_shows_its_last_lines():
    with pytest.raises(Refused) as caught:
        run_step("Installing", ["sh", "-c", "seq 100; echo no space >&2; exit 1"], Silent())
    lines = caught.value.message.splitlines()
    assert (lines[0], lines[-1], len(lines)) == ("Installing failed:", "  no space", 13)


def test_the_cache_is_filled_once_and_never_taken_half_filled():
    fills = []

    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_folder("thing", interrupted, Silent())
    with ThreadPoolExecutor() as pool:
        (folder,) = set(pool.map(lambda _: cached_folder("thing", fills.append, Silent()), "abcd"))
    assert fills == [folder]
    assert not (folder / "half").exists()

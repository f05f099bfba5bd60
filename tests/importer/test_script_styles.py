"""Each way in which public scripts find and change their files."""

import re
import shutil

import pytest

from sparkctl.patching import load_patchset
from tests.importer.bench import (
    BIGGER_BLOCK,
    CACHE,
    DIST,
    SAMPLER,
    SED,
    STOCK,
    block_diff,
    write_tree,
)

pytestmark = pytest.mark.usefixtures("bubblewrap")

EDIT = 'file.write_text(file.read_text().replace("BLOCK = 16", "BLOCK = 32"))'


def python_script(file):
    return f"import os, pathlib, site, sys, sysconfig\nfile = pathlib.Path({file})\n{EDIT}\n"


@pytest.mark.parametrize(
    "file",
    [
        f"'{DIST}/{CACHE}'",
        f"'/usr/local/lib/python3.12/site-packages/{CACHE}'",
        f"'/opt/elsewhere/lib/python3.10/site-packages', '{CACHE}'",
        f"sysconfig.get_paths()['purelib'], '{CACHE}'",
        f"site.getsitepackages()[0], '{CACHE}'",
        "os.path.dirname(__import__('vllm').__file__), 'v1/cache.py'",
        f"os.environ['VLLM_SITE_PACKAGES'], '{CACHE}'",
        f"os.environ['PYTHON_ROOT'], '{CACHE}'",
        "os.environ['VLLM_ROOT'], 'v1/cache.py'",
        f"os.environ['VLLM_ROOT'], '{CACHE}'",
        f"'{CACHE}'",
        "'v1/cache.py'",
    ],
)
def test_a_python_script_finds_the_scratch_copy(bench, file):
    assert bench.imported(bench.source("fix.py", python_script(file))) == BIGGER_BLOCK


def test_root_in_the_arguments_stands_for_the_scratch_copy(bench):
    script = bench.source("fix.txt", python_script(f"sys.argv[2], '{CACHE}'"))
    assert "Arguments go after `--`" in bench.refused(script)
    assert bench.imported(script, "--", "--in", "{root}") == BIGGER_BLOCK


def test_a_script_that_names_the_real_install_changes_only_the_copy(bench):
    assert bench.imported(bench.source("fix.sh", f"{SED} {bench.root}/{CACHE}")) == BIGGER_BLOCK


def test_variables_and_unusual_places_can_be_given(bench):
    script = bench.source("fix.sh", f'set -u\n{SED} "$WHERE/src/{CACHE}"')
    assert "--env" in bench.refused(script)
    assert bench.imported(script, "--env", "WHERE=/work1", "--at", "/work1/src") == BIGGER_BLOCK


@pytest.mark.parametrize(
    "command",
    [
        f"patch -p1 -d {DIST} < fix.diff",
        "patch -p1 -d / < from-the-top.diff",
        f'here=$(cd "$(dirname "$0")" && pwd); cd {DIST} && git apply "$here/fix.diff"',
        f"sudo {SED} {DIST}/{CACHE}",
        f"cp overlay/cache.py {DIST}/vllm/v1/",
        "python3 fix.py",
        "/opt/serving/bin/python fix.py",
        f"{SED} $(pip show vllm | sed -n 's/^Location: //p')/{CACHE}",
        f"cp {DIST}/{CACHE} {DIST}/{CACHE}.before && {SED} {DIST}/{CACHE}",
    ],
)
def test_a_mod_uses_the_usual_tools(bench, command):
    files = {
        "fix.diff": block_diff(),
        "from-the-top.diff": block_diff(f"a{DIST}/{CACHE}", f"b{DIST}/{CACHE}"),
        "overlay/cache.py": BIGGER_BLOCK[CACHE],
        "fix.py": python_script(f"sysconfig.get_paths()['purelib'], '{CACHE}'"),
    }
    assert bench.imported(bench.mod(f"set -e\n{command}", files)) == BIGGER_BLOCK


def test_a_zipped_mod_can_run_its_helpers(bench):
    helper = f"#!/bin/sh\npatch -p1 -d {DIST} < fix.diff\n"
    mod = bench.mod("./helper.sh", {"helper.sh": helper, "fix.diff": block_diff()})
    (mod / "helper.sh").chmod(0o755)
    archive = shutil.make_archive(bench.folder / "mod", "zip", bench.sources)
    assert bench.imported(archive) == BIGGER_BLOCK


def test_changes_anywhere_in_site_packages_are_recorded(bench):
    mod = bench.mod(f"""
        cd {DIST}
        echo 'LIMIT = 2' > other/__init__.py
        echo 'import kernel' > start.pth
        mkdir kernel && touch kernel/__init__.py
        printf '\\0\\377' > kernel/table.bin
        rm {SAMPLER}
        python3 -m compileall -q other
    """)
    assert bench.imported(mod) == {
        "other/__init__.py": b"LIMIT = 2\n",
        "start.pth": b"import kernel\n",
        "kernel/__init__.py": b"",
        "kernel/table.bin": b"\0\xff",
        SAMPLER: None,
    }
    assert (bench.patchset / "files/start.pth").read_text() == "import kernel\n"


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(bench):
    file = f"{DIST}/{CACHE}"
    script = f"cp -p {file} /tmp/x; sed s/16/32/ /tmp/x > {file}; touch -r /tmp/x {file}"
    assert bench.imported(bench.source("fix.sh", script)) == BIGGER_BLOCK


def test_a_script_that_patches_every_install_that_it_finds_patches_one(bench):
    script = f"for d in /usr/local/lib/python3.12/*-packages; do echo 'A = 1' >> $d/{SAMPLER}; done"
    assert bench.imported(bench.source("fix.sh", script)) == {
        SAMPLER: f"{STOCK[SAMPLER]}A = 1\n".encode()
    }


def test_a_second_guess_starts_from_a_clean_copy(bench):
    script = f"set -e\nmkdir {DIST}/new\ntouch {DIST}/new/a.py\n{SED} $VLLM_ROOT/{CACHE}"
    assert bench.imported(bench.source("fix.sh", script)) == {**BIGGER_BLOCK, "new/a.py": b""}


def test_a_log_in_the_working_folder_is_no_part_of_the_patch(bench):
    script = bench.source("fix.sh", f"{SED} {DIST}/{CACHE}; echo ok > fix.log")
    assert bench.imported(script) == BIGGER_BLOCK
    assert "not captured: a file outside site-packages: ./fix.log" in bench.said


def test_a_script_for_the_working_folder_keeps_what_it_adds_there(bench):
    script = bench.source("fix.sh", f"{SED} {CACHE}; echo '{{}}' > tuning.json")
    assert bench.imported(script) == {**BIGGER_BLOCK, "tuning.json": b"{}\n"}


def test_helpers_and_modules_beside_a_script(bench):
    script = bench.source(
        "fix.py",
        f"""
        "Route sampling to fast_path.py."
        from _edits import append
        append("{DIST}/{SAMPLER}", "import fast_path\\n")
        """,
    )
    assert "Missing: _edits.py, fast_path.py" in bench.refused(script)
    write_tree(bench.sources, {"_edits.py": "def append(p, t): open(p, 'a').write(t)\n"})
    assert "fast_path.py is neither" in bench.refused(script)
    write_tree(bench.sources, {"fast_path.py": "K = 64\n"})
    assert bench.imported(script) == {
        SAMPLER: f"{STOCK[SAMPLER]}import fast_path\n".encode(),
        "fast_path.py": b"K = 64\n",
    }


LOGGING_FIX = f'''
"""Say how large a block is: it varies. More follows.

Why it matters.
"""
import pathlib
file = pathlib.Path("{DIST}/{CACHE}")
line = '    logger.info("[fix] block of %d (tokens)", BLOCK)\\n'
file.write_text(file.read_text().replace("    return", line + "    return"))
'''


def test_the_result_is_readable(bench):
    bench.imported(bench.source("fix.py", LOGGING_FIX))
    assert (bench.patchset / "changes.diff").read_text().splitlines()[2:] == [
        "@@ -7,1 +7,2 @@",
        " def blocks(tokens):",
        '+    logger.info("[fix] block of %d (tokens)", BLOCK)',
    ]
    assert "More follows.\n\nWhy it matters." in (bench.patchset / "README.md").read_text()
    patchset = load_patchset(bench.patchset)
    assert patchset.summary == "Say how large a block is: it varies."
    assert patchset.confirm == ()
    assert r"# - \[fix\] block of .* \(tokens\)" in (bench.patchset / "patchset.yaml").read_text()


def test_offered_log_lines_can_be_required(bench):
    bench.imported(bench.source("fix.py", LOGGING_FIX), "--confirm")
    (pattern,) = load_patchset(bench.patchset).confirm
    assert re.search(pattern, "INFO [cache.py:8] [fix] block of 16 (tokens)")

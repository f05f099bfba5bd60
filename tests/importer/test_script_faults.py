"""Exit 0 proves nothing, and a script gets no further than the scratch copy."""

import shutil
import socket
import sys

import pytest

from sparkctl.importer.scripts.bubblewrap import View
from sparkctl.importer.scripts.stage import interpreter_for
from tests.importer.bench import BIGGER_BLOCK, CACHE, DIST, SAMPLER, SED, block_diff, read_tree
from tests.support.needs import need

EDIT = f"{SED} {DIST}/{CACHE}"
STALE = {"stale.diff": block_diff(was=8)}
sandboxed = pytest.mark.usefixtures("bubblewrap")


@sandboxed
@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("exit 3", "failed with exit code 3"),
        (f"{EDIT}; exit 1", f"half-applied, having changed {CACHE}"),
        ("true", "changed nothing"),
        (f"sed -i s/absent/x/ {DIST}/{CACHE}", "changed nothing"),
        (f"cp {DIST}/{CACHE} {DIST}/{CACHE}.bak", "changed nothing but backup files"),
        (f"patch -p1 -d {DIST} < stale.diff || echo skipping", f"hunks in {CACHE}.rej"),
        (f"echo >> {DIST}/{SAMPLER}; patch -p1 -d {DIST} < stale.diff; true", f"{CACHE}.rej"),
        (f"{EDIT}; if [ -f stale.diff ]; then exit 1; fi", "half-applied"),
    ],
)
def test_a_run_that_did_not_work_is_refused_with_its_output(bench, script, reason):
    mod = bench.mod(f"echo its own words\n{script}", STALE)
    said = bench.refused(mod)
    assert reason in said
    assert "| its own words" in said


@sandboxed
def test_the_failure_shown_is_of_the_run_that_found_its_files(bench):
    script = bench.source("fix.py", "assert 'BLOCK = 8' in open('v1/cache.py').read(), 'no anchor'")
    assert "AssertionError: no anchor" in bench.refused(script)


@sandboxed
@pytest.mark.parametrize(
    ("line", "reason"),
    [("def broken(:", "sampler.py:6"), ("from vllm.v1.cache import absent", "absent")],
)
def test_the_result_goes_through_static_analysis(bench, line, reason):
    said = bench.refused(bench.mod(f"echo '{line}' >> {DIST}/{SAMPLER}"))
    assert "would not work" in said
    assert reason in said


@sandboxed
def test_a_link_is_refused(bench):
    assert "not: link.py" in bench.refused(bench.mod(f"ln -s {CACHE} {DIST}/link.py"))


@sandboxed
def test_a_script_that_hangs_is_stopped(bench):
    assert "did not finish in time" in bench.refused(bench.mod("sleep 600"), "--timeout", "1")


@sandboxed
def test_output_that_admits_a_skip_is_a_warning(bench):
    admissions = ["second part: SKIP", "WARN: anchor not found", "Can't revert it"]
    admissions += ["[OK] a.txt: unchanged", "WARNING: patched one of two", "done, 1 missing"]
    harmless = ["3 applied, 0 skipped, failed=0", "patched error.py"]
    harmless += ["[OK] skip idle launches: APPLIED", "patched the old warning text"]
    harmless += ["After a restart, memory use must be unchanged."]
    mod = bench.mod(f"{EDIT}; cat lines", {"lines": "\n".join(admissions + harmless)})
    assert bench.import_(mod, "--json").json["warnings"] == [
        f"the script may have skipped something: {line}" for line in admissions
    ]


@sandboxed
@pytest.mark.parametrize("tool", ["git apply", "git apply --check", "patch -fs -p1 -r - -i"])
def test_a_failed_patch_is_a_warning_however_well_the_script_hides_it(bench, tool):
    need(shutil.which(tool.split()[0]), "git and patch are not installed")
    script = f"cp *.diff /tmp; cd {DIST}; {tool} /tmp/stale.diff &> /dev/null; {EDIT}"
    mod = bench.mod(f"{script}; git apply -R --check /tmp/stale.diff 2>&-; true", STALE)
    assert bench.import_(mod, "--json").json["warnings"] == [
        f"the script may have skipped something: `{tool} /tmp/stale.diff` failed"
    ]


@sandboxed
def test_a_backup_of_a_whole_folder_is_left_out(bench):
    assert bench.imported(bench.mod(f"cp -r {DIST}/vllm {DIST}/vllm.bak; {EDIT}")) == BIGGER_BLOCK
    assert "left out backup files: vllm.bak/" in bench.said


@sandboxed
def test_a_path_that_is_computed(bench):
    script = """
        import os, sys
        home = sys.argv[1] + "/lib/python%d.%d/site-packages" % sys.version_info[:2]
        sys.exit(os.system(f"{sys.argv[2]} {home}/vllm/v1/cache.py") != 0)
        """
    source = bench.source("fix.py", script)
    assert "--at" in bench.refused(source, "--", "/srv/env", SED)
    assert bench.imported(source, "--", "/usr/local", SED) == BIGGER_BLOCK


@sandboxed
def test_what_cannot_be_captured_is_named(bench):
    mod = bench.mod(f"""
        {EDIT}
        python3 -m pip install some-package; apt-get install some-tool
        curl http://127.0.0.1:9/fix.diff; nvcc kernel.cu
        touch {DIST}/vllm/kernel.cu $WORKSPACE_DIR/chat.jinja
        sleep 600 &
        until grep -q ^sleep /proc/$!/cmdline; do :; done
    """)
    bench.imported(mod)
    for named in (
        "a package install: pip install some-package",
        "a package install: apt-get install some-tool",
        "a download: curl http://127.0.0.1:9/fix.diff",
        "a C++ or CUDA build: nvcc kernel.cu",
        "C++ or CUDA sources change (vllm/kernel.cu)",
        "a file outside site-packages: $WORKSPACE_DIR/chat.jinja",
        "a daemon left running: sleep 600",
    ):
        assert named in bench.said
        assert named in (bench.patchset / "README.md").read_text()


@sandboxed
def test_installs_can_be_passed_over(bench):
    mod = bench.mod(f"set -e; uv pip install some-package; {EDIT}")
    assert "--skip-installs" in bench.refused(mod)
    assert bench.imported(mod, "--skip-installs") == BIGGER_BLOCK
    assert "not captured: a package install" in bench.said


@sandboxed
def test_a_script_writes_nothing_else_and_sees_no_secrets(bench, monkeypatch):
    home = bench.folder / "home"
    home.mkdir()
    (home / "key").write_text("a private key")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("HF_TOKEN", "a private token")
    script = f"touch {home}/new {bench.project}/new {bench.sources}/new; cat {home}/key; env; false"
    source = bench.source("fix.sh", script)
    before = read_tree(bench.folder)
    said = bench.refused(source)
    assert f"{home}/new': Read-only file system" in said
    assert "a private" not in said
    assert read_tree(bench.folder) == before


@sandboxed
def test_a_script_reaches_no_socket(bench, monkeypatch):
    script = bench.source(
        "fix.py",
        """
        import socket, sys
        print("tcp", socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1]))) == 0)
        print("unix", socket.socket(socket.AF_UNIX).connect_ex(sys.argv[2]) == 0)
        """,
    )
    path = bench.sources.parent / "s"
    if len(str(path)) > 100:
        pytest.skip("the temporary folder's name is too long for a socket")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(str(path))
        unix.listen()
        said = bench.refused(script, "--", tcp.getsockname()[1], path)
    assert "| tcp False\n  | unix False" in said


@sandboxed
def test_a_socket_that_closes_while_the_sandbox_starts_fails_no_run(bench, monkeypatch):
    closed = [[bench.sources.parent / "closed"]]
    monkeypatch.setattr(View, "_reachable_sockets", lambda _: closed.pop() if closed else [])
    # Only the first guess at its working folder suits this script.
    assert bench.imported(bench.source("fix.sh", f"{SED} {CACHE}")) == BIGGER_BLOCK
    assert not closed


@pytest.mark.parametrize("broken", [False, True])
def test_without_a_sandbox_nothing_runs_unless_asked(bench, monkeypatch, broken):
    programs = bench.folder / "bin"
    programs.mkdir()
    if broken:
        (programs / "bwrap").write_text("#!/bin/sh\necho no user namespaces >&2; exit 1")
        (programs / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(programs))
    witness = bench.folder / "ran"
    script = bench.source("fix.sh", f"touch {witness}; {EDIT}")
    said = bench.refused(script)
    assert "there is no sandbox" in said
    assert "--no-sandbox" in said
    assert not witness.exists()
    assert bench.imported(script, "--no-sandbox") == BIGGER_BLOCK
    assert witness.exists()


def test_a_virtual_environment_gets_its_own_python_and_an_image_does_not(tmp_path):
    base = tmp_path / "base/bin/python3.99"
    linked, within = tmp_path / "venv/bin/python3.99", tmp_path / "image/bin/python3.99"
    for program in (base, linked, within):
        program.parent.mkdir(parents=True)
    base.touch()
    within.touch()
    linked.symlink_to(base)
    assert interpreter_for(tmp_path / "venv/lib/python3.99/site-packages").path == base
    assert interpreter_for(tmp_path / "image/lib/python3.99/site-packages").path.samefile(
        sys.executable
    )


def test_a_file_that_this_version_lacks_is_not_blamed_on_the_path(bench):
    said = bench.refused(bench.source("fix.py", f"open('{DIST}/vllm/older.py').read()"))
    assert "has no vllm/older.py. Is the script for another version?" in said
    assert "--at" not in said


def test_a_script_for_a_source_checkout_is_told_of_at(bench):
    source = bench.source("fix.sh", f"{SED} /build/vllm/{CACHE}")
    assert "with --at /build/vllm." in bench.refused(source)
    assert bench.imported(source, "--at", "/build/vllm") == BIGGER_BLOCK


def test_a_file_that_a_script_expects_at_a_fixed_path_can_be_mounted(bench):
    source = bench.source("fix.sh", f"cp /opt/fixes/extra.py {DIST}/vllm/", **{"extra.py": "A = 1"})
    mount = f"{bench.sources}/extra.py:/opt/fixes/extra.py"
    assert f"--mount {mount}" in bench.refused(source)
    assert bench.imported(source, "--mount", mount) == {"vllm/extra.py": b"A = 1"}
    whole_folder = f"{bench.sources}:/opt/fixes"
    assert bench.imported(source, "--force", "--mount", whole_folder) == {"vllm/extra.py": b"A = 1"}

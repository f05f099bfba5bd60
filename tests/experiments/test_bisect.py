import json
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from sparkctl import api
from tests.rollout.test_managed import add
from tests.support import standin
from tests.support.lab import HEALTH_AND_LOGS, wait_for
from tests.support.packages import standin_wheel
from tests.support.standin import CACHE, CRASH, edit, marking

CACHE_CHECK = HEALTH_AND_LOGS | {"prefix_cache": True}


def idle(name):
    """It adds a module that nothing imports."""
    return {
        "name": name,
        "version": "1.0.0",
        "summary": "Idle.",
        "files": {f"vllm/{name}.py": "a.py"},
    }


def want(lab, *patchsets, **play):
    for each in patchsets:
        standin.write_patchset(lab.project, each).joinpath("a.py").write_text("IDLE = True\n")
    lab.want(*patchsets, **play)


@pytest.fixture
def box(lab):
    box = lab.add()
    lab.serve()
    return box


def bisected(lab, **options):
    """It must leave each host as it was."""
    before = [(box.tree(), box.state()["history"]) for box in lab.boxes]
    report = api.bisect(lab.selection, **options)
    assert [(box.tree(), box.state()["history"]) for box in lab.boxes] == before, report.hosts
    assert all(box.marks() == {"stock"} and not box.phase() for box in lab.boxes)
    return report


def test_one_patch_set_among_eight_takes_six_starts_and_one_withdrawal(lab, box):
    hooks = lab.folder / "hooks"
    patchsets = [*map(idle, "abcde"), CACHE, *map(idle, "fg")]
    told = {"before_stop": f"echo out >> {hooks}", "after_commit": f"echo in >> {hooks}"}
    want(lab, *patchsets, checks=CACHE_CHECK, **told)
    report = bisected(lab)
    assert (report.exit_code, report.culprits, report.starts) == (0, ["patchsets.no-cache"], 6)
    assert sum(event.tag == "start" for event in report.events) == 5
    assert "prefix_cache" in report.finding
    assert "takes at most 6 restarts" in next(e.text for e in report.events if e.kind == "note")
    assert hooks.read_text().split() == ["out", "in"]
    assert api.load_run("bisect", lab.project).attempts == report.attempts
    assert "patchsets.no-cache fails" in api.to_html(report)


def test_a_variable_and_a_patch_set_that_fail_only_together(lab, box):
    trap = edit("trap", "vllm/envs.py", '"STANDIN_CRASH"', '"TRIGGER"')
    want(lab, trap, idle("a"), env={"TRIGGER": "1", "OTHER": "1"})
    assert bisected(lab).culprits == ["patchsets.trap", "env.TRIGGER"]


def test_two_that_each_fail_alone_are_not_said_to_fail_only_together(lab, box):
    one, two = (edit(name, f"vllm/{name}.py", "no such text", "x") for name in ("envs", "logger"))
    want(lab, one, idle("a"), two)
    assert bisected(lab).finding.startswith("patchsets.envs fails: conflict: envs can't")


def test_a_traceback_names_its_patch_set_and_bisect_tries_that_first(lab, box):
    want(lab, idle("a"), idle("b"), CRASH, idle("c"))
    failed = lab.run("rollout", expect=1).stdout
    assert "suspect: patchsets.crash: it wrote line" in failed
    assert "`sparkctl bisect`" in failed
    found = json.loads(lab.run("bisect", "--json").stdout)
    assert (found["culprits"], found["starts"]) == (["patchsets.crash"], 3)
    assert "patchsets.crash fails: the server exited" in lab.run("runs", "last").stdout


def test_a_flag_that_the_parser_rejects_is_found_without_a_restart(lab):
    box = lab.add()
    box.variables["vllm_service"]["command"] = box.install.command(box.port) + ' "$@"'
    lab.write_inventory()
    lab.serve()
    pid = box.pid()
    want(lab, idle("a"), args={"block-size": 32, "max-nothing": 1})
    (refused,) = api.rollout(lab.selection).hosts.values()
    assert [each.key for each in refused.suspects] == ["args.max-nothing"]
    report = bisected(lab)
    assert (report.culprits, report.starts, box.pid()) == (["args.max-nothing"], 0, pid)


def test_a_patch_set_that_builds_on_another_is_blamed_with_it(lab, box):
    line = "        max_cache_hit_length = request.num_tokens - 1\n"
    first = edit("first", CACHE["edits"][0]["file"], line, line[:-1] + "  # longest\n")
    second = edit("second", CACHE["edits"][0]["file"], "- 1  # longest", "* 0")
    want(lab, first, idle("a"), second, checks=CACHE_CHECK)
    report = bisected(lab)
    assert report.culprits == ["patchsets.first", "patchsets.second"]
    assert {each.starts for each in report.attempts if each.outcome == "skipped"} == {0}


def test_the_first_bad_one_of_a_list_on_two_units_side_by_side(lab):
    lab.add(), lab.add()
    lab.serve()
    report = bisected(lab, vary="env.STANDIN_KV_BLOCKS=1000,2000,x,y,z", at_once=2)
    assert report.culprits == ["env.STANDIN_KV_BLOCKS"]
    assert report.finding.startswith("env.STANDIN_KV_BLOCKS=x is the first that fails")
    assert {each.host for each in report.attempts} == {"box1", "box2"}


def test_no_value_is_blamed_for_the_playbooks_other_changes(lab, box):
    want(lab, edit("stale", "vllm/envs.py", "no such text", "x"))
    chosen = replace(lab.selection, playbook=Path("site"))
    report = api.bisect(chosen, vary="env.STANDIN_KV_BLOCKS=1000,2000")
    assert (report.exit_code, report.culprits) == (1, [])
    assert "fails with what is served too" in report.hosts["box1"].problems[0].message


@pytest.mark.slow
def test_the_first_bad_version_of_vllm_and_no_venv_is_left_but_the_last(lab):
    box, index = add(lab, vllm_python=sys.executable), lab.folder / "index"
    standin_wheel(index, "0.29.0")
    for version in ("0.30.0", "0.31.0"):
        standin_wheel(index, version, edit=("if envs.CRASH:", "if True:"))
    lab.serve(model="m", packages=["--no-index", f"--find-links {index}", "vllm==0.29.0"])
    report = api.bisect(lab.selection, vary="packages.vllm=0.30.0,0.31.0")
    assert report.finding.startswith("packages.vllm=0.30.0 is the first"), report.hosts
    assert (report.starts, report.hosts["box1"].vllm_version) == (3, "0.29.0")
    kept = sorted(path.name for path in box.state_folder.rglob("vllm-*.dist-info"))
    assert kept == ["vllm-0.29.0.dist-info", "vllm-0.30.0.dist-info"]


def test_a_playbook_that_works_or_changes_nothing_has_no_culprit(lab, box):
    (host,) = bisected(lab).hosts.values()
    assert "changes no key" in host.problems[0].message
    lab.want(marking("alpha"))
    report = bisected(lab)
    assert (report.exit_code, report.culprits, report.starts) == (1, [], 2)
    assert "no check finds a fault" in report.hosts["box1"].problems[0].message


def test_no_change_is_blamed_for_what_the_committed_release_does_too(lab, box):
    want(lab, idle("a"), idle("b"), checks=HEALTH_AND_LOGS | {"commands": [{"run": "false"}]})
    report = bisected(lab)
    assert (report.exit_code, report.culprits) == (1, [])
    assert "the committed release fails in the same way" in report.hosts["box1"].problems[0].message


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_a_run_cut_short_ends_on_the_committed_release_and_is_resumed(lab, box, ending):
    reached, gate = lab.folder / "reached", lab.folder / "gate"
    # It fails with b, and hangs at the first release without b until the gate opens.
    wait = f"touch {reached}; until [ -e {gate} ]; do sleep 0.1; done"
    checks = HEALTH_AND_LOGS | {
        "commands": [{"run": f"[ ! -e {box.site}/vllm/b.py ] && {{ {wait}; }}"}]
    }
    want(lab, idle("a"), idle("b"), checks=checks, confirm_timeout=8)
    stock, child = box.tree(), lab.launch("bisect")
    wait_for(reached.exists, "the second candidate")
    child.send_signal(ending)
    gate.touch()
    lab.finish(child, 130 if ending == signal.SIGINT else -ending)
    wait_for(lambda: not box.phase() and box.loaded(), "the committed release")
    assert box.tree() == stock
    report = api.bisect(lab.selection)
    assert report.culprits == ["patchsets.b"], report.hosts
    assert report.attempts[0].starts == 0
    assert not [*lab.project.glob(".sparkctl/unfinished/*")]

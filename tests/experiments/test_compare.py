import json
import signal

import pytest
import yaml

from sparkctl import api
from tests.support import standin
from tests.support.lab import wait_for
from tests.support.standin import CRASH, GARBAGE, marking

TOKEN = "STANDIN_TOKEN_SECONDS"
_UNTIMED = dict.fromkeys(("sampled", "together", "long_context", "memory", "first_token"), False)
QUICK = {"output": False, "budget": 12, "performance": _UNTIMED}
# Only what is counted, so that a busy machine can't change the answer.
UNTIMED = {"output": False, "performance": _UNTIMED | {"decode": False, "drafts": False}}


def write_playbook(lab, name, *patchsets, **play):
    names = [standin.write_patchset(lab.project, each).name for each in patchsets]
    lab.write(f"playbooks/{name}.yml", [{"hosts": "lab", "patchsets": names, **play}])


def test_a_faster_value_wins_and_is_written_out(lab):
    box = lab.add()
    lab.serve(env={TOKEN: "0.04"})
    lab.want(env={TOKEN: "0.04"}, checks=QUICK)
    before = box.tree(), box.state()["history"]
    files = ("--markdown", "table.md", "--winner", "playbooks/best.yml", "--report", "page.html")
    ended = lab.run("compare", "--vary", f"env.{TOKEN}=0.004,-1", "--json", *files)
    assert (box.tree(), box.state()["history"], box.phase()) == (*before, None)
    assert "it takes 3 restarts" in ended.stderr
    report = json.loads(ended.stdout)
    fast, broken = (report["candidates"][f"env.{TOKEN}={it}"] for it in ("0.004", "-1"))
    assert (fast["verdict"], broken["verdict"], report["starts"]) == ("better", "broken", 3), fast
    assert ("ValueError" in broken["summary"], fast["play"]) == (True, "lab")
    figures = {each["name"]: each for each in fast["figures"]}
    rate = figures["decode rate"]
    assert 0 < rate["low"] < rate["change"] < rate["high"]
    assert rate["candidate"] == pytest.approx(rate["reference"] * (1 + rate["change"]))
    assert {"prefix cache hits", "KV capacity", "load time"} < figures.keys()
    assert report["references"]["box1"]["measurements"] == 2
    (play,) = yaml.safe_load((lab.project / "playbooks/best.yml").read_text())
    assert play["env"] == {TOKEN: "0.004"}
    assert lab.run("plan", "best", "--json").hosts["box1"]["target"] == fast["release"]
    assert "| decode rate |" in (lab.project / "table.md").read_text()
    assert "is the best of 2, and better than what is served" in lab.run("runs", "compare").stdout


def test_wrong_answers_are_worse_and_a_crash_does_not_end_the_run(lab):
    box = lab.add()
    lab.serve()
    output = dict.fromkeys(("long_context", "long_answer", "together", "overlap", "again"), False)
    write_playbook(lab, "crash", CRASH, checks=UNTIMED | {"output": output})
    write_playbook(lab, "garbage", GARBAGE)
    write_playbook(lab, "conflict", standin.edit("stale", "vllm/envs.py", "no such text", "x"))
    report = api.compare(lab.selection, playbooks=["crash", "garbage", "conflict"])
    verdicts = {name: each.verdict for name, each in report.candidates.items()}
    assert verdicts == {"crash": "broken", "garbage": "worse", "conflict": "broken"}
    assert [each.key for each in report.candidates["crash"].suspects] == ["patchsets.crash"]
    assert (report.exit_code, report.winner, report.starts) == (0, None, 3)
    assert box.marks() == {"stock"}


@pytest.mark.parametrize(("at_once", "used"), [(None, ["box1"] * 2), (2, ["box1", "box2"])])
def test_one_unit_is_out_of_service_unless_more_may_be(lab, at_once, used):
    lab.add(), lab.add()
    lab.serve()
    lab.want(checks=UNTIMED)
    pids = {box.name: box.pid() for box in lab.boxes}
    report = api.compare(lab.selection, vary=["env.STANDIN_KV_BLOCKS=2048,8192"], at_once=at_once)
    assert [each.host for each in report.candidates.values()] == used
    capacities = [f for it in report.candidates.values() for f in it.figures if "KV" in f.name]
    assert [each.change for each in capacities] == [-0.5, 1]
    assert {box.name for box in lab.boxes if box.pid() != pids[box.name]} == {*used}


def test_rounds_alternate_and_a_rerun_after_ctrl_c_takes_only_what_is_missing(lab):
    box = lab.add()
    lab.serve()
    seen, gate = lab.folder / "seen", lab.folder / "gate"
    hang = f"[ $(wc -l < {seen}) -lt 2 ] || until [ -e {gate} ]; do sleep 0.1; done"
    checks = UNTIMED | {"commands": [{"run": f"echo >> {seen}; {hang}"}]}
    for name in ("alpha", "bravo"):
        write_playbook(lab, name, marking(name), checks=checks)
    child = lab.launch("compare", "alpha", "bravo", "--rounds", "2", "--json")
    wait_for(lambda: seen.exists() and len(seen.read_text()) == 2, "the second candidate")
    child.send_signal(signal.SIGINT)
    wait_for(lambda: not box.phase(), "the restore")
    gate.touch()
    assert [*json.loads(lab.finish(child, 130).stdout)["candidates"]] == ["alpha"]
    assert box.marks() == {"stock"}
    report = api.compare(lab.selection, playbooks=["alpha", "bravo"], rounds=2)
    started = [e.text.split()[2] for e in report.events if e.text.startswith("box1: starting")]
    assert started == ["bravo", "the", "bravo", "alpha"]
    assert [each.starts for each in report.candidates.values()] == [2, 2]


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--vary", "arg.x=1"], "Did you mean"),
        (["--vary", "args.x"], "has no values"),
        (["--vary", "env.HF_TOKEN=a,b"], "is a secret"),
        (["--vary", "image=a,b"], "has a vllm_service, which can't take it"),
        (["--vary", "patchsets.missing=on"], "missing"),
        (["--vary", "env.A=1", "--vary", "env.A=2"], "twice"),
        (["--winner", "playbooks/site.yml"], "would overwrite"),
        (["--workload", "none.jsonl"], "none.jsonl"),
    ],
)
def test_bad_input_is_refused_before_any_host_is_contacted(lab, arguments, told):
    box = lab.add()
    lab.want()
    assert told in lab.run("compare", *arguments, expect=2).stderr
    assert not (box.folder / "state").exists()

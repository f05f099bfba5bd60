"""Every run leaves a record, and nothing about a record can fail a run."""

import errno
import json
import os
import signal
import stat
from dataclasses import replace
from pathlib import Path

import pytest

from sparkctl import api
from sparkctl.deploy.run import Run
from sparkctl.report import records
from sparkctl.report.recording import recorded
from tests.report.samples import FORMAT_1, fleet, rolled_back, unreachable
from tests.support.lab import wait_for
from tests.support.standin import CRASH, marking


def kept(project):
    return sorted((project / records.FOLDER).iterdir())


def keep(project, number, command="verify", **changes):
    report = api.Report(command=command, id=f"{number:012x}", by="", started_at=number)
    return records.keep(project, replace(report, **changes), {})


def test_format_1_stays_readable():
    report = rolled_back()
    first, second = report.hosts.values()
    assert (report.command, report.by, report.exit_code) == ("rollout", "ada@laptop", 1)
    assert (first.outcome, second.outcome) == ("rolled-back", "untouched")
    assert [(row.before, row.after) for row in first.checks[1].rows] == [(512, 0)]
    assert (first.baseline[0].check, first.baseline[0].outcome) == ("prefix_cache", "pass")
    assert "+        max_cache_hit_length = 0\n" in second.diff
    assert "engine is ready" in "\n".join(first.log)
    assert report.events[-1].tag == "rolled-back"


def test_a_record_reads_back_as_it_was_and_holds_a_diff_once(tmp_path):
    report = fleet(64)
    path = records.keep(tmp_path, report, {})
    assert api.load_run(project=tmp_path) == replace(report, record=str(path))
    assert path.read_text().count("max_cache_hit_length = 0") == 1


def test_bytes_that_are_not_text_can_be_stored(tmp_path):
    report = rolled_back()
    report.hosts["box1"].diff = "+caf\udce9 \x1b]0;title\x07 ✓\n"
    records.keep(tmp_path, report, {})
    assert api.load_run(project=tmp_path).hosts["box1"].diff == "+caf\\udce9 \\x1b]0;title\\x07 ✓\n"


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda text: text[:200], "not the record of a run"),
        (lambda text: "", "not the record of a run"),
        (lambda text: "[" * 100_000, "not the record of a run"),
        (lambda text: "[1]", "no format number"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "newer sparkctl"),
        (lambda text: text.replace('"untouched"', '"eaten"'), "hosts.box2.outcome"),
        (lambda text: json.dumps(json.loads(text) | {"seconds": float("nan")}), "out of range"),
    ],
)
def test_a_damaged_record_is_named(tmp_path, damage, complaint):
    path = tmp_path / "run.json"
    path.write_text(damage(FORMAT_1.read_text()))
    with pytest.raises(api.BadInput, match=f"run.json: .*{complaint}"):
        api.load_run(str(path))


def test_routine_runs_push_out_only_their_like(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORDS", 3)
    stop = api.Event(0, (), "step", "stopping", "stop")
    rare = [keep(tmp_path, 1, "rollout", events=[stop]), keep(tmp_path, 2, interrupted=True)]
    rare.append(tmp_path / records.FOLDER / "notes.json")
    rare[-1].touch()
    verified = [keep(tmp_path, n) for n in range(10, 16)]
    unchanged = [keep(tmp_path, n, "rollout") for n in range(20, 26)]
    assert kept(tmp_path) == sorted(rare + verified[-3:] + unchanged[-3:])


def test_size_is_bounded_too_but_the_new_record_always_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_BYTES", 25_000)
    paths = [keep(tmp_path, n, by="x" * 10_000) for n in range(10, 14)]
    assert kept(tmp_path) == paths[-2:]
    from_a_clock_set_back = keep(tmp_path, 1, by="x" * 30_000)
    assert kept(tmp_path) == [from_a_clock_set_back]


def test_an_abandoned_draft_is_removed_and_one_in_use_is_not(tmp_path):
    folder = keep(tmp_path, 1).parent
    old, new = folder / ".sparkctl-01.draft", folder / ".sparkctl-02.draft"
    old.touch()
    new.touch()
    os.utime(old, (0, 0))
    keep(tmp_path, 2)
    assert (old.exists(), new.exists()) == (False, True)


def test_a_run_is_found_by_id_command_or_path(tmp_path):
    first = keep(tmp_path, 1, "rollout", id="abc123")
    keep(tmp_path, 2, id="abd456")
    names = {"abc": "abc123", "last": "abd456", "rollout": "abc123", first.name: "abc123"}
    assert {name: api.load_run(name, tmp_path).id for name in names} == names
    for name, complaint in {"ab": "ids of 2 runs", "plan": "no record", "": "no record"}.items():
        with pytest.raises(api.BadInput, match=complaint):
            api.load_run(name, tmp_path)


def test_every_command_leaves_a_private_record(lab):
    unreachable(lab)
    lab.want()
    commands = [api.plan, api.rollout, api.verify, api.rollback]
    reports = [command(lab.selection) for command in commands] + [api.trace(lab.selection).report]
    api.status(lab.selection)
    assert list(api.runs(lab.project)) == reports[::-1]
    paths = [lab.project / records.FOLDER, *kept(lab.project)]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700] + [0o600] * 5
    assert (lab.project / ".sparkctl/.gitignore").read_text() == "*\n"


def test_bad_input_leaves_no_record(lab):
    lab.add()
    with pytest.raises(api.BadInput):
        api.rollout(lab.selection)
    assert not (lab.project / ".sparkctl").exists()


def test_a_folder_that_is_no_project_gets_no_litter(lab):
    variables = lab.add().variables
    folder = lab.folder / "home"
    folder.mkdir()
    (folder / "play.yml").write_text("- hosts: all\n")
    selection = api.Selection(
        project=folder,
        playbook=Path("play.yml"),
        hosts="me@box,",
        extra_vars=[json.dumps(variables)],
    )
    report = api.plan(selection)
    assert (report.exit_code, report.record, os.listdir(folder)) == (0, None, ["play.yml"])


def test_a_project_that_takes_no_record_gives_a_warning(lab):
    lab.add()
    lab.want()
    (lab.project / ".sparkctl").touch()
    ended = lab.run("plan", "--json")
    assert "warning: this run leaves no record: .sparkctl/runs: Not a directory" in ended.stderr
    assert json.loads(ended.stdout)["record"] is None


def test_a_full_disk_leaves_no_part_of_a_record(tmp_path, monkeypatch):
    def fill_up(descriptor, data, write=os.write):
        write(descriptor, data[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    earlier = keep(tmp_path, 1)
    with monkeypatch.context() as patched:
        patched.setattr(os, "write", fill_up)
        with pytest.raises(OSError, match="No space"):
            keep(tmp_path, 2)
    assert kept(tmp_path) == [earlier]


@pytest.mark.parametrize(
    ("broken", "outcome"),
    [("planning.Planner.plan", "untouched"), ("unit.Unit.start", "rolled-back")],
)
def test_a_bug_is_raised_and_recorded_with_the_commands_exit_code(
    lab, monkeypatch, broken, outcome
):
    lab.add()
    lab.want()
    monkeypatch.setattr(f"sparkctl.deploy.{broken}", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        api.rollout(lab.selection)
    report = api.load_run(project=lab.project)
    assert "ZeroDivisionError" in report.hosts["box1"].problems[-1].message
    assert (report.exit_code, report.hosts["box1"].outcome) == (70, outcome)
    assert json.loads(kept(lab.project)[0].read_text())["exit_code"] == 70
    assert "Rollout hit a bug" in api.to_html(report)


def test_a_bug_that_leaves_a_host_in_mid_change_is_recorded_as_a_bug(lab):
    lab.want()
    run = Run("rollout", lab.selection)
    run.add_host("box1", ())
    run.emit(["box1"], "step", "staging", "stage")
    with pytest.raises(ZeroDivisionError), recorded(run):
        raise ZeroDivisionError
    report = api.load_run(project=lab.project)
    assert (report.exit_code, report.hosts["box1"].outcome) == (70, "unknown")


def test_runs_lists_what_it_can_read_and_makes_a_page_of_an_old_one(lab):
    records.keep(lab.project, rolled_back(), {})
    keep(lab.project, 2**32).write_text("{")
    listed = lab.run("runs", "--json")
    [run] = json.loads(listed.stdout)["runs"]
    assert (run["exit_code"], run["hosts"]) == (1, {"box1": "rolled-back", "box2": "untouched"})
    assert "not the record of a run" in listed.stderr
    lab.run("runs", run["id"][:4], "--report", "old.html")
    assert "Rollout failed and was rolled back" in (lab.project / "old.html").read_text()


@pytest.mark.slow
def test_a_failure_names_the_record_with_its_log_and_no_secret_is_in_it(lab):
    lab.add("--api-key", "sesame-key", vllm_api_key="sesame-key")
    lab.serve(env={"HF_TOKEN": "sesame-former"})
    lab.want(CRASH, env={"OTHER_SECRET": "sesame-it's-new"})
    shown = lab.run("rollout", "--diff", "--report", "page.html", expect=1).stdout
    named = shown.partition("record: ")[2].split()[0]
    record = (lab.project / named).read_text()
    assert "EngineCore failed to start" in record
    assert "'HF_TOKEN': '<redacted>'" in record
    assert "sesame" not in shown + record + (lab.project / "page.html").read_text()
    suggested = shown.rpartition("`sparkctl ")[2].partition("`")[0]
    assert "EngineCore failed to start" in lab.run(*suggested.split()).stdout
    assert lab.run("runs").stdout.splitlines()[1].endswith("1     1 rolled back")


@pytest.mark.slow
def test_sigterm_outside_a_change_leaves_a_record_and_the_textfile(lab):
    box = lab.add()
    lab.serve(marking("alpha"))
    begun = box.folder / "begun"
    lab.want(marking("alpha"), checks={"commands": [{"run": f"touch {begun}; sleep 100"}]})
    verify = lab.launch("verify", "--json", "--textfile", "out.prom")
    wait_for(begun.exists)
    verify.send_signal(signal.SIGTERM)
    assert json.loads(lab.finish(verify, expect=130).stdout)["exit_code"] == 130
    assert api.load_run("verify", lab.project).interrupted
    assert '"project"} 130' in (lab.project / "out.prom").read_text()

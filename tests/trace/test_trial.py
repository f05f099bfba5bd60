"""A patch set that goes in for a while, on hosts that serve the stand-in."""

from dataclasses import replace

import pytest

from sparkctl import api
from sparkctl.commands.trial import try_out
from sparkctl.deploy.run import Run
from sparkctl.errors import BadInput, SparkctlError
from sparkctl.patching import find_patchset
from tests.support import standin


def engaged(server):
    answers = server.http("/health", timeout=30).status == 200
    (found,) = server.search_log(["harmless engaged"]).values()
    return answers and bool(found["harmless engaged"])


def trial(lab, work=engaged, patchset=standin.HARMLESS, hosts=None):
    standin.write_patchset(lab.project, patchset)
    run = Run("trace", replace(lab.selection, hosts=hosts))
    results = try_out(run, find_patchset(patchset["name"], lab.project), work)
    return results, run.finish()


def test_it_joins_the_committed_release_and_leaves_no_trace(lab):
    box = lab.add()
    lab.serve(standin.marking("first"), env={"SPARKCTL_KEPT": "1"})
    tree, pid, history = box.tree(), box.pid(), api.history(lab.selection).to_json()
    lab.want(standin.marking("later"))

    def work(server):
        return engaged(server), box.marks(), box.loaded()["env"]["SPARKCTL_KEPT"]

    results, report = trial(lab, work)

    assert results == {"box1": (True, {"first"}, "1")}
    assert (report.exit_code, report.hosts["box1"].outcome) == (0, "unchanged")
    assert (box.tree(), box.marks(), box.phase()) == (tree, {"first"}, None)
    assert box.pid() != pid
    assert [event.text for event in report.events if event.kind == "outcome"] == ["unchanged"]
    assert api.history(lab.selection).to_json() == history


def test_a_host_that_has_it_is_not_restarted(lab):
    box = lab.add()
    lab.serve(standin.HARMLESS)
    pid = box.pid()
    results, report = trial(lab)
    assert (results, report.exit_code, box.pid()) == ({"box1": True}, 0, pid)


def test_with_no_checks_it_still_waits_and_a_server_that_was_down_stays_down(lab):
    box = lab.add()
    box.variables["vllm_service"]["env"]["STANDIN_START_SECONDS"] = "0.5"
    lab.write_inventory()
    lab.want(checks=False)
    tree = box.tree()
    assert trial(lab)[0] == {"box1": True}
    assert (box.tree(), box.loaded()) == (tree, None)


def refuse(_):
    raise SparkctlError("no luck")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "patchset", "told"),
    [(refuse, standin.HARMLESS, "no luck"), (engaged, standin.CRASH, "AttributeError")],
    ids=["work", "start"],
)
def test_after_a_failure_the_host_is_as_it_was_and_the_next_is_left_alone(
    lab, work, patchset, told
):
    first, second = lab.add(), lab.add()
    lab.serve()
    lab.want()
    tree, pid = first.tree(), second.pid()
    results, report = trial(lab, work, patchset, hosts="lab")
    assert (results, report.exit_code) == ({}, 1)
    assert [host.outcome for host in report.hosts.values()] == ["rolled-back", "untouched"]
    assert told in report.hosts["box1"].problems[0].message
    assert (first.tree(), first.marks(), second.pid()) == (tree, {"stock"}, pid)


@pytest.mark.slow
def test_a_bug_in_the_work_is_undone_too(lab):
    box = lab.add()
    lab.serve()
    tree = box.tree()
    with pytest.raises(ZeroDivisionError):
        trial(lab, lambda _: 1 / 0)
    assert (box.tree(), box.phase(), box.marks()) == (tree, None, {"stock"})


@pytest.mark.slow
def test_a_cluster_is_tried_as_one(lab):
    boxes = [lab.add(vllm_cluster="pair", vllm_rank=rank) for rank in range(2)]
    lab.serve()
    trees = [box.tree() for box in boxes]
    results, report = trial(lab, lambda _: [box.marks() for box in boxes], standin.marking("tried"))
    assert results == {"box1": [{"tried"}, {"tried"}]}
    assert [host.outcome for host in report.hosts.values()] == ["unchanged", "unchanged"]
    assert [box.tree() for box in boxes] == trees


@pytest.mark.slow
def test_a_file_changed_by_hand_is_refused(lab):
    box = lab.add()
    lab.serve(standin.marking("first"))
    with (box.site / standin.MARKED_FILES[0]).open("a") as file:
        file.write("# mine\n")
    tree, pid = box.tree(), box.pid()
    _, report = trial(lab)
    assert "changed by hand" in report.hosts["box1"].problems[0].message
    assert (box.tree(), box.pid()) == (tree, pid)


def test_a_whole_fleet_is_restarted_only_when_it_is_named(lab):
    hosts = {name: {"ansible_connection": "local"} for name in ("a", "b")}
    lab.write("inventory/hosts.yml", {"lab": {"hosts": hosts}})
    with pytest.raises(BadInput, match="trace would restart 2 servers"):
        trial(lab)

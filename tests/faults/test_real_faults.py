"""The real command, agent and guard, under a few of each real fault."""

import signal
import time

import pytest

from sparkctl import api
from tests.faults import real
from tests.faults.power import PowerRig
from tests.faults.real import LEASE, await_line, disturb_a_rollout, settled, slow_start
from tests.support.lab import Lab, wait_for
from tests.support.proxy import Proxy
from tests.support.standin import marking

pytestmark = pytest.mark.slow
ALPHA, BRAVO = marking("alpha"), marking("bravo")
HELD_IN_CHECKS = {"performance": False, "commands": [{"run": "sleep 600", "timeout": 600}]}


@pytest.fixture
def box(lab):
    box = lab.add()
    lab.serve(ALPHA)
    return box


@pytest.fixture
def proxy(sshd):
    with Proxy(sshd.port) as proxy:
        yield proxy


def pending_rollout(lab, *boxes, **play):
    """A controller that has swapped the boxes to bravo, and will check them for ten minutes."""
    lab.want(BRAVO, checks=HELD_IN_CHECKS, **play)
    controller = lab.launch("rollout", "--yes")
    await_line(controller, "checking")
    assert all(box.phase() == "swapped" for box in boxes)
    return controller


def test_a_host_whose_controller_is_killed_restores_itself(lab, box):
    tree = box.tree()
    pending_rollout(lab, box, confirm_timeout=LEASE).kill()
    assert (settled(box), box.tree()) == ("alpha", tree)


@pytest.mark.parametrize("delay", [0.05, 0.4])
def test_a_controller_is_killed_at_any_moment(lab, box, delay):
    slow_start(lab, box, 1)  # so that the rollout outlasts the delay
    assert disturb_a_rollout(lab, box, real.killing, delay) == -signal.SIGKILL


@pytest.mark.parametrize("how", ["drop", "freeze"])
def test_a_link_that_comes_back_during_the_model_load_carries_on(lab, sshd, proxy, connection, how):
    box = lab.add(**sshd.variables(connection, proxy.port))
    slow_start(lab, box, 3)
    lab.want(BRAVO, confirm_timeout=60)
    controller = lab.launch("rollout")
    await_line(controller, "starting")
    with real.breaking(proxy, how, for_good=False)(controller):
        lab.finish(controller, expect=0)
    assert settled(box) == "bravo"


@pytest.mark.parametrize("how", ["drop", "freeze"])
def test_a_lost_host_is_unknown_and_restores_itself(lab, sshd, proxy, how):
    box = lab.add(**sshd.variables("ssh", proxy.port))
    lab.serve(ALPHA)
    box.variables["ansible_timeout"] = 5
    lab.write_inventory()
    controller = pending_rollout(lab, box, confirm_timeout=8)
    with real.breaking(proxy, how, for_good=True)(controller):
        shown = lab.finish(controller, expect=3).stdout
        assert ("box1: unknown" in shown, "rolled back" in shown) == (True, False)
        assert settled(box) == "alpha"


def test_a_commit_that_comes_after_the_guard_is_refused(lab, box):
    slow_start(lab, box, 1)
    lab.want(BRAVO, confirm_timeout=LEASE)
    controller = lab.launch("rollout", "--yes")
    await_line(controller, "starting")
    controller.send_signal(signal.SIGSTOP)
    assert settled(box) == "alpha"
    controller.send_signal(signal.SIGCONT)
    assert "rolled back" in lab.finish(controller, expect=1).stdout
    assert settled(box) == "alpha"


def test_a_second_controller_is_told_who_holds_the_host(lab, box):
    first = pending_rollout(lab, box)
    for command in (api.rollout, api.rollback, api.verify):
        report = command(lab.selection)
        assert report.exit_code == 1
        assert f"pid {first.pid}) since 20" in report.hosts["box1"].problems[0].message
    status = api.status(lab.selection).found["box1"]
    assert (status.pending.phase, status.needs_attention) == ("swapped", False)
    assert (box.phase(), box.marks()) == ("swapped", {"bravo"})


def test_of_two_controllers_that_start_together_one_changes_every_host(lab):
    boxes = [lab.add(), lab.add()]
    for box in boxes:
        slow_start(lab, box, 1)
    lab.want(ALPHA)
    controllers = [lab.launch("rollout", "--json") for _ in range(2)]
    told = [
        controller.communicate()[0].count('"outcome": "committed"') for controller in controllers
    ]
    assert sorted(told) == [0, 2]
    assert [len(box.state()["history"]) for box in boxes] == [1, 1]


def test_ctrl_c_undoes_what_is_pending_and_leaves_what_is_committed(lab):
    first, second, third = lab.add(), lab.add(), lab.add()
    lab.serve(ALPHA)
    hold = {"run": '[ "$SPARKCTL_HOST" = box1 ] || sleep 600', "timeout": 600}
    lab.want(BRAVO, checks={"performance": False, "commands": [hold]})
    controller = lab.launch("rollout", "--yes", "--json")
    await_line(controller, "box2: checking")
    controller.send_signal(signal.SIGINT)
    assert lab.finish(controller, expect=130).outcomes == ["committed", "rolled-back", "untouched"]
    assert [settled(box) for box in (first, second, third)] == ["bravo", "alpha", "alpha"]


def test_a_second_ctrl_c_leaves_the_rest_to_the_guard(lab, box):
    slow_start(lab, box, 3)
    controller = pending_rollout(lab, box, confirm_timeout=LEASE)
    controller.send_signal(signal.SIGINT)
    await_line(controller, "rolling back")
    controller.send_signal(signal.SIGINT)
    assert "lease" in lab.finish(controller, expect=130).stderr
    assert settled(box) == "alpha"


def test_a_second_ctrl_c_in_a_wave_reports_each_host_as_pending(lab):
    boxes = lab.add(), lab.add()
    lab.serve(ALPHA)
    for box in boxes:
        slow_start(lab, box, 600)
    lab.want(BRAVO, serial=2, confirm_timeout=600)
    controller = lab.launch("rollout", "--yes", "--json")
    wait_for(lambda: [box.phase() for box in boxes] == ["swapped"] * 2)
    controller.send_signal(signal.SIGINT)
    for _ in boxes:
        await_line(controller, "waiting for the restored server")
    controller.send_signal(signal.SIGINT)
    assert lab.finish(controller, expect=130).outcomes == ["pending"] * 2


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_closed_terminal_or_a_timeout_undoes_at_once(lab, box, number):
    slow_start(lab, box, 1)
    controller = pending_rollout(lab, box, confirm_timeout=600)
    controller.send_signal(number)
    await_line(controller, "rolling back")
    controller.send_signal(number)
    assert "rolled back" in lab.finish(controller, expect=130).stdout
    assert (box.phase(), box.marks()) == (None, {"alpha"})


def test_a_cluster_without_its_controller_waits_stopped_until_one_returns(lab):
    head = lab.add(vllm_cluster="pair", vllm_rank=0)
    worker = lab.add(vllm_cluster="pair", vllm_rank=1)
    lab.serve(ALPHA)
    tree = head.tree()
    pending_rollout(lab, head, worker, confirm_timeout=LEASE).kill()
    for box in (head, worker):
        wait_for(lambda box=box: tree.items() <= box.tree().items() and not box.loaded())
    time.sleep(1)
    assert (head.loaded(), worker.loaded()) == (None, None)
    assert "pending" in lab.run("status", expect=3).stdout
    lab.run("verify", expect=3)
    lab.want(BRAVO)
    lab.run("rollback")
    assert (settled(head), settled(worker), head.tree()) == ("alpha", "alpha", tree)


@pytest.fixture
def small_lab(tmp_path):
    with real.small_disk(tmp_path / "small") as mounted:
        if not mounted:
            pytest.skip("this user can't mount a file system to fill")
        lab = Lab(tmp_path / "small")
        lab.add()
        lab.serve(ALPHA)
        yield lab
        lab.close()


@pytest.mark.parametrize("leaving", [0, 12_000])
def test_a_full_disk_is_found_before_anything_stops(small_lab, leaving):
    (box,) = small_lab.boxes
    before = box.pid(), box.tree()
    small_lab.want(BRAVO)
    with real.filling(small_lab.folder, leaving=leaving)(None):
        assert "No space left" in small_lab.run("rollout", "--yes", expect=1).stdout
    assert (box.pid(), box.tree()) == before


def test_an_undo_needs_no_space(small_lab):
    (box,) = small_lab.boxes
    controller = pending_rollout(small_lab, box, confirm_timeout=LEASE)
    with real.filling(small_lab.folder)(None):
        controller.kill()
        assert settled(box) == "alpha"


@pytest.mark.guest
@pytest.mark.timeout(1800)
def test_a_guest_that_loses_power_serves_one_whole_release(guest, tmp_path):
    with PowerRig(guest, tmp_path) as rig:
        cuts = [rig.cut_during("stopping", 0.8), rig.cut_during("committing", 0.5)]
        assert {cut.serves for cut in cuts} <= {"alpha", "bravo"}
        rig.prove_originals()

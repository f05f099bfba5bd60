"""The ranks of a multi-node server are one unit."""

import pytest

from sparkctl import api
from sparkctl.agent.host import Host
from sparkctl.deploy.link import Link
from tests.support import standin
from tests.support.lab import snapshot
from tests.support.standin import HARMLESS, marking

ALPHA = marking("alpha")
MARKED = standin.MARKED_FILES[0]


@pytest.fixture
def pair(lab):
    """The worker comes first in the inventory."""
    worker = lab.add("--headless", vllm_cluster="pair", vllm_rank=1)
    return lab.add(vllm_cluster="pair", vllm_rank=0), worker


def test_half_a_cluster_is_refused_by_name(lab, pair):
    lab.want(ALPHA)
    refusal = lab.run("rollout", "--hosts", "box2", expect=1).stderr
    assert "cluster pair" in refusal
    assert "box1 is left out" in refusal


def test_ranks_must_end_with_the_same_files(lab, pair):
    with (pair[1].site / MARKED).open("a") as file:
        file.write("# another build\n")
    lab.want(ALPHA)
    report = api.rollout(lab.selection)
    assert (report.exit_code, pair[0].loaded()) == (1, None)
    assert f"{MARKED} on box1" in report.hosts["box2"].problems[0].message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("order", "starts"), [("workers_first", ["box1", "box2"]), ("head_first", ["box2", "box1"])]
)
def test_all_stop_before_any_starts_and_rank_0_decides(lab, pair, monkeypatch, order, starts):
    for box in pair:
        box.variables["vllm_start_order"] = order
    lab.write_inventory()
    lab.serve()
    done, call = [], Link.call

    def noting(link, verb, *args, **kwargs):
        result = call(link, verb, *args, **kwargs)
        if verb in (Host.switch, Host.start, Host.prepare, Host.commit):
            done.append((verb.__name__, link.name))
        return result

    monkeypatch.setattr(Link, "call", noting)
    lab.serve(ALPHA, HARMLESS)
    assert sorted(done[:2]) == [("switch", "box1"), ("switch", "box2")]
    assert done[2:4] == [("start", name) for name in starts]
    assert done[4:] == [("prepare", "box1"), ("commit", "box2"), ("commit", "box1")]
    assert pair[0].tree() == pair[1].tree()


@pytest.mark.slow
def test_one_ranks_crash_rolls_all_back(lab, pair):
    lab.serve()
    trees = [box.tree() for box in pair]
    on_workers = standin.edit(
        "worker-crash",
        "vllm/v1/engine/core.py",
        "        if envs.CRASH:\n",
        "        if flags.headless:\n",
    )
    lab.want(ALPHA, on_workers, checks={"commands": [{"run": "sleep 3"}]})
    report = api.rollout(lab.selection)
    assert (report.exit_code, {host.outcome for host in report.hosts.values()}) == (
        1,
        {"rolled-back"},
    )
    assert "the server on box1 exited" in report.hosts["box2"].problems[0].message
    assert ([box.tree() for box in pair], pair[0].marks()) == (trees, {"stock"})
    assert all(status.running for status in api.status(lab.selection).found.values())


@pytest.mark.slow
def test_verify_names_the_rank_and_the_file_that_lack_a_fix_and_writes_nothing(lab, pair):
    head, worker = pair
    stock = (worker.site / MARKED).read_bytes()
    lab.serve(ALPHA)
    (worker.site / MARKED).write_bytes(stock)
    before = worker.tree(), worker.state()
    ended = lab.run("verify", "--json", expect=1)
    assert ended.hosts[head.name]["problems"] == []
    assert MARKED in ended.hosts[worker.name]["problems"][0]["message"]
    assert (worker.tree(), worker.state()) == before

    pid = head.pid()
    lab.run("rollout")
    assert (head.pid() != pid, snapshot(worker.site)) == (True, head.tree())
    lab.run("rollback")
    assert (head.marks(), (worker.site / MARKED).read_bytes()) == ({"stock"}, stock)

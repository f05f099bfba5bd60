"""The `command` kind without Docker, through the real command."""

import subprocess

import pytest

from tests.support import standin
from tests.support.lab import wait_for

pytestmark = pytest.mark.slow

GOOD = (standin.marking("alpha"), standin.HARMLESS)


def by_hand(box, *flags):
    """Describe the box by the lines that its user would run, and return the one that starts it."""
    serve = box.install.command(box.port, *flags)
    start = f"cd {box.folder} && (setsid {serve} >>serve.log 2>&1 & echo $! >pid)"
    box.variables["vllm_service"] = {
        "kind": "command",
        "cwd": str(box.folder),
        "start": start,
        "stop": "kill -TERM -$(cat pid)",
        "log_file": "serve.log",
        "env": box.variables["vllm_service"]["env"],
    }
    return start


def test_a_server_that_its_user_started_is_patched_rolled_back_and_verified(lab):
    box = lab.add()
    start = by_hand(box)
    lab.write_inventory()
    subprocess.run(start, shell=True, check=True, env=box.variables["vllm_service"]["env"])
    assert box.marks() == {"stock"}
    lab.want(*GOOD)
    lab.run("rollout")
    assert box.marks() == {"alpha"}
    assert lab.run("rollout", "--json").outcomes == ["unchanged"]
    lab.want(*GOOD, standin.CRASH)
    assert "AttributeError" in lab.run("rollout", expect=1).stdout
    lab.want(*GOOD)
    lab.run("verify")
    shown = lab.run("logs").stdout
    assert (shown.count("harmless engaged"), shown.count("AttributeError")) == (1, 0)


@pytest.mark.parametrize("order", ["workers_first", "head_first"])
def test_one_command_on_the_head_starts_its_worker_too(lab, order):
    head, worker = (
        lab.add(vllm_cluster="pair", vllm_rank=rank, vllm_start_order=order) for rank in (0, 1)
    )
    both = f"{by_hand(worker, '--headless')}; {by_hand(head)}"
    head.variables["vllm_service"]["start"] = both
    status = "grep -q '^State:.[RSD]' /proc/$(cat pid)/status"
    worker.variables["vllm_service"] |= {"start": None, "status": status}
    lab.write_inventory()
    lab.want(*GOOD)
    assert lab.run("rollout", "--json").outcomes == ["committed"] * 2
    wait_for(lambda: "harmless engaged" in (worker.folder / "serve.log").read_text())
    lab.want(*GOOD, standin.CRASH)
    assert lab.run("rollout", "--json", expect=1).outcomes == ["rolled-back"] * 2
    assert head.marks() == {"alpha"}

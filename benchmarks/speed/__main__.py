"""sparkctl beside Ansible, Mitogen and pyinfra, over a real sshd on loopback.

python -m benchmarks.speed [rollout] [delay] [status] [downtime] [upgrade] [scale] [help]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.speed import tools
from benchmarks.speed.tools import Bench
from benchmarks.speed.work import Host
from sparkctl.agent import procfs
from sparkctl.sandbox import processes
from tests.support.lab import Lab
from tests.support.packages import standin_wheel
from tests.support.proxy import Proxy
from tests.support.sshd import running_sshd
from tests.support.standin import marking

FABRIC, OPENSSH = "sparkctl over Fabric", "sparkctl over OpenSSH"
TOOLS: dict[str, Callable[[Bench], list[str]]] = {
    FABRIC: partial(tools.sparkctl, connection="paramiko"),
    OPENSSH: partial(tools.sparkctl, connection="ssh"),
    "pyinfra": tools.pyinfra,
    "Mitogen": partial(tools.ansible, mitogen=True),
    "Ansible": partial(tools.ansible, mitogen=False),
}
TRIES = 3
ONCE_IS_ENOUGH_SECONDS = 8


@dataclass(frozen=True)
class Took:
    seconds: float
    megabytes: float
    output: str


@contextmanager
def fleet(size: int, delay: float = 0) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as top:
        folder = Path(top)
        hosts = [Host(f"h{number}", folder / f"hosts/h{number}") for number in range(size)]
        # The stock key exchange, as users have it.
        with running_sshd(folder / "sshd", options=()) as sshd, Proxy(sshd.port, delay / 2) as slow:
            (folder / "project").mkdir()
            yield Bench(folder / "project", hosts, sshd, slow.port if delay else sshd.port)


def run(bench: Bench, command: Sequence[str]) -> Took:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.monotonic()
        child = subprocess.Popen(
            command, cwd=bench.folder, stdin=subprocess.DEVNULL, stdout=output, stderr=errors
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - began
        child.returncode = status
        output.seek(0)
        errors.seek(0)
        assert status == 0, output.read()[-3000:] + errors.read()[-3000:]
        return Took(seconds, usage.ru_maxrss / 1024, output.read())


def first_run(bench: Bench, command: Sequence[str]) -> Took:
    for host in bench.hosts:
        host.reset()
    os.sync()
    took = run(bench, command)
    assert all(host.is_done() for host in bench.hosts), "the job was not done"
    return took


def compare(size: int, names: Sequence[str], delay: float = 0) -> None:
    """The tools take turns, so that a busy spell of the machine hits them all."""
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in names}
    with fleet(size, delay) as bench:
        for name in [*names] * TRIES:
            if times[name] and times[name][0][0] > ONCE_IS_ENOUGH_SECONDS:
                continue
            command = TOOLS[name](bench)
            first = first_run(bench, command).seconds
            tools.end_connections(bench)
            times[name].append((first, run(bench, command).seconds))
            tools.end_connections(bench)
            assert all(host.is_done() for host in bench.hosts), "the no-op restarted a host"
    medians = {name: [*map(statistics.median, zip(*times[name], strict=True))] for name in names}
    print(
        f"\n{size} hosts, {delay * 1000:.0f} ms of delay   first run    no-op   x Fabric  x OpenSSH"
    )
    for name, (first, again) in medians.items():
        ratios = "".join(f"{first / medians[ours][0]:11.1f}" for ours in (FABRIC, OPENSSH))
        print(f"{name:26}{first:9.2f} s{again:7.2f} s{ratios}", flush=True)


def rollout() -> None:
    print(tools.peer_versions())
    for size in (1, 16, 64):
        compare(size, [*TOOLS])


def delay() -> None:
    compare(16, [FABRIC, OPENSSH, "pyinfra"], delay=0.2)


def status() -> None:
    with fleet(16) as bench:
        command = TOOLS[OPENSSH](bench)
        first_run(bench, command)
        both = [command[0], "status"], tools.bare_ssh(bench)
        turns = [[run(bench, each).seconds for each in both] for _ in range(5)]
    ours, bare = map(statistics.median, zip(*turns, strict=True))
    print(f"\nstatus on 16 hosts: {ours:.2f} s; bare ssh {bare:.2f} s; ratio {ours / bare:.2f}")


def downtime() -> None:
    """The job's server stops and starts in no time, so all of the gap is sparkctl's."""
    for lag in (0, 0.2):
        with fleet(1, lag) as bench:
            command = TOOLS[OPENSSH](bench)
            inventory = bench.folder / "inventory/hosts.yml"
            clock = "; date +%s.%N >> clock"
            text = inventory.read_text().replace("rm running", f"rm running{clock}")
            inventory.write_text(text.replace("touch running", f"touch running{clock}"))
            gaps = []
            for _ in range(5):
                first_run(bench, command)
                stopped, started = map(float, (bench.hosts[0].folder / "clock").read_text().split())
                gaps.append(started - stopped)
        print(f"from stop to start, {lag * 1000:.0f} ms of delay: {statistics.median(gaps):.2f} s")


def upgrade() -> None:
    """A server that sparkctl runs moves to a new venv, with a patch set on both."""
    with (
        tempfile.TemporaryDirectory() as top,
        running_sshd(Path(top, "sshd")) as sshd,
        closing(Lab(Path(top))) as lab,
    ):
        box = lab.add(vllm_env=processes.mark(lab.folder), **sshd.variables())
        del box.variables["vllm_service"]
        lab.write_inventory()
        gaps = []
        for minor in range(29, 35):
            wheel = standin_wheel(lab.project, f"0.{minor}.0")
            lab.want(marking("alpha"), model="m", packages=["--no-index", wheel.name])
            old = procfs.find(box.pid()) if box.loaded() else None
            rollout = lab.launch("rollout")
            while old and old.is_alive():
                time.sleep(0.002)
            stopped = time.time()
            lab.finish(rollout, expect=0)
            new = procfs.find(box.pid())
            gaps += [new.started_at() - stopped] if old and new else []
    print(f"from stop to launch in an upgrade: {statistics.median(gaps):.2f} s")


def scale() -> None:
    print()
    for size in (40, 160, 640):
        with fleet(size) as bench:
            took = first_run(bench, [*TOOLS[FABRIC](bench), "--json"])
        assert len(json.loads(took.output)["hosts"]) == size
        each = took.seconds / size * 1000
        print(f"{size:4} hosts: {took.seconds:6.1f} s, {each:.0f} ms each, {took.megabytes:.0f} MB")


def help_() -> None:
    with fleet(0) as bench:
        command = [str(Path(sys.executable).with_name("sparkctl")), "--help"]
        seconds = statistics.median(run(bench, command).seconds for _ in range(15))
    print(f"\n--help: {seconds:.2f} s")


PARTS = {
    part.__name__.rstrip("_"): part
    for part in (rollout, delay, status, downtime, upgrade, scale, help_)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()

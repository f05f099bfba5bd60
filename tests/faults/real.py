"""Faults for real: a controller that is killed, a TCP link that fails, a disk that is full."""

import errno
import json
import signal
import subprocess
import time
from contextlib import contextmanager

from tests.support.lab import wait_for
from tests.support.standin import MARKED_FILES, marking

LEASE = 4


def await_line(controller, ending):
    assert any(line.rstrip().endswith(ending) for line in controller.stderr), f"never {ending!r}"


def slow_start(lab, box, seconds):
    box.variables["vllm_service"]["env"]["STANDIN_START_SECONDS"] = str(seconds)
    lab.write_inventory()


def settled(box):
    """Waits for the guard. Returns the mark that the host then serves, wholly and on record."""
    wait_for(lambda: not box.phase(), "the guard")
    (mark,) = box.marks()
    assert box.state()["history"][-1]["change"]["release"]["patchsets"] == [f"{mark}@1.0.0"]
    assert all(f'MARK = "{mark}"' in (box.site / path).read_text() for path in MARKED_FILES)
    return mark


def seconds_of_a_change(lab):
    events = json.loads(lab.run("rollout", "--restart", "--json").stdout)["events"]
    return events[-1]["at"] - next(event["at"] for event in events if event["tag"] == "stage")


def disturb_a_rollout(lab, box, disturb, delay, *, lease=LEASE):
    """From alpha to bravo or back. Returns the exit code, once the same command has converged."""
    before = settled(box)
    wanted = "bravo" if before == "alpha" else "alpha"
    lab.want(marking(wanted), confirm_timeout=lease)
    controller = lab.launch("rollout", "--yes", "--json")
    await_line(controller, "staging")
    time.sleep(delay)
    with disturb(controller):
        report = controller.communicate()[0]
    serves, code = settled(box), controller.returncode
    assert serves in {0: [wanted], 1: [before]}.get(code, [before, wanted]), report
    assert code in (0, 1, 3, -signal.SIGKILL), report
    wait_for(lambda: not lab.run("status", "--json").hosts[box.name]["holder"], "the lease to end")
    lab.want(marking(wanted))
    lab.run("rollout", "--yes")
    assert settled(box) == wanted
    return code


@contextmanager
def killing(controller):
    controller.kill()
    yield


def breaking(proxy, how, *, for_good):
    @contextmanager
    def disturb(_):
        proxy.freeze() if how == "freeze" else proxy.drop(stay_down=True)
        if not for_good:
            time.sleep(2)
            proxy.thaw()
        yield
        proxy.thaw()

    return disturb


@contextmanager
def small_disk(folder):
    """Yields False where this user can't mount one."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m,mode=700", "small", folder]
    mounted = subprocess.run(mount, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


def filling(folder, *, leaving=0):
    @contextmanager
    def disturb(_):
        filler = folder / "filler"
        with filler.open("wb", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(4096))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            file.truncate(max(file.tell() - leaving, 0))
        yield
        filler.unlink()

    return disturb

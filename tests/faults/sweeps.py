"""One fault at each file-system step of a change in turn. Each sweep returns how many it made."""

import errno
import itertools
import os
import signal
import warnings
from contextlib import closing, contextmanager

from sparkctl import api
from tests.faults import disk
from tests.faults.rig import Killed
from tests.faults.steps import watching

OLD, NEW = "alpha", "bravo"
AS_IT_WAS = ("refused", "untouched", "rolled-back")


def agent_killed(machine, step, is_first):
    """The controller reconnects."""
    machine.dying |= is_first
    if machine.dying:
        raise Killed


def host_lost(machine, step, is_first):
    machine.reachable = False
    raise Killed


def io_error(machine, step, is_first):
    if is_first:
        raise OSError(errno.EIO, os.strerror(errno.EIO), step.path)


def disk_full(machine, step, is_first):
    """It stays full until the run has ended."""
    if is_first or step.needs_space:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), step.path)


FAULTS = (agent_killed, host_lost, io_error, disk_full)


class Sweeps:
    def __init__(self, rig, every=1):
        """With `every`, only that share of the faults and power cuts is tried."""
        self.rig, self._every = rig, every
        self.trees = {"stock": rig.machines[0].tree()}
        self.marks = {}
        for mark in (NEW, OLD):
            report = rig.roll_out(mark)
            assert report.exit_code == 0, report.hosts
            self.trees[mark] = rig.machines[0].tree()
            self.marks[report.hosts["rank0"].release] = mark
        self._start = [machine.save() for machine in rig.machines]

    def with_the_controller_watching(self, fault, *, failing, rank=0):
        machine = self.rig.machines[rank]
        for position in itertools.count(step=self._every):
            self._reset()
            steps = []

            def before_step(step, steps=steps, position=position):
                steps.append(step)
                if len(steps) > position:
                    fault(machine, step, len(steps) == position + 1)

            with watching(machine.folder / "disk", before_step):
                report = self.rig.roll_out(NEW, failing=failing)
            if len(steps) <= position:
                break
            machine.reachable = True
            with _blaming(
                f"{fault.__name__} at step {position}, {steps[position]}: {report.hosts}"
            ):
                self._require_true(report)
                self._require_recovery()
        return position

    def sigkill_and_again_in_recovery(self, *, failing, by_the_guard_only=False):
        """The controller dies too. Kills that leave the same files share their recoveries."""
        (machine,) = self.rig.machines
        recoveries = (machine.let_the_guard_act, machine.boot, self._take_over)
        kills = 0
        for image, position in self._kills(self._start[0], self._rollout(failing)):
            kills += 1
            for recover in recoveries[:1] if by_the_guard_only else recoveries:
                for _, second in self._kills(image, recover) if image else ():
                    kills += 1
                    with _blaming(f"kills at steps {position} and {second} of {recover.__name__}"):
                        recover()
                        self._require_whole(machine)
            if image:
                machine.restore(image)
                with _blaming(f"a kill at step {position}"):
                    self._require_recovery()
        return kills

    def power_cuts(self, *, failing):
        (machine,) = self.rig.machines
        self._reset()
        images = {}
        with closing(disk.Disk(machine.folder / "disk")) as model:

            def before_step(step):
                for image in model.images():
                    images.setdefault(image, step)
                if step.action == "fsync":
                    model.sync(step.path)

            with watching(machine.folder / "disk", before_step):
                self.rig.roll_out(NEW, failing=failing)
            after_the_report = model.images()
        for image in {*[*images][:: self._every], *after_the_report}:
            disk.put_back(machine.folder / "disk", image)
            with _blaming(f"a power cut before {images.get(image, 'the next run')}"):
                machine.boot()
                self._require_whole(machine)
                if image in after_the_report:
                    assert machine.serves() == (OLD if failing else NEW)
                self._require_recovery()
        return len({*images, *after_the_report})

    def _rollout(self, failing):
        return lambda: self.rig.roll_out(NEW, failing=failing)

    def _take_over(self):
        self.rig.machines[0].end_lease()
        assert self.rig.roll_out(OLD).exit_code == 0

    def _kills(self, start, work):
        """Leaves the machine as each kill does. Its image is None if it was seen before."""
        (machine,) = self.rig.machines
        seen = set()
        for position in itertools.count():
            machine.restore(start)
            if not _is_killed(work, machine.folder / "disk", position):
                return
            image = machine.save()
            # Ids and times differ from run to run, and decide nothing.
            shape = tuple((path, mode, bool(data)) for path, mode, data in image)
            shape += (str(machine.tree()), machine.store.load().sequence)
            yield (None if shape in seen else image), position
            seen.add(shape)

    def _reset(self):
        for machine, image in zip(self.rig.machines, self._start, strict=True):
            machine.restore(image)

    def _require_true(self, report):
        expected = {0: (self.rig.success,), 1: AS_IT_WAS}.get(report.exit_code)
        for machine, host in zip(self.rig.machines, report.hosts.values(), strict=True):
            assert expected is None or host.outcome in expected
            assert "Traceback" not in repr(host)
            if host.outcome in (self.rig.success, *AS_IT_WAS):
                mark = NEW if host.outcome == "committed" else OLD
                assert (machine.serves(), machine.tree()) == (mark, self.trees[mark])
            if host.release:
                assert machine.tree() == self.trees[self.marks[host.release]]

    def _require_whole(self, machine):
        mark = self.marks[machine.store.load().release.id]
        assert (machine.serves(), machine.tree()) == (mark, self.trees[mark])
        assert set(machine.server.starts) <= {"stock", OLD, NEW}

    def _require_recovery(self):
        """By itself if it can, then by the same command, and with its originals intact."""
        rig = self.rig
        for machine in rig.machines:
            machine.let_the_guard_act()
        if len(rig.machines) == 1:
            self._require_whole(rig.machines[0])
        elif any(machine.serves() != OLD for machine in rig.machines):
            found = api.status(rig.selection).found.values()
            told = any(status.needs_attention for status in found)
            assert told or all(machine.serves() == NEW for machine in rig.machines)
        assert rig.roll_out(NEW).exit_code == 0
        for machine in rig.machines:
            assert machine.serves() == NEW
            self._require_whole(machine)
        assert api.rollback(rig.selection, to="stock").exit_code == 0
        for machine in rig.machines:
            assert (machine.serves(), machine.tree()) == ("stock", self.trees["stock"])


@contextmanager
def _blaming(fault):
    try:
        yield
    except Exception as error:
        raise AssertionError(f"after {fault}") from error


def _is_killed(work, folder, position):
    steps = itertools.count()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # the child uses no other thread
        child = os.fork()
    if not child:
        try:
            with watching(folder, lambda _: next(steps) < position or signal.raise_signal(9)):
                work()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL), "it failed by itself"
    return code != 0

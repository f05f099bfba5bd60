"""Rollouts, rollbacks, hand edits, reinstalls and kills, in any order."""

import itertools
import shutil
from contextlib import ExitStack

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from sparkctl import api
from sparkctl.agent.state import KEPT_RECORDS
from tests.faults import toy
from tests.faults.rig import Killed
from tests.faults.steps import watching
from tests.faults.week import Week, play_weeks

MARKS = st.sampled_from(["stock", "alpha", "bravo"])


class History(RuleBasedStateMachine):
    def __init__(self, make_rig):
        super().__init__()
        self.exits = ExitStack()
        self.rig = self.exits.enter_context(make_rig())
        (self.machine,) = self.rig.machines
        self.machine.server.tells_its_age = True
        self.edited = self.machine.site / "vllm/part_1.py"
        self.notes = []
        self.numbers = itertools.count()

    def teardown(self):
        """Whatever happened, the stock files can be had back."""
        with self.exits:
            assert self.rig.roll_out("stock", overwrite=True, no_way_back=True).exit_code == 0
            sources = [path for path, facts in self.machine.tree().items() if path.endswith(".py")]
            assert len(sources) == 5
            assert self.machine.serves() == "stock"

    @rule(mark=MARKS, failing=st.booleans(), overwrite=st.booleans())
    def roll_out(self, mark, failing, overwrite):
        before = self.machine.serves()
        report = self.rig.roll_out(mark, failing=failing, overwrite=overwrite)
        if report.exit_code:
            assert report.exit_code == 1
            cause = report.hosts["rank0"].problems[0].message
            assert failing or (not overwrite and "drift" in cause) or "be started again" in cause
            assert self.machine.serves() == before
        else:
            assert self.machine.serves() == mark
            assert api.verify(self.rig.selection).exit_code == 0

    @rule()
    def roll_back(self):
        before = self.machine.tree()
        report = api.rollback(self.rig.selection, overwrite=True)
        if report.exit_code:
            assert (report.exit_code, self.machine.tree()) == (1, before)
        else:
            assert self.machine.serves() in ("stock", "alpha", "bravo")

    @rule(mark=MARKS, position=st.integers(0, 110), reboot=st.booleans())
    def lose_the_host(self, mark, position, reboot):
        steps = itertools.count()

        def before_step(_):
            if next(steps) >= position:
                self.machine.reachable = False
                raise Killed

        before = self.machine.tree(), self.machine.serves()
        with watching(self.machine.folder / "disk", before_step):
            self.rig.roll_out(mark, overwrite=True)
        self.machine.reachable = True
        self.machine.boot() if reboot else self.machine.let_the_guard_act()
        self.machine.let_the_guard_act()
        assert self.machine.tree() == before[0] or self.machine.serves() in (mark, before[1])

    @rule()
    def edit_by_hand(self):
        self.notes.append(f"# note {next(self.numbers)}\n")
        with self.edited.open("a") as file:
            file.write(self.notes[-1])

    @rule(version=st.sampled_from(["0.29.0", "0.30.0"]))
    def reinstall(self, version):
        """As pip does, it leaves behind the files that it did not install."""
        self.machine.server.run_for_a_minute()
        site = self.machine.site
        for folder in (*site.glob("*.dist-info"), *site.glob("vllm/__pycache__")):
            shutil.rmtree(folder)
        toy.build(site, version=version)
        self.notes.clear()

    @invariant()
    def no_hand_edit_is_lost(self):
        folder = self.machine.store.folder
        pristine = [move.old for move in self.machine.store.load().release.files if move.old]
        places = [
            self.edited,
            *folder.glob("kept/**/*.py"),
            *(folder / "blobs" / n for n in pristine),
        ]
        texts = "".join(path.read_text() for path in places)
        assert [note for note in self.notes if note not in texts] == []


def test_any_history_keeps_the_promise(make_rig):
    quick = settings(
        max_examples=15,
        stateful_step_count=12,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # shrinking takes minutes
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: History(make_rig), settings=quick)


def test_an_undo_repairs_a_reinstall_under_a_server_that_an_earlier_undo_started(make_rig):
    history = History(make_rig)
    history.roll_out("alpha", failing=False, overwrite=False)
    history.roll_out("bravo", failing=True, overwrite=False)
    history.reinstall("0.29.0")
    history.roll_out("bravo", failing=True, overwrite=False)
    assert history.machine.serves() == "alpha"
    history.teardown()


def test_after_every_step_of_a_random_week_status_is_true():
    assert play_weeks(weeks=5, steps=20) > 50


def test_history_is_bounded_and_keeps_what_it_needs(make_rig):
    with make_rig() as rig:
        (machine,) = rig.machines
        stock = machine.tree()
        for number in range(KEPT_RECORDS + 3):
            assert rig.roll_out(f"m{number:04}").exit_code == 0
        state = machine.store.load()
        assert len(state.history) == KEPT_RECORDS
        assert {path.name for path in machine.store.folder.glob("blobs/*")} == state.blobs()
        assert api.rollback(rig.selection, to=state.history[0].change.release.id).exit_code == 0
        assert machine.serves() == "m0003"
        assert api.rollback(rig.selection, to="stock").exit_code == 0
        assert machine.tree() == stock


def test_a_later_start_confirms_anew_unless_its_log_has_been_rotated():
    week = Week()
    week.reboot(0)
    week.machines[0].server.log.remove("serving alpha")
    assert api.verify(week.rig.selection).exit_code == 1
    week.rotate_the_log(0)
    assert api.verify(week.rig.selection).exit_code == 0
    week.teardown()

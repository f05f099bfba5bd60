"""State that is old, newer, damaged, or open to other users."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from sparkctl import api
from sparkctl.agent.state import FORMAT
from sparkctl.agent.store import Store
from tests.faults import toy
from tests.support.standin import marking

FORMAT_1 = Path(__file__).with_name("format-1")


def refusal(report):
    assert report.exit_code == 1
    return report.hosts["rank0"].problems[0].message


def test_a_state_folder_of_format_1_opens_whole(make_rig):
    """It has alpha, then bravo, and a change to delta that was swapped in and never confirmed."""
    with make_rig() as rig:
        (machine,) = rig.machines
        stock = machine.tree()
        shutil.copytree(FORMAT_1, machine.store.folder)
        machine.store.folder.chmod(0o700)
        pending = machine.store.load().pending.change
        for move in pending.release.files:
            path = machine.site / move.path
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(machine.store.blob(move.new)) if move.new else path.unlink()

        toy.want(rig.project, "stock")
        assert api.status(rig.selection).found["rank0"].needs_attention
        bravo, alpha = api.history(rig.selection).found["rank0"].releases
        assert (bravo.patchsets, alpha.checks[0].check) == (("marks@1.0.0",), "health")
        for mark in ("bravo", "alpha", "stock"):
            assert api.rollback(rig.selection).exit_code == 0
            assert machine.serves() == mark
        assert machine.tree() == stock


def test_a_state_folder_of_format_2_opens_whole():
    """It has a release under the user's own command, and then one that sparkctl runs."""
    assert FORMAT == 2, "keep this sample, and add one of the new format"
    store = Store(FORMAT_1.with_name("format-2"))
    state = store.load()
    own, managed = (change.release for change in state.changes())
    assert (own.launch.service.command, own.patchsets) == ("serve", ("marks@1.0.0",))
    assert managed.launch.arguments[0] == "org/model"
    assert managed.launch.service.env["HF_TOKEN"] == "made-up"
    assert store.blob(managed.launch.files["chat.jinja"]) == b"{{ messages }}"
    assert all(store.blob(name) for name in state.blobs())


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (lambda text: text[:50], "unreadable"),
        (lambda text: json.dumps({**json.loads(text), "history": 7}), "unreadable"),
        (lambda text: json.dumps({**json.loads(text), "format": FORMAT + 1}), "Upgrade sparkctl"),
    ],
)
def test_state_that_cant_be_read_means_touch_nothing(make_rig, spoil, told):
    with make_rig() as rig:
        (machine,) = rig.machines
        rig.roll_out("alpha")
        state = machine.store.folder / "state.json"
        state.write_text(spoil(state.read_text()))
        before = machine.save()
        assert told in refusal(rig.roll_out("bravo"))
        assert told in refusal(api.rollback(rig.selection))
        assert machine.save() == before


def test_a_damaged_copy_is_never_put_in_place(make_rig):
    with make_rig() as rig:
        (machine,) = rig.machines
        rig.roll_out("alpha")
        pristine = machine.store.load().release.files[0].old
        (machine.store.folder / "blobs" / pristine).write_text('MARK = "rotten"\n')
        assert "damaged" in refusal(api.rollback(rig.selection))
        assert "damaged" in refusal(rig.roll_out("bravo"))
        assert machine.server.starts == ["alpha"]


def test_state_is_private_and_one_that_others_can_write_is_refused(make_rig):
    with make_rig() as rig:
        folder = rig.machines[0].store.folder
        rig.roll_out("alpha")
        assert folder.stat().st_mode & 0o077 == 0
        folder.chmod(0o777)
        assert "others can write" in refusal(rig.roll_out("bravo"))


def test_the_gate_runs_no_agent_that_was_altered(lab):
    box = lab.add()
    lab.serve(marking("alpha"))
    gate, (agent,) = box.state_folder / "gate", box.state_folder.glob("agent-*")
    assert subprocess.run([gate]).returncode == 0
    stored = bytearray(agent.read_bytes())
    stored[100] ^= 1
    agent.write_bytes(stored)
    assert "altered" in subprocess.run([gate], capture_output=True, text=True).stderr

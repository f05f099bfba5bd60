"""What runs after a power cut: each server's committed release, and none that was stopped.

    ./scripts/test benchmarks/boot.py

It boots the QEMU guest three times.
"""

import pytest

from sparkctl.errors import Exit
from tests.guest.deployment import Deployment
from tests.guest.docker_deployments import FirstProcess
from tests.guest.venv_deployments import SudoUnit
from tests.support import standin

pytestmark = [pytest.mark.guest, pytest.mark.timeout(5400)]


class ByUserUnit(Deployment):
    """sparkctl runs the server, as a user who lingers."""

    entries = "cat ~/.config/systemd/user/sparkctl-*"

    def install(self):
        self.guest.run(f"mkdir {self.folder}/model", user=self.user)
        state = f"{self.folder}/it's 100% $tate"
        self.configure(vllm_python=self.make_venv(), sparkctl_state_dir=state)
        self.want(standin.marking("alpha"))
        assert "reboot" not in self.sparkctl("rollout", "--yes")
        return {}

    def want(self, *patchsets, **play):
        super().want(*patchsets, model=f"{self.folder}/model", **play)

    def has_boot_entry(self):
        return self.folder in self.guest.run(self.entries, user=self.user, check=False).stdout

    def remove(self):
        self.sparkctl("stop", "--remove")
        assert not self.has_boot_entry()


class BySystemUnit(ByUserUnit):
    user = "root"
    entries = "cat /etc/systemd/system/sparkctl-*"


class ByCron(ByUserUnit):
    user = "plain"
    entries = "crontab -l"

    def install(self):
        self.guest.run("echo '@yearly true' | crontab -", user=self.user)
        return super().install()

    def remove(self):
        super().remove()
        left = self.guest.run("crontab -l && crontab -r", user=self.user).stdout
        assert left == "@yearly true\n"


def test_every_server_comes_back_as_committed(deploy, guest):
    """The unit has no boot gate, so it first starts on the files that nobody has confirmed."""
    ours = [deploy(kind) for kind in (ByUserUnit, ByCron, BySystemUnit)]
    assert all(server.has_boot_entry() for server in ours)
    unit, container = deploy(SudoUnit), deploy(FirstProcess)
    guest.run("sync")
    for server in (ours[-1], unit, container):
        server.configure(vllm_boot=True)
        server.abandon_rollout("omega")
    guest.power_cut()
    guest.power_on()
    for server in (ours[-1], unit, container):
        server.wait_until_undone()
    assert [server.marks() for server in ours] == [{"alpha"}] * 3
    assert unit.marks() == container.marks() == {"stock"}
    assert container.inspect()["HostConfig"]["RestartPolicy"]["Name"] == "always"


def test_a_stopped_unit_and_container_stay_down(deploy, guest):
    unit, container = servers = deploy(SudoUnit), deploy(FirstProcess)
    for server in servers:
        server.want()
        server.sparkctl("stop")
    guest.reboot()
    guest.run("systemctl is-system-running --wait; docker ps", check=False)
    assert guest.run(f"systemctl is-active {unit.name}", check=False).stdout == "inactive\n"
    assert not container.inspect()["State"]["Running"]
    for server in servers:
        server.sparkctl("start")
    assert unit.systemctl(f"is-enabled {unit.name}") == "enabled\n"
    assert container.inspect()["HostConfig"]["RestartPolicy"]["Name"] == "always"


def test_a_unit_with_a_new_drop_in_is_not_stopped(deploy, guest):
    unit = deploy(SudoUnit)
    before, drop_in = unit.served()["pid"], f"{unit.unit_file}.d/typo.conf"
    guest.write(drop_in, "[Service]\nExecStart=\nExecStart=/no/such/vllm\n")
    unit.want(standin.marking("alpha"))
    try:
        said = "".join(unit.sparkctl("rollout", "--yes", expect=Exit.REFUSED).split())
    finally:
        guest.run(f"rm -r {unit.unit_file}.d")
    assert drop_in in said
    assert unit.served()["pid"] == before

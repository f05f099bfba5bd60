"""What runs after a power cut: the servers that sparkctl runs, and none that it has stopped.

It boots the QEMU guest three times. Run it with `pytest benchmarks/boot.py`.
"""

import pytest

from sparkctl.errors import Exit
from tests.guest.deployment import Deployment
from tests.guest.docker_deployments import FirstProcess
from tests.guest.venv_deployments import SudoUnit
from tests.support import standin
from tests.support.guest import guest  # noqa: F401 - a fixture

pytest_plugins = ["tests.guest.conftest"]
pytestmark = pytest.mark.timeout(1800)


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


def test_a_server_that_sparkctl_runs_comes_back_as_committed(deploy, guest):  # noqa: F811
    servers = [deploy(kind) for kind in (ByUserUnit, ByCron, BySystemUnit)]
    assert all(server.has_boot_entry() for server in servers)
    servers[-1].abandon_rollout("omega")
    guest.power_cut()
    guest.power_on()
    assert [server.marks() for server in servers] == [{"alpha"}] * 3


def test_a_stopped_unit_and_container_stay_down(deploy, guest):  # noqa: F811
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


def test_a_unit_with_a_new_drop_in_is_not_stopped(deploy, guest):  # noqa: F811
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

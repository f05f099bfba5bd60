"""The stand-in in a virtual environment, under systemd."""

import json

from tests.guest.deployment import Deployment

UNIT = """\
[Unit]
StartLimitBurst=3
StartLimitIntervalSec=3600
[Service]
ExecStart={python} -m vllm serve --port {port}
Restart=always
{more}
[Install]
WantedBy=default.target
"""


class SystemUnit(Deployment):
    """sparkctl becomes root by a password, and the server runs as its owner."""

    user = "plain"
    has_boot_gate = True
    settings = "User=plain"

    @property
    def unit_file(self):
        return f"/etc/systemd/system/{self.name}.service"

    def install(self):
        python = self.make_venv()
        self.write_unit()
        self.systemctl(f"enable --now {self.name}")
        return {"vllm_python": python, **self.description()}

    def description(self):
        return {
            "vllm_service": {"kind": "systemd", "unit": self.name},
            "ansible_become": True,
            "ansible_become_password": "plain-password",
        }

    def as_doctor_finds_it(self):
        return self.variables["vllm_service"] | {"unit": f"{self.name}.service"}

    def set_up(self):
        super().set_up()
        if self.has_boot_gate:
            self._add_the_line_that_doctor_gives()

    def _add_the_line_that_doctor_gives(self):
        checks = json.loads(self.sparkctl("doctor", "--json"))["hosts"]["box"]["checks"]
        [hint] = [each["hint"] for each in checks if each["check"] == "boot gate"]
        self.write_unit(hint[hint.index("ExecStartPre=") :])
        self.systemctl("daemon-reload")

    def remove(self):
        self.systemctl(f"disable --now {self.name}")
        self.guest.run(f"rm {self.unit_file}")

    def write_unit(self, *more):
        python = f"{self.folder}/venv/bin/python"
        lines = "\n".join([self.settings, *more])
        self.write_start_file(
            self.unit_file, UNIT.format(python=python, port=self.port, more=lines)
        )

    def systemctl(self, words):
        return self.guest.run(f"systemctl {words}").stdout


class SudoUnit(SystemUnit):
    """sparkctl stays the server's owner, and runs only systemctl and journalctl as root."""

    user = "spark"
    has_boot_gate = False
    settings = "User=spark"

    def description(self, **more):
        return {"vllm_service": {"kind": "systemd", "unit": self.name, "sudo": True, **more}}


class UserUnit(SystemUnit):
    user = "spark"
    has_boot_gate = False
    settings = ""

    @property
    def unit_file(self):
        return f"/etc/systemd/user/{self.name}.service"

    def description(self):
        unit = f"{self.name}.service"
        return {"vllm_service": {"kind": "systemd", "unit": unit, "scope": "user"}}

    def systemctl(self, words):
        return self.guest.run(f"systemctl --user {words}", user=self.user).stdout

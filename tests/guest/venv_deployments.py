"""The stand-in in a virtual environment: as a bare process, and under systemd."""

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


class Process(Deployment):
    starts_at_boot = False

    def install(self):
        service = {"kind": "process", "command": f"python -m vllm serve --port {self.port}"}
        self.configure(vllm_python=self.make_venv(), vllm_service=service)
        self.want()
        self.sparkctl("rollout")
        return {}

    def remove(self):
        if loaded := self.loaded():
            self.guest.run(f"kill {loaded['pid']} {loaded['engine_pid']}", check=False)


class SystemUnit(Deployment):
    """sparkctl becomes root, and the server runs as its owner."""

    settings = "User=spark"

    @property
    def unit_file(self):
        return f"/etc/systemd/system/{self.name}.service"

    def install(self):
        python = self.make_venv()
        self.write_unit()
        self.systemctl(f"enable --now {self.name}")
        service = {"kind": "systemd", "unit": self.name}
        return {"vllm_python": python, "vllm_service": service, "ansible_become": True}

    def remove(self):
        self.systemctl(f"disable --now {self.name}")
        self.guest.run(f"rm {self.unit_file}")

    def write_unit(self, *more):
        python = f"{self.folder}/venv/bin/python"
        lines = "\n".join([self.settings, *more])
        self.guest.write(self.unit_file, UNIT.format(python=python, port=self.port, more=lines))

    def systemctl(self, words):
        return self.guest.run(f"systemctl {words}").stdout


class UserUnit(SystemUnit):
    settings = ""

    @property
    def unit_file(self):
        return f"/etc/systemd/user/{self.name}.service"

    def install(self):
        service = {"kind": "systemd", "unit": f"{self.name}.service", "scope": "user"}
        return super().install() | {"vllm_service": service, "ansible_become": False}

    def systemctl(self, words):
        return self.guest.run(f"systemctl --user {words}", user=self.user).stdout

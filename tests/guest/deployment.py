"""One way of running the stand-in server in the guest, and the project that manages it."""

import json
import subprocess
import sys
import time

import yaml

from tests.support import standin
from tests.support.standin.patchsets import MANAGER

# Emulation makes timings meaningless, and these checks have their own tests.
QUICK_CHECKS = {"performance": False, "output": False, "prefix_cache": False}
PATIENT_CHECKS = QUICK_CHECKS | {"health": {"timeout": 3000}}
_SPARKCTL = [sys.executable, "-m", "sparkctl"]
# Under emulation, Python's own client takes seconds to import.
_ASK = r"exec 3<>/dev/tcp/127.0.0.1/{port} && printf 'GET {path} HTTP/1.0\r\n\r\n' >&3 && cat <&3"


def crashing_once(tally):
    """A patch set that counts its starts in a file, a byte each.

    The second start loads for an hour, so only a controller that saw the restart returns, and
    how soon it looked does not matter.
    """
    lines = f"""\
        with open({tally!r}, "a") as starts:
            print(file=starts, flush=True)
            if starts.tell() == 1:
                raise ValueError("the first start's cause")
        __import__("time").sleep(3600)
"""
    return standin.edit("loop", MANAGER, "        self.use_eagle = use_eagle\n", lines)


class Deployment:
    """A subclass installs a server as a user would have, before they came to sparkctl."""

    user = "spark"
    starts_at_boot = True
    has_boot_gate = False
    """Whether a start after a power cut in mid-rollout gives the committed release."""

    def __init__(self, guest, project, port):
        self.guest = guest
        self.project = project
        self.port = port
        self.name = f"vllm-{port}"
        self.folder = f"/srv/{self.name}"
        """In the guest. It is `user`'s, has the stand-in in `site/`, and is removed at the end."""
        self.variables = {}

    def install(self):
        """Leave the stock server starting or serving, and return the host's variables."""
        raise NotImplementedError

    def remove(self):
        raise NotImplementedError

    def as_doctor_finds_it(self):
        """Some of the `vllm_service` that doctor should suggest."""
        return {"kind": self.variables["vllm_service"]["kind"]}

    def set_up(self):
        self.guest.run(f"install -d -o {self.user} {self.folder}")
        site = standin.build_site_packages(self.project / "site")
        self.guest.upload(site, f"{self.folder}/site", user=self.user)
        self.configure(
            **self.guest.variables(self.user),
            vllm_url=f"http://127.0.0.1:{self.port}",
            sparkctl_state_dir=f"{self.folder}/state",
        )
        self.configure(**self.install())
        if self.variables.get("vllm_service"):  # benchmarks/boot.py tests their supervisor
            self.configure(vllm_boot=False)

    def tear_down(self):
        self.remove()
        self.guest.run(f"rm -rf {self.folder}")

    def make_venv(self):
        """Move the stand-in into a virtual environment, and return its interpreter."""
        self.guest.run(
            f"cd {self.folder} && python3 -m venv --without-pip venv && "
            "mv site/* venv/lib/python3.*/site-packages/",
            user=self.user,
        )
        return f"{self.folder}/venv/bin/python"

    def write_start_file(self, path, text, user="root"):
        """Dated back, since an edit under the running server would be refused."""
        script = f"install -D -m 644 /dev/stdin {path} && touch -d yesterday {path}"
        self.guest.run(script, user=user, stdin=text.encode())

    def configure(self, **variables):
        self.variables |= variables
        self._write("inventory/hosts.yml", {"lab": {"hosts": self.hosts()}})

    def hosts(self):
        return {"box": self.variables}

    def want(self, *patchsets, **play):
        """Write the playbook."""
        for patchset in patchsets:
            standin.write_patchset(self.project, patchset)
        names = [patchset["name"] for patchset in patchsets]
        play = {"hosts": "lab", "patchsets": names, "checks": QUICK_CHECKS, **play}
        self._write("playbooks/site.yml", [play])

    def sparkctl(self, *arguments, expect=0):
        """Run the real command, and return all that it printed."""
        ended = subprocess.run(
            [*_SPARKCTL, *arguments],
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert ended.returncode == expect, ended.stdout + ended.stderr
        return ended.stdout if "--json" in arguments else ended.stdout + ended.stderr

    def abandon_rollout(self, mark):
        """Kill the controller while a release serves unconfirmed, under a lease that lasts."""
        checks = QUICK_CHECKS | {"logs": {"timeout": 3000}}
        unprovable = standin.marking(mark) | {"confirm": ["never logged"]}
        self.want(unprovable, checks=checks, confirm_timeout=3000)
        command = [*_SPARKCTL, "rollout", "--yes"]
        with subprocess.Popen(command, cwd=self.project, stdin=subprocess.DEVNULL) as controller:
            try:
                while self.marks() != {mark}:
                    assert controller.poll() is None
                    time.sleep(3)
            finally:
                controller.kill()

    def wait_until_undone(self, timeout=900):
        """By the host itself: this only reads its state."""
        deadline, state = time.monotonic() + timeout, f"cat {self.folder}/*/*/state.json"
        while json.loads(self.guest.run(state).stdout)["pending"]:
            assert time.monotonic() < deadline, f"{self.name} still has a change pending"
            time.sleep(5)

    def shell(self, script, **options):
        return self.guest.run(f"cd {self.folder} && {script}", user=self.user, **options).stdout

    def loaded(self):
        """As `standin.loaded`, from inside the guest."""
        return self.ask("/standin")

    def ask(self, path):
        answer = self.guest.run(_ASK.format(port=self.port, path=path), check=False).stdout
        body = answer.partition("\r\n\r\n")[2]
        return json.loads(body) if body else None

    def served(self, timeout=600):
        """The same, once the server answers."""
        deadline = time.monotonic() + timeout
        while not (loaded := self.loaded()):
            assert time.monotonic() < deadline, f"nothing answers on port {self.port}"
            time.sleep(2)
        return loaded

    def marks(self):
        """The marks of the files that the server has loaded: one, unless its tree is mixed."""
        return set(self.served()["marks"])

    def _write(self, path, document):
        (self.project / path).parent.mkdir(exist_ok=True)
        (self.project / path).write_text(yaml.safe_dump(document, sort_keys=False))

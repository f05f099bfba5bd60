"""A project with hosts that serve the stand-in, driven through the real command."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from sparkctl import api
from sparkctl.agent import procfs
from sparkctl.sandbox import processes
from tests.support import standin

# Timings mean nothing on a busy test machine, and that check has tests of its own.
CHECKS = {"performance": False}
HEALTH_AND_LOGS = {"performance": False, "output": False, "prefix_cache": False}


def snapshot(root):
    """Every entry's mode and bytes, but for bytecode and the marker of a patched install."""
    entries = (path for path in Path(root).rglob("*") if "__pycache__" not in path.parts)
    entries = (path for path in entries if path.name not in (".sparkctl", "patched.json"))
    return {
        str(path.relative_to(root)): (
            path.lstat().st_mode,
            hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None,
        )
        for path in entries
    }


def wait_for(condition, what="the condition", timeout=90):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


@dataclass
class Box:
    name: str
    folder: Path
    install: standin.Install
    port: int
    variables: dict

    @property
    def site(self):
        return self.install.site_packages

    @property
    def state_folder(self):
        return next((self.folder / "state").iterdir())

    def state(self):
        return json.loads((self.state_folder / "state.json").read_text())

    def phase(self):
        """Of the pending change, if there is one."""
        try:
            markers = [path.suffix[1:] for path in self.state_folder.glob("phase.*")]
            return markers[0] if self.state()["pending"] and markers else None
        except (FileNotFoundError, StopIteration):
            return None

    def loaded(self):
        return standin.loaded(self.port)

    def pid(self):
        return self.loaded()["pid"]

    def argv(self):
        return procfs.find(self.pid()).argv()

    def environment(self):
        return procfs.find(self.pid()).environment()

    def cwd(self):
        return Path(procfs.find(self.pid()).link("cwd"))

    def marks(self):
        """Of the files that the server has loaded: one, unless its tree is mixed."""
        return set(wait_for(self.loaded, f"{self.name} to answer")["marks"])

    def tree(self):
        return snapshot(self.site)

    def kill_server(self):
        os.killpg(os.getpgid(self.pid()), signal.SIGKILL)
        wait_for(lambda: not self.loaded())


@dataclass
class Ended:
    code: int
    stdout: str
    stderr: str

    @property
    def hosts(self):
        return json.loads(self.stdout)["hosts"]

    @property
    def outcomes(self):
        return [host["outcome"] for host in self.hosts.values()]


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.project = folder / "project"
        self.project.mkdir()
        self.boxes = []
        self.selection = api.Selection(project=self.project)
        self._children = []

    def add(self, *flags, version="0.29.0", **variables):
        name = f"box{len(self.boxes) + 1}"
        folder, port = self.folder / name, standin.free_port()
        install = standin.install(folder / "venv", version)
        env = {**processes.mark(self.folder), "VLLM_CACHE_ROOT": str(folder / "cache")}
        defaults = {
            "ansible_connection": "local",
            "ansible_python_interpreter": sys.executable,
            "vllm_python": str(install.python),
            "vllm_url": f"http://127.0.0.1:{port}",
            "vllm_cache_root": str(folder / "cache"),
            "sparkctl_state_dir": str(folder / "state"),
            "vllm_boot": False,
            "vllm_service": {
                "kind": "process",
                "command": install.command(port, *flags),
                "env": env,
                "stop_timeout": 3,
                "memory_timeout": 0,
            },
        }
        self.boxes.append(Box(name, folder, install, port, defaults | variables))
        self.write_inventory()
        return self.boxes[-1]

    def write_inventory(self):
        hosts = {box.name: box.variables for box in self.boxes}
        self.write("inventory/hosts.yml", {"lab": {"hosts": hosts}})

    def want(self, *written, **play):
        """Write the playbook."""
        for patchset in written:
            standin.write_patchset(self.project, patchset)
        names = [patchset["name"] for patchset in written]
        play = {"hosts": "lab", "patchsets": names, "checks": HEALTH_AND_LOGS, **play}
        self.write("playbooks/site.yml", [play])

    def serve(self, *patchsets, **play):
        """Have every host serve that release."""
        self.want(*patchsets, **{"serial": 0, **play})
        report = api.rollout(self.selection, yes=True)
        assert report.exit_code == 0, report.hosts

    def write(self, path, document):
        (self.project / path).parent.mkdir(exist_ok=True)
        (self.project / path).write_text(yaml.safe_dump(document, sort_keys=False))

    def launch(self, *arguments):
        child = subprocess.Popen(
            [sys.executable, "-m", "sparkctl", *arguments],
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | processes.mark(self.folder),
            start_new_session=True,
        )
        self._children.append(child)
        return child

    def finish(self, child, expect):
        stdout, stderr = child.communicate()
        assert child.returncode == expect, stdout + stderr
        return Ended(child.returncode, stdout, stderr)

    def run(self, *arguments, expect=0):
        return self.finish(self.launch(*arguments), expect)

    def close(self):
        for child in self._children:
            child.kill()
            child.communicate()
        processes.stop_marked(self.folder)


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path)
    yield made
    made.close()

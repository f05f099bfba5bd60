import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from sparkctl.inventory import load_inventory
from sparkctl.sandbox import processes
from tests.support import standin

# Takes the command line that the sandbox gives to real vLLM.
LAUNCHER = """
import pathlib, runpy, sys, time
if pathlib.Path(sys.prefix, "../../../../hang").exists():
    time.sleep(600)
if pathlib.Path(sys.prefix, "../../../../crash").exists():
    raise ImportError("no kernels for this processor")
sys.argv[1:] = ["serve", *(word for word in sys.argv if word.startswith("--port"))]
runpy.run_module("vllm.entrypoints.cli.stand_in", run_name="__main__")
"""


@dataclass(frozen=True)
class Project:
    folder: Path
    env: dict = field(repr=False)

    @property
    def inventory(self):
        return self.folder / "inventory" / "sandbox.yml"

    def start(self, *args):
        pipe = subprocess.PIPE
        argv = [sys.executable, "-m", "sparkctl", *map(str, args)]
        return subprocess.Popen(
            argv, cwd=self.folder, env=self.env, stdout=pipe, stderr=pipe, text=True
        )

    def run(self, *args, expect=0):
        with self.start(*args) as command:
            out, err = command.communicate()
        assert command.returncode == expect, out + err
        return subprocess.CompletedProcess(args, expect, out, err)

    def targets(self):
        inventory = load_inventory([str(self.inventory)], self.folder)
        return [inventory.target(host) for host in inventory.select("lab")]

    def processes(self):
        return processes.marked(self.folder / ".sparkctl" / "sandbox")

    def stop_processes(self):
        processes.stop_marked(self.folder / ".sparkctl" / "sandbox")


@pytest.fixture(scope="session")
def own_python(tmp_path_factory):
    """An interpreter of the user's own, whose vLLM is the stand-in."""
    install = standin.install(tmp_path_factory.mktemp("own"))
    launcher = install.site_packages / "vllm/entrypoints/cli/main.py"
    launcher.rename(launcher.with_name("stand_in.py"))
    launcher.write_text(LAUNCHER)
    return install.python


@pytest.fixture(scope="module")
def make_project(tmp_path_factory):
    projects = []

    def make(name="my pröject's", *, downloads=False):
        folder = tmp_path_factory.mktemp("sandbox") / name
        folder.mkdir()
        env = dict(os.environ)
        if not downloads:
            model = folder.parent / "cache/sandbox/model-hybrid"
            model.mkdir(parents=True)
            (model / ".complete").touch()
            env |= {"SPARKCTL_CACHE_DIR": str(folder.parent / "cache"), "HF_TOKEN": "private"}
        projects.append(Project(folder, env))
        return projects[-1]

    yield make
    for project in projects:
        project.stop_processes()


@pytest.fixture
def project(make_project):
    made = make_project()
    yield made
    made.stop_processes()

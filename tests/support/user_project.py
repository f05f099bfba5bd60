import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from sparkctl.inventory import load_inventory


class Project:
    """The current folder, as a user's project."""

    def write(self, name, text, *, executable=False):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        path.chmod(0o755 if executable else 0o644)

    def load(self, *sources, extra=()):
        return load_inventory(sources, Path(), extra)

    def target(self, variables, name="box"):
        """The target of one host with these YAML variables, which begin on line 4."""
        lines = textwrap.indent(textwrap.dedent(variables).strip(), " " * 6)
        self.write("inventory/hosts.yml", f"lab:\n  hosts:\n    {name}:\n{lines}\n")
        inventory = self.load()
        return inventory.target(inventory.select("all")[0])

    def run(self, program, *arguments):
        return subprocess.run(
            [Path(sys.executable).with_name(program), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in [each for each in os.environ if each.startswith("ANSIBLE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    (tmp_path / "home/.ansible.cfg").touch()  # hides any in /etc
    monkeypatch.chdir(tmp_path)
    return Project()

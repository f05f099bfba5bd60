"""Tab, through the script that sparkctl gives to a real bash."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PRESS_TAB = """
    source <(_SPARKCTL_COMPLETE=source_bash sparkctl)
    COMP_WORDS=(sparkctl "$@") COMP_CWORD=$#
    _sparkctl_completion sparkctl
    printf '%s\\n' "${COMPREPLY[@]}"
"""


def offered(line):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", PRESS_TAB, "bash", *line.split(" ")],
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ini", ["init"]),
        ("hosts --hosts sp", ["spare", "spark1", "spark2"]),
        ("hosts lab,!spark", ["lab,!spark1", "lab,!spark2"]),
        ("hosts -i other --limit sp", ["special"]),
        ("patchset check kv", ["kv-group-size", "kv-mine"]),
        ("rollout play", ["playbooks/site.yaml"]),
        ("status -i other --hosts sp", ["special"]),
        ("schema p", ["playbook", "patchset"]),
    ],
)
def test_names_are_offered(project, line, words):
    project.write("inventory/hosts", "[lab]\nspark[1:2]\nsp$(date)\n[spare]")
    project.write("playbooks/site.yaml", "")
    project.write("other", "special")
    project.write("patchsets/kv-mine/patchset.yaml", "")
    assert offered(line) == words


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", ["#!/bin/sh\ntouch ran", "[broken", "$ANSIBLE_VAULT;1.1;AES256\n0"]
)
def test_tab_runs_no_script_and_shows_no_error(project, text):
    project.write("inventory/1", "box")
    project.write("inventory/2", text, executable=True)
    project.write("ansible.cfg", "[defaults]\nvault_password_file = ask")
    project.write("ask", "#!/bin/sh\ntouch ran; echo x", executable=True)
    assert offered("hosts b") == ["box"]
    assert not os.path.exists("ran")

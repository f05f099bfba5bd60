"""Follows the guide from top to bottom: each play is saved, and each command is run."""

import re
import shlex
import sys

import pytest
import yaml
from markdown_it import MarkdownIt

from sparkctl import api
from tests.experiments.test_compare import UNTIMED
from tests.rollout.test_managed import add
from tests.support.github import running_github
from tests.support.needs import CHECKOUT
from tests.support.packages import standin_wheel
from tests.support.standin import MARKED_FILES

PULL_REQUEST = "".join(
    f'--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-MARK = "stock"\n+MARK = "alpha"\n'
    for file in MARKED_FILES
)


@pytest.fixture
def box(lab, monkeypatch):
    index = lab.folder / "index"
    for version in ("0.29.0", "0.32.0"):
        standin_wheel(index, version)
    box = add(lab, vllm_python=sys.executable)
    box.variables["vllm_env"] |= {"HF_HUB_OFFLINE": "1"}
    lab.write_inventory()
    box.index = ["--no-index", f"--find-links {index}"]
    with running_github() as github:
        github.diff = PULL_REQUEST
        monkeypatch.setenv("GITHUB_API_URL", github.url)
        monkeypatch.setenv("no_proxy", "*")
        yield box


def follow(task, lab, box):
    """Gives what its commands printed."""
    guide = (CHECKOUT / "docs/guide.md").read_text("utf-8")
    section = guide.split(f"\n## {task}\n")[1].split("\n## ")[0]
    printed = ""
    for block in MarkdownIt().parse(section):
        if block.info == "yaml":
            (play,) = yaml.safe_load(block.content)
            lab.want(**play | {"packages": [*box.index, *play["packages"]], "checks": UNTIMED})
        for line in block.content.splitlines() if block.info == "sh" else ():
            command, *arguments = shlex.split(re.sub(r"\s#.*", "", line))
            assert command == "sparkctl"
            printed += lab.run(*arguments, expect=int("exits with 1" in line)).stdout
    return printed


@pytest.mark.slow
def test_each_task_ends_as_the_guide_says(lab, box):
    def serves():
        (host,) = api.status(lab.selection).hosts.values()
        return host.vllm_version, box.marks()

    follow("My first rollout", lab, box)
    assert serves() == ("0.29.0", {"stock"})
    follow("Upgrade vLLM", lab, box)
    assert serves() == ("0.32.0", {"stock"})
    assert '+MARK = "alpha"' in follow("Try a pull request", lab, box)
    assert serves() == ("0.32.0", {"alpha"})
    follow("Is it faster?", lab, box)
    assert "patchsets.pr-12345=off" in (lab.project / "table.md").read_text()
    follow("Find what broke", lab, box)
    assert api.load_run("bisect", lab.project).culprits == ["args.enable-prefix-caching"]
    assert serves() == ("0.32.0", {"alpha"})
    history, _, rollback = follow("Go back", lab, box).rpartition(": committed")
    assert "patchsets.pr-12345" in history
    assert "- patchsets.pr-12345" in rollback
    assert serves() == ("0.32.0", {"stock"})

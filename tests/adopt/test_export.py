"""A play, written as a recipe, comes back as the same play."""

import json
from pathlib import Path

import pytest
import yaml

from sparkctl.patching import DirectoryTree, compose, load_patchset
from tests.importer.bench import BIGGER_BLOCK, CACHE, STOCK, write_tree

PLAY = {
    "hosts": "all",
    "image": "example/vllm:1",
    "packages": ["extra>=1"],
    "model": "org/model",
    "args": {
        "host": "0.0.0.0",
        "port": 9000,
        "api-key": "{{ lookup('env', 'MY_KEY') }}",
        "speculative-config": '{"a": {"it\'s": "$HOME"}}',
        "chat-template": "templates/chat.jinja",
        "enforce-eager": True,
    },
    "files": ["templates/chat.jinja"],
    "env": {"ODD": 'a "b" `c` $d \\', "HF_TOKEN": "{{ lookup('env', 'HF_TOKEN') }}"},
    "patchsets": ["site"],
}
EDIT = {"file": CACHE, "find": "BLOCK = 16", "replace": "BLOCK = 32"}


@pytest.mark.usefixtures("bubblewrap")
def test_a_play_survives_the_round_trip(adopter, project, tmp_path_factory, monkeypatch):
    root = write_tree(tmp_path_factory.mktemp("install") / "site-packages", STOCK)
    manifest = {"name": "site", "version": "1.0.0", "summary": "Bigger blocks.", "edits": [EDIT]}
    project.write("patchsets/site/patchset.yaml", yaml.safe_dump(manifest))
    project.write("templates/chat.jinja", "{{ messages }}")
    project.write("playbooks/site.yml", yaml.safe_dump([PLAY], sort_keys=False))
    export = ["patchset", "export", "--format", "recipe", "--root", root, "-o", adopter.downloads]
    said = json.loads(adopter.run(*export, "--json"))
    assert said["command"] == "./run-recipe.sh site -e HF_TOKEN=... -e MY_KEY=..."

    monkeypatch.chdir(tmp_path_factory.mktemp("friend"))
    adopter.run("adopt", adopter.downloads / "recipes/site.yaml", "--root", root)
    assert yaml.safe_load(Path("playbooks/site.yml").read_text()) == [PLAY]
    assert Path("templates/chat.jinja").read_text() == "{{ messages }}"
    assert (
        compose([load_patchset(Path("patchsets/site"))], DirectoryTree(root)).files == BIGGER_BLOCK
    )


@pytest.mark.parametrize(
    "secret", [{"env": {"HF_TOKEN": "hunter2"}}, {"args": ["--api-key=hunter2"]}]
)
def test_a_secret_in_the_play_is_never_exported(adopter, project, secret):
    project.write("playbooks/site.yml", yaml.safe_dump([{"hosts": "all", "model": "m", **secret}]))
    assert "lookup" in adopter.run("patchset", "export", "--format", "recipe", expect=1)
    assert not Path("export").exists()


def test_only_an_earlier_export_is_replaced(adopter, project):
    project.write("playbooks/site.yml", "- {hosts: all, model: m}")
    for _ in range(2):
        adopter.run("patchset", "export", "--format", "recipe")
    project.write("export/notes.txt", "mine")
    assert "other files" in adopter.run("patchset", "export", "--format", "recipe", expect=2)

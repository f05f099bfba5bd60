"""A project, a tiny install and a folder of sources, driven through the command line."""

import json
import sys
import textwrap
from dataclasses import dataclass

import pytest

from sparkctl.cli.app import main
from sparkctl.patching import DirectoryTree, compose, load_patchset

DIST = "/usr/local/lib/python3.12/dist-packages"
CACHE = "vllm/v1/cache.py"
SAMPLER = "vllm/v1/sampler.py"
STOCK = {
    "vllm/__init__.py": "import a_library_that_only_hosts_have\n",
    "vllm/v1/__init__.py": "",
    CACHE: "import logging\n\nlogger = logging.getLogger(__name__)\nBLOCK = 16\n\n\n"
    "def blocks(tokens):\n    return tokens // BLOCK\n",
    SAMPLER: "TOP_K = 50\n\n\ndef sample(logits):\n    return max(logits)\n",
    "other/__init__.py": "LIMIT = 1\n",
    "vllm-0.29.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: vllm\nVersion: 0.29.0\n",
}
BIGGER_BLOCK = {CACHE: STOCK[CACHE].replace("BLOCK = 16", "BLOCK = 32").encode()}
SED = "sed -i 's/BLOCK = 16/BLOCK = 32/'"


def block_diff(old=f"a/{CACHE}", new=f"b/{CACHE}", was=16):
    return (
        f"--- {old}\n+++ {new}\n@@ -3,3 +3,3 @@\n"
        f" logger = logging.getLogger(__name__)\n-BLOCK = {was}\n+BLOCK = 32\n \n"
    )


def write_tree(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def read_tree(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in found
        if not {".sparkctl", "__pycache__"} & set(path.relative_to(folder).parts)
    }


def difference(before, after):
    return {p: after.get(p) for p in {*before, *after} if before.get(p) != after.get(p)}


@dataclass
class Result:
    code: int
    out: bytes
    text: str

    @property
    def json(self):
        return json.loads(self.out)


class Bench:
    def __init__(self, folder, monkeypatch, capture):
        self.folder = folder
        self.project = folder / "project"
        self.project.mkdir()
        self.root = write_tree(folder / "install/site-packages", STOCK)
        self.sources = folder / "downloads/fixes"
        self.patchset = self.project / "patchsets/fix"
        self._monkeypatch = monkeypatch
        self._capture = capture

    def source(self, name, text, **beside):
        write_tree(self.sources, {name: textwrap.dedent(text).lstrip("\n"), **beside})
        return self.sources / name

    def mod(self, script, files=None):
        self.source("mod/run.sh", f"#!/bin/bash\n{textwrap.dedent(script)}\n")
        return write_tree(self.sources / "mod", files or {})

    def run(self, *arguments):
        self._capture.readouterr()
        self._monkeypatch.setattr(sys, "argv", ["sparkctl", "patchset", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        out, err = self._capture.readouterr()
        return Result(end.value.code, out, (out + err).decode(errors="replace"))

    def import_(self, source, *arguments):
        before = read_tree(self.root)
        result = self.run("import", source, "--name", "fix", "--root", self.root, *arguments)
        assert read_tree(self.root) == before
        return result

    def imported(self, source, *arguments):
        """What the new patch set makes of the install."""
        result = self.import_(source, *arguments)
        assert result.code == 0, result.text
        self.said = result.text
        return self.composed()

    def refused(self, source, *arguments, code=1):
        result = self.import_(source, *arguments)
        assert result.code == code, result.text
        assert not (self.project / "patchsets").exists()
        return result.text

    def composed(self, root=None):
        release = compose([load_patchset(self.patchset)], DirectoryTree(root or self.root))
        assert release.outcomes[0].state == "applies", release.outcomes[0].detail
        return dict(release.files)

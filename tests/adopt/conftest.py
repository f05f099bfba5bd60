import json
import sys
import textwrap
from pathlib import Path

import pytest
import yaml

from sparkctl.cli.app import main
from tests.importer.conftest import bubblewrap  # noqa: F401
from tests.services.conftest import install, port  # noqa: F401
from tests.support.user_project import project  # noqa: F401


class Adopter:
    """`sparkctl adopt` in the current folder, on sources that lie in `downloads`."""

    def __init__(self, downloads, monkeypatch, capture):
        self.downloads = downloads
        self._monkeypatch, self._capture = monkeypatch, capture

    def source(self, name, text):
        path = self.downloads / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def run(self, *arguments, expect=0):
        self._capture.readouterr()
        self._monkeypatch.setattr(sys, "argv", ["sparkctl", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        out, err = self._capture.readouterr()
        assert end.value.code == expect, out + err
        return out + err * bool(expect)

    def play(self, text, *arguments):
        """The play for a source with this text. `result` is then what the command said."""
        source = self.source("recipes/mine.yaml", text)
        self.result = json.loads(self.run("adopt", source, "--json", *arguments))
        self.left_out = "\n".join(self.result["left_out"])
        [play] = yaml.safe_load(Path(self.result["playbook"]).read_text())
        return play

    def refusal(self, text, *arguments, expect):
        before = set(Path().rglob("*"))
        said = self.run("adopt", self.source("recipes/mine.yaml", text), *arguments, expect=expect)
        assert set(Path().rglob("*")) == before
        return said


@pytest.fixture
def adopter(project, tmp_path_factory, monkeypatch, capfd):  # noqa: F811
    return Adopter(tmp_path_factory.mktemp("downloads"), monkeypatch, capfd)

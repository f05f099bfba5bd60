"""The pages on the commands, the API and the reports stay true."""

import dataclasses
import inspect
import re
from typing import get_args
from xml.etree import ElementTree

import pytest
import typer.main

from sparkctl import api
from sparkctl.checks import Row, Verdict
from sparkctl.cli.app import app
from sparkctl.commands.status import Entry
from sparkctl.deploy.results import Outcome
from sparkctl.report.metrics import HELP
from tests.support.needs import CHECKOUT
from tests.support.standin import marking

DOCS = CHECKOUT / "docs"


def page(name):
    return (DOCS / name).read_text("utf-8")


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def test_every_command_is_listed_with_exactly_its_options():
    text = page("commands.md").partition("\n## JSON")[0]
    shared = text.partition("All of them take these:")[2].partition("| Option |")[0]
    for name, command in commands(typer.main.get_command(app)):
        rows = re.findall(rf"^\| `{name}(?: [^`]*)?` \|.*", text, re.MULTILINE)
        assert rows, name
        if rows[0] in text.partition("## Commands on the project")[0]:
            rows = [shared, *re.findall(rf"^(\| `--[^|]*)\|[^|]*`{name}`", text, re.MULTILINE)]
        listed = {"--json", *re.findall(r"`(--[a-z][a-z-]*)", "".join(rows))}
        options = [each.opts for each in command.params if each.opts[0].startswith("--")]
        hidden = {each.opts[0] for each in command.params if getattr(each, "hidden", False)}
        assert {opts[0] for opts in options} - hidden <= listed, name
        assert listed <= {spelling for opts in options for spelling in opts}, name


def test_every_key_outcome_and_metric_is_listed():
    shapes = (api.Report, api.HostReport, api.Event, api.Status, Entry, api.Failure)
    names = [field.name for shape in shapes for field in dataclasses.fields(shape)]
    names += [*Verdict.model_fields, *Row.model_fields, *get_args(Outcome)]
    assert [name for name in names if f"`{name}`" not in page("commands.md")] == []
    listed = re.findall(r"^\| `sparkctl_(\w+)`", page("reports.md"), re.MULTILINE)
    assert listed == list(HELP)


def test_every_function_is_listed_with_its_arguments():
    functions = {name: getattr(api, name) for name in api.__all__ if name.islower()}
    rows = re.findall(r"^\| `(\w+)\((\w+)\)` \|([^|]*)", page("api.md"), re.MULTILINE)
    assert {name: [first, *re.findall(r"\w+", more)] for name, first, more in rows} == {
        name: list(inspect.signature(function).parameters) for name, function in functions.items()
    }


def leads_somewhere(path, anchor):
    if not anchor or not path.exists():
        return path.exists()
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_links_lead_to_pages_and_headings():
    pages = [*CHECKOUT.glob("*.md"), *DOCS.glob("*.md"), *CHECKOUT.glob("patchsets/*/*.md")]
    broken = [
        f"{path.name}: {target}#{anchor}"
        for path in pages
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", path.read_text("utf-8"))
        if not leads_somewhere(path.parent / (target or path.name), anchor)
    ]
    assert broken == []


@pytest.mark.slow
def test_the_examples_of_the_api_run(lab, monkeypatch, capsys):
    box = lab.add()
    lab.want(marking("alpha"))
    monkeypatch.chdir(lab.project)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page("api.md"), re.DOTALL)), {})
    printed = capsys.readouterr().out
    assert printed.startswith("box1 would-change 3 files to change\n")
    for line in ("box1 committed", "box1 files pass {}", "there is no playbook missing.yml"):
        assert line in printed.splitlines()
    assert printed.endswith(" healthy\nrollback OK\nrollout OK\nverify OK\nrollout OK\nplan OK\n")
    assert "Rollout changed 1 host" in (lab.project / "rollout.html").read_text("utf-8")
    assert box.marks() == {"stock"}


def test_the_picture_is_small_and_stands_alone():
    svg = page("rollback.svg")
    text = " ".join(ElementTree.fromstring(svg).itertext())
    assert "the cache lost hits" in text
    assert len(svg) < 10_000
    assert not re.search(r"href|url\(|@import|<script", svg)
    assert not re.search(r"\s/\w|\w@\w", text), "it has an absolute path or an account"

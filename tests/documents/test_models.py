from typing import Literal

import pydantic
import pytest

from sparkctl.documents import Document, Environment, load
from sparkctl.documents.spelling import one_typo_apart
from sparkctl.errors import BadInput


class Entry(Document):
    name: str
    confirm: bool = True

    @pydantic.field_validator("name")
    @classmethod
    def _lower_case(cls, name):
        if not name.islower():
            raise ValueError("a name is in lower case")
        return name


class Play(Document):
    hosts: str
    version: str = ""
    timeout: int = 0
    on_failure: Literal["rollback", "halt"] = "rollback"
    entries: tuple[str | Entry, ...] = ()
    env: Environment = pydantic.Field(default_factory=dict)


@pytest.fixture
def plays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text):
        (tmp_path / "site.yml").write_text(text)
        return load((tmp_path / "site.yml").relative_to(tmp_path), list[Play])

    return read


@pytest.mark.parametrize(
    "value", ["8", "0.10", "true", "yes", "Off", "010", "0x1F", "1_0", "12:30"]
)
def test_an_env_value_is_the_text_that_was_typed(plays, value):
    first, second = plays(
        f"- {{hosts: a, env: &env {{A: &v {value}, B: '{value}', C: *v}}}}\n"
        "- {hosts: b, env: {<<: *env}}"
    )
    assert first.env == second.env == {"A": value, "B": value, "C": value}


@pytest.mark.parametrize("no", ["false", "no", '"false"', "'No'"])
def test_quoted_numbers_and_booleans_are_read_as_such(plays, no):
    [play] = plays(f"- {{hosts: a, timeout: '30', entries: [{{name: x, confirm: {no}}}], env: }}")
    assert (play.timeout, play.entries[0].confirm, play.env) == (30, False, {})


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (
            "version: 1.10",
            'site.yml:2: version: YAML reads 1.10 as the number 1.1\nPut it in quotes: "1.10".',
        ),
        ("timeuot: 3", "site.yml:2: unknown key 'timeuot'\nDid you mean 'timeout'?"),
        ("tasks: []", "site.yml:2: unknown key 'tasks'\nThe keys here are hosts, version, "),
        ("timeout: soon", "site.yml:2: timeout: should be a whole number"),
        ("on_failure: hlat", "site.yml:2: on_failure: should be 'rollback' or 'halt'\nDid you"),
        ("entries: x", "site.yml:2: entries: should be a list"),
        (
            "entries:\n  - a\n  - nmae: b",
            "site.yml:4: entries[1]: unknown key 'nmae'\nDid you mean 'name'?",
        ),
        ("entries:\n  - confirm: no", "site.yml:3: entries[0]: the key 'name' is missing"),
        ("entries:\n  - name: X", "site.yml:3: entries[0].name: a name is in lower case"),
        ("env:\n    A:", "site.yml:3: env.A: should be text, but is empty"),
    ],
)
def test_a_mismatch_names_file_line_and_fix(plays, rest, message):
    with pytest.raises(BadInput) as caught:
        plays(f"- hosts: a\n  {rest}\n")
    assert str(caught.value).startswith(message)


def test_an_empty_file_is_called_empty(plays):
    with pytest.raises(BadInput, match="the file is empty"):
        plays("# nothing yet\n")


def test_one_typo_apart():
    assert all(one_typo_apart(word, "rank") for word in ("rnak", "ran", "ranks", "tank", "rak"))
    assert not any(one_typo_apart(word, "rank") for word in ("ra", "knar", "ranked", "tanks", ""))

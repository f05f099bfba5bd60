"""Releases made from the keys of two others, and the keys that a failure points at."""

from itertools import combinations

import pytest

from sparkctl.errors import BadInput
from sparkctl.patching import find_patchset
from sparkctl.project.selection import Selection, planned_units
from sparkctl.release.mixing import changes, mixed
from sparkctl.release.suspects import suspects_of
from sparkctl.release.variations import parse_variation
from tests.support import standin
from tests.support.standin import CACHE, CRASH, GARBAGE

OLD = {
    "model": "org/old",
    "packages": ["vllm==0.29.0", "extra"],
    "args": {"max-num-seqs": 4, "enforce-eager": True},
    "env": {"A": "1"},
    "patchsets": ["no-cache"],
}
NEW = {
    "model": "org/new",
    "packages": ["vllm==0.32.0"],
    "args": {"max-num-seqs": 8, "enforce-eager": True, "port": 9000},
    "env": {"B": "2"},
    "patchsets": ["crash", "no-cache", "garbage"],
    "files": ["a.jinja"],
}


@pytest.fixture
def read(lab):
    """A play's unit, on a host whose server sparkctl runs."""
    lab.write("inventory/hosts.yml", {"all": {"hosts": {"box": {"ansible_connection": "local"}}}})
    lab.write("a.jinja", "a")
    for patchset in (CACHE, CRASH, GARBAGE):
        standin.write_patchset(lab.project, patchset)

    def unit_of(play):
        lab.write("playbooks/site.yml", [{"hosts": "all", **play}])
        return planned_units(Selection(project=lab.project))[0]

    return unit_of


def test_a_mixture_differs_in_just_the_keys_that_were_taken(read):
    old, new = read(OLD).spec, read(NEW).spec
    keys = [*changes(old, new)]
    assert len(keys) == 10
    for taken in (some for size in (1, 2, 9, 10) for some in combinations(keys, size)):
        between = mixed(old, new, taken)
        assert {*changes(old, between)} == {*taken}
        assert {*changes(between, new)} == {*keys} - {*taken}
    whole = mixed(old, new, keys)
    assert (whole.patches, whole.launches) == (new.patches, new.launches)


def test_a_mixture_is_asked_at_its_own_address(read):
    old, new = (
        read(OLD | {"args": {"host": host, "port": port}}).spec
        for host, port in (("::1", 9000), ("127.0.0.2", 9001))
    )
    urls = [mixed(old, new, [key]).launches["box"].url for key in ("args.host", "args.port")]
    assert urls == ["http://127.0.0.2:9000", "http://[::1]:9001"]


@pytest.mark.parametrize("args", [OLD["args"], ["--max_num_seqs=4", "--enforce-eager"]])
@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("args.max_num_seqs=8, 16,", ["8", "16", None]),
        ("args.enable-lora=true", ["true"]),
        ('args.speculative-config={"a": 1, "b": [2, 3]},{}', ['{"a": 1, "b": [2, 3]}', "{}"]),
        (r"env.A=0\,1,", ["0,1", None]),
        ("packages.vLLM=0.32.0,>=0.30", ["vllm==0.32.0", "vllm>=0.30"]),
        ("packages.vllm=v0.30.0", ["vllm==v0.30.0"]),
        ("packages.my_own=my_own==2", ["my_own==2"]),
        ("patchsets.no-cache=off", [None]),
        ("image=vllm/vllm-openai:v0.36.0", ["vllm/vllm-openai:v0.36.0"]),
        ("model=org/other", ["org/other"]),
    ],
)
def test_a_value_of_vary_means_what_it_does_in_the_playbook_written_for_it(
    lab, read, args, text, values
):
    play = OLD | {"args": args}
    unit = read(play)
    for setting, value in zip(parse_variation(text), values, strict=True):
        varied = setting.applied_to(unit.spec, unit.ranks, lab.project)
        assert {k: it.after for k, it in changes(unit.spec, varied).items()} == {setting.key: value}
        assert not changes(varied, read(setting.in_play(play, lab.project)).spec)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("packages.extra=latest", "names latest"),
        ("packages.extra=git+https://example.invalid/extra", "names git"),
        ("packages.extra=extra @ https://me:hunter2@example.invalid/e.whl", "is a secret"),
        ("patchsets.no-cahce=off", "no-cahce"),
        ("files./elsewhere/a.jinja=a.jinja", "not a path inside"),
        ("files.x/../../a.jinja=a.jinja", "not a path inside"),
    ],
)
def test_a_value_that_would_do_something_else_is_refused(lab, read, text, told):
    unit = read(OLD)
    with pytest.raises(BadInput, match=told):
        parse_variation(text)[0].applied_to(unit.spec, unit.ranks, lab.project)


def traceback(*frames, process="EngineCore", error="AttributeError: no such thing"):
    lines = ["EngineCore failed to start.", "Traceback (most recent call last):"]
    for patchset, side in frames:
        (edit,) = patchset["edits"]
        lines += [f'  File "/venv/{edit["file"]}", line 7, in f', edit[side].rstrip(), "    ^^^"]
    return [f"({process} pid=1) ERROR 01-01 00:00:00 [core.py:1] {it}" for it in (*lines, error)]


@pytest.mark.parametrize(
    ("message", "log", "expected"),
    [
        ("", traceback((GARBAGE, "replace"), (CRASH, "replace")), ["patchsets.crash"]),
        ("", traceback((CRASH, "replace"), (GARBAGE, "find")), ["patchsets.crash"]),
        ("", traceback((CRASH, "find")), []),
        ("", traceback((CACHE, "replace")), []),  # it was there before
        ("", traceback((GARBAGE, "replace"), error="OSError: survived")[1:] + traceback(), []),
        ("logs: garbage: no line of this start matches 'x'", [], ["patchsets.garbage"]),
        ("unrecognized arguments: --max-num-seqs 8", [], ["args.max-num-seqs"]),
        ("ValueError: max_num_seqs must be less than 2", [], ["args.max-num-seqs"]),
        ("OSError: the port is closed, said B2", [], []),
        ("ModuleNotFoundError: No module named 'extra.ops'", [], ["packages.extra"]),
    ],
)
def test_suspects(lab, read, message, log, expected):
    changed = changes(read(OLD).spec, read(NEW).spec)
    patchsets = [find_patchset(name, lab.project) for name in NEW["patchsets"]]
    assert [each.key for each in suspects_of(message, log, changed, patchsets)] == expected

"""Servers that sparkctl runs itself, from a play."""

import json
import shutil
import stat
import sys

import pytest

from sparkctl import api
from sparkctl.project.arguments import parse_arguments
from sparkctl.sandbox import processes
from tests.support import standin
from tests.support.lab import wait_for
from tests.support.packages import make_wheel, standin_wheel
from tests.support.standin import CRASH, marking

ALPHA = marking("alpha")
KEY = "{{ lookup('env', 'LAB_KEY') }}"


@pytest.fixture
def box(lab):
    return add(lab)


def add(lab, address=None, **variables):
    env = processes.mark(lab.folder) | ({"VLLM_HOST_IP": address} if address else {})
    box = lab.add(vllm_boot=False, vllm_env=env, **variables)
    del box.variables["vllm_service"]
    lab.write_inventory()
    return box


def only(report):
    (host,) = report.hosts.values()
    return host


def refusal(lab, *patchsets, **play):
    lab.want(*patchsets, **play)
    report = api.rollout(lab.selection)
    assert (report.exit_code, only(report).outcome) == (1, "refused")
    return only(report).problems[0].message


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ({"max_model_len": 8, "enforce-eager": True}, "--max-model-len|8|--enforce-eager"),
        (
            {"enable-prefix-caching": False, "disable-log-stats": False},
            "--no-enable-prefix-caching",
        ),
        ({"served-model-name": ["a", "b c"]}, "--served-model-name|a|b c"),
        ({"speculative-config": {"method": "mtp"}}, '--speculative-config|{"method": "mtp"}'),
        (["--seed", -1, "-tp=2", "--max-num-seqs 4"], "--seed|-1|-tp=2|--max-num-seqs|4"),
        (['--hf-overrides {"a": 1}'], '--hf-overrides|{"a": 1}'),
        (
            "--dtype half --chat-template '$(x) {{ y }}'",
            "--dtype|half|--chat-template|$(x) {{ y }}",
        ),
    ],
)
def test_arguments_are_read_as_people_write_them(written, words):
    assert "|".join(word for each in parse_arguments(written).values() for word in each) == words


@pytest.mark.parametrize(
    ("play", "told"),
    [
        ({}, "no `model`"),
        ({"model": "m", "files": ["missing.jinja"]}, "missing.jinja: No such file"),
        ({"model": "m", "files": ["../outside"]}, "inside the project"),
        ({"model": "m", "packages": ["vllm 0.36"]}, "no requirement"),
        ({"model": "m", "packages": ["a-1-py3-none-any.whl"]}, "No such file"),
        ({"model": "m", "args": {"port": "http"}}, "no port"),
        ({"model": "m", "args": ["other"]}, "follows no flag"),
        ({"model": "m", "mounts": ["/a:/b"]}, "needs an `image`"),
    ],
)
def test_a_bad_play_is_bad_input(lab, box, play, told):
    lab.want(**play)
    with pytest.raises(api.BadInput, match=told):
        api.plan(lab.selection)


@pytest.mark.parametrize("play", [{"image": "vllm"}, {"packages": ["six"]}, {"env": {"A": KEY}}])
def test_what_a_users_service_cant_take_is_refused_by_name(lab, play):
    lab.add()
    lab.want(**play)
    with pytest.raises(api.BadInput, match=f"{next(iter(play))}.*vllm_service"):
        api.plan(lab.selection)


def test_a_flag_changes_and_a_bad_one_is_refused_without_a_stop(lab, box):
    lab.want(ALPHA, model="m", args={"max-model-len": 4096}, env={"LD_BIND_NOW": 1})
    first = only(api.rollout(lab.selection))
    assert "host: 0.0.0.0" in first.warnings[0]
    assert box.argv()[-7:] == [
        "m",
        "--port",
        str(box.port),
        "--host",
        "127.0.0.1",
        "--max-model-len",
        "4096",
    ]
    cache = box.environment()["VLLM_CACHE_ROOT"]
    assert (box.environment()["LD_BIND_NOW"], box.marks()) == ("1", {"alpha"})
    assert only(api.rollout(lab.selection)).outcome == "unchanged"

    lab.want(ALPHA, model="m", args={"max-model-len": 8192}, env={"LD_BIND_NOW": 1})
    assert "args.max-model-len: 4096 -> 8192" in lab.run("plan").stdout
    second = only(api.rollout(lab.selection))
    assert (second.changes, second.warnings) == (["args.max-model-len"], [])
    assert (second.release != first.release, box.environment()["VLLM_CACHE_ROOT"]) == (True, cache)

    pid = box.pid()
    assert "--max-nun-seqs" in refusal(lab, ALPHA, model="m", args={"max-nun-seqs": 4})
    assert "1 or more" in refusal(lab, ALPHA, model="m", args={"block-size": 0})
    assert "not on this host" in refusal(lab, ALPHA, model="/no/such/model")
    assert box.pid() == pid
    assert (api.rollback(lab.selection).exit_code, box.argv()[-1]) == (0, "4096")
    assert (api.rollback(lab.selection, to="stock").exit_code, box.marks()) == (0, {"stock"})


def test_a_patch_may_add_the_flag_that_comes_with_it(lab, box):
    line = '    parser.add_argument("--reasoning-parser")\n'
    patch = standin.edit(
        "flag", "vllm/entrypoints/cli/serve.py", line, line + line.replace("reasoning", "own")
    )
    lab.serve(patch, model="m", args={"own-parser": "x"})
    assert box.argv()[-2:] == ["--own-parser", "x"]


def test_files_are_where_the_server_starts_and_go_back_with_their_release(lab, box):
    template = lab.project / "templates/chat.jinja"
    template.parent.mkdir()
    for text in ("old", "new"):
        template.write_text(text)
        lab.serve(model="m", files=["templates"])
        assert box.cwd().joinpath("templates/chat.jinja").read_text() == text
    shutil.rmtree(template.parent)
    assert only(api.rollback(lab.selection)).changes == ["files.templates/chat.jinja"]
    assert box.cwd().joinpath("templates/chat.jinja").read_text() == "old"


@pytest.mark.slow
def test_a_secret_is_kept_only_for_the_host_and_a_rollback_revives_none(lab, box, monkeypatch):
    monkeypatch.setenv("LAB_KEY", "first-sesame")
    lab.serve(model="m", args={"api-key": KEY})
    lab.serve(ALPHA, model="m", args={"api-key": KEY})
    release = only(api.plan(lab.selection)).release

    monkeypatch.setenv("LAB_KEY", "")
    assert "args.api-key is empty" in refusal(lab, ALPHA, model="m", args={"api-key": KEY})
    monkeypatch.setenv("LAB_KEY", "second-sesame")
    lab.want(ALPHA, CRASH, model="m", args={"api-key": KEY})
    assert (api.rollout(lab.selection).exit_code, box.argv()[-1]) == (1, "first-sesame")
    lab.want(ALPHA, model="m", args={"api-key": KEY})
    rotated = only(api.rollout(lab.selection))
    assert (rotated.changes, rotated.release) == (["args.api-key"], release)
    assert api.rollback(lab.selection).exit_code == 0
    assert (box.argv()[-1], box.marks()) == ("second-sesame", {"stock"})

    assert "sesame" not in lab.run("history", "--json").stdout
    files = [*lab.project.rglob("*"), *box.state_folder.rglob("*")]
    holders = [path for path in files if path.is_file() and b"sesame" in path.read_bytes()]
    assert {path.parent.name for path in holders} <= {"launches", "logs"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in holders} == {0o600}


def test_a_rollback_that_lacks_todays_secret_keeps_the_one_that_runs(lab, box, monkeypatch):
    for key, patchsets in [("first-sesame", ()), ("second-sesame", (ALPHA,))]:
        monkeypatch.setenv("LAB_KEY", key)
        lab.serve(*patchsets, model="m", args={"api-key": KEY})
    monkeypatch.delenv("LAB_KEY")
    lab.run("rollback")
    assert (box.argv()[-1], box.marks()) == ("second-sesame", {"stock"})


def test_a_setting_with_a_password_in_it_is_rolled_back_but_for_the_password(lab, box):
    lab.serve(model="m", env={"STORE": "redis://me:first-sesame@old"})
    lab.serve(model="m", env={"STORE": "redis://me:second-sesame@new", "NEW": "s3://me:sesame@it"})
    lab.run("rollback")
    now = box.environment()
    assert (now["STORE"], now.get("NEW")) == ("redis://me:second-sesame@old", None)


@pytest.mark.slow
def test_an_upgrade_is_built_beside_pinned_undone_and_gone_back_from(lab):
    box, index = add(lab, vllm_python=sys.executable), lab.folder / "index"
    play = {"model": "m", "packages": ["--no-index", f"--find-links {index}", "vllm"]}
    standin_wheel(index, "0.29.0")
    lab.want(ALPHA, **play)
    assert (only(api.plan(lab.selection)).outcome, (box.folder / "state").exists()) == (
        "would-change",
        False,
    )
    lab.serve(ALPHA, **play)
    standin_wheel(index, "0.30.0", edit=("if envs.CRASH:", "if True:"))
    assert only(api.rollout(lab.selection)).outcome == "unchanged"
    broken = api.rollout(lab.selection, upgrade=True)
    assert (only(broken).outcome, only(broken).vllm_version, box.marks()) == (
        "rolled-back",
        "0.29.0",
        {"alpha"},
    )

    pid = box.pid()
    assert "can't be installed" in refusal(
        lab, ALPHA, model="m", packages=["--no-index", "vllm==9"]
    )
    assert box.pid() == pid
    wheel = standin_wheel(lab.project / "wheels", "0.31.0")
    extra = make_wheel(lab.project / "wheels", "extra", "1", {"extra.py": ""})
    lab.serve(
        ALPHA, model="m", packages=["--no-index", f"wheels/{wheel.name}", f"wheels/{extra.name}"]
    )
    assert (api.status(lab.selection).found["box1"].vllm_version, box.marks()) == (
        "0.31.0",
        {"alpha"},
    )
    assert len([*box.state_folder.glob("venvs/*")]) == 2

    shutil.rmtree(index)
    assert (only(api.rollback(lab.selection)).release, box.marks()) == (
        only(broken).before,
        {"alpha"},
    )
    assert api.stop(lab.selection, remove=True).exit_code == 0
    assert (box.loaded(), [*box.state_folder.glob("venvs/*")]) == (None, [])
    assert "removed" in only(api.start(lab.selection)).problems[0].message


def test_stop_frees_the_host_until_start(lab, box):
    lab.serve(ALPHA, model="m")
    assert (lab.run("stop", "--json").outcomes, box.loaded()) == (["stopped"], None)
    assert "until `sparkctl start`" in lab.run("status").stdout
    (lab.project / "playbooks/site.yml").unlink()
    assert (lab.run("start", "--json").outcomes, box.marks()) == (["started"], {"alpha"})


def test_a_failed_first_release_leaves_nothing_running(lab, box):
    tree = box.tree()
    lab.want(ALPHA, CRASH, model="m")
    assert (api.rollout(lab.selection).exit_code, box.loaded(), box.tree()) == (1, None, tree)


def test_a_first_release_is_reverted_to_nothing_when_the_next_host_fails(lab, box):
    add(lab)
    tree = box.tree()
    lab.want(ALPHA, model="m", before_stop='[ "$SPARKCTL_HOST" = box1 ]')
    assert (api.rollout(lab.selection).exit_code, box.loaded(), box.tree()) == (1, None, tree)
    lab.serve(ALPHA, model="m")
    assert box.marks() == {"alpha"}


def test_ranks_get_their_arguments_from_the_inventory_and_show_one_release(lab):
    head, _ = (
        add(lab, vllm_cluster="pair", vllm_rank=n, address=f"127.0.0.{n + 1}") for n in (0, 1)
    )
    lab.want(ALPHA, model="m")
    report = api.rollout(lab.selection)
    assert (report.exit_code, len({host.release for host in report.hosts.values()})) == (0, 1)
    assert head.argv()[-6:] == ["--nnodes", "2", "--node-rank", "0", "--master-addr", "127.0.0.1"]
    assert {"args.headless", "env.VLLM_HOST_IP"} <= {*report.hosts["box2"].changes}


def test_two_servers_share_an_install_only_while_neither_patches_it(lab, box):
    shared = {name: box.variables[name] for name in ("vllm_python", "sparkctl_state_dir")}
    other = add(lab, **shared)
    lab.serve(model="m")
    pids = box.pid(), other.pid()
    lab.want(ALPHA, model="m")
    told = json.loads(lab.run("rollout", "--hosts", "box2", "--json", expect=1).stdout)
    assert "box2 and box1 are served from one install" in str(told["hosts"]["box2"]["problems"])
    assert (box.pid(), other.pid()) == pids

    other.name, other.variables["vllm_url"] = "third", box.variables["vllm_url"]
    lab.write_inventory()
    lab.want(model="other")
    assert "has the port of box1" in lab.run("rollout", "--hosts", "third", expect=1).stdout
    assert wait_for(box.loaded)["pid"] == pids[0]

"""A server that was started by hand, on this machine."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from sparkctl.agent import procfs
from sparkctl.sandbox import processes
from tests.support import standin
from tests.support.lab import HEALTH_AND_LOGS, snapshot, wait_for

ENV = {"VLLM_OWN": "1", "MY_OWN": "it's {{ odd }} $HOME", "PYTORCH_ODD": "a:b", "A_PROMPT": "x"}


class ByHand:
    def __init__(self, lab, name="box"):
        self.lab, self.port = lab, standin.free_port()
        self.install = standin.install(lab.folder / name)
        self.cwd = lab.folder / name / "somewhere"
        self.cwd.mkdir()
        self.connection = {
            "ansible_connection": "local",
            "ansible_python_interpreter": sys.executable,
            "sparkctl_state_dir": str(lab.folder / "state"),
            "vllm_cache_root": str(lab.folder / "cache"),
            "vllm_boot": False,
        }
        self.process = None

    def start(self, *flags, model="org/model", env=None):
        host = [] if "--config" in flags else ["--host", "127.0.0.1"]
        words = [model, *host, "--port", str(self.port), *flags]
        self.process = subprocess.Popen(
            [self.install.python, "-m", "vllm", "serve", *words],
            cwd=self.cwd,
            env=os.environ | processes.mark(self.lab.folder) | {"TMUX": "gone"} | (env or {}),
            stdout=subprocess.DEVNULL,
            preexec_fn=os.setpgrp,
        )
        wait_for(lambda: "--headless" in flags or standin.loaded(self.port) or self.process.poll())
        assert self.process.poll() is None

    def adopt(self, *more, expect=0):
        given = ["--hosts", "box,", "-e", json.dumps(self.connection)]
        return self.lab.run("adopt", *given, f"--set=port={self.port}", *more, expect=expect)

    def play(self):
        return yaml.safe_load((self.lab.project / "playbooks/site.yml").read_text())[0]

    def want(self, *patchsets):
        for patchset in patchsets:
            standin.write_patchset(self.lab.project, patchset)
        play = self.play() | {"patchsets": [each["name"] for each in patchsets]}
        self.lab.write("playbooks/site.yml", [play | {"checks": HEALTH_AND_LOGS}])

    def server(self):
        return procfs.find(wait_for(lambda: standin.loaded(self.port))["pid"])

    def arguments(self):
        argv = self.server().argv()
        return argv[argv.index("serve") + 1 :]

    def edit(self, patchset, backup):
        for edit in patchset["edits"]:
            path = self.install.site_packages / edit["file"]
            if backup and not Path(f"{path}.orig").exists():
                Path(f"{path}.orig").write_bytes(path.read_bytes())
            path.write_text(path.read_text().replace(edit["find"], edit["replace"]))


@pytest.fixture
def by_hand(lab):
    made = ByHand(lab)
    yield made
    if made.process:
        with suppress(ProcessLookupError):
            os.killpg(made.process.pid, signal.SIGKILL)
        made.process.wait()


def test_adopt_a_bad_patch_and_a_good_one_keep_the_arguments_and_variables(by_hand, lab):
    (by_hand.cwd / "templates").mkdir()
    (by_hand.cwd / "templates/chat.jinja").write_text("{{ messages }}")
    by_hand.start("--max-model-len=512", "--load-format", "templates/chat.jinja", env=ENV)
    first, arguments = by_hand.server(), by_hand.arguments()

    lab.run("init")
    by_hand.adopt()
    assert ENV.items() <= by_hand.play()["env"].items()
    assert not {"TMUX", "HOME", "PWD"} & by_hand.play()["env"].keys()
    assert lab.run("plan", "--json").outcomes == ["unchanged"]
    assert by_hand.server() == first
    report = json.loads(lab.run("doctor", "--json").stdout)["hosts"]["box"]
    assert {"check": "api", "state": "ok"}.items() <= report["checks"][-1].items()

    for patchset, code, outcome in [
        (standin.CRASH, 1, "rolled-back"),
        (standin.HARMLESS, 0, "committed"),
    ]:
        by_hand.want(patchset)
        assert lab.run("rollout", "--json", expect=code).outcomes == [outcome]
        assert by_hand.arguments() == arguments
        assert ENV.items() <= by_hand.server().environment().items()
    template = Path(by_hand.server().link("cwd"), "templates/chat.jinja")
    assert template.read_text() == "{{ messages }}"
    assert not first.is_alive()


def test_secrets_stay_on_the_host_and_an_unset_one_opens_nothing(by_hand, lab, monkeypatch):
    by_hand.start("--api-key", "swordfish", env={"HF_TOKEN": "hunter2"})
    said = by_hand.adopt().stdout
    written = "".join(path.read_text() for path in lab.project.rglob("*") if path.is_file())
    assert not {"swordfish", "hunter2"} & {*(said + written).replace('"', " ").split()}
    assert "HF_TOKEN=... " in said
    assert "is empty" in lab.run("rollout", expect=1).stdout
    monkeypatch.setenv("VLLM_API_KEY", "swordfish")
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    assert lab.run("plan", "--json").outcomes == ["unchanged"]


def test_a_config_file_keeps_its_address_and_its_secret(by_hand, lab):
    flag = '    parser.add_argument("--ssl-certfile")\n'
    both = flag + flag.replace("ssl-certfile", "config")
    by_hand.edit(standin.edit("c", "vllm/entrypoints/cli/serve.py", flag, both), backup=True)
    (by_hand.cwd / "c.yaml").write_text("host: 127.0.0.1\napi_key:\n  - swordfish\n")
    by_hand.start("--config", "c.yaml")
    assert "VLLM_API_KEY=..." in by_hand.adopt().stdout
    config = str(by_hand.cwd / "c.yaml")
    assert by_hand.play()["args"] == {"host": "127.0.0.1", "port": by_hand.port, "config": config}
    assert not any(b"swordfish" in it.read_bytes() for it in lab.project.rglob("*") if it.is_file())


def test_what_was_patched_by_hand_becomes_a_patch_set_that_can_be_taken_out(by_hand, lab):
    stock = snapshot(by_hand.install.site_packages)
    by_hand.edit(standin.marking("mine"), backup=True)
    (by_hand.install.site_packages / "vllm/added.py").write_text("ADDED = 1\n")
    by_hand.start()
    by_hand.adopt()
    assert by_hand.play()["patchsets"] == ["adopted-box"]
    assert lab.run("plan", "--json").outcomes == ["unchanged"]
    by_hand.want()
    lab.run("rollout", "--yes")
    now = snapshot(by_hand.install.site_packages)
    assert {path: it for path, it in now.items() if not path.endswith(".orig")} == stock
    lab.run("rollback")
    assert set(standin.loaded(by_hand.port)["marks"]) == {"mine"}


def test_an_edit_without_an_original_is_named_and_stays(by_hand, lab):
    by_hand.install = standin.install(lab.folder / "nightly", "0.29.1.dev5")
    by_hand.edit(standin.marking("mine"), backup=False)
    by_hand.start()
    assert "nowhere to be had" in by_hand.adopt().stdout
    assert "patchsets" not in by_hand.play()


def test_a_model_in_the_servers_folder_keeps_its_name(by_hand):
    (by_hand.cwd / "weights").mkdir()
    by_hand.start(model="weights")
    by_hand.adopt()
    assert by_hand.play()["model"] == str(by_hand.cwd / "weights")
    assert by_hand.play()["args"]["served-model-name"] == "weights"


def test_an_inventory_that_names_the_host_is_left_as_it_is(by_hand, lab):
    by_hand.start()
    url = {"vllm_url": f"http://127.0.0.1:{by_hand.port}"}
    service = {"vllm_service": {"kind": "process", "command": "old line"}}
    lab.write(
        "inventory/hosts.yml", {"all": {"hosts": {"box": by_hand.connection | url | service}}}
    )
    before = snapshot(lab.project / "inventory")
    lab.run("adopt")
    assert snapshot(lab.project / "inventory") == before
    assert lab.run("plan", "--json").outcomes == ["unchanged"]


def test_a_refusal_leaves_the_project_as_it_was(by_hand, lab):
    lab.run("init")
    before = snapshot(lab.project)
    assert "no vLLM server runs on port" in by_hand.adopt(expect=1).stderr
    by_hand.start()
    (lab.folder / "state").write_text("a file in the way")
    by_hand.adopt(expect=1)
    assert snapshot(lab.project) == before


def test_a_second_server_does_not_take_the_place_of_the_first(by_hand, lab):
    second = ByHand(lab, "second")
    by_hand.start()
    by_hand.adopt()
    second.start()
    before = snapshot(lab.project)
    assert "stands for the server at" in second.adopt("--name=second", expect=1).stderr
    assert snapshot(lab.project) == before
    lab.write("inventory/more.yml", {"all": {"hosts": {"twin": second.connection}}})
    lab.run("adopt", "--hosts=twin", "--name=second", f"--set=port={second.port}")
    assert [lab.run("plan", it, "--json").outcomes for it in ("site", "second")] == [
        ["unchanged"]
    ] * 2


def test_the_ranks_of_a_pair_become_a_cluster_with_one_play(by_hand, lab):
    worker, hosts = ByHand(lab, "worker"), {}
    for rank, (name, server) in enumerate({"head": by_hand, "worker": worker}.items()):
        flags = f"--nnodes 2 --node-rank {rank} --master-addr 127.0.0.1" + " --headless" * rank
        server.start(*flags.split(), env={"NCCL_SOCKET_IFNAME": f"link{rank}", "VLLM_ALL": "1"})
        own = {"vllm_url": f"http://127.0.0.1:{server.port}"}
        hosts[name] = server.connection | own | {"sparkctl_state_dir": str(lab.folder / f"{rank}")}
    lab.write("inventory/hosts.yml", {"all": {"hosts": hosts}})
    assert "Name them all" in lab.run("adopt", "--hosts", "head", expect=1).stderr
    lab.run("adopt")
    play = by_hand.play()
    assert (play["hosts"], play["env"]["VLLM_ALL"]) == ("head,worker", "1")
    assert play["args"] == {"host": "127.0.0.1", "port": by_hand.port}
    variables = yaml.safe_load((lab.project / "playbooks/host_vars/worker.yml").read_text())
    assert (variables["vllm_cluster"], variables["vllm_rank"]) == ("head", 1)
    assert variables["vllm_env"] == {"NCCL_SOCKET_IFNAME": "link1"}
    assert lab.run("plan", "--json").outcomes == ["unchanged"] * 2


def test_a_headless_engine_is_not_made_a_server(by_hand):
    by_hand.start("--headless")
    assert "headless engine" in by_hand.adopt(expect=1).stderr


def test_a_server_that_imports_a_checkout_is_refused(by_hand):
    checkout = standin.build_site_packages(by_hand.cwd / "checkout")
    by_hand.start(env={"PYTHONPATH": "checkout"})
    assert f"imports vLLM from {checkout}" in by_hand.adopt(expect=1).stderr

"""Servers that were started without sparkctl: in containers, and by a unit.

    ./scripts/test benchmarks/adopt_in_guest.py

Each is adopted while it serves, and then gets a release.
"""

import json

import pytest
import yaml

from tests.guest.deployment import QUICK_CHECKS, Deployment
from tests.guest.docker_deployments import SITE
from tests.support import standin
from tests.support.guest import BASE_IMAGE

pytestmark = [pytest.mark.guest, pytest.mark.timeout(5400)]

TOKEN = "hf_Nobody1MayEverSeeThis"


class Unknown(Deployment):
    """Its project is empty until `adopt` fills it."""

    def install(self):
        self.start_by_hand()
        return {}

    def remove(self):
        self.guest.run(f"docker rm --force {self.name}", check=False)

    def build_image(self):
        self.shell(
            f"tar -C site -c . | docker run -i --name {self.name} --network host {BASE_IMAGE} "
            f"tar -C {SITE} -x && docker commit {self.name} {self.name}:1 && docker rm {self.name}"
        )

    def adopt(self):
        self.variables.pop("vllm_url")
        self.configure(vllm_cache_root=f"{self.folder}/cache", vllm_boot=False)
        said = self.sparkctl("adopt", "--set", f"port={self.port}")
        [self.play] = yaml.safe_load((self.project / "playbooks/site.yml").read_text())
        return said

    def roll_out(self, patchset, expect=0):
        standin.write_patchset(self.project, patchset)
        patchsets = [*self.play.get("patchsets", ()), patchset["name"]]
        play = self.play | {"patchsets": patchsets, "checks": QUICK_CHECKS}
        self._write("playbooks/site.yml", [play])
        return self.outcome("rollout", expect)

    def outcome(self, command, expect=0):
        return json.loads(self.sparkctl(command, "--json", expect=expect))["hosts"]["box"][
            "outcome"
        ]

    def running(self):
        """The server's arguments and variables."""
        pid = self.guest.run(
            f"pgrep --oldest -f '^[^ ]*python3? .*serve .*--port {self.port}'"
        ).stdout
        argv, env = (
            self.guest.run(f"cat /proc/{pid.strip()}/{name}").stdout.split("\0")
            for name in ("cmdline", "environ")
        )
        return argv[argv.index("serve") :], set(env)


class Throwaway(Unknown):
    """As the Spark launchers do it: an idle `--rm` container, then mods and the server by exec."""

    def start_by_hand(self):
        self.build_image()
        mods = (
            f"echo 'X = 1' > {SITE}/installed.py; echo template > /tmp/chat.jinja; "
            f"sed -i 's/stock/by-hand/' {SITE}/{standin.MARKED_FILES[0]}"
        )
        serve = (
            "cd /tmp; export STANDIN_OWN='a b'; python3 -m vllm serve org/model "
            f"--host 127.0.0.1 --port {self.port} --load-format chat.jinja"
        )
        self.shell(
            f"mkdir data && docker run -d --rm --name {self.name} --network host --ipc host "
            f"-e HF_TOKEN={TOKEN} -v $PWD/data:/data:ro {self.name}:1 sleep infinity "
            f'&& docker exec {self.name} sh -c "{mods}" '
            f'&& docker exec -d {self.name} sh -c "{serve}"'
        )

    def remove(self):
        self.sparkctl("stop", "--remove")
        self.shell(f"docker rmi --force {self.name}:1 {self.play['image']}", check=False)


class Restarting(Unknown):
    def start_by_hand(self):
        self.build_image()
        self.shell(
            f"docker run -d --restart always --name {self.name} --network host {self.name}:1 "
            f"python3 -m vllm serve org/model --port {self.port}"
        )

    def remove(self):
        self.sparkctl("stop", "--remove")
        super().remove()


class ByUnit(Unknown):
    user = "root"

    def start_by_hand(self):
        serve = f"{self.make_venv()} -m vllm serve org/model --port {self.port}"
        self.guest.write(
            f"/etc/systemd/system/{self.name}.service", f"[Service]\nExecStart={serve}\n"
        )
        self.guest.run(f"systemctl daemon-reload && systemctl start {self.name}")

    def remove(self):
        self.guest.run(f"systemctl stop {self.name}; rm /etc/systemd/system/{self.name}.service")


def test_a_throwaway_container_keeps_all_it_had_through_a_bad_patch_and_a_good_one(
    deploy, monkeypatch
):
    host = deploy(Throwaway)
    pid, (arguments, _) = host.served()["pid"], host.running()
    assert TOKEN not in host.adopt() + json.dumps(host.play)
    assert host.served()["pid"] == pid
    assert (host.play["patchsets"], host.play["files"]) == (["adopted-box"], ["chat.jinja"])
    assert host.play["mounts"] == [f"{host.folder}/data:/data:ro"]
    assert TOKEN not in host.shell(f"docker inspect {host.play['image']}")

    monkeypatch.setenv("HF_TOKEN", TOKEN)
    for patchset, code, outcome in [
        (standin.CRASH, 1, "rolled-back"),
        (standin.HARMLESS, 0, "committed"),
    ]:
        assert host.roll_out(patchset, code) == outcome
        now, variables = host.running()
        assert now == arguments
        assert {"STANDIN_OWN=a b", f"HF_TOKEN={TOKEN}"} <= variables
        assert "by-hand" in host.marks()
    container = f"$(docker ps --quiet --filter volume={host.folder}/data)"
    assert (
        host.shell(f"docker exec {container} cat {SITE}/installed.py chat.jinja")
        == "X = 1\ntemplate\n"
    )


def test_a_restart_policy_is_turned_off_and_the_users_container_is_kept(deploy):
    host = deploy(Restarting)
    host.adopt()
    assert (host.play["image"], host.play["args"]["host"]) == (f"{host.name}:1", "0.0.0.0")
    assert host.roll_out(standin.marking("alpha")) == "committed"
    assert host.marks() == {"alpha"}
    [old] = json.loads(host.shell(f"docker inspect {host.name}"))
    assert (old["State"]["Status"], old["HostConfig"]["RestartPolicy"]["Name"]) == ("exited", "no")


def test_a_unit_stays_the_hosts_service(deploy):
    host = deploy(ByUnit)
    host.adopt()
    assert host.play == {"hosts": "box"}
    assert f"{host.name}.service" in (host.project / "playbooks/host_vars/box.yml").read_text()
    assert host.outcome("plan") == "unchanged"

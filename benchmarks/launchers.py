"""The real sparkrun and Compose v2, set up as docs/launchers.md says, in the QEMU guest.

    ./scripts/test benchmarks/launchers.py

It needs micromamba, which fetches Python 3.12 and Compose from conda-forge. The guest has no GPU:
vLLM is the stand-in, and sparkrun is shown a Spark by two lines of shell.
"""

import json
import shutil
import subprocess

import pytest
import yaml

from sparkctl.cache import cache_dir
from tests.guest.conftest import free_port
from tests.guest.deployment import PATIENT_CHECKS, Deployment
from tests.guest.docker_deployments import SITE, InDocker
from tests.support import standin
from tests.support.guest import BASE_IMAGE
from tests.support.needs import need

pytestmark = [pytest.mark.guest, pytest.mark.timeout(5400), pytest.mark.usefixtures("launchers")]

SPARKRUN, COMPOSE = "0.4.2", "2.40.1"
ALPHA = standin.marking("alpha")
PROGRAMS = {
    "sparkrun": 'SPARKRUN_NO_TELEMETRY=1 exec /opt/launchers/bin/python3.12 -m sparkrun "$@"',
    "nvidia-smi": 'case "$1" in *=name,*) echo "NVIDIA GB10, [N/A]" ;; *_cap) echo 12.1 ;; esac',
    "ip": "echo dev lo inet 127.0.0.1/8",
}
# sparkrun reaches even its own machine by SSH, and would look for recipes on GitHub.
SET_UP_SPARKRUN = """\
set -e
mkdir -p .ssh .config/sparkrun
echo '{config_version: 1, registries: []}' >.config/sparkrun/registries.yaml
ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
sudo tee -a /etc/ssh/authorized_keys <.ssh/id_ed25519.pub
echo "* $(sudo ssh-keygen -y -f /etc/ssh/ssh_host_ed25519_key)" >.ssh/known_hosts
printf 'ControlMaster auto\\nControlPath /tmp/ssh-%%r\\nControlPersist 3600\\n' >.ssh/config
ssh 127.0.0.1 true
"""
VLLM = "#!/usr/bin/python3\nfrom vllm.entrypoints.cli.main import main\nmain()\n"


def fetched():
    prefix = cache_dir() / f"launchers-{SPARKRUN}-{COMPOSE}"
    if not (prefix / "bin/sparkrun").exists():
        need(shutil.which("micromamba"), "micromamba is not installed")
        packages = ["python=3.12", "pip", f"docker-compose={COMPOSE}"]
        create = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages]
        subprocess.run(create, check=True)
        subprocess.run([prefix / "bin/pip", "install", "-q", f"sparkrun=={SPARKRUN}"], check=True)
    return prefix


@pytest.fixture(scope="module")
def launchers(guest):
    if not guest.run("test -e /opt/launchers/ready", check=False).returncode:
        return
    prefix = fetched()
    libraries = [
        f"lib/{path.name}" for path in prefix.glob("lib/*.so*") if "libicu" not in path.name
    ]
    unused = ["libpython*", "*san.so*", "libt[ck]*", "pip", "config-3.12-*", "textual", "idlelib"]
    tar = ["tar", "-C", prefix, "-c", *(f"--exclude={name}" for name in unused)]
    archive = subprocess.check_output([*tar, "bin/python3.12", "lib/python3.12", *libraries])
    guest.run("mkdir -p /opt/launchers && tar -C /opt/launchers -x", stdin=archive, timeout=1800)
    compose = (prefix / "bin/docker-compose").read_bytes()
    guest.write("/usr/local/lib/docker/cli-plugins/docker-compose", compose, mode="755")
    for name, line in PROGRAMS.items():
        guest.write(f"/usr/local/bin/{name}", f"#!/bin/sh\n{line}\n", mode="755")
    guest.run(SET_UP_SPARKRUN, user="spark")
    guest.run("touch /opt/launchers/ready")


class ByLauncher(InDocker):
    @property
    def mod(self):
        return f"{self.folder}/state/mod"

    def want(self, *patchsets, **play):
        super().want(*patchsets, checks=PATIENT_CHECKS, **play)

    def suggested(self):
        """Each `vllm_service` that `doctor` prints for this image, to one who has no inventory."""
        (self.project / "newcomer").mkdir(exist_ok=True)
        newcomer = Deployment(self.guest, self.project / "newcomer", port=None)
        newcomer.configure(**self.guest.variables(self.user), ansible_become=True)
        lines = yaml.safe_load(json.loads(newcomer.sparkctl("doctor", "--json"))["inventory"])
        services = [host["vllm_service"] for host in lines["all"]["hosts"].values()]
        return [service for service in services if service.get("image") == self.image]

    def crash_is_rolled_back(self):
        self.want(ALPHA, standin.CRASH)
        shown = self.sparkctl("rollout", expect=1)
        return "AttributeError" in shown and self.marks() == {"alpha"}


class ComposeV2(ByLauncher):
    def launch(self):
        self.write_compose_file()
        self.shell("docker compose up -d")
        return {"kind": "command", "start": "true"}

    def write_compose_file(self, **more):
        service = {"image": self.image, "command": self.serve, "network_mode": "host", **more}
        document = {"services": {"vllm": service | {"restart": "always", "init": True}}}
        self.guest.write(f"{self.folder}/compose.yaml", yaml.safe_dump(document), user=self.user)

    def remove(self):
        self.shell("docker compose down")


class Sparkrun(ByLauncher):
    """Somebody has started it by hand, with a recipe that knows nothing of sparkctl."""

    where = "--hosts localhost"

    def install(self):
        self.shell("mkdir model && echo {} >model/config.json && echo 0 >model/model.safetensors")
        self.guest.write(f"{self.folder}/vllm", VLLM, user=self.user, mode="755")
        # Root must own the files, as in a real image: sparkrun's hooks can't write another user's.
        self.shell(
            f"id=$(docker create {BASE_IMAGE} true) && docker cp vllm $id:/usr/local/bin/ && "
            f"tar -C site --owner=0 --group=0 -c . | docker cp - $id:{SITE} && "
            f"docker commit $id {self.image} && docker rm $id"
        )
        self.launch()
        return {}

    def launch(self):
        self.write_recipe()
        self.shell(self.service()["start"], timeout=1800)

    def write_recipe(self, *pre_exec):
        recipe = {
            "model": f"{self.folder}/model",
            "runtime": "vllm",
            "container": self.image,
            "executor_config": {"accelerator_vendor": "cpu"},
            "defaults": {"port": self.port},
            "env": {"STANDIN_OWN": "a b"},
            "pre_exec": list(pre_exec),
            "command": "vllm serve {model} --port {port}",
        }
        self.guest.write(f"{self.folder}/mine.yaml", yaml.safe_dump(recipe), user=self.user)

    def add_mod_folder(self):
        copy = {"copy": self.mod, "dest": "/workspace/mods/sparkctl"}
        self.write_recipe(copy, "sh /workspace/mods/sparkctl/run.sh")

    def service(self):
        offline = "--offline --no-auto-detect"
        return {
            "cwd": self.folder,
            "start": f"sparkrun run mine.yaml {self.where} --no-ready-wait {offline}",
            "stop": f"sparkrun stop mine.yaml {self.where}",
        }

    def remove(self):
        self.shell(f"docker ps -aq --filter ancestor={self.image} | xargs -r docker rm --force")


class SparkrunPair(Sparkrun):
    """Both ranks are on the guest, under two of its addresses."""

    where = "--hosts 127.0.0.1,127.0.0.2 --tp 2"

    def launch(self):
        self.add_mod_folder()
        self.configure(vllm_boot=False)
        self.want(ALPHA)
        self.sparkctl("rollout")

    def hosts(self):
        head, worker = (
            {
                "kind": "command",
                "image": self.image,
                "container": f"sparkrun_*_node_{rank}",
                "container_log": "/tmp/sparkrun_serve.log",
            }
            for rank in (0, 1)
        )
        shared = self.variables | {"vllm_cluster": "pair"}
        state = {"sparkctl_state_dir": f"{self.folder}/worker-state"}
        return {
            "head": shared | {"vllm_rank": 0, "vllm_service": head | self.service()},
            "worker": shared | state | {"vllm_rank": 1, "vllm_service": worker},
        }


class AdoptedSparkrun(Sparkrun):
    def remove(self):
        self.sparkctl("stop", "--remove")
        super().remove()


@pytest.fixture
def alone(guest, tmp_path, request):
    """Gives one server at a time, since `sparkrun_*_solo` fits any that sparkrun has started."""

    def alone(kind):
        host = kind(guest, tmp_path, free_port(guest))
        request.addfinalizer(host.tear_down)
        host.set_up()
        host.served()
        return host

    return alone


def assert_a_release_lands_and_a_crash_is_undone(host):
    host.want(ALPHA)
    host.sparkctl("rollout", "--no-way-back")
    assert host.marks() == {"alpha"}
    assert host.crash_is_rolled_back()


def test_compose_works_with_the_lines_that_doctor_gives(alone):
    host = alone(ComposeV2)
    [service] = host.suggested()
    assert service["start"].startswith("docker compose ")
    host.configure(vllm_service=service)
    host.write_compose_file(volumes=[f"{host.mod}:/sparkctl:ro"], entrypoint="/sparkctl/run.sh")
    assert_a_release_lands_and_a_crash_is_undone(host)


def test_sparkrun_works_with_the_lines_that_doctor_gives(alone):
    host = alone(Sparkrun)
    [service] = host.suggested()
    assert service["container"] == "sparkrun_*_solo"
    host.configure(vllm_service=service | host.service())
    host.add_mod_folder()
    assert_a_release_lands_and_a_crash_is_undone(host)


def test_two_ranks_of_sparkrun_are_found_and_rolled_back_together(alone):
    pair = alone(SparkrunPair)
    names = sorted(service["container"] for service in pair.suggested())
    assert names == ["sparkrun_*_node_0", "sparkrun_*_node_1"]
    assert pair.crash_is_rolled_back()


def test_a_server_of_sparkrun_is_adopted_and_started_again_as_it_was(alone):
    host = alone(AdoptedSparkrun)
    host.configure(vllm_boot=False)
    host.sparkctl("adopt")
    [play] = yaml.safe_load((host.project / "playbooks/site.yml").read_text())
    assert play["env"]["STANDIN_OWN"] == "a b"
    host.want(ALPHA, **play)
    host.sparkctl("rollout")
    assert host.marks() == {"alpha"}
    [name] = host.shell("docker ps --format '{{.Names}}'").split()
    [container] = json.loads(host.shell(f"docker inspect {name}"))
    assert container["Config"]["User"] == host.shell("echo $(id -u):$(id -g)").strip()
    assert any("io_uring" in each for each in container["HostConfig"]["SecurityOpt"])

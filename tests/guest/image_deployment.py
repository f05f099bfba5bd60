"""The stand-in as an image that sparkctl runs, from a real registry."""

import zipfile

from tests.guest.deployment import Deployment
from tests.guest.docker_deployments import SITE
from tests.support import standin
from tests.support.guest import BASE_IMAGE, REGISTRY

ALPHA = standin.marking("alpha")
TOKEN = "hf_Nobody1MayEverSeeThis"
WHEEL = "wheels/mine-1.0-py3-none-any.whl"
OLD, NEW, BROKEN = "0.29.0", "0.30.0", "0.31.0"
_BUILD_EACH = f"""\
set -e
for version in *; do
    id=$(docker create --entrypoint false {BASE_IMAGE})
    docker cp $version/. $id:{SITE}
    docker commit $id {{name}}:$version
    docker rm $id
done
"""


class FromRegistry(Deployment):
    """The user `spark` publishes images with Docker 20.10, and `recent` serves them."""

    user = "recent"

    @property
    def image(self):
        return f"{REGISTRY}/{self.name}:latest"

    def install(self):
        self.guest.run("systemctl start docker-registry")
        for version in (OLD, NEW, BROKEN):
            site = standin.build_site_packages(self.project / "sites" / version, version)
            if version == BROKEN:
                (site / "vllm/v1/engine/__init__.py").write_text("raise OSError('no kernel image')")
        self.guest.upload(self.project / "sites", f"{self.folder}/sites", user=self.user)
        self.guest.run(f"cd {self.folder}/sites && {_BUILD_EACH.format(name=self.name)}")
        self.guest.run(self.publishing(OLD))
        self.shell(f"docker pull {self.image}")
        self.pulled_by_hand = self.shell(f"docker inspect --format '{{{{.Id}}}}' {self.image}")
        _write_wheel(self.project / WHEEL)
        self.configure(vllm_cache_root=f"{self.folder}/cache")
        self.want(ALPHA, packages=[WHEEL])
        self.sparkctl("rollout")
        return {}

    def remove(self):
        self.sparkctl("stop", "--remove")
        self.guest.run(f"docker rmi $(docker images --quiet {self.name}) --force", check=False)

    def want(self, *patchsets, **play):
        env = {"HF_TOKEN": TOKEN, "PIP_NO_INDEX": "1"}
        super().want(*patchsets, **{"image": self.image, "model": "standin", "env": env, **play})

    def publishing(self, version):
        docker = "docker --context default"
        return f"{docker} tag {self.name}:{version} {self.image} && {docker} push {self.image}"

    def serves(self):
        """Its version of vLLM, and the marks of its files."""
        marks = self.marks()
        return self.ask("/version")["version"], marks

    def container(self):
        """Its name."""
        names = self.shell("docker ps --format '{{.Names}}' --filter name=sparkctl-box")
        [name] = names.split()
        return name


def _write_wheel(path):
    path.parent.mkdir()
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("mine.py", "")
        info = "mine-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")

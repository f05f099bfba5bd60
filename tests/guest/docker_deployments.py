"""The stand-in in Docker: in a container that lives on, and in ones that are thrown away."""

import json
from pathlib import Path

import yaml

from tests.guest.deployment import Deployment
from tests.support.guest import BASE_IMAGE

SITE = "/usr/local/lib/python3.11/dist-packages"
LAUNCHER = Path(__file__).with_name("launcher.sh")
AT_BOOT = """\
[Unit]
After=docker.service
[Service]
Type=oneshot
User=spark
WorkingDirectory={folder}
ExecStart=/bin/sh -c '{start}'
[Install]
WantedBy=default.target
"""
_STOCK_IMAGE = "standin:stock"
_PATH = "'ENV PATH=/usr/local/bin:/usr/bin'"  # `docker build` would add one.
_have_stock_image = set()


class InDocker(Deployment):
    @property
    def image(self):
        return f"standin:{self.port}"

    @property
    def serve(self):
        return f"python3 -m vllm serve --port {self.port}"

    def install(self):
        if self.guest not in _have_stock_image:
            self.build(_STOCK_IMAGE)
            _have_stock_image.add(self.guest)
        self.shell(f"docker tag {_STOCK_IMAGE} {self.image}")
        # As a container's first process the stand-in ignores SIGTERM, which vLLM does not.
        return {"vllm_service": {"stop_timeout": 0, **self.launch()}}

    def launch(self):
        """Start the stock server, and return its `vllm_service`."""
        raise NotImplementedError

    def remove(self):
        self.shell(
            f"docker rm -f {self.name} {self.name}-worker; docker rmi {self.image}; "
            "docker image prune --force --filter label=built=again",
            check=False,
        )

    def build(self, tag, edit="true"):
        """Make an image of the stand-in, after a line of shell has been run in a copy of it."""
        self.shell(
            f"cp -r site context && (cd context && {edit}) && "
            f"id=$(docker create {BASE_IMAGE} true) && docker cp context/. $id:{SITE} && "
            f"docker commit --change {_PATH} $id {tag} && docker rm $id && rm -r context"
        )

    def rebuild_from_cache(self):
        """The same layers and configuration, under another id."""
        dockerfile = rf"FROM {self.image}\nLABEL built=again\n"
        self.shell(f"printf '{dockerfile}' | docker build --network none --tag {self.image} -")

    def inspect(self):
        return json.loads(self.shell(f"docker container inspect {self.name}"))[0]

    def events(self, since, *actions):
        """What its containers have done since `clock` gave that time, as "NAME ACTION"."""
        filters = " ".join(f"--filter event={action}" for action in actions)
        form = "'{{.Actor.Attributes.name}} {{.Action}}'"
        rows = self.shell(f"docker events --since {since} --until 0s {filters} --format {form}")
        return [row for row in rows.splitlines() if self.name in row]

    def clock(self):
        return self.shell("date +%s.%N").strip()

    def change_service(self, **settings):
        self.configure(vllm_service=self.variables["vllm_service"] | settings)


class FirstProcess(InDocker):
    """vLLM is the container's own command, and Docker restarts it."""

    def launch(self):
        options = f"--network host --restart always --name {self.name}"
        self.shell(f"docker run -d {options} {self.image} {self.serve}")
        return {"kind": "container", "name": self.name}


class ByExec(InDocker):
    """The container idles, and its user is not root."""

    starts_at_boot = False

    def launch(self):
        options = f"--network host --user 1000 --name {self.name}"
        self.shell(f"docker run -d {options} {self.image} sleep infinity")
        self.shell(f"docker exec -d {self.name} {self.serve}")
        return {"kind": "container", "name": self.name, "command": self.serve, "stop_timeout": 120}


class Throwaway(InDocker):
    def as_doctor_finds_it(self):
        return {"kind": "command", "container": self.name, "image": self.image}

    @property
    def mod(self):
        return f"{self.folder}/state/mod"

    def service(self, **settings):
        place = {"cwd": self.folder, "image": self.image, "container": self.name}
        return {"kind": "command", **place, **settings}


class Compose(Throwaway):
    """Every start makes a new container, which runs the mod folder as its entrypoint."""

    def launch(self):
        self.write_compose_file()
        self.shell("docker-compose up -d")
        volumes = [f"{self.mod}:/mod:ro", f"{self.folder}/cache:/root/.cache/vllm"]
        self.write_compose_file(volumes=volumes, entrypoint="/mod/run.sh")
        self.configure(vllm_cache_root=f"{self.folder}/cache")
        return self.service(start="docker-compose up -d --force-recreate")

    def write_compose_file(self, **more):
        service = {"image": self.image, "container_name": self.name, "command": self.serve}
        service |= {"network_mode": "host", "restart": "always", **more}
        document = yaml.safe_dump({"services": {"vllm": service}})
        self.write_start_file(f"{self.folder}/docker-compose.yml", document, user=self.user)


class Launcher(Throwaway):
    """A `--rm` container that idles, takes its mods, and then serves by exec."""

    has_boot_gate = True

    def launch(self):
        self.guest.write(f"{self.folder}/launch", LAUNCHER.read_text(), mode="755")
        self.shell(self.start_line())
        start = self.start_line(self.mod)
        unit = AT_BOOT.format(folder=self.folder, start=start)
        self.guest.write(f"/etc/systemd/system/{self.name}.service", unit)
        self.guest.run(f"ln -s ../{self.name}.service {self._wanted}")
        return self.service(start=start)

    def remove(self):
        self.guest.run(f"rm -f {self._wanted} /etc/systemd/system/{self.name}.service")
        super().remove()

    def start_line(self, *mods):
        return " ".join(["./launch", self.image, self.name, str(self.port), *mods])

    def write_mod(self, name, script):
        """One of the user's own. Returns its folder."""
        self.guest.write(f"{self.folder}/{name}/run.sh", f"#!/bin/sh\ncd {SITE}\n{script}\n")
        return f"{self.folder}/{name}"

    @property
    def _wanted(self):
        return f"/etc/systemd/system/multi-user.target.wants/{self.name}.service"


class Pair(Launcher):
    """Two ranks. The head's launcher starts both, and gives both the head's mod folder.

    As under sparkrun, each logs to a file in its container, which goes when the server ends.
    """

    log = "/tmp/serve.log"

    def launch(self):
        return super().launch() | {"container_log": self.log}

    def hosts(self):
        head = self.variables | {"vllm_cluster": "pair", "vllm_rank": 0}
        service = head.get("vllm_service", {}) | {"container": f"{self.name}-worker", "start": None}
        state = f"{self.folder}/worker-state"
        worker = head | {"vllm_rank": 1, "sparkctl_state_dir": state, "vllm_service": service}
        return {"head": head, "worker": worker}

    def start_line(self, *mods):
        return f"WORKER={self.name}-worker LOG={self.log} {super().start_line(*mods)}"

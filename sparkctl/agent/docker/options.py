"""The options of `docker run` for a server that sparkctl runs in a container."""

import csv
import io
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from .. import durable
from ..errors import AgentError
from ..hashing import digest
from ..settings import Launch, ManagedSettings
from . import containers

GPU_DRIVER = Path("/proc/driver/nvidia")
RDMA_DEVICES = Path("/dev/infiniband")

_ALWAYS = (
    "--pull=never",
    "--user=0",  # The caches that it shares with other containers are root's.
    "--no-healthcheck",
    # Not --ipc=host: logind's RemoveIPC can delete the server's semaphores at a logout.
    "--shm-size=32g",
    "--ulimit=memlock=-1",
    "--ulimit=stack=67108864",
    "--ulimit=nofile=1048576",
)
_KERNEL_CACHES = (".triton", ".tilelang", ".cache/flashinfer")
_ADOPTED = "adopted-container"
_HUB = "/root/.cache/huggingface"
# These would steer the `docker` command itself, and hold no secret.
_READ_BY_CLIENT = re.compile(r"HOME|PATH|LD_\w+|DOCKER_(HOST|CONTEXT|CONFIG)")


@dataclass(frozen=True)
class Mount:
    source: str
    """A path on the host, or the name of a volume."""
    target: str
    read_only: bool = False

    @classmethod
    def parse(cls, text: str) -> "Mount":
        found = re.fullmatch(r"([/~][^:]*|\w[\w.-]+):(/[^:]*)(?::(ro|rw))?", text)
        if not found:
            raise AgentError(f"mounts: {text!r} is not HOST:CONTAINER[:ro], with absolute paths")
        return cls(os.path.expanduser(found[1]), found[2], found[3] == "ro")

    @property
    def is_missing(self) -> bool:
        return self.source.startswith("/") and not os.path.exists(self.source)

    def option(self) -> str:
        """Unlike -v, this makes no empty folder of root's in the place of a missing one."""
        kind = "bind" if self.source.startswith("/") else "volume"
        fields = [f"type={kind}", f"source={self.source}", f"target={self.target}"]
        row = io.StringIO()
        csv.writer(row, lineterminator="").writerow(fields + ["readonly"] * self.read_only)
        return f"--mount={row.getvalue()}"


def server_name(state_folder: Path) -> str:
    """Of the server's container, and of the repository that holds its images."""
    words = re.findall(r"[a-z0-9]+", state_folder.name.lower())[:-1]
    return "-".join(["sparkctl", *words, digest(os.fsencode(state_folder))[:8]])


def server_container(state_folder: Path) -> containers.Container | None:
    """The server's own. Until sparkctl first starts one, that is the one that was adopted."""
    own, note = containers.find(server_name(state_folder)), state_folder / _ADOPTED
    if own or not note.exists():
        return own
    name, identifier = note.read_text().split()
    adopted = containers.find(name)
    return adopted if adopted and adopted.id == identifier else None


def note_adopted(state_folder: Path, container: containers.Container) -> None:
    durable.write(state_folder / _ADOPTED, f"{container.name} {container.id}".encode())


def command(verb: str) -> list[str]:
    """By its full path, since the server's variables may include a PATH."""
    return [shutil.which("docker") or "docker", verb]


def client_env(env: Mapping[str, str]) -> dict[str, str]:
    """What the `docker` command must have in its environment to pass `env` on."""
    return {name: value for name, value in env.items() if not _READ_BY_CLIENT.fullmatch(name)}


def run_options(launch: Launch, env: Mapping[str, str], state_folder: Path) -> list[str]:
    """Makes the cache folders that it mounts. The user's own options come last, and so win."""
    settings = launch.service
    assert isinstance(settings, ManagedSettings)
    theirs = [Mount.parse(text) for text in settings.mounts]
    taken = [mount.target for mount in theirs] + _targets(settings.docker_options)
    paths, caches = _caches(launch, env, taken)
    ours = [*caches, *_model_folder(launch.model)]
    options = [*_ALWAYS, *_hardware(launch, " ".join(settings.docker_options))]
    if launch.files and (files := launch.files_folder(state_folder)).is_dir():
        ours.append(Mount(str(files), str(files), read_only=True))
        options.append(f"--workdir={files}")
    ours = [mount for mount in ours if not _is_under(mount.target, taken)]
    options += [mount.option() for mount in {m.target: m for m in (*ours, *theirs)}.values()]
    inline = {name: env[name] for name in env.keys() - client_env(env).keys()} | paths
    options += [f"--env={name}" for name in env if name not in inline]
    options += [f"--env={name}={value}" for name, value in inline.items()]
    return [*options, *settings.docker_options]


def _hardware(launch: Launch, theirs: str) -> list[str]:
    """Docker adds these up, or refuses two of them, so each gives way to the user's."""
    options = []
    if not re.search(r"--net(work)?\b", theirs):
        options.append("--network=host")
    if GPU_DRIVER.exists() and not re.search(r"--gpus\b|--runtime\b|nvidia\.com/gpu", theirs):
        options.append("--gpus=all")
    if launch.clustered and RDMA_DEVICES.exists():
        options += [f"--device={RDMA_DEVICES}", "--cap-add=IPC_LOCK"]
    return options


def _caches(
    launch: Launch, env: Mapping[str, str], taken: list[str]
) -> tuple[dict[str, str], list[Mount]]:
    """The variables that name a cache, and the mounts. Those caches keep their paths inside."""
    paths = {"VLLM_CACHE_ROOT": launch.cache_root}
    if not _is_under(_HUB, taken):
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        paths["HF_HOME"] = f"{home}/huggingface"
        paths |= {
            name: os.environ[name] for name in ("HF_HOME", "HF_HUB_CACHE") if name in os.environ
        }
    paths |= {
        name: env[name] for name in ("VLLM_CACHE_ROOT", "HF_HOME", "HF_HUB_CACHE") if name in env
    }
    paths = {name: _absolute(path) for name, path in paths.items()}
    mounts = [Mount(path, path) for path in paths.values()]
    # Not the user's own ~/.triton: root's files in it would break what they run outside Docker.
    kernels = _absolute(f"{launch.cache_root}/containers")
    if not _is_under(kernels, taken):  # In a mount of the user's, it is no path of the host's.
        mounts += [
            Mount(f"{kernels}/{name.split('/')[-1].lstrip('.')}", f"/root/{name}")
            for name in _KERNEL_CACHES
        ]
    mounts = [mount for mount in mounts if not _is_under(mount.target, taken)]
    for mount in mounts:
        os.makedirs(mount.source, exist_ok=True)
    return paths, mounts


def _model_folder(model: str | None) -> list[Mount]:
    path = Path(os.path.expanduser(model or ""))
    if not path.is_absolute() or not os.path.exists(path):
        return []
    if path.parent.name == "snapshots":  # of a Hugging Face cache: its files link to ../../blobs
        path = path.parent.parent
    return [Mount(str(path), str(path), read_only=True)]


def _targets(options: tuple[str, ...]) -> list[str]:
    """Of the mounts among the user's own options."""
    pattern = r"(?:(?:^| )(?:-v|--volume)[ =]?[^ :]+:|\b(?:target|dst|destination)=)(/[^ :,]*)"
    return re.findall(pattern, " ".join(options))


def _is_under(path: str, folders: list[str]) -> bool:
    return any(map(PurePosixPath(path).is_relative_to, folders))


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))

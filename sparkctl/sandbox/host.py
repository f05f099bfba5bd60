"""One host: an interpreter with a copy of vllm/ to itself, and the command that serves from it."""

import os
import random
import shlex
import shutil
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sparkctl.errors import Refused
from sparkctl.sandbox.models import Model
from sparkctl.sandbox.runtime import Runtime
from sparkctl.sandbox.steps import Silent, run_step

_LINK_ABOVE_BYTES = 1 << 20
# Below the kernel's own range, so that no outgoing connection takes the port during a restart.
_PORTS = range(20000, 32000)
SERVE_ARGS = ("--dtype=float32", "--max-model-len=2048", "--max-num-seqs=4", "--enforce-eager")
ENV = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    # Even in eager mode the sampler is compiled, which takes a C++ compiler and half a minute.
    "TORCHDYNAMO_DISABLE": "1",
}
CPU_ENV = {
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}


@dataclass(frozen=True, kw_only=True)
class SandboxHost:
    folder: Path
    python: Path
    site_packages: Path
    port: int
    argv: tuple[str, ...]
    env: Mapping[str, str]

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def variables(self) -> dict[str, object]:
        """Its inventory variables, but for the connection."""
        return {
            "vllm_python": str(self.python),
            "vllm_url": self.url,
            "sparkctl_state_dir": str(self.folder / "state"),
            "vllm_service": {
                "kind": "process",
                "command": f'{shlex.join(self.argv)} "$@"',
                "cwd": str(self.folder),
                "env": dict(self.env),
            },
        }


def build_host(
    folder: Path,
    runtime: Runtime,
    model: Model,
    *,
    env: Mapping[str, str],
    serve_args: Sequence[str] = (),
) -> SandboxHost:
    python = folder / "venv" / "bin" / "python"
    site_packages = _make_environment(folder / "venv", runtime)
    port = unused_port()
    argv = (
        *(str(python), "-m", "vllm.entrypoints.cli.main", "serve", str(model.folder)),
        *(f"--served-model-name={model.name}", "--host=127.0.0.1", f"--port={port}"),
        # The cache's size is given, so this only sets how much memory must be free at the start.
        "--gpu-memory-utilization=0.05",
        *SERVE_ARGS,
        *model.serve_args,
        *serve_args,
    )
    return SandboxHost(
        folder=folder,
        python=python,
        site_packages=site_packages,
        port=port,
        argv=argv,
        env={
            **ENV,
            **(CPU_ENV if runtime.on_cpu else {}),
            "VLLM_CACHE_ROOT": str(folder / "cache"),
            **env,
        },
    )


def unused_port() -> int:
    """Its server binds it only much later, so while this process lives, no sparkctl gets it again.

    The claim is the name of an abstract socket, which the kernel gives to only one process.
    """
    for port in random.sample(_PORTS, len(_PORTS)):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as claim:
            claim.bind(f"\0sparkctl-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
            claim.detach()
            return port
    raise Refused("no free port is left on 127.0.0.1")


def _make_environment(venv: Path, runtime: Runtime) -> Path:
    argv = [str(runtime.python), "-m", "venv", "--without-pip", str(venv)]
    run_step("Making a host's environment", argv, Silent())
    site_packages = next(venv.glob("lib/*/site-packages"))
    shared = [f"import site; site.addsitedir({str(path)!a})\n" for path in runtime.site_folders]
    (site_packages / "shared-dependencies.pth").write_text("".join(shared))
    for source in (runtime.package, runtime.metadata):
        shutil.copytree(source, site_packages / source.name, copy_function=_copy_or_link)
    return site_packages


def _copy_or_link(source: str, target: str) -> None:
    """The binaries are nine tenths of the package, and no patch edits one."""
    if os.path.getsize(source) > _LINK_ABOVE_BYTES and not source.endswith((".py", "RECORD")):
        os.symlink(source, target)
    else:
        shutil.copy2(source, target)

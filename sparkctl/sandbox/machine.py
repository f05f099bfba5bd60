"""Says at once when this machine can't run a sandbox."""

import platform
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from sparkctl.errors import Refused
from sparkctl.text import counted

GIB = 1 << 30
MEMORY_PER_HOST = 2 * GIB
_OWN_VLLM = "With a vLLM of your own, pass its interpreter: sparkctl sandbox up --python PATH"


@dataclass(frozen=True, kw_only=True)
class Machine:
    system: str
    architecture: str
    glibc: tuple[int, ...]
    """Empty with another C library."""
    python: tuple[int, int]
    cpu_flags: frozenset[str]
    free_memory: int | None

    @classmethod
    def this(cls) -> "Machine":
        library, version = platform.libc_ver()
        flags = _proc_field("cpuinfo", "flags")
        available = _proc_field("meminfo", "MemAvailable")
        return cls(
            system=platform.system(),
            architecture=platform.machine(),
            glibc=tuple(map(int, re.findall(r"\d+", version))) if library == "glibc" else (),
            python=sys.version_info[:2],
            cpu_flags=frozenset(flags),
            free_memory=int(available[0]) * 1024 if available else None,
        )

    def require_room_for(self, hosts: int) -> None:
        if self.system != "Linux":
            raise Refused(
                f"the sandbox needs Linux, and this is {self.system}",
                "Run it in a Linux virtual machine or container.",
            )
        if self.free_memory is not None and self.free_memory < hosts * MEMORY_PER_HOST:
            raise Refused(
                f"a sandbox of {counted(hosts, 'host')} needs {hosts * MEMORY_PER_HOST // GIB} GiB"
                f" of memory, and {self.free_memory / GIB:.1f} GiB is available",
                "Ask for fewer with --count.",
            )

    def require_wheels(self) -> None:
        """Whether the wheels that the sandbox installs exist for this machine, and run on it."""
        if self.architecture not in ("x86_64", "aarch64"):
            raise Refused(f"vLLM has no wheel for {self.architecture} processors", _OWN_VLLM)
        if self.architecture == "x86_64" and "avx2" not in self.cpu_flags:
            raise Refused("vLLM's CPU kernels need AVX2, which this processor lacks", _OWN_VLLM)
        if self.glibc < (2, 31):
            raise Refused("vLLM's wheels need glibc 2.31 or later", _OWN_VLLM)
        if self.python > (3, 14):
            raise Refused("the sandbox's vLLM needs Python 3.10 to 3.14", _OWN_VLLM)


def require_disk(folder: Path, gib: int) -> None:
    free = shutil.disk_usage(folder).free / GIB
    if free < gib:
        raise Refused(
            f"installing vLLM needs {gib} GiB in {folder}, and {free:.1f} GiB is free",
            "SPARKCTL_CACHE_DIR chooses another folder.",
        )


def _proc_field(file: str, name: str) -> list[str]:
    path = Path("/proc", file)
    found = re.search(rf"^{name}\s*:(.*)", path.read_text(), re.M) if path.exists() else None
    return found[1].split() if found else []

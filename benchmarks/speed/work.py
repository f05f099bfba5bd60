"""The job that every tool does: 7 edits in 7 real vLLM files, one 20 KB file, and a restart."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from sparkctl.patching import wheel_tree

VERSION = "0.29.0"
FILES = (
    "vllm/v1/core/kv_cache_coordinator.py",
    "vllm/v1/core/kv_cache_manager.py",
    "vllm/v1/core/kv_cache_utils.py",
    "vllm/v1/core/sched/scheduler.py",
    "vllm/v1/engine/core.py",
    "vllm/v1/sample/ops/topk_topp_sampler.py",
    "vllm/v1/sample/rejection_sampler.py",
)
FIND = "logger = init_logger(__name__)"
REPLACE = 'logger = init_logger("vllm.patched")'
ADDED = "bench_kernel.py"
KERNEL = "".join(f"def step_{n:04}(x):\n    return x + {n:>4}\n\n\n" for n in range(512))
PYTHON = os.path.realpath("/usr/bin/python3")
"""Every tool's on the hosts: the distribution's own, as on a Spark."""
_VENV = f"home = {os.path.dirname(PYTHON)}\ninclude-system-site-packages = false\n"


@dataclass(frozen=True)
class Host:
    name: str
    folder: Path

    @property
    def site(self) -> Path:
        return self.folder / "lib" / Path(PYTHON).name / "site-packages"

    def reset(self) -> None:
        """A stock install that counts as serving."""
        source = wheel_tree(VERSION)
        shutil.rmtree(self.folder, ignore_errors=True)
        for path in (*FILES, "vllm/__init__.py"):
            (self.site / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / path, self.site / path)
        for info in source.glob("*.dist-info"):
            shutil.copytree(info, self.site / info.name)
        (self.folder / "bin").mkdir()
        (self.folder / "bin/python").symlink_to(PYTHON)
        (self.folder / "pyvenv.cfg").write_text(_VENV)
        (self.folder / "running").touch()

    def is_done(self) -> bool:
        edited = all((self.site / path).read_text().count(REPLACE) == 1 for path in FILES)
        added = (self.site / ADDED).read_text() == KERNEL
        return edited and added and (self.folder / "restarts").read_text() == "\n"

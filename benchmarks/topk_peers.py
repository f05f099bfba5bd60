"""The kernels that ours is measured against, loaded from their makers' wheels.

    python benchmarks/topk_peers.py FOLDER

fills FOLDER (21 MB) where there is a package index and sparkctl is installed. The machine that
runs the benchmark then needs only that folder, torch, Triton, nvcc and ninja.
"""

from __future__ import annotations

import contextlib
import importlib
import shutil
import subprocess
import sys
import types
import zipfile
from pathlib import Path
from typing import Any

VLLM = "0.29.0"
FLASHINFER = "0.6.18"
WHEELS = [f"flashinfer-python=={FLASHINFER}", "apache-tvm-ffi==0.1.11"]
VLLM_KERNEL = "vllm/v1/sample/ops/topk_topp_triton.py"


def fetch(folder: Path) -> None:
    from sparkctl.patching import wheel_tree

    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(wheel_tree(VLLM) / VLLM_KERNEL, folder / "vllm_topk_topp.py")
    download = ["download", "--no-deps", "--only-binary=:all:", "--python-version=3.12"]
    subprocess.run([sys.executable, "-m", "pip", *download, "-d", folder, *WHEELS], check=True)


def load_vllm(folder: Path) -> Any:
    """vLLM's Triton kernel, unchanged, with the four helpers that it imports from vLLM."""
    import torch
    import triton

    processors = torch.cuda.get_device_properties().multi_processor_count
    _provide("vllm.triton_utils", triton=triton, tl=triton.language)
    _provide("vllm.utils.gpu_sync_debug", gpu_sync_allowed=contextlib.nullcontext)
    _provide("vllm.utils.math_utils", next_power_of_2=lambda n: 1 << (n - 1).bit_length())
    _provide("vllm.utils.platform_utils", num_compute_units=lambda _: processors)
    sys.path.insert(0, str(folder))
    return importlib.import_module("vllm_topk_topp")


def load_flashinfer(folder: Path) -> Any:
    """FlashInfer's sampling module, which compiles its CUDA sources on first use."""
    site = folder / "unpacked"
    for wheel in [] if site.exists() else folder.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    sys.path.insert(0, str(site))
    # The package's own __init__ imports its attention and GEMM stacks, and their dependencies.
    _provide("flashinfer", __path__=[str(site / "flashinfer")])
    return importlib.import_module("flashinfer.sampling")


def _provide(name: str, **members: Any) -> None:
    sys.modules[name] = module = types.ModuleType(name)
    vars(module).update(members)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    fetch(Path(sys.argv[1]))

"""Runs the kernels' exactness tests, and then their benchmarks, on this machine's GPU.

    VLLM_PYTHON -m benchmarks.gpu

It needs pytest, about 16 GiB of free GPU memory, and no server at work on the same GPU.
"""

import subprocess
import sys

from benchmarks.gpu import CHECKOUT, SUITE

STEPS = {
    "The exactness tests": ["pytest", "-q", f"--confcutdir={SUITE}", str(SUITE)],
    "The mask's targets": ["benchmarks.gpu.topk"],
    "The head's targets": ["benchmarks.gpu.lm_head"],
}

codes = {
    name: subprocess.run([sys.executable, "-m", *step], cwd=CHECKOUT).returncode
    for name, step in STEPS.items()
}
for name, code in codes.items():
    print(f"{name}: {'not all met, see above' if code else 'all met'}")
sys.exit(any(codes.values()))

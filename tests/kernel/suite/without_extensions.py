"""A pytest plugin that stands in for vLLM's compiled extensions, so that its sources run alone.

The samplers need one function of theirs: the GPU's view of pinned memory. CuPy makes that here.
"""

import sys
from types import ModuleType

import cupy
import torch

for name in ("vllm._C", "vllm._C_stable_libtorch"):
    sys.modules[name] = ModuleType(name)

from vllm.utils import torch_utils  # noqa: E402


def view_from_the_gpu(pinned):
    if not pinned.numel():
        return pinned.cuda()
    memory = cupy.cuda.UnownedMemory(pinned.data_ptr(), pinned.nbytes, pinned, device_id=0)
    octets = cupy.ndarray([pinned.nbytes], "u1", cupy.cuda.MemoryPointer(memory, 0))
    return torch.from_dlpack(octets).view(pinned.dtype).view(pinned.shape)


torch_utils.get_accelerator_view_from_cpu_tensor = view_from_the_gpu

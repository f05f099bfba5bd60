"""Runs under vLLM's interpreter, with a patched tree on the path. Drives each sampler of that
version from the place where it keeps its requests' top_k, up to the mask or the draw.

The last line of output is JSON: for each call site, the `max_top_k` that arrived there.
"""

import contextlib
import importlib
import inspect
import json
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import sparkctl_topk
import torch

TREE = Path(sparkctl_topk.__file__).parent
VOCAB = 1000
# The fourth slot belongs to a request that is not in the batch.
TOP_K = np.array([5, 40, 20, VOCAB], dtype=np.int32)
BATCH = np.arange(3)
reached = {}


class Reached(Exception):
    pass


def module(name):
    present = (TREE / "vllm/v1" / f"{name.replace('.', '/')}.py").exists()
    return importlib.import_module(f"vllm.v1.{name}") if present else None


def record(max_top_k):
    site = [frame for frame in traceback.extract_stack() if "/vllm/" in frame.filename][-1]
    reached[f"{Path(site.filename).relative_to(TREE)}:{site.lineno}"] = max_top_k
    raise Reached


def spy_on_mask(logits, k, p, max_top_k, mask=sparkctl_topk.mask):
    expected = module("sample.ops.topk_topp_sampler").apply_top_k_top_p_pytorch(
        logits.clone(), k, p
    )
    assert mask(logits, k, p, max_top_k)
    # On a CPU vLLM's sort is not stable, so it may drop other tokens among equals.
    assert torch.equal(logits.sort().values, expected.sort().values)
    record(max_top_k)


def logits():
    return (torch.randn(3, VOCAB) * 2).round(decimals=1)


def call(function, **known):
    """With the arguments that this version's signature names, and a mock for any other."""
    names = inspect.signature(function).parameters
    with contextlib.suppress(Reached):
        function(**{name: known.get(name, MagicMock()) for name in names})


def old_runner():
    batch = MagicMock(num_reqs=3, all_greedy=False, all_random=True, generators={})
    batch.configure_mock(no_top_k=False, top_k=torch.from_numpy(TOP_K), top_k_cpu=TOP_K)
    batch.configure_mock(no_top_p=True, no_penalties=True, no_allowed_token_ids=True)
    batch.top_k_cpu_tensor = torch.from_numpy(TOP_K)
    batch.logitsprocs.argmax_invariant = []
    metadata = module("worker.gpu_input_batch").InputBatch._make_sampling_metadata(batch)
    metadata.temperature, metadata.top_p = torch.ones(3), torch.full([3], 0.9)
    sampler = module("sample.sampler").Sampler()
    for way in ("native", "cuda", "cpu"):
        sampler.topk_topp_sampler.forward = getattr(sampler.topk_topp_sampler, f"forward_{way}")
        call(
            sampler.sample, logits=logits(), sampling_metadata=metadata, logprobs_mode_override=None
        )
    rejection = module("sample.rejection_sampler")
    rejection.expand_batch_to_tokens = lambda values, *_, **__: values.clone()  # A Triton kernel.
    drafts = {"cu_num_draft_tokens": torch.arange(1, 4), "sampling_metadata": metadata}
    call(rejection.apply_sampling_constraints, logits=logits(), **drafts)


def on_both_sides(size, dtype):
    """Stands for a buffer that the CPU and the GPU share."""
    tensor = torch.zeros(size, dtype=dtype)
    return SimpleNamespace(gpu=tensor, np=tensor.numpy(), copy_to_uva=lambda: None)


def new_runner(states_class, sampler_classes):
    from vllm import SamplingParams

    known = {"max_num_reqs": 4, "vocab_size": VOCAB, "device": torch.device("cpu")}
    states = states_class(*(known.get(name) for name in inspect.signature(states_class).parameters))
    for slot, k in enumerate(TOP_K):
        states.add_request(slot, SamplingParams(top_k=int(k), top_p=0.9))
    batch = {"expanded_idx_mapping": torch.from_numpy(BATCH), "idx_mapping_np": BATCH}
    call(states.apply_top_k_top_p, logits=logits(), **batch)
    for sampler_class in sampler_classes:
        for fused in (False, True):
            sampler = object.__new__(sampler_class)
            vars(sampler).update(
                sampling_states=states, use_flashinfer=fused, use_xpu_sampler=False
            )
            sampler.apply_sampling_params = lambda *_, **__: logits()
            sampler.watermarking_np = np.ones(4, dtype=bool)
            sampler.watermarking = SimpleNamespace(np=sampler.watermarking_np)
            call(sampler.sample, logits=logits(), return_logprobs=False, **batch)


def main():
    for absent in ("gguf", "gguf.constants", "gguf.quants"):  # Older versions import these.
        sys.modules.setdefault(absent, MagicMock())
    torch.manual_seed(0)
    sparkctl_topk.mask = spy_on_mask
    sparkctl_topk.draw = lambda logits, k, p, max_top_k: record(max_top_k)
    if module("worker.gpu_input_batch"):
        old_runner()
    states = module("worker.gpu.sample.states")
    states.UvaBackedTensor = on_both_sides
    samplers = [module("worker.gpu.sample.sampler").Sampler]
    if watermarking := module("watermarking.gpu_sampler"):
        samplers.append(watermarking.GPUWatermarkSampler)
    new_runner(states.SamplingStates, samplers)
    if cpu := module("worker.cpu.sampler"):
        new_runner(cpu.CPUSamplingStates, [cpu.CPUSampler, cpu.CPUWatermarkSampler])
    print(f"\n{json.dumps(reached)}")


if __name__ == "__main__":
    main()

"""vLLM's own samplers on a GPU, set up as its model runners set them up.

Each function takes the requests' SamplingParams, ROWS_EACH rows of logits for every request, and
whether FlashInfer is on. It returns sampled tokens, and for each the row that it was drawn from.
"""

import inspect
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import torch
from vllm import SamplingParams

ROWS_EACH = 3  # Two draft tokens, and the one after them.
GPU = torch.device("cuda")
SIZES = {
    "max_num_reqs": 16,
    "max_model_len": 64,
    "max_num_batched_tokens": 64,
    "num_speculative_steps": ROWS_EACH - 1,
    "block_sizes": [16],
    "kernel_block_sizes": [16],
    "max_num_blocks_per_req": [4],
    "pin_memory": True,
    "device": GPU,
}


def call(function, **known):
    """With the arguments that this version's signature names."""
    names = inspect.signature(function).parameters
    return function(**{name: value for name, value in known.items() if name in names})


def on_gpu(values, dtype=torch.int32):
    return torch.as_tensor(values, dtype=dtype).to(GPU)


def new_runner(requests, logits, flashinfer):
    from vllm.v1.worker.gpu.sample.sampler import Sampler
    from vllm.v1.worker.gpu.states import RequestState

    sizes = {**SIZES, "vocab_size": logits.shape[1]}
    config = SimpleNamespace(reasoning_config=None)
    sampler = call(Sampler, vllm_config=config, req_states=call(RequestState, **sizes), **sizes)
    sampler.use_flashinfer = flashinfer
    # Slot 0 holds a greedy request that is not in this batch.
    for slot, params in enumerate([SamplingParams(temperature=0), *requests]):
        call(sampler.add_request, req_idx=slot, prompt_len=1, sampling_params=params)
    sampler.apply_staged_writes()
    slots, rows = np.arange(1, len(requests) + 1), np.arange(len(logits))
    tokens, _ = call(
        sampler.sample,
        logits=logits,
        idx_mapping_np=slots,
        idx_mapping=on_gpu(slots),
        expanded_idx_mapping=on_gpu(slots.repeat(ROWS_EACH)),
        expanded_local_pos=on_gpu(rows % ROWS_EACH),
        pos=on_gpu(1 + rows % ROWS_EACH, torch.int64),
        input_ids=on_gpu(rows * 0),
        seq_lens_upper_bound_np=np.full(len(requests), 1 + ROWS_EACH),
    )
    return tokens, on_gpu(rows, torch.int64)


def old_runner(requests, logits, flashinfer):
    sampler, metadata = _old_sampler(requests, logits.shape[1], flashinfer)
    rows = torch.arange(0, len(logits), ROWS_EACH, device=GPU)
    return sampler(logits[rows], metadata).sampled_token_ids.flatten(), rows


def old_runner_with_a_drafter(requests, logits, flashinfer):
    from vllm.v1.sample.rejection_sampler import RejectionSampler
    from vllm.v1.spec_decode.metadata import SpecDecodeMetadata

    sampler, metadata = _old_sampler(requests, logits.shape[1], flashinfer)
    rows = torch.arange(len(logits), device=GPU).view(-1, ROWS_EACH)
    drafts = SpecDecodeMetadata.make_dummy(logits.argmax(1)[rows[:, :-1]].tolist(), GPU)
    drafts.target_logits_indices = rows[:, :-1].flatten().int()
    drafts.bonus_logits_indices = rows[:, -1].int()
    tokens = RejectionSampler(sampler)(drafts, None, logits, metadata).sampled_token_ids
    return tokens[tokens >= 0], rows[tokens >= 0]  # A rejection leaves -1 behind it.


def _old_sampler(requests, vocab, flashinfer):
    from vllm.v1.sample.sampler import Sampler
    from vllm.v1.worker.gpu_input_batch import CachedRequestState, InputBatch

    batch = call(InputBatch, vocab_size=vocab, **SIZES)
    for place, params in enumerate(requests):
        generator = None if params.seed is None else torch.Generator(GPU).manual_seed(params.seed)
        batch.add_request(
            CachedRequestState(
                req_id=str(place),
                prompt_token_ids=[1],
                mm_features=[],
                sampling_params=params,
                generator=generator,
                block_ids=([place],),
                num_computed_tokens=1,
                output_token_ids=[],
            )
        )
    batch.refresh_metadata()
    sampler = Sampler()
    inner = sampler.topk_topp_sampler
    inner.forward = inner.forward_cuda if flashinfer else inner.forward_native
    return sampler, batch.sampling_metadata


SAMPLERS = [new_runner]
if find_spec("vllm.v1.worker.gpu_input_batch"):
    SAMPLERS += [old_runner, old_runner_with_a_drafter]

"""An exact top-k and top-p mask for small k. Installed by sparkctl's topk-topp.

`logits` is [rows, vocabulary]; `k` and `p` hold one value a row. `max_top_k` is the largest k as
the CPU knows it, or 0 where it doesn't. It only picks the path: a wrong one costs time, and
changes no result.
"""

import os
import sys
from typing import Any

import torch

MAX_TOP_K = 128

_INTEGERS = (torch.int32, torch.int64)
_WARM_UP = {"determine_available_memory", "compile_or_warm_up_model"}  # Methods of vLLM's workers.
_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
_ON_NVIDIA = torch.version.hip is None
_announced: set[str] = set()
_plan_for: Any = None
_broken = False


def apply_top_k_top_p(
    logits: torch.Tensor, k: torch.Tensor | None, p: torch.Tensor | None, max_top_k: int
) -> torch.Tensor:
    """Sets to -inf, in place, what vLLM's sort path would. A larger k goes to vLLM's own path."""
    if k is not None and mask(logits, k, p, max_top_k):
        return logits
    if (k is None and p is None) or not logits.numel():
        return logits
    try:
        from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p as vllm_own
    except ImportError:
        _mask_in_torch(logits, k, p)
        return logits
    return vllm_own(logits, k, p)


def mask(logits: torch.Tensor, k: torch.Tensor, p: torch.Tensor | None, max_top_k: int) -> bool:
    """Masks in place, or returns False where this batch is not one for us."""
    if not _is_small(logits, k, p, max_top_k):
        return False
    rows = logits if logits.stride(1) == 1 else logits.contiguous()
    if plan := prepare(rows):
        plan.run(rows, k, _packed(p))
        if rows is not logits:
            logits.copy_(rows)
        _announce("masking in Triton")
    elif logits.is_cpu:
        _mask_in_torch(logits, k, p)
        _announce("masking in torch, on the CPU")
    else:
        return False
    return True


def draw(
    logits: torch.Tensor, k: torch.Tensor, p: torch.Tensor | None, max_top_k: int
) -> torch.Tensor | None:
    """One token a row from the softmax of what `mask` would keep, by torch's default generator.

    Leaves the logits as they are. Returns None where this batch is not one for the kernels.
    """
    if not _is_small(logits, k, p, max_top_k):
        return None
    rows = logits if logits.stride(1) == 1 else logits.contiguous()
    if not (plan := prepare(rows)):
        return None
    uniforms = torch.rand(rows.shape[0], dtype=torch.float32, device=rows.device)
    tokens = torch.empty_like(uniforms, dtype=torch.int64)
    plan.run(rows, k, _packed(p), uniforms, tokens)
    _announce("drawing in Triton, in FlashInfer's place")
    return tokens


def prepare(logits: torch.Tensor) -> Any:
    """The kernels for such logits, compiled at first sight; None where they can't run."""
    global _plan_for, _broken
    if _broken or not ((logits.is_cuda and _ON_NVIDIA) or _INTERPRETED):
        return None
    try:
        if _plan_for is None:
            from sparkctl_topk_launch import plan_for as _plan_for
        return _plan_for(logits)
    except Exception as error:  # A server outlives this. A rollout sees the line, and rolls back.
        _broken = True
        print(f"topk-topp: falling back to vLLM's own path: {error!r}", flush=True)
        return None


def _is_warming_up() -> bool:
    """vLLM warms up with made-up requests that look like any other, so ask who is calling."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name not in _WARM_UP:
        frame = frame.f_back
    return frame is not None


def _is_small(
    logits: torch.Tensor, k: torch.Tensor, p: torch.Tensor | None, max_top_k: int
) -> bool:
    if not 0 < max_top_k <= MAX_TOP_K:
        return False
    # The kernels take bare addresses, so nothing further on would notice a mismatch.
    shape, device = logits.shape, logits.get_device()
    fits = len(shape) == 2 and k.shape == (shape[0],) and k.get_device() == device
    if not fits or (p is not None and (p.shape != k.shape or p.get_device() != device)):
        given = [
            f"{list(each.shape)} on {each.device}" for each in (logits, k, p) if each is not None
        ]
        raise ValueError(f"k and p need one value for each row of logits, on its device: {given}")
    if k.dtype not in _INTEGERS:
        raise ValueError(f"k must be int32 or int64, not {k.dtype}")
    return 0 not in shape


def _packed(p: torch.Tensor | None) -> torch.Tensor | None:
    if p is None or (p.dtype is torch.float32 and p.is_contiguous()):
        return p
    return p.float().contiguous()


def _mask_in_torch(logits: torch.Tensor, k: torch.Tensor | None, p: torch.Tensor | None) -> None:
    """Sorts only what top-k keeps. It reads sizes off the tensors, which on a GPU would wait."""
    logits.masked_fill_(logits.isnan(), -torch.inf)
    if k is not None:
        k = k.long().clamp(1, logits.shape[1])
        kth = logits.topk(int(k.max())).values.gather(1, k[:, None] - 1)
        logits.masked_fill_(logits < kth, -torch.inf)
    if p is None:
        return
    width = max(1, int((logits > -torch.inf).sum(1).max()))
    ids = logits.topk(width, sorted=False).indices.sort().values
    values, order = logits.gather(1, ids).sort(stable=True)
    dropped = values.double().softmax(1).cumsum(1) <= 1 - p.double()[:, None]
    dropped[:, -1] = False
    logits.scatter_(1, ids.gather(1, order), values.masked_fill_(dropped, -torch.inf))


def _announce(how: str) -> None:
    if how in _announced or _is_warming_up():
        return
    _announced.add(how)
    # Printed, since a logging level must not hide the proof that this ran.
    print(
        f"topk-topp: engaged, {how}. Batches in which every request has a top_k of 1 to "
        f"{MAX_TOP_K} take this path, seeded or not, with or without a drafter. "
        "Other batches take vLLM's own.",
        flush=True,
    )

"""An exact top-k and top-p mask. Installed by sparkctl's topk-topp.

`logits` is [rows, vocabulary]; `k` and `p` hold one value a row, or are None. A row without top-k
has the vocabulary's size for its k. `max_top_k` is the largest k as the CPU knows it, or 0 where
it doesn't. It only picks the path: a wrong one costs time, and changes no result.
"""

import os
import sys
from typing import Any

import torch

SMALL_K = 128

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
    """Sets to -inf, in place, what vLLM's sort path would."""
    if not mask(logits, k, p, max_top_k) and _has_work(logits, k, p):
        _mask_in_torch(logits, k, p)
    return logits


def mask(
    logits: torch.Tensor, k: torch.Tensor | None, p: torch.Tensor | None, max_top_k: int
) -> bool:
    """Masks in place, or returns False where there is nothing to do, or no kernel for it."""
    if not _has_work(logits, k, p):
        return False
    rows = logits if logits.stride(1) == 1 else logits.contiguous()
    if plan := prepare(rows):
        plan.run(rows, k, _packed(p), _is_wide(k, max_top_k))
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
    logits: torch.Tensor, k: torch.Tensor | None, p: torch.Tensor | None, max_top_k: int
) -> torch.Tensor | None:
    """One token a row from the softmax of what `mask` would keep, by torch's default generator.

    Leaves the logits as they are. Returns None where there is no kernel for them.
    """
    if not _has_work(logits, k, p):
        return None
    rows = logits if logits.stride(1) == 1 else logits.contiguous()
    if not (plan := prepare(rows)):
        return None
    uniforms = torch.rand(rows.shape[0], dtype=torch.float32, device=rows.device)
    tokens = torch.empty_like(uniforms, dtype=torch.int64)
    plan.run(rows, k, _packed(p), _is_wide(k, max_top_k), uniforms, tokens)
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


def _has_work(logits: torch.Tensor, k: torch.Tensor | None, p: torch.Tensor | None) -> bool:
    if k is None and p is None:
        return False
    # The kernels take bare addresses, so nothing further on would notice a mismatch.
    shape, device = logits.shape, logits.get_device()
    for each in (k, p):
        if each is not None and (
            len(shape) != 2 or each.shape != (shape[0],) or each.get_device() != device
        ):
            raise ValueError(
                "k and p need one value for each row of logits, on its device: got "
                f"{list(each.shape)} on {each.device} for {list(shape)} on {logits.device}"
            )
    if k is not None and k.dtype not in _INTEGERS:
        raise ValueError(f"k must be int32 or int64, not {k.dtype}")
    return 0 not in shape


def _is_wide(k: torch.Tensor | None, max_top_k: int) -> bool:
    return k is None or not 0 < max_top_k <= SMALL_K


def _packed(p: torch.Tensor | None) -> torch.Tensor | None:
    if p is None or (p.dtype is torch.float32 and p.is_contiguous()):
        return p
    return p.float().contiguous()


def _mask_in_torch(logits: torch.Tensor, k: torch.Tensor | None, p: torch.Tensor | None) -> None:
    """Row by row, sorting only what might stay. On a GPU it would wait for each value of k."""
    rows, vocab = logits.shape
    ks = [vocab] * rows if k is None else k.tolist()
    ps = [1.0] * rows if p is None else p.tolist()
    for row, top_k, top_p in zip(logits, ks, ps, strict=True):
        if top_k >= vocab and top_p >= 1:
            continue
        row.nan_to_num_(-torch.inf, torch.inf, -torch.inf)
        if top_k < vocab:
            row.masked_fill_(row < row.topk(max(top_k, 1)).values[-1], -torch.inf)
        if top_p < 1 and row.max().isfinite():
            _mask_top_p(row, top_p)


def _mask_top_p(row: torch.Tensor, p: float) -> None:
    ids = (row > -torch.inf).nonzero().flatten()
    shares = row[ids].double().softmax(0)
    light = shares < (1 - p) / (2 * len(ids))  # Together these weigh less than what must go.
    ascending, order = shares[~light].sort(stable=True)
    dropped = shares[light].sum() + ascending.cumsum(0) <= 1 - p
    dropped[-1] = False
    row[ids[light]] = -torch.inf
    row[ids[~light][order[dropped]]] = -torch.inf


def _announce(how: str) -> None:
    if how in _announced or _is_warming_up():
        return
    _announced.add(how)
    # Printed, since a logging level must not hide the proof that this ran.
    print(f"topk-topp: engaged, {how}", flush=True)

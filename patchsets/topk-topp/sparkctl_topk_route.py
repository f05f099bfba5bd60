"""Leads vLLM's samplers to sparkctl_topk. Installed by sparkctl's topk-topp.

The batch's values of k must be known without waiting for the GPU. So where vLLM makes the tensor
of each row's k, they are noted on the tensor itself, from the CPU's copy. The note
travels with the tensor to the two functions that every sampler ends in, whatever lies between.
"""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import sparkctl_topk
import torch

SWITCHES = ("SPARKCTL_TOPK", "RADIANCE_TOPK_COMPOSITE")
ENABLED = all(os.environ.get(name) != "0" for name in SWITCHES)
if not ENABLED:  # A launcher may have set it, and then only the log can tell a rollout.
    print(f"topk-topp: switched off, since {' or '.join(SWITCHES)} is 0", file=sys.stderr)

# Beyond this, a row's top k overflow the kernels' list, and would take their slow path.
LARGEST_K = 3072

Sampling = Callable[..., torch.Tensor]


def note_values(k: torch.Tensor | None, k_on_cpu: Any) -> torch.Tensor | None:
    if ENABLED and k is not None:
        k.sparkctl_values = set(k_on_cpu.tolist())
    return k


def inherit_values(k: torch.Tensor, source: torch.Tensor) -> None:
    k.sparkctl_values = _values(source)


def masking(stock: Sampling) -> Sampling:
    """Decorates vLLM's `apply_top_k_top_p`."""

    @functools.wraps(stock)
    def apply_top_k_top_p(logits: torch.Tensor, k: Any, p: Any, *more: Any, **named: Any) -> Any:
        if _is_ours(logits, k) and sparkctl_topk.mask(logits, k, p, _largest(k)):
            return logits
        return stock(logits, k, p, *more, **named)

    return apply_top_k_top_p if ENABLED else stock


def drawing(stock: Sampling) -> Sampling:
    """Decorates vLLM's `flashinfer_sample`, which no request with a seed reaches."""

    @functools.wraps(stock)
    def flashinfer_sample(logits: torch.Tensor, k: Any, p: Any, *more: Any, **named: Any) -> Any:
        tokens = sparkctl_topk.draw(logits, k, p, _largest(k)) if _is_ours(logits, k) else None
        return stock(logits, k, p, *more, **named) if tokens is None else tokens

    return flashinfer_sample if ENABLED else stock


def _is_ours(logits: torch.Tensor, k: torch.Tensor | None) -> bool:
    """A row without top-k holds the vocabulary's size."""
    if not any(LARGEST_K < each < logits.shape[-1] for each in _values(k)):
        return True
    # The old runner warms up with such a k. Compile then, or the first request would stall.
    sparkctl_topk.prepare(logits)
    return False


def _largest(k: torch.Tensor | None) -> int:
    return max(_values(k), default=0)


def _values(k: torch.Tensor | None) -> set[int]:
    return getattr(k, "sparkctl_values", set())

"""Leads vLLM's samplers to sparkctl_topk. Installed by sparkctl's topk-topp.

Whether k is small must be known without waiting for the GPU. So where vLLM makes the tensor of
each row's k, its largest value is noted on the tensor itself, from the CPU's copy. The note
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

Sampling = Callable[..., torch.Tensor]


def note_largest(k: torch.Tensor | None, k_on_cpu: Any) -> torch.Tensor | None:
    """A row without top-k holds the vocabulary's size, and so keeps its batch on vLLM's path."""
    if ENABLED and k is not None:
        k.sparkctl_largest = int(k_on_cpu.max(initial=0))
    return k


def inherit_largest(k: torch.Tensor, source: torch.Tensor) -> None:
    k.sparkctl_largest = _largest(source)


def masking(stock: Sampling) -> Sampling:
    """Decorates vLLM's `apply_top_k_top_p`."""

    @functools.wraps(stock)
    def apply_top_k_top_p(logits: torch.Tensor, k: Any, p: Any, *more: Any, **named: Any) -> Any:
        if sparkctl_topk.mask(logits, k, p, _largest(k)):
            return logits
        _compile_ahead(logits, k)
        return stock(logits, k, p, *more, **named)

    return apply_top_k_top_p if ENABLED else stock


def drawing(stock: Sampling) -> Sampling:
    """Decorates vLLM's `flashinfer_sample`, which no request with a seed reaches."""

    @functools.wraps(stock)
    def flashinfer_sample(logits: torch.Tensor, k: Any, p: Any, *more: Any, **named: Any) -> Any:
        tokens = sparkctl_topk.draw(logits, k, p, _largest(k))
        if tokens is not None:
            return tokens
        _compile_ahead(logits, k)
        return stock(logits, k, p, *more, **named)

    return flashinfer_sample if ENABLED else stock


def _compile_ahead(logits: torch.Tensor, k: torch.Tensor | None) -> None:
    """The old runner warms up with a large k, so compile then, or the first small one would stall.

    Without a k, the logits may be of a type that the kernels will never be given.
    """
    if k is not None:
        sparkctl_topk.prepare(logits)


def _largest(k: torch.Tensor | None) -> int:
    return getattr(k, "sparkctl_largest", 0)

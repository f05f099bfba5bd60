"""The samplers that ours are measured against: those of the installed vLLM and FlashInfer."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from unittest.mock import MagicMock

import flashinfer.sampling
import torch
import triton
from vllm.v1.sample.ops.topk_topp_triton import apply_top_k_top_p_triton as vllm_mask

__all__ = ["describe", "exponential_race", "flashinfer_draw", "mask_from", "vllm_mask"]


def describe() -> str:
    return (
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}, "
        f"vLLM {version('vllm')}, FlashInfer {version('flashinfer-python')}"
    )


def mask_from(source: Path) -> Callable[..., torch.Tensor]:
    """The kernel in another release's topk_topp_triton.py, without its hooks for the warm-up."""
    sys.modules["vllm.model_executor.warmup.jit_warmup_triton_helper"] = MagicMock()
    spec = importlib.util.spec_from_file_location("other_release", source)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.apply_top_k_top_p_triton


def flashinfer_draw(logits: torch.Tensor, k: torch.Tensor | None, p: torch.Tensor) -> torch.Tensor:
    """As vLLM calls it."""
    # It reads the generator's state, which a capture forbids.
    fixed = {"seed": 1, "offset": 0} if torch.cuda.is_current_stream_capturing() else {}
    if k is None:
        return flashinfer.sampling.top_p_sampling_from_probs(logits.softmax(1), p, **fixed)
    return flashinfer.sampling.top_k_top_p_sampling_from_logits(logits, k, p, **fixed)


def exponential_race(logits: torch.Tensor) -> torch.Tensor:
    """How vLLM's old runner draws from masked logits."""
    return logits.softmax(1).div_(torch.empty_like(logits).exponential_()).argmax(1)

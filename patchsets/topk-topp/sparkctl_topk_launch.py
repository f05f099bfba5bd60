"""Compiles the kernels once for a layout of logits, and launches them without Triton's dispatch.

`kernel[grid](...)` works out on every call which compiled kernel the arguments need, and that
takes longer than these kernels run. Here the layout says which, and no batch size or k is in it.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
import triton
from triton.compiler import ASTSource

import sparkctl_topk_kernels as kernels

INTERPRETED = triton.knobs.runtime.interpret
_TYPES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
_SCRATCH = kernels.SCRATCH.value
_PARTS = kernels.STRIPE.value // kernels.COLUMNS.value
_WARPS = {"find_maxima": 2, "select": kernels.LANES.value // 32}
_FILLERS_PER_PROCESSOR = 4


class Layout(NamedTuple):
    vocab: int
    dtype: torch.dtype
    aligned: bool
    """Whether every row starts on a 16-byte boundary."""

    @property
    def stripes(self) -> int:
        return triton.cdiv(self.vocab, kernels.STRIPE.value)


def plan_for(logits: torch.Tensor) -> "Plan":
    aligned = (logits.data_ptr() | logits.stride(0) * logits.element_size()) % 16 == 0
    return _plan(logits.get_device(), logits.shape[1], logits.dtype, aligned)


@cache
def _plan(device: int, *layout: Any) -> "Plan":
    return Plan(device, Layout(*layout))


class Plan:
    """The three kernels for one layout on one device."""

    def __init__(self, device: int, layout: Layout) -> None:
        self.device, self.stripes = device, layout.stripes
        if INTERPRETED:
            self.fillers = 2
            self.kernels = [(call.kernel, call.constants) for call in calls(layout, 0)]
            return
        card = torch.cuda.get_device_properties(device)
        self.fillers = card.multi_processor_count * _FILLERS_PER_PROCESSOR
        self.current_stream = triton.runtime.driver.active.get_current_stream
        with torch.cuda.device(device):
            self.kernels = [(call.load(), call.constants) for call in calls(layout, card.major)]

    def run(
        self,
        logits: torch.Tensor,
        k: torch.Tensor,
        p: torch.Tensor | None,
        uniforms: torch.Tensor | None,
        tokens: torch.Tensor | None,
    ) -> None:
        if not INTERPRETED and torch.cuda.current_device() != self.device:
            with torch.cuda.device(self.device):
                return self.run(logits, k, p, uniforms, tokens)
        rows = logits.shape[0]
        # From torch's allocator each time, which is what makes streams and graphs safe.
        scratch = torch.empty(rows * _SCRATCH, dtype=torch.float32, device=logits.device)
        stream = {} if INTERPRETED else {"stream": self.current_stream(self.device)}
        shared = (logits, logits.stride(0), scratch)
        kernel, constants = self.kernels[0]
        kernel[rows * _PARTS, 1, 1](*shared, *constants, **stream)
        k_stride = k.stride(0) * k.element_size() // 4
        limits = (k, k_stride, scratch, 0) if p is None else (k, k_stride, p, 1)
        if tokens is None:
            kernel, constants = self.kernels[1]
            programs = 1 + min(self.stripes, -(-self.fillers // rows))
        else:
            kernel, constants = self.kernels[2]
            programs = 1
        kernel[rows, programs, 1](*shared, *limits, uniforms, tokens, *constants, **stream)
        return None


class Call(NamedTuple):
    """A kernel with the types of its arguments and the values of its constants."""

    kernel: Any
    types: list[str]
    divisors: list[int]
    """What the first arguments are known to be multiples of."""
    constants: tuple[Any, ...]
    overlaps: bool

    def compile(self, target: Any = None) -> Any:
        """For the current device, or ahead of time for `target`."""
        names = self.kernel.arg_names
        source = ASTSource(
            self.kernel,
            dict(zip(names, self.types + ["constexpr"] * len(self.constants), strict=True)),
            dict(zip(names[len(self.types) :], self.constants, strict=True)),
            {(place,): [["tt.divisibility", n]] for place, n in enumerate(self.divisors)},
        )
        options = {"num_warps": _WARPS[self.kernel.__name__], "launch_pdl": self.overlaps, "maxnreg": 128}
        return triton.compile(source, target, options)

    def load(self) -> Any:
        compiled = self.compile()
        compiled[1, 1, 1]  # Loads it onto the device, and launches nothing.
        return compiled


def calls(layout: Layout, major: int) -> list[Call]:
    """To find the maxima, to mask and to draw, on a card of that major compute capability."""
    pdl = major >= 9  # Programmatic dependent launch: `select` starts up while the maxima are found.
    shared = [f"*{_TYPES[layout.dtype]}", "i64", "*fp32"]
    size = layout.dtype.itemsize
    divisors = [16, 16 // size, 16] if layout.aligned else [size, 1, 16]
    types = [*shared, "*i32", "i32", "*fp32", "i32", "*fp32", "*i64"]
    return [
        Call(kernels.find_maxima, shared, divisors, (layout.vocab, pdl), False),
        Call(kernels.select, types, divisors, (layout.vocab, False, pdl), pdl),
        Call(kernels.select, types, divisors, (layout.vocab, True, pdl), pdl),
    ]

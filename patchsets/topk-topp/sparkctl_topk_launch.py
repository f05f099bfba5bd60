"""Compiles the kernels once for a layout of logits, and launches them without Triton's dispatch.

`kernel[grid](...)` works out on every call which compiled kernel the arguments need, and that
takes longer than these kernels run. Here the layout says which, and no batch size or k is in it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import sparkctl_topk_kernels as kernels
import torch

try:
    import triton
    from triton.compiler import ASTSource
except ImportError as error:  # A CPU host has none, and never loads this module.
    raise ImportError("topk-topp needs Triton to run on a GPU") from error

TYPES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
MAX_VOCAB = 64 * kernels.STRIPE.value  # A lane has one bit of an int64 for each stripe.

_INTERPRETED = triton.knobs.runtime.interpret
# The releases whose `CompiledKernel.run` is known to take the arguments that `launcher` gives it.
_KNOWN_TRITON = triton.__version__.startswith(("3.6.", "3.7.", "3.8.", "3.9."))
_MAXIMA_PROGRAMS = kernels.STRIPE.value // kernels.COLUMNS.value
_WARPS = {"find_maxima": 2, "tally": 8, "gather": 8, "select": kernels.LANES.value // 32}
# Lets `find_maxima` issue all its loads at once, and two programs of `select` share a processor.
_REGISTERS = 128

Launch = Callable[..., None]
"""Takes the grid's two sizes, the stream, and the kernel's arguments without its constants."""


class Layout(NamedTuple):
    vocab: int
    dtype: torch.dtype
    aligned: bool
    """Whether every row starts and ends on a 16-byte boundary."""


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
        warps = _WARPS[self.kernel.__name__]
        options = {"num_warps": warps, "maxnreg": _REGISTERS, "launch_pdl": self.overlaps}
        return triton.compile(source, target, options)


def calls(layout: Layout, major: int) -> list[Call]:
    """To find the maxima, tally, gather, mask and draw, at that major compute capability."""
    pdl = major >= 9  # Programmatic dependent launch: each starts up behind the one before.
    size = layout.dtype.itemsize
    divisors = [16, 16 // size, 16, 16] if layout.aligned else [size, 1, 16, 16]
    shared = [f"*{TYPES[layout.dtype]}", "i64", "*fp32", "i32"]
    limited = [*shared, "*i32", "i32", "*fp32", "i32"]
    types = [*limited, "*fp32", "*i64"]
    return [
        Call(kernels.find_maxima, shared, divisors, (layout.vocab, pdl), False),
        Call(kernels.tally, limited, divisors, (layout.vocab, pdl), pdl),
        Call(kernels.gather, [*limited, "i32"], divisors, (layout.vocab, pdl), pdl),
        Call(kernels.select, types, divisors, (layout.vocab, False, pdl), pdl),
        Call(kernels.select, types, divisors, (layout.vocab, True, pdl), pdl),
    ]


def launcher(compiled: Any, constants: tuple[Any, ...], direct: bool = _KNOWN_TRITON) -> Launch:
    compiled[1, 1, 1]  # Loads it onto the current device, and launches nothing.
    if not direct:
        return lambda x, y, stream, *args: compiled[x, y, 1](*args, *constants, stream=stream)
    run, code, metadata = compiled.run, compiled.function, compiled.packed_metadata
    return lambda x, y, stream, *args: run(
        x, y, 1, stream, code, metadata, None, None, None, *args, *constants
    )


class Runtime(NamedTuple):
    """What a launch needs from torch."""

    current_device: Callable[[], int]
    current_stream: Callable[[int], Any]
    address: Callable[[torch.Tensor], Any]
    allocate: Callable[[int, Any], Any]
    free: Callable[[Any], None]


def _on_gpu() -> Runtime:
    # The functions behind torch.cuda's own, whose wrappers cost microseconds each.
    return Runtime(
        torch._C._cuda_getDevice,
        torch._C._cuda_getCurrentRawStream,
        torch.Tensor.data_ptr,
        torch._C._cuda_cudaCachingAllocator_raw_alloc,
        torch._C._cuda_cudaCachingAllocator_raw_delete,
    )


def _in_interpreter(device: int) -> Runtime:
    return Runtime(
        lambda: device,
        lambda _: None,
        lambda tensor: tensor,
        lambda size, _: torch.empty(size // 4, dtype=torch.float32),
        lambda _: None,
    )


def _interpreted(call: Call) -> Launch:
    return lambda x, y, _, *args: call.kernel[x, y](*args, *call.constants)


class Plan:
    """The kernels for one layout on one device."""

    def __init__(self, device: int, layout: Layout) -> None:
        self.device = device
        self.stripes = triton.cdiv(layout.vocab, kernels.STRIPE.value)
        self.parts = triton.cdiv(layout.vocab, kernels.PART.value)
        if _INTERPRETED:
            self.runtime, self.processors = _in_interpreter(device), 1
            launches = [_interpreted(call) for call in calls(layout, 0)]
        else:
            card = torch.cuda.get_device_properties(device)
            self.runtime, self.processors = _on_gpu(), card.multi_processor_count
            with torch.cuda.device(device):
                launches = [launcher(c.compile(), c.constants) for c in calls(layout, card.major)]
        self.find_maxima, self.tally, self.gather, self.mask, self.draw = launches

    def run(
        self,
        logits: torch.Tensor,
        k: torch.Tensor | None,
        p: torch.Tensor | None,
        wide: bool,
        uniforms: torch.Tensor | None = None,
        tokens: torch.Tensor | None = None,
    ) -> None:
        """Masks the logits; or, given uniforms, draws the tokens.

        Without `wide`, a row that has no small k takes the slow path.
        """
        current_device, current_stream, address, allocate, free = self.runtime
        if current_device() != self.device:
            with torch.cuda.device(self.device):
                self.run(logits, k, p, wide, uniforms, tokens)
            return
        rows, stream = logits.shape[0], current_stream(self.device)
        pitch = kernels.WIDE_SCRATCH.value if wide else kernels.SCRATCH.value
        # From torch's allocator each time, which is what makes streams and graphs safe.
        scratch = allocate(rows * pitch * 4, stream)
        try:
            shared = stream, address(logits), logits.stride(0), scratch, pitch
            self.find_maxima(rows * _MAXIMA_PROGRAMS, 1, *shared)
            top_k = (scratch, -1) if k is None else (address(k), k.stride(0) * k.itemsize // 4)
            top_p = (scratch, 0) if p is None else (address(p), 1)
            if wide:
                self.tally(rows, self.parts, *shared, *top_k, *top_p)
                self.gather(rows, self.parts, *shared, *top_k, *top_p, int(tokens is not None))
            if uniforms is None or tokens is None:
                # About one program for each processor, since each finds the floor for itself.
                fillers = min(self.stripes, max(3, self.processors // rows - 1))
                self.mask(rows, 1 + fillers, *shared, *top_k, *top_p, None, None)
            else:
                self.draw(rows, 1, *shared, *top_k, *top_p, address(uniforms), address(tokens))
        finally:
            free(scratch)


def plan_for(logits: torch.Tensor) -> Plan | None:
    # The width counts too, or a single row cut from padded logits would get a plan of its own.
    aligned = (logits.data_ptr() | (logits.stride(0) | logits.shape[1]) * logits.itemsize) % 16 == 0
    return _plan(logits.get_device(), logits.shape[1], logits.dtype, aligned)


@cache
def _plan(device: int, vocab: int, dtype: torch.dtype, aligned: bool) -> Plan | None:
    fits = dtype in TYPES and vocab <= MAX_VOCAB
    return Plan(device, Layout(vocab, dtype, aligned)) if fits else None

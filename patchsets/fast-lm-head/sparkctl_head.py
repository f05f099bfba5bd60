"""An LM head with an int8 copy beside it. Installed by sparkctl's fast-lm-head.

    head = Head(weight)
    logits = head.logits(hidden, k)

In each row, the k largest logits and their ties are those of `hidden @ weight.T`, up to the
rounding of that product. The others may be estimates, and lie under them.
"""

from typing import Any, NamedTuple

import sparkctl_head_kernels as kernels
import torch

MAX_K = kernels.GROUPS.value
BATCHES = (8, 16, 32)  # The kernels are compiled for up to so many rows.
MAX_ROWS = BATCHES[-1]


class Tiling(NamedTuple):
    """How a kernel splits its work. Each must fit the 99 KiB of shared memory of a Spark."""

    tokens: int
    step: int
    warps: int
    stages: int


ESTIMATE = Tiling(tokens=64, step=128, warps=4, stages=4)
RESCORE = Tiling(tokens=512, step=256, warps=2, stages=3)
_TOKENS_AT_ONCE = 2048  # While quantizing, to keep the float32 temporaries small.


class Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    options: dict[str, int]


def unfit(weight: torch.Tensor, real: int) -> str | None:
    """Why the kernels can't serve this weight, of which the first `real` rows are tokens."""
    if weight.dtype not in (torch.bfloat16, torch.float16):
        return f"its weights are {weight.dtype}"
    if weight.dim() != 2 or not weight.is_contiguous():
        return "its weights are not one plain matrix"
    if real < MAX_K or len(weight) > MAX_K * kernels.PLACES.value:
        return f"it has {real:,} tokens"
    return None


class Head:
    def __init__(self, weight: torch.Tensor, real: int | None = None) -> None:
        """Rows of `weight` from `real` on are padding, and never count towards the top k."""
        self.weight, self.real = weight, len(weight) if real is None else real
        if reason := unfit(weight, self.real):
            raise ValueError(f"this head can't have an int8 copy: {reason}")
        tiles, steps = -(-len(weight) // ESTIMATE.tokens), -(-weight.shape[1] // ESTIMATE.step)
        shape = tiles, steps, ESTIMATE.tokens, ESTIMATE.step
        self.codes = weight.new_empty(shape, dtype=torch.int8)
        self.scales = weight.new_empty(tiles * ESTIMATE.tokens, dtype=torch.float32)
        self.errors = torch.empty_like(self.scales)
        self.counters = weight.new_zeros(2, dtype=torch.int64)
        """Tokens scored again, and calls, since someone last zeroed them."""
        self.quantize()

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.scales.nbytes + self.errors.nbytes

    @torch.no_grad()
    def quantize(self) -> None:
        """Brings the copy up to date with the weights, in place, since graphs point into it."""
        _, steps, tokens, step = self.codes.shape
        for start in range(0, len(self.weight), _TOKENS_AT_ONCE):
            part = slice(start, start + _TOKENS_AT_ONCE)
            exact = self.weight[part].float()
            padding = 0, steps * step - exact.shape[1], 0, -len(exact) % tokens
            exact = torch.nn.functional.pad(exact, padding)
            scales = exact.abs().amax(1, keepdim=True).div_(127).clamp_(min=1e-30)
            codes = (exact / scales).round_()
            rounded = codes * scales
            least = rounded.norm(dim=1) * kernels.LEAST_ERROR.value
            # The thousandth covers the rounding of the bound's own arithmetic.
            errors = (exact - rounded).norm(dim=1).maximum(least) * 1.001
            self.scales[part], self.errors[part] = scales[:, 0], errors
            tiles = codes.view(-1, tokens, steps, step).transpose(1, 2)
            self.codes[start // tokens : start // tokens + len(tiles)] = tiles

    def serves(self, hidden: torch.Tensor) -> bool:
        return (
            hidden.dim() == 2
            and 0 < len(hidden) <= MAX_ROWS
            and hidden.shape[1] == self.weight.shape[1]
            and (hidden.dtype, hidden.device) == (self.weight.dtype, self.weight.device)
        )

    def logits(self, hidden: torch.Tensor, k: int) -> torch.Tensor:
        """Never waits for the GPU, so it is safe in a CUDA graph."""
        if not (self.serves(hidden) and 0 < k <= MAX_K):
            raise ValueError(
                f"needs a k of 1 to {MAX_K} and 1 to {MAX_ROWS} rows like the head's: got k = {k} "
                f"and {list(hidden.shape)} of {hidden.dtype} on {hidden.device}"
            )
        logits = hidden.new_empty(len(hidden), len(self.weight))
        for kernel, grid, arguments, options in self.launches(hidden.contiguous(), logits, k):
            kernel[grid](*arguments, **options)
        return logits

    def launches(self, hidden: torch.Tensor, logits: torch.Tensor, k: int) -> list[Launch]:
        rows, (vocab, width) = len(hidden), self.weight.shape
        batch = next(size for size in BATCHES if size >= rows)
        padded = self.codes.shape[1] * self.codes.shape[3]
        span = 1 << (padded - 1).bit_length()
        scratch = hidden.new_empty(rows, kernels.SCRATCH.value, dtype=torch.int32)
        digits = hidden.new_empty(2 * rows, padded, dtype=torch.int8)

        def tiled(kernel: Any, tiling: Tiling, *arguments: Any) -> Launch:
            return Launch(
                kernel,
                (-(-vocab // tiling.tokens),),
                (*arguments, batch, tiling.tokens, tiling.step),
                {"num_warps": max(tiling.warps, batch // 8), "num_stages": tiling.stages},
            )

        copy = self.codes, self.scales, rows, self.real, vocab, padded
        original = self.weight, self.errors, self.counters, rows, vocab, width
        return [
            Launch(kernels.encode, (rows,), (hidden, scratch, digits, width, padded, span), {}),
            tiled(kernels.estimate, ESTIMATE, digits, logits, scratch, *copy),
            Launch(
                kernels.find_floor,
                (MAX_K, rows),
                (hidden, scratch, self.weight, k, width, span),
                {},
            ),
            tiled(kernels.rescore, RESCORE, hidden, logits, scratch, *original),
        ]

"""Times topk-topp's mask and draw beside their peers on one GPU, and holds them to the targets.

    python benchmarks/topk_peers.py .cache/peers     # once, where there is a package index
    python benchmarks/topk.py .cache/peers

Prints Markdown tables of microseconds, as graph replay / eager. Exits 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
from topk_peers import FLASHINFER, VLLM, load_flashinfer, load_vllm
from topk_timing import Method, eagerly, in_a_graph

CHECKOUT = Path(__file__).resolve().parents[1]
sys.path += [str(CHECKOUT / "patchsets/topk-topp"), str(CHECKOUT / "tests/kernel/suite")]

import rows as kinds  # noqa: E402
import sparkctl_topk  # noqa: E402

VOCABULARIES = (151_936, 248_320)
ROWS = (1, 4, 8, 9, 32, 128)
K, P = 20, 0.95
OURS = "**mask**"
VLLM_KERNEL = f"vLLM {VLLM}'s Triton kernel"
TOPK_SCATTER = "`torch.topk`, then scatter"
FLASHINFER_MASK = f"FlashInfer {FLASHINFER}, top-k mask only"
OUR_DRAW = "**draw**"
FLASHINFER_DRAW = "FlashInfer's fused sampler"
OTHER_INPUTS = [
    (kinds.like_a_model, 20),
    (kinds.like_a_model, 50),
    (kinds.like_a_model, 128),
    (kinds.grammar_allows_a_few, 20),
    (kinds.grammar_allows_a_range, 50),
    (kinds.ascending, 50),
    (kinds.all_equal, 20),
]


class Time(NamedTuple):
    graph: float
    eager: float

    def __str__(self) -> str:
        return f"{self.graph:.{int(self.graph < 100)}f} / {self.eager:.0f}"


Column = dict[str, Time]


def methods(vllm: Any, flashinfer: Any, rows: int, top_k: int) -> dict[str, Method]:
    k, p = torch.full([rows], top_k, dtype=torch.int32), torch.full([rows], P)

    def mask(logits: torch.Tensor) -> torch.Tensor:
        return sparkctl_topk.apply_top_k_top_p(logits, k, p, top_k)

    def fused(logits: torch.Tensor) -> Any:
        # It reads the generator's state, which a capture forbids.
        fixed = {"seed": 1, "offset": 0} if torch.cuda.is_current_stream_capturing() else {}
        return flashinfer.top_k_top_p_sampling_from_logits(logits, k, p, **fixed)

    return {
        OURS: mask,
        VLLM_KERNEL: lambda logits: vllm.apply_top_k_top_p_triton(logits, k, p),
        TOPK_SCATTER: lambda logits: topk_then_scatter(logits, k, p, top_k),
        FLASHINFER_MASK: lambda logits: flashinfer.top_k_mask_logits(logits, k),
        "one in-place pass (the floor)": lambda logits: logits.mul_(0.5),
        OUR_DRAW: lambda logits: sparkctl_topk.draw(logits, k, p, top_k),
        "mask, then a draw in torch": lambda logits: exponential_race(mask(logits)),
        FLASHINFER_DRAW: fused,
    }


def topk_then_scatter(
    logits: torch.Tensor, k: torch.Tensor, p: torch.Tensor, max_top_k: int
) -> torch.Tensor:
    """The obvious fast path. It is not exact, since it loses ties at the k-th value."""
    values, ids = logits.topk(max_top_k)
    values.masked_fill_(values < values.gather(1, k.long()[:, None] - 1), -torch.inf)
    probabilities = values.softmax(1)
    values.masked_fill_(probabilities.cumsum(1) - probabilities >= p[:, None], -torch.inf)
    return logits.fill_(-torch.inf).scatter_(1, ids, values)


def exponential_race(logits: torch.Tensor) -> torch.Tensor:
    """How vLLM's old runner draws from masked logits."""
    return logits.softmax(1).div_(torch.empty_like(logits).exponential_()).argmax(1)


def measure(chosen: dict[str, Method], logits: torch.Tensor) -> Column:
    graph = [in_a_graph(method, logits) for method in chosen.values()]
    eager = eagerly(list(chosen.values()), logits)
    return dict(zip(chosen, map(Time, graph, eager), strict=True))


def lead(column: Column, peer: str, ours: str = OURS) -> Time:
    return Time(column[peer].graph / column[ours].graph, column[peer].eager / column[ours].eager)


def misses(rows: int, column: Column) -> Iterator[str]:
    over_vllm = Time(7, 3) if rows <= 9 else Time(4 if rows <= 32 else 2, 1)
    for ours, peer, target in [
        (OURS, VLLM_KERNEL, over_vllm),
        (OURS, TOPK_SCATTER, Time(1, 1)),
        (OURS, FLASHINFER_MASK, Time(1, 1)),
        (OUR_DRAW, FLASHINFER_DRAW, Time(1, 1)),
    ]:
        for way, ratio, least in zip(Time._fields, lead(column, peer, ours), target, strict=True):
            if ratio < least:
                yield f"{rows} rows, {way}: {ratio:.2f}x {peer}, where the target is {least}x"


def print_table(title: str, columns: dict[str, Column]) -> None:
    def line(label: str, cell: Callable[[Column], object]) -> None:
        print("|", " | ".join([label, *(str(cell(each)) for each in columns.values())]), "|")

    print(f"\n| {' | '.join([title, *columns])} |\n|{'---|' * (1 + len(columns))}")
    for name in next(iter(columns.values())):
        line(name, lambda column, name=name: column[name])
    line("vLLM's time over the mask's", lambda c: "{:.1f}x / {:.1f}x".format(*lead(c, VLLM_KERNEL)))


def extra_memory(mask: Method, logits: torch.Tensor) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    mask(logits)
    return (torch.cuda.max_memory_allocated() - before) / logits.nbytes


def main(folder: Path) -> int:
    peers = load_vllm(folder), load_flashinfer(folder)
    torch.set_default_device("cuda")
    torch.manual_seed(0)
    inputs = {(v, rows): kinds.batch(kinds.normal, rows, v) for v in VOCABULARIES for rows in ROWS}
    chosen = {rows: methods(*peers, rows, K) for rows in ROWS}
    others = {
        f"{kind.__name__}, k={k}": (methods(*peers, 8, k), kinds.batch(kind, 8, VOCABULARIES[0]))
        for kind, k in OTHER_INPUTS
    }
    torch.set_default_device(None)  # It would add its own time to every eager call.
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
    missed = []
    for vocab in VOCABULARIES:
        columns = {rows: measure(chosen[rows], inputs[vocab, rows]) for rows in ROWS}
        print_table(f"vocabulary {vocab:,}; rows:", {str(n): c for n, c in columns.items()})
        missed += [f"{vocab:,}, {miss}" for n, c in columns.items() for miss in misses(n, c)]
        share = extra_memory(chosen[128][OURS], inputs[vocab, 128])
        print(f"\nExtra memory at 128 rows: {share:.2%} of the logits")
        missed += [f"{vocab:,}: extra memory"] * (share >= 0.01)
    compared = (OURS, VLLM_KERNEL, FLASHINFER_MASK, OUR_DRAW, FLASHINFER_DRAW)
    print_table(
        f"8 rows of {VOCABULARIES[0]:,}",
        {name: measure({n: m[n] for n in compared}, x) for name, (m, x) in others.items()},
    )
    print("", *(f"Missed: {miss}" for miss in missed), sep="\n", end="\n" * bool(missed))
    return 1 if missed else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("peers", type=Path, help="the folder that topk_peers.py filled")
    sys.exit(main(parser.parse_args().peers))

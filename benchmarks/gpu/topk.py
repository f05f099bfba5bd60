"""Times topk-topp's mask and draw beside their peers on one GPU, and holds them to the targets.

    VLLM_PYTHON -m benchmarks.gpu.topk [--also OTHER_RELEASE/vllm/v1/sample/ops/topk_topp_triton.py]

Prints Markdown tables of microseconds, as graph replay / eager. Exits 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import flashinfer.sampling
import rows as kinds
import sparkctl_topk
import torch
from reference import assert_exact

from benchmarks.gpu import peers
from benchmarks.gpu.timing import Method, eagerly, in_a_graph, print_table

VOCABULARIES = (151_936, 248_320)
ROWS = (1, 4, 8, 32, 128)
MASK, DRAW = "**mask**", "**draw**"
VLLM, OTHER = "vLLM's Triton kernel", "the other release's"
FLASHINFER_MASK, FLASHINFER_DRAW = "FlashInfer's top-k mask, no top-p", "FlashInfer's fused sampler"

Limit = tuple[int | None, float]
SMALL_K, GREEDY, TOP_P = (20, 0.95), (None, 1.0), (None, 0.95)
MIXED = [GREEDY, TOP_P, *[SMALL_K] * 6]
OTHER_BATCHES = {
    "one greedy": (kinds.like_a_model, [GREEDY, *[SMALL_K] * 7]),
    "all `top_p` alone": (kinds.like_a_model, [TOP_P] * 8),
    "k = 128": (kinds.like_a_model, [(128, 0.95)] * 8),
    "k = 1,000": (kinds.like_a_model, [(1000, 0.95)] * 8),
    "k = 3,000": (kinds.like_a_model, [(3000, 0.95)] * 8),
    "5 tokens allowed": (kinds.grammar_allows_a_few, [SMALL_K] * 8),
    "all equal": (kinds.all_equal, [SMALL_K] * 8),
    "128 rows, `top_p` alone": (kinds.like_a_model, [TOP_P] * 128),
}


class Time(NamedTuple):
    graph: float
    eager: float

    def __str__(self) -> str:
        return f"{self.graph:.{int(self.graph < 100)}f} / {self.eager:.0f}"


Column = dict[str, Time]


def measure(kind: Callable, limits: list[Limit], vocab: int, other: Callable | None) -> Column:
    """Also holds our mask to the reference on these very logits."""
    ks = [k or vocab for k, _ in limits]
    with torch.device("cuda"):
        logits = kinds.batch(kind, len(limits), vocab)
        k = torch.tensor(ks, dtype=torch.int32) if min(ks) < vocab else None
        p = torch.tensor([p for _, p in limits])
    largest = max(ks)
    methods: dict[str, Method] = {
        MASK: lambda x: sparkctl_topk.apply_top_k_top_p(x, k, p, largest),
        VLLM: lambda x: peers.vllm_mask(x, k, p),
        OTHER: lambda x: other(x, k, p),
        FLASHINFER_MASK: lambda x: flashinfer.sampling.top_k_mask_logits(x, k),
        "one in-place pass (the floor)": lambda x: x.mul_(0.5),
        DRAW: lambda x: sparkctl_topk.draw(x, k, p, largest),
        FLASHINFER_DRAW: lambda x: peers.flashinfer_draw(x, k, p),
    }
    if other is None:
        del methods[OTHER]
    if k is None:
        del methods[FLASHINFER_MASK]
    assert_exact(methods[MASK](logits.clone()), logits, k, p)
    graph = [in_a_graph(method, logits) for method in methods.values()]
    return dict(
        zip(methods, map(Time, graph, eagerly(list(methods.values()), logits)), strict=True)
    )


def misses(name: str, column: Column, over_vllm: Time) -> Iterator[str]:
    for ours, peer, target in [(MASK, VLLM, over_vllm), (DRAW, FLASHINFER_DRAW, Time(1, 1))]:
        for way, mine, theirs, least in zip(
            Time._fields, column[ours], column[peer], target, strict=True
        ):
            if theirs / mine < least:
                yield f"{name}, {way}: {theirs / mine:.2f}x {peer}, where the target is {least}x"


def main(also: Path | None) -> int:
    other = also and peers.mask_from(also)
    torch.manual_seed(0)
    print(peers.describe())
    missed = []
    for vocab in VOCABULARIES:
        columns = {}
        for rows in ROWS:
            columns[str(rows)] = column = measure(kinds.normal, [SMALL_K] * rows, vocab, other)
            target = Time(7, 3) if rows <= 8 else Time(4 if rows <= 32 else 2, 1)
            missed += misses(f"{rows} rows of {vocab:,}", column, target)
        for kind in (kinds.normal, kinds.like_a_model):
            name = f"8 mixed, {kind.__name__.replace('_', ' ')}"
            columns[name] = measure(kind, MIXED, vocab, other)
            missed += misses(f"{name}, {vocab:,}", columns[name], Time(8, 1))
        print_table(f"vocabulary {vocab:,}; rows:", columns)
    vocab = VOCABULARIES[0]
    print_table(
        f"8 rows of {vocab:,}",
        {name: measure(*batch, vocab, other) for name, batch in OTHER_BATCHES.items()},
    )
    for miss in missed:
        print(f"Missed: {miss}")
    return 1 if missed else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--also", type=Path, help="another vLLM release's topk_topp_triton.py")
    sys.exit(main(parser.parse_args().also))

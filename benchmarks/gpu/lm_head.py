"""Times fast-lm-head with our sampler beside cuBLAS with its peers', and compares their tokens.

    VLLM_PYTHON -m benchmarks.gpu.lm_head

Prints Markdown tables; times are microseconds in graph replay. Exits 1 if a target is missed.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator

import heads
import sparkctl_topk
import torch
import triton
import triton.language as tl
from sparkctl_head import MAX_ROWS, Head
from torch.nn.functional import linear

from benchmarks.gpu import peers
from benchmarks.gpu.timing import in_a_graph, print_table

SHAPES = ((248_320, 4096), (151_936, 2048))
ROWS = (1, 2, 4, 8, 32)
K, P = 20, 0.95
STEPS = 100_000
OURS, READ = "**int8 head and our draw**", "reading the int8 bytes once"
PEERS = ("cuBLAS and vLLM's sampler", "cuBLAS and FlashInfer's")


@triton.jit
def _read(words, sink, count, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(sink + tl.program_id(0), tl.max(tl.load(words + places, places < count, 0)))


def time_one(head: Head, hidden: torch.Tensor) -> dict[str, float]:
    k = torch.full([len(hidden)], K, dtype=torch.int32)
    p = torch.full([len(hidden)], P)
    words = head.codes.view(torch.int32).flatten()
    sink = words.new_empty(triton.cdiv(len(words), 4096))

    def full(states: torch.Tensor) -> torch.Tensor:
        return linear(states, head.weight).float()

    methods = {
        OURS: lambda h: sparkctl_topk.draw(head.logits(h, K).float(), k, p, K),
        PEERS[0]: lambda h: peers.exponential_race(peers.vllm_mask(full(h), k, p)),
        PEERS[1]: lambda h: peers.flashinfer_draw(full(h), k, p),
        "int8 head alone": lambda h: head.logits(h, K),
        "cuBLAS alone": lambda h: linear(h, head.weight),
        READ: lambda _: _read[(len(sink),)](words, sink, len(words), 4096),
    }
    return {name: in_a_graph(method, hidden, replays=7) for name, method in methods.items()}


def speed(vocab: int, width: int) -> Iterator[str]:
    """Gaussian weights are a hard case: their logits crowd closer than a trained model's."""
    columns = {}
    for kind, sizes in ((heads.gaussian, ROWS), (heads.alike_in_int8, (8,))):
        weight, hidden = heads.make(kind, vocab, width, max(sizes), torch.bfloat16)
        head = Head(weight)
        for rows in sizes:
            head.counters.zero_()
            times = time_one(head, hidden[:rows])
            scored, calls = head.counters.tolist()
            lead, gap = min(times[peer] for peer in PEERS) / times[OURS], times[OURS] / times[READ]
            columns[str(rows) if kind is heads.gaussian else f"{rows}, worst case"] = {
                **{name: f"{time:.0f}" for name, time in times.items()},
                "the faster peer over ours": f"{lead:.2f}x",
                "ours over the read": f"{gap:.2f}x",
                "tokens scored again": f"{scored // calls:,}",
            }
            if kind is heads.gaussian and rows <= 8:
                name = f"{vocab:,} x {width:,}, {rows} rows"
                if lead < 1.7:
                    yield f"{name}: {lead:.2f}x the faster peer, where the target is 1.7x"
                if gap > 1.25:
                    yield f"{name}: {gap:.2f}x the read, where the target is 1.25x"
        del head, weight
    print_table(f"{vocab:,} x {width:,}; rows:", columns)


def same_tokens(kind: Callable, steps: int) -> Counter[str]:
    """Each row is a step with a state of its own, decoded both greedily and by a draw."""
    steps = triton.cdiv(steps, MAX_ROWS) * MAX_ROWS
    weight, states = heads.make(kind, *SHAPES[1], steps, torch.bfloat16)
    head, counts = Head(weight), Counter(steps=steps)
    k, p = torch.full([MAX_ROWS], K), torch.full([MAX_ROWS], P)

    def drawn(logits: torch.Tensor, seed: int) -> torch.Tensor:
        torch.cuda.manual_seed(seed)
        return sparkctl_topk.draw(logits, k, p, K)

    for seed, hidden in enumerate(states.split(MAX_ROWS)):
        stock, exact = linear(hidden, weight), torch.mm(hidden, weight.T, out_dtype=torch.float32)
        best, top = head.logits(hidden, 1), head.logits(hidden, K)
        counts["another greedy token"] += (best.argmax(1) != stock.argmax(1)).sum().item()
        counts["another drawn token"] += (drawn(top, seed) != drawn(stock, seed)).sum().item()
        wrong = heads.wrong_rows(best, exact, 1) | heads.wrong_rows(top, exact, K)
        counts["beyond rounding"] += wrong.sum().item()
    return counts


def main() -> int:
    torch.set_default_device("cuda")
    torch.manual_seed(0)
    print(peers.describe())
    missed = [miss for shape in SHAPES for miss in speed(*shape)]
    each = triton.cdiv(STEPS, len(heads.KINDS))
    columns = {kind.__name__.replace("_", " "): same_tokens(kind, each) for kind in heads.KINDS}
    print_table("beside the full product", columns)
    missed += [f"{name}: wrong logits" for name, seen in columns.items() if seen["beyond rounding"]]
    for miss in missed:
        print(f"Missed: {miss}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

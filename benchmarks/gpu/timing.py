"""Times a function that may overwrite its logits, on fresh logits at every call."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch

Method = Callable[[torch.Tensor], object]
CALLS_IN_A_GRAPH = 10
CALLS_IN_A_TURN = 10


def in_a_graph(method: Method, logits: torch.Tensor, replays: int = 15) -> float:
    """Microseconds on the GPU: the median replay of a graph of calls, each on its own copy."""
    copies = logits.repeat(CALLS_IN_A_GRAPH, 1, 1)
    method(copies[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for copy in copies:
            method(copy)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times = []
    for _ in range(replays):
        copies.copy_(logits)
        torch.cuda._sleep(400_000)  # The replay is queued by the time the clock starts.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / CALLS_IN_A_GRAPH)
    return statistics.median(times)


def eagerly(methods: Sequence[Method], logits: torch.Tensor, rounds: int = 20) -> list[float]:
    """Microseconds on the wall: for each method, the median of one call and one synchronize.

    The methods take turns, so that a host whose speed drifts treats them alike.
    """
    copy = torch.empty_like(logits)
    times: list[list[float]] = [[] for _ in methods]
    for _ in range(rounds):
        for method, seen in zip(methods, times, strict=True):
            for _ in range(CALLS_IN_A_TURN):
                copy.copy_(logits)
                torch.cuda.synchronize()
                start = time.perf_counter()
                method(copy)
                torch.cuda.synchronize()
                seen.append((time.perf_counter() - start) * 1e6)
    return [statistics.median(seen) for seen in times]


def print_table(title: str, columns: dict[str, dict[str, object]]) -> None:
    """In Markdown. Each column maps the rows' names to its cells."""
    print(f"\n| {' | '.join([title, *columns])} |\n|{'---|' * (1 + len(columns))}")
    for name in next(iter(columns.values())):
        cells = (str(column.get(name, "-")) for column in columns.values())
        print("|", " | ".join([name, *cells]), "|", flush=True)

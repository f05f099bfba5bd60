"""Tokens a second of two running servers of one model, for each kind of traffic, and their texts.

    python3 -m benchmarks.gpu.servers STOCK_URL PATCHED_URL

The two take turns, so they may share a GPU. Unlike `sparkctl compare`, this restarts nothing, and
keeps each kind of traffic apart. Exits 1 if a kind is more than 2% slower on the second server.
"""

import argparse
import json
import statistics
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Body = dict[str, Any]
GREEDY, TOP_K, TOP_P = {"temperature": 0}, {"top_k": 20, "top_p": 0.95}, {"top_p": 0.95}
TRAFFIC: dict[str, list[Body]] = {
    "1 greedy": [GREEDY],
    "1 with `top_k`": [TOP_K],
    "1 seeded": [TOP_K | {"seed": 1}],
    "8 with `top_k`": [TOP_K] * 8,
    "7 with `top_k`, 1 greedy": [GREEDY, *[TOP_K] * 7],
    "1 with `top_p` alone": [TOP_P],
    "8 mixed": [GREEDY, TOP_P, *[TOP_K] * 6],
    "1 with logprobs": [GREEDY | {"logprobs": 1}],
    "1 with no limit": [{}],
}


def complete(url: str, body: Body) -> Body:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/completions", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=600) as answer:
        return json.load(answer)


def run(url: str, bodies: list[Body]) -> tuple[float, list[int]]:
    """Tokens a second over all the requests, and the first one's tokens."""
    with ThreadPoolExecutor(len(bodies)) as pool:
        start = time.perf_counter()
        answers = list(pool.map(lambda body: complete(url, body), bodies))
        seconds = time.perf_counter() - start
    tokens = sum(answer["usage"]["completion_tokens"] for answer in answers)
    return tokens / seconds, answers[0]["choices"][0]["token_ids"]


def main(urls: list[str], rounds: int, tokens: int, temperature: float) -> int:
    shared = {"max_tokens": tokens, "temperature": temperature, "top_k": 0, "top_p": 1}
    shared |= {"ignore_eos": True, "return_token_ids": True}
    print(
        "| Traffic | Stock | Patched | Change (least to most) | Same tokens |\n" + "|---" * 5 + "|"
    )
    slower = False
    for name, kinds in TRAFFIC.items():
        turns = []
        for turn in range(rounds + 1):
            bodies = [{"prompt": f"def f{turn}{n}(", **shared, **k} for n, k in enumerate(kinds)]
            order = 1 if turn % 2 else -1
            turns.append([run(url, bodies) for url in urls[::order]][::order])
        del turns[0]  # It warms up.
        speeds = [statistics.median(turn[side][0] for turn in turns) for side in (0, 1)]
        changes = [patched[0] / stock[0] - 1 for stock, patched in turns]
        change = statistics.median(changes)
        repeatable = len(kinds) == 1 and (kinds[0].get("temperature") == 0 or "seed" in kinds[0])
        same = sum(stock[1] == patched[1] for stock, patched in turns)
        print(
            f"| {name} | {speeds[0]:,.0f} | {speeds[1]:,.0f} "
            f"| {change:+.1%} ({min(changes):+.1%} to {max(changes):+.1%}) "
            f"| {f'{same} of {rounds}' if repeatable else ''} |",
            flush=True,
        )
        slower |= change < -0.02
    return int(slower)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("urls", nargs=2, metavar="URL", help="such as http://127.0.0.1:8000")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=256, help="new tokens for each request")
    parser.add_argument("--temperature", type=float, default=0.7)
    sys.exit(main(**vars(parser.parse_args())))

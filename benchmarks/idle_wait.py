"""CPU use and latency of two real vLLM servers of two ranks each, without and with idle-wait.

    python -m benchmarks.idle_wait [--stock URL FOLDER --patched URL FOLDER]

By default it starts both on the CPU. Of servers that you have started on this machine, give each
one's address, and the folder that all its ranks were started in. The two take turns.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from sparkctl.patching import DirectoryTree, compose, find_patchset
from sparkctl.sandbox import processes
from sparkctl.sandbox.host import build_host
from sparkctl.sandbox.install import install_runtime, library_env
from sparkctl.sandbox.models import fetch_model
from sparkctl.sandbox.steps import Silent
from tests.patching.builders import write_tree
from tests.support.needs import CHECKOUT
from tests.support.vllm import serving

ROUNDS, TOKENS, PAUSE = 8, 32, 1.1


def cpu_seconds(folder: Path) -> float:
    """Of every process that runs in this folder."""
    ticks = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").samefile(folder):
                fields = (process / "stat").read_text().rpartition(")")[2].split()
                ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def one_turn(url: str, folder: Path) -> dict[str, float]:
    body = json.dumps({"prompt": "Hi", "max_tokens": TOKENS, "ignore_eos": True, "temperature": 0})
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/completions", body.encode(), headers)
    before, start = cpu_seconds(folder), time.perf_counter()
    urllib.request.urlopen(request, timeout=300).read()
    seconds, answered = time.perf_counter() - start, cpu_seconds(folder)
    time.sleep(PAUSE)
    return {
        "ms a token": seconds * 1000 / TOKENS,
        "CPU ms a token": (answered - before) * 1000 / TOKENS,
        "CPU ms in the second after a request": (cpu_seconds(folder) - answered) * 1000,
    }


@contextmanager
def on_the_cpu() -> Iterator[list[tuple[str, Path]]]:
    runtime = install_runtime(Silent())
    model = fetch_model("hybrid", runtime, Silent())
    with tempfile.TemporaryDirectory() as top, ExitStack() as stack:
        stack.callback(processes.stop_marked, Path(top))
        env = {**library_env(Silent()), **processes.mark(Path(top))}
        stock, patched = hosts = [
            build_host(Path(top, name), runtime, model, env=env, serve_args=["-tp=2"])
            for name in ("stock", "patched")
        ]
        release = compose(
            [find_patchset("idle-wait", CHECKOUT)], DirectoryTree(stock.site_packages)
        )
        write_tree(patched.site_packages, release.files)
        for host in hosts:
            stack.enter_context(serving(host))
        yield [(host.url, host.folder) for host in hosts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for side in ("--stock", "--patched"):
        parser.add_argument(side, nargs=2, metavar=("URL", "FOLDER"))
    options = parser.parse_args()
    given = [(side[0], Path(side[1])) for side in (options.stock, options.patched) if side]
    if len(given) == 1:
        parser.error("give both --stock and --patched, or neither")
    for _, folder in given:
        if not cpu_seconds(folder):
            parser.error(f"no process runs in {folder}")
    with nullcontext(given) if given else on_the_cpu() as servers:
        turns = [[one_turn(*server) for server in servers] for _ in range(ROUNDS + 1)][1:]
    print(f"| Median of {ROUNDS} (least to most) | Stock | With idle-wait |\n|---|---|---|")
    for name in turns[0][0]:
        sides = ([turn[side][name] for turn in turns] for side in (0, 1))
        cells = (f"{statistics.median(s):,.1f} ({min(s):,.1f} to {max(s):,.1f})" for s in sides)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

"""CPU use and latency of a real vLLM server of two ranks on the CPU, with and without idle-wait.

    python -m benchmarks.idle_wait

Both servers are up at once, and take turns.
"""

import json
import os
import statistics
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from sparkctl.sandbox.libnuma import library_env

from sparkctl.patching import DirectoryTree, compose, find_patchset
from sparkctl.sandbox import processes
from sparkctl.sandbox.host import SandboxHost, build_host
from sparkctl.sandbox.install import install_runtime
from sparkctl.sandbox.models import fetch_model
from sparkctl.sandbox.steps import Silent
from tests.patching.builders import write_tree
from tests.support.needs import CHECKOUT
from tests.support.vllm import serving

ROUNDS, TOKENS, PAUSE = 10, 32, 1.1


def cpu_seconds(host: SandboxHost) -> float:
    """Of every process that runs in this host's folder."""
    ticks = 0
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink() == host.folder:
                ticks += sum(
                    map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:13])
                )
        except OSError:
            continue
    return ticks / os.sysconf("SC_CLK_TCK")


def one_turn(host: SandboxHost) -> dict[str, float]:
    body = json.dumps({"prompt": "Hi", "max_tokens": TOKENS, "ignore_eos": True, "temperature": 0})
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{host.url}/v1/completions", body.encode(), headers)
    before, start = cpu_seconds(host), time.perf_counter()
    urllib.request.urlopen(request, timeout=300).read()
    seconds, answered = time.perf_counter() - start, cpu_seconds(host)
    time.sleep(PAUSE)
    return {
        "ms a token": seconds * 1000 / TOKENS,
        "CPU ms a token": (answered - before) * 1000 / TOKENS,
        "CPU ms in the second after a request": (cpu_seconds(host) - answered) * 1000,
    }


def main() -> None:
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
        turns = [[one_turn(host) for host in hosts] for _ in range(ROUNDS + 1)][1:]
    print(
        f"{os.cpu_count()} cores, median of {ROUNDS}\n| | Stock | With idle-wait |\n|---|---|---|"
    )
    for name in turns[0][0]:
        medians = (statistics.median(turn[side][name] for turn in turns) for side in (0, 1))
        print(f"| {name} | " + " | ".join(f"{each:,.1f}" for each in medians) + " |")


if __name__ == "__main__":
    main()

"""Times requests on the host's own clock, and notes what else was going on."""

import itertools
import random
import re
import secrets
from dataclasses import dataclass
from statistics import median_high

from sparkctl.checks.client import ROUTES, Client, parsed
from sparkctl.checks.failures import ProbeFailed
from sparkctl.checks.probes import texts
from sparkctl.checks.replies import Counted
from sparkctl.checks.server import Server
from sparkctl.checks.verdict import Record

_PHASE_SECONDS = 0.5


class Workload(Record):
    prompt_tokens: int = 32
    new_tokens: int = 8


class PerformanceSample(Record):
    capacity_tokens: int | None = None
    capacity_in_blocks: int | None = None
    """Blocks times their size, which is all that vLLM 0.23 and earlier report."""
    workload: Workload = Workload()
    first_token: tuple[float, ...] = ()
    """Seconds; for an embedding, those of the whole request."""
    per_token: tuple[float, ...] = ()
    drafted: int | None = None
    accepted: int = 0
    quiet: bool = False
    """The counters show that no other client was served meanwhile."""
    host_load: float = 0
    """Other runnable tasks for each core."""


@dataclass(frozen=True)
class _Timing:
    first_token: float
    per_token: float | None
    tokens: int
    """Read and written."""


def measure(client: Client, samples: int, workload: Workload | None) -> PerformanceSample:
    """Time the baseline's workload, or else one that suits this server's speed."""
    filler = texts.passage_tokens(client)
    warm_up = _time(client, filler, Workload(), 0)
    workload = workload or _sized(warm_up, client.max_length)
    first = client.metrics()
    loads = [_host_load(client.server)]
    timings = []
    for index in range(samples):
        timings.append(_time(client, filler, workload, index))
        loads.append(_host_load(client.server))
    last = client.metrics()
    read = last.growth(first, "vllm:prompt_tokens_total")
    written = last.growth(first, "vllm:generation_tokens_total") or 0
    drafted = last.growth(first, "vllm:spec_decode_num_draft_tokens_total")
    return PerformanceSample(
        capacity_tokens=last.capacity_tokens,
        capacity_in_blocks=last.capacity_in_blocks,
        workload=workload,
        first_token=tuple(round(each.first_token, 6) for each in timings),
        per_token=tuple(round(t.per_token, 6) for t in timings if t.per_token is not None),
        drafted=None if drafted is None else round(drafted),
        accepted=round(last.growth(first, "vllm:spec_decode_num_accepted_tokens_total") or 0),
        # An embedding may count as one written token.
        quiet=read is not None and read + written <= sum(t.tokens for t in timings) + samples,
        host_load=median_high(loads),
    )


def _sized(pilot: _Timing, max_length: int) -> Workload:
    """Long enough on a GPU that kernels outweigh overheads, and still brief on a CPU."""
    least = Workload()
    new_tokens = min(int(_PHASE_SECONDS / max(pilot.per_token or 0, 1e-6)), 64, max_length // 4)
    # A short prefill takes about as long as a decode step, whatever its length.
    prefill = max(pilot.first_token - (pilot.per_token or 0), 1e-6)
    prompt = min(int(least.prompt_tokens * _PHASE_SECONDS / prefill), 2048, max_length // 2)
    return Workload(
        prompt_tokens=max(prompt, least.prompt_tokens), new_tokens=max(new_tokens, least.new_tokens)
    )


def _time(client: Client, filler: list[int], workload: Workload, index: int) -> _Timing:
    if client.task != "generate":
        tokens = random.choices(filler, k=workload.prompt_tokens)
        reply = client.send(ROUTES[client.task], {"input": tokens})
        return _Timing(reply.seconds, None, len(tokens))
    # A drafter's luck depends on the text, so each sample ends elsewhere in the passage.
    start = 29 * index
    prompt = list(itertools.islice(itertools.cycle(filler), start, start + workload.prompt_tokens))
    request = {
        "prompt": prompt,
        "max_tokens": workload.new_tokens,
        "temperature": 0,
        "ignore_eos": True,
        "cache_salt": secrets.token_hex(16),
        "stream": True,
        "stream_options": {"include_usage": True, "continuous_usage_stats": True},
    }
    path = ROUTES["generate"]
    reply = client.send(path, request)
    events = [line[5:].strip() for line in reply.body.splitlines() if line.startswith(b"data:")]
    arrivals: dict[int, float] = {}
    for event, seconds in zip(events, reply.line_times, strict=False):
        usage = None if event == b"[DONE]" else parsed(path, event, Counted).usage
        if usage and usage.completion_tokens:
            arrivals.setdefault(usage.completion_tokens, seconds)
    if not arrivals or events[-1] != b"[DONE]" or any(e.startswith(b'{"error"') for e in events):
        raise ProbeFailed("a streamed completion broke off", 200)
    first, last = min(arrivals), max(arrivals)
    per_token = (arrivals[last] - arrivals[first]) / (last - first) if last > first else None
    return _Timing(arrivals[first], per_token, len(prompt) + last)


def _host_load(server: Server) -> float:
    """Read between requests, so that the server's own work is no part of it."""
    stat = server.run("grep -E '^(cpu[0-9]|procs_running)' /proc/stat", timeout=30).output
    running = re.search(r"^procs_running (\d+)", stat, re.MULTILINE)
    cores = len(re.findall(r"^cpu\d", stat, re.MULTILINE))
    return round(max(int(running[1]) - 1, 0) / cores, 2) if running and cores else 0

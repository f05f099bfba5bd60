"""Holds the stand-in to real vLLM: each test runs on both, and expects the same of them."""

import json
import secrets
import shlex
import time

import pytest

from sparkctl.checks import await_health, judge, measure_baseline
from sparkctl.checks.client import connect
from tests.checks.bench import PATIENT, StandinServer, only_probes, probes_of
from tests.checks.local_server import LocalServer

KEY = "contract-key"
FLAGS = (f"--api-key={KEY}", "--enable-prompt-tokens-details")
BLOCK, MAX_LENGTH = 128, 2048
QUERIES, HITS = "vllm:prefix_cache_queries_total", "vllm:prefix_cache_hits_total"

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module", params=["stand-in", "real"])
def either(request, tmp_path_factory):
    if request.param == "real":
        host = request.getfixturevalue("make_vllm_host")("smollm2", FLAGS)
        server, command, env = LocalServer(host.folder, host.url), shlex.join(host.argv), host.env
    else:
        server, env = StandinServer(tmp_path_factory.mktemp("standin")), {}
        command = server.command(*FLAGS, f"--block-size={BLOCK}", f"--max-model-len={MAX_LENGTH}")
    server.api_key = KEY
    try:
        server.start(command, env)
        yield server
    finally:
        server.service.stop()


@pytest.fixture(scope="module")
def client(either):
    return connect(either, 300)


def post(server, path, **body):
    reply = server.http(path, body, timeout=300)
    return reply.status, json.loads(reply.body)


def fresh_tokens(count):
    return [40 + secrets.randbelow(80) for _ in range(count)]


def test_the_key_guards_only_v1(either):
    stranger = LocalServer(either.folder, either.url)
    paths = ("/v1/models", "/health", "/metrics", "/version")
    assert [stranger.http(path, timeout=60).status for path in paths] == [401, 200, 200, 200]
    assert post(stranger, "/tokenize", prompt="Hi")[0] == 200
    assert post(stranger, "/v1/completions", prompt="Hi") == (401, {"error": "Unauthorized"})


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/completions", {"prompt": "Hi", "model": "absent"}, 404),
        ("/v1/completions", {"prompt": "Hi", "top_k": "many"}, 400),
        ("/v1/completions", {"prompt": [50] * MAX_LENGTH, "max_tokens": 1}, 400),
        ("/v1/embeddings", {"input": "Hi"}, 404),
    ],
    ids=["model", "type", "length", "route"],
)
def test_refusals(either, path, body, status):
    assert post(either, path, **body)[0] == status


def test_settings_in_the_metrics(client):
    metrics = client.metrics()
    assert client.max_length == MAX_LENGTH
    assert metrics.cache_number("block_size") == BLOCK
    assert metrics.cache_setting("enable_prefix_caching") == "True"
    assert metrics.cache_setting("prefix_match_unit") == "None"
    assert metrics.cache_number("kv_cache_size_tokens") == metrics.capacity_in_blocks
    assert metrics.total("vllm:num_requests_running") == 0
    assert 0 < time.time() - metrics.total("process_start_time_seconds") < 1200
    assert not metrics.has_drafter


def test_cache_arithmetic(either, client):
    prompt = fresh_tokens(2 * BLOCK)

    def counts(tokens, **options):
        """The request's own count of its hits, then the growth of both counters."""
        first = client.metrics()
        _, reply = post(either, "/v1/completions", prompt=tokens, max_tokens=1, **options)
        last = client.metrics()
        cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        return cached, last.growth(first, HITS), last.growth(first, QUERIES)

    assert counts(prompt) == (0, 0, 256)
    assert counts(prompt) == (128, 128, 256)
    assert counts([*prompt, 50]) == (256, 256, 257)
    assert counts(prompt[:200] + fresh_tokens(100)) == (128, 128, 300)
    assert counts(prompt[:130], cache_salt="another") == (0, 0, 130)
    assert counts(prompt[:130], prompt_logprobs=0) == (0, 0, 0)


def test_logprobs_and_token_ids(client):
    options = {"logprobs": 2, "prompt_logprobs": 1, "return_token_ids": True}
    [choice] = client.complete([[50, 60, 70]], max_tokens=4, ignore_eos=True, **options)
    assert choice.prompt_token_ids == [50, 60, 70]
    assert len(choice.token_ids) == 4
    assert choice.prompt_logprobs[0] is None
    assert 70 in choice.prompt_logprobs[2]
    assert choice.logprobs.token_logprobs == [max(t.values()) for t in choice.logprobs.top_logprobs]


def test_a_stream_counts_its_tokens(client):
    options = {"include_usage": True, "continuous_usage_stats": True}
    request = {"prompt": "Hi", "max_tokens": 3, "ignore_eos": True, "stream": True}
    reply = client.send("/v1/completions", {**request, "stream_options": options}).reply
    *events, done = [line.removeprefix(b"data: ") for line in reply.body.splitlines() if line]
    *tokens, total = map(json.loads, events)
    assert done == b"[DONE]"
    assert total["choices"] == []
    assert tokens[-1]["usage"]["completion_tokens"] == total["usage"]["completion_tokens"] == 3


def test_the_log_names_each_process(client):
    assert client.has_logged(
        r"^\(EngineCore pid=\d+\) INFO [\d-]+ [\d:]+ \[\S+\] Initializing a V1"
    )
    assert client.has_logged(r"^\(APIServer pid=\d+\) .*non-default args: .*'api_key': ")


def test_a_sound_server_shows_its_abilities_and_passes_against_itself(either):
    shown = ("sense", "loss", "recall", "sampling", "stop", "stream", "chat", "history", "messages")
    probes = ["prefix_cache", "performance.decode", *(f"output.{name}" for name in shown)]
    config = only_probes(*probes, performance=PATIENT, budget=900, concurrency=4)
    assert await_health(either, config, replaces=None).outcome == "pass"
    verdicts = judge(either, config, [], measure_baseline(either, config)).verdicts
    outcomes = {name: probe.outcome for name, probe in probes_of(*verdicts).items()}
    assert outcomes == dict.fromkeys(probes, "pass")


def test_a_replay_finds_the_servers_processes(client):
    reading = client.replay([client.prefill([50, 60])], watch=True).reading
    assert reading.memory > 10 << 20

"""The tracer, the probes and the diagnosis against vLLM's own KVCacheManager."""

import functools
import json
import random
import re

import pytest

from sparkctl.errors import SparkctlError
from sparkctl.patching import find_patchset
from sparkctl.trace import compare, load_traces
from sparkctl.trace.model import Cached
from tests.support.needs import CHECKOUT
from tests.trace.bench import FULL, MAMBA, RECORDED, SLIDING, Bench

pytestmark = [pytest.mark.vllm, pytest.mark.wheels]

OLDER, SEEN_ON, NEWEST = "0.27.1", "0.29.0", "0.35.0"
MANAGERS = "vllm.v1.core.single_type_kv_cache_manager"
TRACER = "vllm.v1.core.sparkctl_cache_trace"
RUNS = {
    "plain": {"pins": False},
    "drafter": {"pins": False, "drafter": True},
    "retained": {"pins": False, "drafter": True, "retention": 64},
}


@pytest.fixture(scope="module")
def bench_of(vllm_python, tmp_path_factory):
    opened = []

    @functools.cache
    def bench(version):
        opened.append(Bench(vllm_python, version, tmp_path_factory.mktemp("traced")))
        return opened[-1]

    yield bench
    for each in opened:
        each.close()


@pytest.fixture(params=[OLDER, SEEN_ON, NEWEST])
def bench(request, bench_of):
    return bench_of(request.param)


def hits(trace):
    return [probe.hit for probe in trace.probes]


def causes(trace):
    return {finding.cause: finding.probes for finding in trace.diagnosis.findings}


@pytest.mark.parametrize(
    ("run", "expected"),
    [("plain", [0, 496, 496]), ("drafter", [0, 0, 0]), ("retained", [0, 480, 480])],
)
def test_a_drafter_loses_every_hit_unless_windows_are_retained(bench_of, run, expected):
    bench = bench_of(SEEN_ON).start(**RUNS[run])
    trace = bench.trace()
    assert [probe.tokens for probe in trace.probes[:3]] == [500, 500, 600]
    assert hits(trace)[:3] == expected
    assert hits(trace) == bench.hits[1:-1]
    assert trace.diagnosis.outcome == ("misses" if run == "drafter" else "hits")

    (recorded,) = load_traces(RECORDED / f"{run}.json").values()
    but_the_engine = {"probes": {"__all__": {"engine"}}}
    assert trace.model_dump(exclude=but_the_engine) == recorded.model_dump(exclude=but_the_engine)


def test_the_diagnosis_names_the_group_and_the_flag_and_its_advice_works(bench_of):
    bench = bench_of(SEEN_ON)
    broken = bench.start(**RUNS["drafter"]).trace()
    (finding,) = broken.diagnosis.findings
    assert (finding.cause, finding.groups) == ("retention", (1,))
    assert "sliding-window group 1 must have blocks 22-30" in finding.text
    assert "lacked block 22," in finding.text
    interval = int(re.search(r"--prefix-cache-retention-interval (\d+)", finding.advice)[1])

    mended = bench.start(**RUNS["drafter"], retention=interval).trace()
    assert hits(mended) == [0, 480, 480, 480, 352, 352]
    assert "Gone: retention." in compare({"a": broken, "b": mended}).conclusions[0]


def test_under_the_scheduler_a_drafter_hits_from_the_third_request(bench_of):
    trace = bench_of(SEEN_ON).start(drafter=True).trace()
    assert hits(trace)[:4] == [0, 0, 480, 480]
    assert trace.diagnosis.summary.endswith("hits only from request 3 on.")


def test_before_the_flag_existed_the_advice_names_the_variable(bench_of):
    trace = bench_of(OLDER).start(drafter=True).trace()
    assert "VLLM_PREFIX_CACHE_RETENTION_INTERVAL=128" in trace.diagnosis.findings[0].advice


def test_the_newest_hashes_ahead_for_a_drafter_and_loses_nothing(bench_of):
    trace = bench_of(NEWEST).start(**RUNS["drafter"]).trace()
    assert hits(trace)[:3] == [0, 496, 496]
    assert (trace.layout.drafter, trace.layout.hash_lookahead) == (True, 1)


def test_groups_lookups_and_stores(bench):
    trace = bench.start(groups=[("full", 64, None), SLIDING, SLIDING], retention=None).trace(512)
    layout, (cold, repeat) = trace.layout, trace.probes[:2]
    assert (layout.scheduler_block, layout.hash_block, layout.step) == (64, 16, 64)
    assert [(g.kind, g.block_size, g.window, g.drafter, g.layers) for g in layout.groups] == [
        ("full_attention", 64, None, False, ("layers.0",)),
        ("sliding_window", 16, 128, False, ("layers.1",)),
        ("sliding_window", 16, 128, False, ("layers.2",)),
    ]
    assert [call.tokens for call in cold.cache_blocks] == [512, 513, 514, 515]
    left = [(each.counted, each.cached) for each in cold.cache_blocks[0].groups]
    assert left == [(8, ((0, 7),)), (32, ((0, 31),)), (32, ((0, 31),))]
    full, sliding = repeat.lookups
    assert (full.manager, full.max_tokens, full.hit) == ("FullAttentionManager", 511, 448)
    assert full.blocks == (Cached(group=0, within=((0, 6),), beyond=((7, 7),)),)
    assert (sliding.manager, sliding.max_tokens, sliding.hit) == ("SlidingWindowManager", 448, 448)
    assert sliding.blocks[1] == Cached(group=2, within=((0, 27),), beyond=((28, 31),))
    assert causes(trace) == {}


def test_one_group(bench):
    trace = bench.start(groups=[FULL], retention=None).trace()
    assert trace.layout.coordinator == "UnitaryKVCacheCoordinator"
    assert (hits(trace), causes(trace)) == ([0, 496, 496, 496, 368, 368], {})


def test_an_embedding_server_with_little_room(bench_of):
    bench = bench_of(SEEN_ON).start(256, "/v1/embeddings", groups=[FULL])
    assert [(probe.tokens, probe.hit) for probe in bench.trace().probes[1:3]] == [
        (244, 240),
        (252, 240),
    ]


def test_blocks_of_thousands_of_tokens(bench):
    bench.start(groups=[("full", 4480, None), ("full", 2240, None)], retention=None)
    assert hits(bench.trace())[:3] == [0, 17920, 17920]
    short = bench.trace(3000)
    assert short.diagnosis.outcome == "unknown"
    assert "fewer than 4,481 tokens" in short.diagnosis.findings[0].text


@pytest.mark.parametrize(("retention", "cause"), [(0, "retention"), (None, "not-stored")])
def test_mamba_has_no_state_where_a_prompt_parts(bench, retention, cause):
    trace = bench.start(groups=[FULL, MAMBA], chunk=496, retention=retention).trace()
    assert causes(trace) == {cause: ("fork", "fork-again")}
    assert "mamba group 1 must have block 22" in trace.diagnosis.findings[0].text
    assert causes(bench.start(groups=[FULL, MAMBA], chunk=16, retention=None).trace()) == {}


def test_a_hit_inside_a_block(bench):
    groups = [("full", 64, None), ("mamba", 64, None)]
    trace = bench.start(groups=groups, hash_block=16, chunk=16, retention=None).trace(500)
    assert (trace.layout.step, trace.probes[1].hit) == (16, 496)
    assert [lookup.blocks[0].partial for lookup in trace.probes[1].lookups] == [(496,), (496,)]
    assert causes(trace) == {"inside-block": ("fork", "fork-again")}


def test_caching_that_is_off(bench):
    assert causes(bench.start(caching=False).trace()) == {"caching-off": ()}


def test_eviction_by_another_client(bench):
    bench.start(groups=[FULL], retention=None, pool=80)
    bench.between_requests = lambda: bench.complete(random.choices(range(99), k=1200))
    trace = bench.trace()
    assert trace.diagnosis.outcome == "misses"
    assert list(causes(trace)) == ["evicted"]


@pytest.mark.parametrize(
    ("target", "value", "cause"),
    [
        (f"{MANAGERS}.SlidingWindowManager.cache_blocks", "lambda *a, **k: None", "not-stored"),
        (
            f"{MANAGERS}.SlidingWindowManager.find_longest_cache_hit",
            "lambda **_: (([],), 0)",
            "not-found",
        ),
        ("vllm.v1.core.kv_cache_utils.hash_block_tokens", "lambda *_: b'0' * 32", "false-hit"),
    ],
)
def test_a_faulty_patch_is_told_from_a_setting(bench_of, target, value, cause):
    bench = bench_of(SEEN_ON).start(retention=None)
    bench.call("spoil", target=target, value=value)
    trace = bench.trace()
    assert list(causes(trace)) == [cause]
    assert trace.diagnosis.outcome == ("faulty" if cause == "false-hit" else "misses")


def test_the_lookup_for_a_kv_connector_is_traced_once(bench_of):
    for version in (SEEN_ON, NEWEST):
        for groups in ([FULL, MAMBA], [FULL, SLIDING]):
            bench = bench_of(version).start(groups=groups, chunk=496, connector=True)
            repeat = bench.trace().probes[1]
            assert [lookup.hit for lookup in repeat.lookups] == [496, 496]
            assert sum('{"lookup"' in line for line in bench.log) == len(bench.hits)


def test_other_clients_are_never_traced_and_no_token_is_logged(bench):
    bench.start()
    theirs = [987654] * 300
    for salt in (None, "tenant", "sparkctl-trace-", "x sparkctl-trace-0-probe"):
        assert [bench.complete(theirs, salt) for _ in range(2)] == [0, 288]
    assert bench.log == []

    bench.between_requests = lambda: bench.complete(theirs)
    assert hits(bench.trace()) == [0, 496, 496, 496, 0, 368]
    assert len(set(re.findall(r"cmpl-\d+", "".join(bench.log)))) == len(bench.hits)
    bench.log.clear()
    bench.complete(theirs, "sparkctl-trace-0-probe", decoded=200)
    assert len(bench.log) == 1 + 17
    assert "987654" not in "".join(bench.log)


def test_a_tracer_that_fails_does_not_fail_the_request(bench):
    bench.start().call("spoil", target=f"{TRACER}._ranges", value="None")
    with pytest.raises(
        SparkctlError, match=r"the tracer can't read this build of vLLM: .*TypeError"
    ):
        bench.trace()
    assert [bench.complete([5] * 500, "sparkctl-trace-0-probe") for _ in range(2)] == [0, 496]
    assert re.search(find_patchset("cache-trace", CHECKOUT).forbid[0], bench.log[-1])


def test_a_log_that_takes_nothing_does_not_fail_the_request(bench):
    bench.start().call("spoil", target="sys.stdout", value="open('/dev/full', 'w')")
    with pytest.raises(SparkctlError, match="not in the serve log"):
        bench.trace()
    assert [bench.complete([5] * 500, "sparkctl-trace-0-probe") for _ in range(2)] == [0, 496]


def test_a_record_of_many_lines(bench):
    trace = bench.start(groups=[FULL, *[SLIDING] * 68], retention=256, pool=40_000).trace(4000)
    assert len(trace.probes[1].lookups[1].blocks) == 68
    assert max(map(len, bench.log)) < 4000 < len(json.dumps(trace.layout.model_dump()))


def test_its_exercise_confirms_it_in_a_playbook(bench):
    tracer = find_patchset("cache-trace", CHECKOUT)
    bench.start().complete([1], tracer.exercise[0]["cache_salt"])
    assert re.search(tracer.confirm[0], "\n".join(bench.log))
    assert not re.search(tracer.forbid[0], "\n".join(bench.log))


def test_stock_vllm_is_never_blamed_on_a_patch(bench):
    chance = random.Random(4)
    for _ in range(40):
        block = chance.choice([16, 32])
        sliding = ("sliding", 16, chance.choice([16, 100, 128, 512]))
        settings = {
            "groups": [("full", block, None), sliding, ("sliding", block, 64)][
                : chance.randint(2, 3)
            ],
            "retention": chance.choice([None, 0, 32, 64, 256]),
            "drafter": chance.random() < 0.5,
            "pins": chance.random() < 0.5,
            "chunk": chance.choice([96, 8192]),
        }
        tokens = chance.choice([None, 512, chance.randint(2, 900)])
        trace = bench.start(**settings).trace(tokens)
        assert hits(trace) == bench.hits[1:-1]
        assert set(causes(trace)) <= {"retention", "drafter", "too-short"}, (settings, tokens)

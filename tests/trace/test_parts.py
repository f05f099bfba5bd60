"""What the real manager can't be made to show: logs, prompt sizes, large maps, odd servers."""

import json

import pytest

from sparkctl.errors import SparkctlError
from sparkctl.trace import blockmap, load_traces
from sparkctl.trace.diagnosis import diagnose
from sparkctl.trace.prompts import DECODED, fitting_length, make_prompts
from sparkctl.trace.tracer_log import entries_in
from sparkctl.trace.wording import spans
from tests.trace.bench import RECORDED

(PLAIN,) = load_traces(RECORDED / "plain.json").values()
(DRAFTER,) = load_traces(RECORDED / "drafter.json").values()


def changed(record, **fields):
    return record.model_copy(update=fields)


def store(request):
    return json.dumps({"store": {"request": request, "tokens": 5, "groups": []}})


def test_pieces_are_joined_through_prefixes_copies_and_other_engines():
    lines = [
        f"(EngineCore pid=1) cache-trace ab-probe 1.0 1/2 {store('one')[:20]}|",
        f"50%|##| cache-trace ab-probe 2.0 1/1 {store('two')}| ",
        f"cache-trace ab-probe 2.0 1/1 {store('two')}|",
        f"cache-trace ab-probe 1.0 2/2 {store('one')[20:]}|",
        f"cache-trace ab-probe 1.1 1/2 {store('unfinished')[:20]}|",
    ]
    assert [entry.store.request for entry in entries_in(lines, "ab")] == ["two", "one"]


def test_a_key_that_is_a_common_word_is_named_as_the_cause():
    line = f"cache-trace ab-probe 1.0 1/1 {store('one')}|".replace("token", "<redacted>")
    with pytest.raises(SparkctlError, match="hiding it spoils the log"):
        entries_in([line], "ab")


@pytest.mark.parametrize(
    ("block", "window", "interval", "pool", "max_length", "length"),
    [
        (16, 128, 0, 2000, 2048, 500),
        (16, 1024, 0, 2000, 32768, 2116),
        (16, 128, 4096, 9000, 32768, 8260),
        (16, 1024, 0, 2000, 1024, 1012),
        (16, 1024, 0, 100, 32768, 404),
        (3584, None, 0, 2000, 32768, 14340),
        (3584, None, 0, 2000, 2048, 500),
    ],
)
def test_the_probe_is_sized_from_the_cache(block, window, interval, pool, max_length, length):
    groups = [changed(g, block_size=block, window=window) for g in PLAIN.layout.groups]
    layout = changed(
        PLAIN.layout,
        scheduler_block=block,
        retention_interval=interval,
        pool_blocks=pool,
        groups=groups,
    )
    assert fitting_length(layout, max_length, None) == length


@pytest.mark.parametrize("wanted", [2, 3, 100, 2000, 10**6])
def test_prompts_fit_the_model_and_share_exactly_what_they_say(wanted):
    made = make_prompts(range(3), fitting_length(PLAIN.layout, 2048, wanted), 2048)
    for number, prompt in enumerate(made):
        assert len(prompt.tokens) + DECODED <= 2048
        starts = [each.tokens[: prompt.shared] for each in made[:number]]
        assert all(start == prompt.tokens[: prompt.shared] for start in starts)
    forks = [made[0], *made[4:]]
    assert len({each.tokens[made[4].shared] for each in forks}) == 3


def test_a_long_prompt_is_scaled_and_the_missing_block_still_shows():
    long = changed(DRAFTER, probes=(*DRAFTER.probes, changed(DRAFTER.probes[0], tokens=3000)))
    assert blockmap.cell_tokens(long) == 64
    assert [row.cells for row in blockmap.rows_of(long, long.probes[1])] == ["++++++++", ".....x++"]


def test_many_runs_are_abridged():
    assert spans([3, 0, 1, 2, 7]) == "0-3, 7"
    assert spans(range(0, 20, 2)) == "0, 2, 4, ..., 14, 16, 18"


COLD, REPEAT = PLAIN.probes[:2]
NO_RANGE = tuple(changed(lookup, max_tokens=0, hit=0) for lookup in REPEAT.lookups)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"engine": "bench:2", "lookups": COLD.lookups}, "other-engine"),
        ({"lookups": ()}, "no-lookup"),
        ({"lookups": NO_RANGE}, "range-cut"),
        ({}, "not-found"),
    ],
)
def test_misses_that_are_no_groups_fault(fields, cause):
    diagnosis = diagnose(PLAIN.layout, [COLD, changed(REPEAT, hit=0, **fields)])
    assert diagnosis.outcome == "misses"
    assert [(each.cause, each.groups) for each in diagnosis.findings] == [(cause, ())]

"""The user's own requests: the file, its replay, the verdict, and `sparkctl record`."""

import json
import random
import re
import signal
import subprocess
import tracemalloc
import urllib.error
import urllib.request

import pytest

from sparkctl.agent.messages import HttpReply
from sparkctl.checks import ChecksConfig, Evidence, Workload, judge, load_workload, measure_baseline
from sparkctl.checks.answers import CHAT, Answer, ToolCall
from sparkctl.checks.probes import traffic
from sparkctl.checks.probes.flaws import FLAWS
from sparkctl.checks.probes.traffic import Attempt, TrafficSample
from sparkctl.checks.session import Scope
from sparkctl.checks.workload import Entry
from sparkctl.errors import BadInput, Refused
from tests.checks.bench import (
    ABLE,
    Clocked,
    Intercepted,
    blocking,
    only_probes,
    standing,
    verdict_of,
)
from tests.support import standin

ASKING = {"messages": [{"role": "user", "content": "Grüße"}]}
TOOL = {"function": {"name": "search", "parameters": {"required": ["query"]}}}
WORKLOAD = only_probes("output.workload")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def written(folder, *lines):
    path = folder / "work.jsonl"
    path.write_text("".join(f"{x if isinstance(x, str) else json.dumps(x)}\n" for x in lines))
    return path


def test_each_form_of_line_finds_its_route(tmp_path):
    batch = {"custom_id": "1", "method": "POST", "url": "/v1/messages", "body": ASKING}
    path = written(tmp_path, ASKING, {"prompt": "Hi"}, "", batch, {"input": ["Hi"]})
    assert [(entry.line, entry.path) for entry in load_workload(path).entries] == [
        (1, "/v1/chat/completions"),
        (2, "/v1/completions"),
        (4, "/v1/messages"),
        (5, "/v1/embeddings"),
    ]


def test_a_file_from_windows_reads_like_a_clean_one(tmp_path):
    line = json.dumps(ASKING, ensure_ascii=False)
    (tmp_path / "saved").write_bytes(f"\ufeff{line}\r\n  {line}\t\r\n\r\n".encode())
    assert [entry.body for entry in load_workload(tmp_path / "saved").entries] == [ASKING] * 2


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"prompt": "cut', "not JSON"),
        ("[" * 100_000, "not JSON"),
        ('{"prompt": "Hi", "temperature": NaN}', "not JSON"),
        ("[1]", "not a JSON object"),
        ({"text": "Hi"}, "no `messages`, `prompt` or `input`"),
        ({"messages": "Hi"}, "`messages` is missing, empty or of the wrong type"),
        ({"url": "/v1/unload_lora_adapter", "body": ASKING}, "`url` can't be"),
        ({"url": CHAT, "body": 1}, "`body` is not a JSON object"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_line_is_named(tmp_path, line, said):
    with pytest.raises(BadInput, match=f"work.jsonl:2: .*{said}"):
        load_workload(written(tmp_path, ASKING, line))


def test_a_large_file_is_sampled_evenly_in_bounded_memory(tmp_path):
    path = written(tmp_path, *({"prompt": f"{n} " + "word " * 40} for n in range(30_000)))
    tracemalloc.start()
    workload = load_workload(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    lines = [entry.line for entry in workload.entries]
    assert (workload.total, len(lines)) == (30_000, 256)
    assert peak < path.stat().st_size / 5
    assert {line * 4 // 30_001 for line in lines[:64]} == {0, 1, 2, 3}
    assert lines[:4] == [*range(lines[0], lines[0] + 4)]


def judged(before, after):
    """Each side is two strings, with a letter for each request: `t` calls no tool, `f` fails,
    and `h` is cut off."""
    attempts = {
        ".": Attempt(flaws=(), seconds=1),
        "t": Attempt(flaws=("call no tool",), seconds=1),
        "f": Attempt(flaws=("fail",), seconds=1),
        "h": Attempt(flaws=("fail",), seconds=60, late=True),
    }
    samples = [
        TrafficSample(digest="", width=1, passes=[[*map(attempts.get, run)] for run in side])
        for side in (after, before)
    ]
    entries = tuple(Entry(line, CHAT, ASKING) for line in range(len(before[0])))
    scope = Scope(ChecksConfig(), Workload("w", entries, len(entries)))
    verdict, _ = traffic.judge(scope, *samples)
    return standing(verdict)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (["....."] * 2, ["....."] * 2, "pass"),
        (["....."] * 2, ["ttt.."] * 2, "fail"),
        (["....."] * 2, ["t...."] * 2, "pass"),
        (["....."] * 2, ["f...."] * 2, "fail"),
        (["....."] * 2, ["h...."] * 2, "fail"),
        (["....."] * 2, ["h....", ""], "pass"),
        (["....."] * 2, ["hhhhh", ""], "fail"),
        (["f...."] * 2, ["f...."] * 2, "pass"),
        (["t.t..", ".t.t."], ["tt..t", "tt..t"], "pass"),
        (["......"] * 2, ["f.f.f.", ".f.f.f"], "fail"),
    ],
)
def test_verdict(before, after, expected):
    assert judged(before, after) == expected


def test_a_server_that_often_differs_from_itself_is_failed_only_for_more_than_that():
    chance = random.Random(1)

    def failures(loss):
        def side(odds):
            return ["".join(".t"[chance.random() > each] for each in odds) for _ in range(2)]

        trials = ([chance.betavariate(1.2, 0.5) for _ in range(60)] for _ in range(100))
        return sum(
            judged(side(odds), side([p * (1 - loss) for p in odds])) == "fail" for odds in trials
        )

    assert failures(0) <= 1
    assert failures(0.7) >= 90


def answer(text="", finish="stop", **calls):
    tool_calls = dict(enumerate(ToolCall(*call) for call in calls.items()))
    return Answer(HttpReply(200), text=text, finish=finish, tool_calls=tool_calls)


SCHEMA, QUERY = {"required": ["query"]}, '{"query": "a"}'
CALL = answer(finish="tool_calls", search=QUERY)


@pytest.mark.parametrize(
    ("body", "before", "after", "gained"),
    [
        ({"tools": [TOOL]}, CALL, answer(search=QUERY), "end a tool call as if it were an answer"),
        ({"tools": [TOOL]}, answer("Done."), CALL, "call a tool"),
        ({"tools": [TOOL]}, answer(f"<tool_call>search {QUERY}"), CALL, None),
        *(
            (body, answer(QUERY), answer(worse), "get invalid JSON")
            for body, worse in [
                ({"response_format": {"type": "json_object"}}, "Sure!"),
                ({"response_format": {"json_schema": {"schema": SCHEMA}}}, "{}"),
                ({"structured_outputs": {"json": SCHEMA}}, "{}"),
                ({"structured_outputs": {"json_object": True}}, "Sure!"),
                ({"text": {"format": {"type": "json_schema", "schema": SCHEMA}}}, "{}"),
                ({"output_config": {"format": {"schema": SCHEMA}}}, "{}"),
            ]
        ),
        ({"response_format": {"type": "text"}, "tools": 1}, answer(QUERY), answer("Hi"), None),
    ],
)
def test_the_flaw_that_an_answer_gains(body, before, after, gained):
    found = [flaw for flaw, has in FLAWS.items() if has(body, after) and not has(body, before)]
    assert found == ([gained] if gained else [])


@pytest.fixture
def errands(tmp_path):
    lines = [
        {
            "model": "gpt",
            "messages": [{"role": "user", "content": f"Private {n}"}],
            "tools": [TOOL],
            "stream": n > 2,
            "temperature": 0,  # a sampled answer's length would scatter the timings
        }
        for n in range(6)
    ]
    return load_workload(written(tmp_path, *lines))


def test_requests_that_got_worse_are_shown_and_their_prompts_only_if_asked(server, errands):
    baseline = measure_baseline(server.serve(*ABLE), WORKLOAD, errands)
    assert standing(verdict_of(server, WORKLOAD, baseline, workload=errands)) == "pass"
    fault = standin.edit(
        "fault", "vllm/entrypoints/chat.py", '"arguments": arguments}', '"arguments": "{}"}'
    )
    judgement = judge(server.patch(fault).serve(*ABLE), WORKLOAD, [], baseline, workload=errands)
    [verdict] = judgement.verdicts
    assert verdict.summary == "in work.jsonl, 6 of 6 requests now get invalid JSON"
    example = min(verdict.examples, key=lambda each: each.source)
    assert (example.source, example.before, example.after) == (
        "work.jsonl:1",
        '[calls search({"query": "Paris"})]',
        "[calls search({})]",
    )
    assert "Private" not in judgement.evidence.model_dump_json()
    keeping = only_probes("output.workload", output={"keep_prompts": True})
    stored = Evidence.load(json.loads(baseline.model_dump_json()))
    example, *_ = verdict_of(server, keeping, stored, workload=errands).examples
    assert ("Private" in example.prompt, example.before) == (True, "[not stored]")


def test_lost_cache_hits_fail(server, tmp_path):
    lines = [{"prompt": "the same start " * 20 + str(n), "max_tokens": 2} for n in range(8)]
    workload = load_workload(written(tmp_path, *lines))
    baseline = measure_baseline(server.serve(), WORKLOAD, workload)
    verdict = verdict_of(server.serve(CACHE="none"), WORKLOAD, baseline, workload=workload)
    assert "its cache hits fell from 84% to 0%" in verdict.summary


def test_a_request_that_times_out_stays_in_the_score(server, errands):
    baseline = measure_baseline(server.serve(*ABLE), WORKLOAD, errands)
    hang = HttpReply(0, seconds=60, error="no answer", late=True)
    hanging = Intercepted(server, lambda _, body: "Private 4" in str(body) and hang)
    assert (
        "1 of 6 requests now fail"
        in verdict_of(hanging, WORKLOAD, baseline, workload=errands).summary
    )


def test_a_batch_that_hangs_leaves_time_to_send_it_again(server, errands):
    class Timed(Intercepted):
        def replay(self, calls, *, timeout, **options):
            timeouts.extend([timeout] * any(b"Private 0" in call.body for call in calls))
            return super().replay(calls, timeout=timeout, **options)

    baseline, timeouts = measure_baseline(server.serve(*ABLE), WORKLOAD, errands), []
    verdict_of(Timed(server, lambda *_: None), WORKLOAD, baseline, workload=errands)
    first, second = timeouts
    assert first <= WORKLOAD.budget / 2 < second


@pytest.mark.parametrize(("words", "width"), [(1, 4), (6000, 1)])
def test_long_prompts_go_out_as_few_at_once_as_the_server_can_read(server, tmp_path, words, width):
    lines = [{"prompt": "word " * words, "max_tokens": 1}] * 8
    baseline = measure_baseline(
        Clocked(server.serve(), 2), WORKLOAD, load_workload(written(tmp_path, *lines))
    )
    assert baseline.workload.width == width


def test_an_error_does_not_quote_the_prompt(server, errands):
    def reject(_, body):
        error = {"message": f"1 validation error: { {'msg': 'no', 'input': body.get('messages')} }"}
        return "Private" in str(body) and HttpReply(400, json.dumps({"error": error}).encode())

    baseline = measure_baseline(server.serve(*ABLE), WORKLOAD, errands)
    judgement = judge(Intercepted(server, reject), WORKLOAD, [], baseline, workload=errands)
    stored = judgement.evidence.model_dump_json()
    assert ("validation error" in stored, "Private" in stored) == (True, False)


def test_a_workload_that_the_server_rejects_is_refused_before_the_stop(server, errands):
    with pytest.raises(Refused, match=r"none of the workload's requests .* tool choice"):
        measure_baseline(server.serve(), WORKLOAD, errands)


def test_record_passes_requests_on_and_keeps_them_private(lab):
    key = "k3y-of-the-server"
    box = lab.add(f"--api-key={key}", vllm_api_key=key)
    subprocess.run(["git", "init", "-q"], cwd=lab.project, check=True)
    asked = {"prompt": f"my key is {key}", "stream": True, "user": "me", "max_tokens": 3}

    def post(url, token):
        request = urllib.request.Request(
            url, json.dumps(asked).encode(), {"Authorization": f"Bearer {token}"}
        )
        with DIRECT.open(request) as reply:
            return reply.read()

    with standin.serving(box.install, box.port, f"--api-key={key}"):
        child = lab.launch("record", "workloads/my [1].jsonl")
        url = re.search(r"http://127\.0\.0\.1:\d+/v1", child.stdout.readline())[0]
        assert post(f"{url}/completions", key).count(b"data: ") == 4
        with pytest.raises(urllib.error.HTTPError, match="401"):
            post(f"{url}/completions", "another")
        child.send_signal(signal.SIGINT)
        assert "Wrote 1 request" in lab.finish(child, 0).stdout
    path = lab.project / "workloads/my [1].jsonl"
    [entry] = load_workload(path).entries
    assert entry.body == {"prompt": "my key is <redacted>", "stream": True, "max_tokens": 3}
    assert path.stat().st_mode & 0o777 == 0o600
    subprocess.run(["git", "check-ignore", "-q", path], cwd=lab.project, check=True)


def test_record_adds_to_no_file_that_is_not_a_workload(lab):
    lab.add()
    ended = lab.run("record", "inventory/hosts.yml", expect=2)
    assert "hosts.yml:1: not JSON" in ended.stderr


def test_a_slower_workload_fails(server, errands):
    config = only_probes("performance.workload")
    baseline = measure_baseline(Clocked(server.serve(*ABLE), 0.1), config, errands)
    verdict = verdict_of(Clocked(server, 0.2), config, baseline, workload=errands)
    assert "workload throughput went from" in blocking(verdict)["performance.workload"]


def test_being_too_slow_to_be_timed_is_no_way_past(server, errands):
    config = only_probes("performance.workload")
    baseline = measure_baseline(server.serve(*ABLE), config, errands)
    cut_off = HttpReply(0, seconds=3, error="no answer", late=True)
    slow = Intercepted(server, lambda _, body: "Private" in str(body) and cut_off)
    assert standing(verdict_of(slow, config, baseline, workload=errands)) == "inconclusive"

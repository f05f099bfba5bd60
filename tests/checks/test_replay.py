"""The agent's replay, and the reading of what it brings back."""

import json
import threading

import pytest

from sparkctl.agent.messages import Call, HttpReply
from sparkctl.agent.replay import _waited, replay
from sparkctl.checks.answers import CHAT, COMPLETIONS, MESSAGES, ToolCall, read_answer


def calls(count):
    return [Call("/", str(number).encode()) for number in range(count)]


def test_that_many_calls_run_at_once_and_the_replies_keep_their_order():
    together = threading.Barrier(3, timeout=60)

    def send(path, body, timeout):
        together.wait()
        return HttpReply(200, body)

    replies = replay(send, calls(6), 3, 60, False).replies
    assert [reply.body for reply in replies] == [call.body for call in calls(6)]


@pytest.mark.parametrize("turned_away", [HttpReply(503), HttpReply(0, reset=True)])
def test_a_call_that_a_full_queue_turns_away_is_sent_again(turned_away):
    replies = iter([turned_away, HttpReply(500), HttpReply(200)])
    assert replay(lambda *_: next(replies), calls(1), 1, 60, False).replies[0].status == 500


def test_the_timeout_cuts_a_stream_off_and_starts_nothing_more(server):
    server.serve(TOKEN_SECONDS=0.05)
    long = Call(
        COMPLETIONS, json.dumps({"prompt": "Hi", "max_tokens": 9999, "stream": True}).encode()
    )
    cut, unsent = server.replay([long, long], width=1, watch=False, timeout=0.5).replies
    assert (cut.status, cut.late) == (unsent.status, unsent.late) == (0, True)
    assert unsent.seconds == 0


def test_a_watched_replay_finds_the_server_and_its_engine(server):
    call = Call(COMPLETIONS, b'{"prompt": "Hi", "max_tokens": 3}')
    reading = server.serve().replay([call], width=1, watch=True, timeout=60).reading
    assert (
        b'vllm:generation_tokens_total{engine="0",model_name="standin"} 5.0'
        in reading.metrics_after
    )
    assert 10 << 20 < reading.memory < 100 << 20


def streamed(path, *events, done=True):
    lines = [f"data: {json.dumps(event)}\n\n" for event in events] + ["data: [DONE]\n\n"] * done
    return read_answer(path, HttpReply(200, "".join(lines).encode(), 1, tuple(range(len(lines)))))


def delta(**piece):
    return {"choices": [{"index": 0, "delta": piece}]}


def test_a_streamed_tool_call_is_put_together():
    pieces = [{"name": "look"}, {"arguments": '{"a"'}, {"arguments": ": 1}"}]
    events = [delta(tool_calls=[{"index": 0, "function": piece}]) for piece in pieces]
    answer = streamed(CHAT, delta(reasoning="Hm"), *events)
    assert (answer.reasoning, answer.text) == ("Hm", "")
    assert answer.tool_calls == {0: ToolCall("look", '{"a": 1}')}


def test_so_is_one_on_anthropics_route():
    answer = streamed(
        MESSAGES,
        {"message": {"content": [], "usage": {"input_tokens": 9, "output_tokens": 0}}},
        {"index": 1, "content_block": {"type": "tool_use", "name": "look", "input": {}}},
        {"index": 1, "delta": {"partial_json": '{"a": 1}'}},
        {"delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 4}},
        done=False,
    )
    assert answer.require().tool_calls == {1: ToolCall("look", '{"a": 1}')}
    assert (answer.prompt_tokens, answer.new_tokens, answer.ended) == (9, 4, True)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (streamed(CHAT, delta(content="Pa"), done=False), "broke off"),
        (streamed(CHAT, delta(content="Pa"), {"error": {"message": "dead"}}), "broke off"),
        (streamed(CHAT, delta(content=["Pa"])), "malformed"),
        (read_answer(CHAT, HttpReply(200, b"<html>")), "malformed"),
    ],
)
def test_a_status_of_200_alone_is_no_success(answer, said):
    assert said in str(answer.failure)


@pytest.mark.parametrize(("others", "expected"), [(5, 0.4), (0.1, 0.1), (0, 0)])
def test_only_other_programs_excuse_a_wait_for_a_core(others, expected):
    earlier = {"engine": (0, 0), "spinner": (0, 0)}
    later = {"engine": (0.6e9, 0.4e9), "spinner": (0.4e9, 0.6e9)}
    assert _waited(earlier, later, 1 + others) == pytest.approx(expected)

"""Faults that keep /health at 200, each patched into the stand-in and caught by its own probe."""

import pytest

from sparkctl.agent.messages import HttpReply
from sparkctl.checks import ChecksConfig, judge, measure_baseline
from tests.checks.bench import (
    ABLE,
    PATIENT,
    Intercepted,
    StandinServer,
    blocking,
    only_probes,
    probes_of,
    standing,
    verdict_of,
)
from tests.support import standin
from tests.support.standin.patchsets import ENGINE

CHAT, SERVING = "vllm/entrypoints/chat.py", "vllm/entrypoints/serving.py"
CONFIG = ChecksConfig(performance=PATIENT)
RETURN = "    return said\n"
FORWARD = "self.model.forward(text), self"
START = "        if envs.FREEZE:\n"


def ending_with(line):
    return CHAT, RETURN, f"    {line}\n{RETURN}"


def garbled_if(condition):
    return ENGINE, FORWARD, f"self.model.forward(text)[::-1 if {condition} else 1], self"


RUNNING = "metrics.values['num_requests_running']"
FAULTS = {
    "a tool call comes back as text": (
        "output.tools",
        "the call comes back as text",
        ending_with('said["content"] = said["content"] or json.dumps(said.pop("tool_calls"))'),
    ),
    "a tool's arguments are cut short": (
        "output.tools",
        "the arguments are not valid",
        (CHAT, '"arguments": arguments}', '"arguments": arguments[:-1]}'),
    ),
    "only a stream loses its tool call": (
        "output.tools",
        "a streamed tool call",
        (CHAT, 'choice.pop("message")', 'choice.pop("message") | {"tool_calls": None}'),
    ),
    "a tool call ends as an answer does": (
        "output.tools",
        "a tool call's finish reason: it is 'stop'",
        (SERVING, '= "tool_calls"', '= "stop"'),
    ),
    "so does one on /v1/messages": (
        "output.messages",
        "it is 'end_turn'",
        (CHAT, 'reason = "tool_use"', 'reason = "end_turn"'),
    ),
    "thinking can't be turned off": (
        "output.reasoning",
        "the model still thinks",
        (CHAT, '.get("enable_thinking", True)', '.get("think", True)'),
    ),
    "the answer is in the reasoning": (
        "output.chat",
        "all is in `reasoning`",
        ending_with('said |= {"reasoning": said["content"], "content": None}'),
    ),
    "the reasoning is in the answer": (
        "output.reasoning",
        "is not kept apart",
        ending_with('said["content"] = said.pop("reasoning", "") + (said["content"] or "")'),
    ),
    "an answer never ends": (
        "output.chat",
        "has not ended",
        (ENGINE, "ended = token == END and", "ended = False and"),
    ),
    "a stream loses words": (
        "output.stream",
        "and the whole answer",
        (SERVING, "ready[sent:]}", "ready[sent:] * bool(count % 4)}"),
    ),
    "a stream breaks characters": (
        "output.unicode",
        "streamed text beyond ASCII",
        (SERVING, '[output["token"]])), last)', '[output["token"]])), True)'),
    ),
    "JSON is invalid after thinking": (
        "output.schemas",
        "does not keep to it",
        (
            CHAT,
            'form := body.get("response_format")',
            'form := "reasoning" not in said and body.get("response_format")',
        ),
    ),
    "the template drops earlier reasoning": (
        "output.history",
        "an earlier turn's reasoning",
        (CHAT, "{thought}", ""),
    ),
    "the template drops the system prompt": (
        "output.history",
        "a system prompt",
        (
            CHAT,
            'in body["messages"]:',
            'in [t for t in body["messages"] if t["role"] != "system"]:',
        ),
    ),
    "an end marker appears in the text": (
        "output.chat",
        "<|im_end|>",
        (CHAT, '"content": text}', '"content": text + "<|im_end|>"}'),
    ),
    "stop strings are ignored": (
        "output.stop",
        "runs through it",
        (SERVING, "text = text.partition(stop)[0]", "pass"),
    ),
    "/v1/messages calls no tool after a late system message": (
        "output.messages",
        "after a system message",
        (CHAT, '{"tools": tools,', '{"tools": tools * (body["messages"][-1]["role"] != "system"),'),
    ),
    "/v1/responses is empty": (
        "output.responses",
        "the content is empty",
        (CHAT, '[{"text": said["content"]}]', "[]"),
    ),
    "an image's colours are swapped": (
        "output.images",
        "a red image",
        (CHAT, "red > blue", "red < blue"),
    ),
    "garbage beyond 10,000 tokens": (
        "output.long_context",
        "after a prompt of 3",
        garbled_if("len(text) > 10_000"),
    ),
    "a short answer is garbled beside a long prompt": (
        "output.overlap",
        "beside a long prefill",
        (
            ENGINE,
            START,
            '        n = len(request["tokens"])\n'
            '        self.model.sound = n > 9000 or getattr(self, "n", 0) < 9000\n'
            "        self.n = n\n" + START,
        ),
    ),
    "answers are garbled in a batch": (
        "output.together",
        "a full batch",
        (SERVING, '"tokens": tokens}):', f'"tokens": tokens[: -1 if {RUNNING} > 2 else None]}}):'),
    ),
    "a long answer ends early": (
        "output.long_answer",
        "it ends after 1,000 of 2,048 tokens",
        (ENGINE, 'range(request["max_tokens"])', 'range(min(request["max_tokens"], 1000))'),
    ),
    "a long answer decays": (
        "output.long_answer",
        "it leaves its pattern",
        garbled_if('len(text) - len(request["tokens"]) > 1500'),
    ),
    "answers turn empty after a while": (
        "output.again",
        "sent again at the end",
        (
            SERVING,
            "ready[sent:]}",
            'ready[sent:] * (metrics.values["generation_tokens_total"] < 4500)}',
        ),
    ),
    "memory grows with every request": (
        "performance.memory",
        "grows by 0.5 MiB with every request",
        (ENGINE, START, '        self.kept = getattr(self, "kept", []) + [b"x" * 2**19]\n' + START),
    ),
    "a leak first fills what was freed": (
        "performance.memory",
        "grows by 0.5 MiB with every request",
        (
            ENGINE,
            START,
            '        kept = self.kept = getattr(self, "kept", [])\n'
            '        kept.append(b"x" * 2**19 * (len(kept) > 200))\n' + START,
        ),
    ),
}


@pytest.fixture(scope="module")
def able_baseline(tmp_path_factory):
    server = StandinServer(tmp_path_factory.mktemp("able")).serve(*ABLE)
    try:
        return measure_baseline(server, CONFIG)
    finally:
        server.service.stop()


def test_a_sound_server_passes_every_probe(server, able_baseline):
    probes = probes_of(*judge(server.serve(*ABLE), CONFIG, [], able_baseline).verdicts)
    assert {name for name, probe in probes.items() if probe.outcome != "pass"} == {"logs"}
    assert probes.keys() >= {probe for probe, *_ in FAULTS.values()}


@pytest.mark.parametrize(("probe", "said", "edit"), FAULTS.values(), ids=FAULTS)
def test_a_fault_fails_its_probe(server, able_baseline, probe, said, edit):
    server.patch(standin.edit("fault", *edit)).serve(*ABLE)
    assert said in blocking(verdict_of(server, CONFIG, able_baseline, only=[probe]))[probe]


def test_a_lost_ability_needs_accept_and_one_that_was_never_there_does_not(
    server, able_baseline, stock_baseline
):
    config = only_probes("output.tools", "output.stop")
    server.serve()
    lost = verdict_of(server, config, able_baseline, changed=["args.enable-auto-tool-choice"])
    assert "--accept output.tools" in lost.hint
    assert (
        standing(verdict_of(server, config, able_baseline, accept=["output.tools"]))
        == "fail, warning"
    )
    assert standing(verdict_of(server, config, able_baseline, accept=["output.stop"])) == "fail"
    absent = verdict_of(server, config, stock_baseline)
    assert (standing(absent), absent.summary) == ("pass", "passed: stop; skipped: tools")
    assert "--enable-auto-tool-choice" in probes_of(absent)["output.tools"].summary


def test_another_model_may_lack_tools_but_not_what_the_server_itself_does(server, able_baseline):
    config = only_probes("output.tools", "output.schemas")
    assert not blocking(verdict_of(server.serve(), config, able_baseline, changed=["model"]))
    server.patch(standin.edit("fault", CHAT, 'body.get("response_format")', "None")).serve()
    assert [*blocking(verdict_of(server, config, able_baseline, changed=["model"]))] == [
        "output.schemas"
    ]


@pytest.mark.parametrize(
    "fault",
    [
        "an end marker appears in the text",
        "the answer is in the reasoning",
        "a tool call comes back as text",
    ],
)
def test_what_no_sound_server_does_needs_no_baseline_to_fail(server, fault):
    probe, _, edit = FAULTS[fault]
    server.patch(standin.edit("fault", *edit)).serve(*ABLE)
    config = only_probes(probe)
    assert standing(verdict_of(server, config)) == "fail"
    assert standing(verdict_of(server, config, measure_baseline(server, config))) == "fail, warning"


@pytest.mark.parametrize(
    ("probe", "is_hit"),
    [
        ("output.tools", lambda body: "tools" in body),
        ("output.long_answer", lambda body: body.get("max_tokens", 0) > 1500),
    ],
)
def test_nor_does_a_server_error(server, probe, is_hit):
    error = HttpReply(500, b"oops")
    broken = Intercepted(server.serve(*ABLE), lambda _, body: is_hit(body) and error)
    config = only_probes(probe)
    assert "answered 500: oops" in blocking(verdict_of(broken, config))[probe]
    assert standing(verdict_of(broken, config, measure_baseline(broken, config))) == "fail, warning"


def test_one_success_does_not_make_up_for_a_new_server_error(server, able_baseline):
    def hit(path, body):
        return path == "/v1/messages" and "Oslo" in str(body) and HttpReply(500)

    broken = Intercepted(server.serve(*ABLE), hit)
    verdict = verdict_of(broken, CONFIG, able_baseline, only=["output.messages"])
    assert "it got an answer before" in blocking(verdict)["output.messages"]


def test_a_request_that_hangs_is_not_taken_for_want_of_time(server, able_baseline):
    hang = HttpReply(0, seconds=60, error="no answer", late=True)
    hanging = Intercepted(server.serve(*ABLE), lambda _, body: "tools" in body and hang)
    verdict = verdict_of(hanging, only_probes("output.tools"), able_baseline)
    assert "no answer in 60 s" in blocking(verdict)["output.tools"]


def test_a_shorter_context_fails_unless_the_user_asked_for_it(server, stock_baseline):
    config = only_probes("output.long_context")
    server.serve("--max-model-len=4096")
    assert "maximum context length" in verdict_of(server, config, stock_baseline).summary
    assert (
        standing(verdict_of(server, config, stock_baseline, changed=["args.max-model-len"]))
        == "pass"
    )


def test_an_expected_answer_is_not_looked_for_in_the_reasoning(server):
    asking = {"prompts": [{"prompt": "Hi", "chat": True, "expect": "Let me see"}]}
    verdict = verdict_of(server.serve(*ABLE), only_probes("output.prompts", output=asking))
    assert [*blocking(verdict)] == ["output.prompts"]

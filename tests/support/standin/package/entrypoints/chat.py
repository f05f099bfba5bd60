"""The chat routes, with a template, parsers and a grammar that go by the server's flags."""

import base64
import json
import zlib


class Rejected(Exception):
    """Has a status and a message."""


def render(body, flags):
    """The chat template."""
    turns = []
    for turn in body["messages"]:
        content = turn["content"]
        if not isinstance(content, str):
            content = "".join(_part(part, flags) for part in content)
        thought = turn.get("reasoning", "")
        calls = "".join(call["function"]["arguments"] for call in turn.get("tool_calls", ()))
        turns.append(f"<{turn['role']}>{thought}{content}{calls}")
    return "".join(turns) + "<assistant>"


def _part(part, flags):
    if part["type"] == "text":
        return part["text"]
    if not flags.limit_mm_per_prompt:
        raise Rejected(400, f"{flags.model} is not a multimodal model")
    png = base64.b64decode(part["image_url"]["url"].partition(",")[2])
    red, _, blue = zlib.decompress(png[png.index(b"IDAT") + 4 :])[1:4]
    return f"<image {'red' if red > blue else 'blue'}>"


def message(prompt, text, body, flags):
    """What the parsers and the grammar make of the model's text."""
    if body.get("tools") and not flags.enable_auto_tool_choice:
        raise Rejected(400, '"auto" tool choice requires --enable-auto-tool-choice')
    said = {"role": "assistant", "content": text}
    if "<image " in prompt:
        said["content"] = prompt.partition("<image ")[2].partition(">")[0]
    if flags.reasoning_parser and body.get("chat_template_kwargs", {}).get("enable_thinking", True):
        said["reasoning"] = "Let me see."
    if form := body.get("response_format"):
        wanted = form["json_schema"]["schema"]["properties"]
        said["content"] = json.dumps({key: each["enum"][0] for key, each in wanted.items()})
    if body.get("tools"):
        function = body["tools"][0]["function"]
        arguments = json.dumps(dict.fromkeys(function["parameters"]["required"], "Paris"))
        call = {"index": 0, "function": {"name": function["name"], "arguments": arguments}}
        said |= {"content": None, "tool_calls": [call]}
    return said


def chat_events(reply):
    [choice] = reply["choices"]
    delta = choice.pop("message")
    yield {"choices": [{"index": 0, "delta": delta, "token_ids": choice["token_ids"]}]}
    yield reply | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}


def anthropic(chat, body):
    tools = [
        {"function": {"name": tool["name"], "parameters": tool["input_schema"]}}
        for tool in body.get("tools", ())
    ]
    said = chat(body | {"tools": tools, "stream": False})["choices"][0]["message"]
    blocks = [{"type": "text", "text": said["content"]}] if said["content"] else []
    for function in (call["function"] for call in said.get("tool_calls", ())):
        given = json.loads(function["arguments"])
        blocks.append({"type": "tool_use", "name": function["name"], "input": given})
    reason = "tool_use" if said.get("tool_calls") else "end_turn"
    if not body.get("stream"):
        return {"content": blocks, "stop_reason": reason}
    starts = [{"index": index, "content_block": block} for index, block in enumerate(blocks)]
    return iter([*starts, {"delta": {"stop_reason": reason}}])


def responses(chat, body):
    asked = {
        "messages": [{"role": "user", "content": body["input"]}],
        "tools": [{"function": tool} for tool in body.get("tools", ())],
        "temperature": body.get("temperature", 1),
    }
    said = chat(asked)["choices"][0]["message"]
    output = [{"type": "message", "content": [{"text": said["content"]}]}]
    output += ({"type": "function_call", **call["function"]} for call in said.get("tool_calls", ()))
    response = {"status": "completed", "output": output}
    return iter([{"response": response}]) if body.get("stream") else response

"""The OpenAI routes. Each returns a document, or an iterator of events."""

import codecs

from . import chat, metrics
from .chat import Rejected


def tokenize(prompt):
    return list(prompt.encode()) if isinstance(prompt, str) else prompt


def detokenize(tokens):
    return bytes(filter(None, tokens)).decode(errors="replace")


class Serving:
    def __init__(self, flags, engine):
        self.flags = flags
        self.engine = engine

    def completions(self, body):
        prompts = self._prompts(body, "prompt")
        if body.get("stream"):
            return self._events(prompts[0], body)
        results = [list(self._run(tokens, body)) for tokens in prompts]
        choices = [
            _choice(index, tokens, outputs, body)
            for index, (tokens, outputs) in enumerate(zip(prompts, results, strict=True))
        ]
        usage = self._usage(
            sum(map(len, prompts)), sum(len(r) - 1 for r in results), results[-1][0]
        )
        return {"model": self.flags.model, "choices": choices, "usage": usage}

    def chat(self, body):
        prompt = chat.render(body, self.flags)
        reply = self.completions(body | {"prompt": prompt, "stream": False})
        for choice in reply["choices"]:
            choice["message"] = chat.message(prompt, choice.pop("text"), body, self.flags)
            if choice["message"].get("tool_calls"):
                choice["finish_reason"] = "tool_calls"
        return chat.chat_events(reply) if body.get("stream") else reply

    def embeddings(self, body):
        body = body | {"max_tokens": 0}
        prompts = self._prompts(body, "input")
        results = [list(self._run(tokens, body)) for tokens in prompts]
        data = [{"index": i, "embedding": r[0]["embedding"]} for i, r in enumerate(results)]
        return {"data": data, "usage": {"prompt_tokens": sum(map(len, prompts))}}

    def _prompts(self, body, key):
        if body.get("model") not in (None, self.flags.model):
            raise Rejected(404, f"The model `{body['model']}` does not exist.")
        if not body.get(key) or not isinstance(body.get("top_k", 0), int):
            raise Rejected(400, "1 validation error")
        given = body[key]
        single = isinstance(given, str) or isinstance(given[0], int)
        prompts = [tokenize(prompt) for prompt in ([given] if single else given)]
        if max(map(len, prompts)) + body.get("max_tokens", 16) > self.flags.max_model_len:
            raise Rejected(400, f"The maximum context length is {self.flags.max_model_len} tokens.")
        return prompts

    def _run(self, tokens, body):
        metrics.values.update(num_requests_running=1)
        try:
            for output in self.engine.submit({"max_tokens": 16, **body, "tokens": tokens}):
                if "token" in output:
                    metrics.count_token()
                else:
                    metrics.count_prefill(len(tokens), output)
                yield output
        finally:
            metrics.values.subtract(num_requests_running=1)

    def _events(self, tokens, body):
        outputs = self._run(tokens, body)
        prefill = next(outputs)
        options = body.get("stream_options") or {}
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        text, sent = "", 0
        # Whatever may be the start of a stop string is held back.
        held = max(map(len, body.get("stop") or [" "])) - 1
        for count, output in enumerate(outputs, 1):
            usage = self._usage(len(tokens), count, prefill)
            last = output["ended"] or count == body.get("max_tokens", 16)
            text += decoder.decode(bytes(filter(None, [output["token"]])), last)
            ready = _until_stop(text, body)[: None if last else max(len(text) - held, 0)]
            choice = _choice(0, tokens, [prefill, output], body) | {"text": ready[sent:]}
            sent = max(sent, len(ready))
            event = {"choices": [choice if last else choice | {"finish_reason": None}]}
            yield event | ({"usage": usage} if options.get("continuous_usage_stats") else {})
        if options.get("include_usage"):
            yield {"choices": [], "usage": usage}

    def _usage(self, prompt_tokens, completion_tokens, prefill):
        offered = self.flags.enable_prompt_tokens_details
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "prompt_tokens_details": {"cached_tokens": prefill["cached"]} if offered else None,
        }


def _until_stop(text, body):
    for stop in body.get("stop") or ():
        text = text.partition(stop)[0]
    return text


def _choice(index, prompt, outputs, body):
    prefill, *steps = outputs
    tokens = [step["token"] for step in steps]
    logprobs = {
        "tokens": [f"token_id:{token}" for token in tokens],
        "token_logprobs": [step["logprob"] for step in steps],
        "top_logprobs": [
            {
                f"token_id:{token}": p
                for token, p in [(step["token"], step["logprob"]), *step["top"]]
            }
            for step in steps
        ],
    }
    return {
        "index": index,
        "text": _until_stop(detokenize(tokens), body),
        "finish_reason": "stop" if steps and steps[-1]["ended"] else "length",
        "logprobs": logprobs if body.get("logprobs") is not None else None,
        "prompt_logprobs": prefill["scores"],
        "token_ids": tokens if body.get("return_token_ids") else None,
        "prompt_token_ids": prompt if body.get("return_token_ids") else None,
    }

"""The releases that `checks_campaign` rolls out to vLLM 0.29.0 on the CPU."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from tests.support.standin import CACHE, CRASH, GARBAGE, HALF_CACHE, edit

LLAMA = "vllm/model_executor/models/llama.py"
KV_UTILS = "vllm/v1/core/kv_cache_utils.py"
DETOKENIZER = "vllm/v1/engine/detokenizer.py"
CHAT = "vllm/entrypoints/openai/chat_completion/serving.py"
SCHEDULER = "vllm/v1/core/sched/scheduler.py"

ROTATE = "        q, k = self.rotary_emb(positions, q, k)\n"
ATTEND = "        attn_output = self.attn(q, k, v)\n"
ACTIVATE = "        x = self.act_fn(x)\n"
SIZE_CACHE = "    num_blocks = may_override_num_blocks(vllm_config, num_blocks)\n"
END_STEP = "        sampled_token_ids = model_runner_output.sampled_token_ids\n"
DETOKENIZE = "        stop_check_offset = len(self.output_text)\n        for new_token_id"
HASH_BLOCK = "    curr_block_token_ids_tuple = tuple(curr_block_token_ids)\n"
FILTER_ON_CPU = """for CPU.

        The logits tensor may be updated in-place.
        \"""
"""

SERVERS = {
    "plain": (),
    "tiny": (),
    "primed": (
        f"--chat-template={Path(__file__).with_name('checks_primed.jinja')}",
        "--reasoning-parser=olmo3",
        "--enable-auto-tool-choice",
        "--tool-call-parser=hermes",
    ),
    "drafter": (
        "--speculative-config",
        '{"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_max": 3}',
    ),
    "vision": ('--mm-processor-kwargs={"do_image_splitting": false}', "--skip-mm-profiling"),
}
"""The flags of each kind of server.

`vision` serves SmolVLM-256M, `tiny` the sandbox's hybrid, and the others SmolLM2-135M.
"""

Traffic = Literal["none", "throughout", "after the restart"]


@dataclass(frozen=True)
class Case:
    name: str
    patchset: dict[str, Any] | None = None
    caught_by: str | None = None
    """A check or a probe. None for a release that must land."""
    server: str = "plain"
    traffic: Traffic = "none"
    play: dict[str, Any] = field(default_factory=dict)


def before(anchor: str, file: str, code: str, **more: Any) -> dict[str, Any]:
    """A patch set that adds one line before the anchor, at its indentation."""
    indent = anchor.removesuffix(anchor.lstrip())
    return edit("case", file, anchor, f"{indent}{code}\n{anchor}", **more)


def in_a_step(code: str) -> dict[str, Any]:
    return before(END_STEP, SCHEDULER, code)


def in_a_forward_pass(code: str) -> dict[str, Any]:
    return before(ROTATE, LLAMA, code)


def in_the_detokenizer(code: str) -> dict[str, Any]:
    return before(DETOKENIZE, DETOKENIZER, code)


def in_a_chat_answer(code: str) -> dict[str, Any]:
    return before("        return ChatMessage(*args, **kwargs)\n", CHAT, code)


FIELD_FAULTS = (
    Case(
        "tool-call-as-text",
        before(
            "        if self.tool_call_start_token not in model_output:\n",
            "vllm/tool_parsers/hermes_tool_parser.py",
            "model_output = model_output.replace('<tool_call>', '')",
        ),
        "output.tools",
        "primed",
    ),
    Case(
        "answer-in-reasoning",
        in_a_chat_answer("kwargs |= {'reasoning': kwargs.get('content'), 'content': None}"),
        "output.chat",
    ),
    Case(
        "stream-drops-text",
        before(
            "        last_offset = self._last_output_text_offset\n",
            DETOKENIZER,
            "self._last_output_text_offset += len(self.token_ids) % 5 == 0",
        ),
        "output.stream",
    ),
    Case(
        "no-schema-after-thinking",
        before(
            "        # enable the bitmask filling.\n",
            "vllm/v1/structured_output/__init__.py",
            "if self._get_reasoner(request): return False",
        ),
        "output.schemas",
        "primed",
    ),
    Case(
        "earlier-reasoning-dropped",
        before(
            '    reasoning = message.get("reasoning")\n',
            "vllm/entrypoints/chat_utils.py",
            "message = {**message, 'reasoning': None}",
        ),
        "output.history",
        "primed",
    ),
    Case(
        "end-marker-in-text",
        in_a_chat_answer("kwargs['content'] = (kwargs.get('content') or '') + '<|im_end|>'"),
        "output.chat",
    ),
    Case("no-stop-strings", in_the_detokenizer("self.stop = []"), "output.stop"),
    Case(
        "no-tools-after-system",
        before(
            "        if anthropic_request.tools is None:\n",
            "vllm/entrypoints/anthropic/serving.py",
            "if anthropic_request.messages[-1].role == 'system': return",
        ),
        "output.messages",
        "primed",
    ),
    Case(
        "image-channels-swapped",
        before(
            '        pixel_values = inputs["pixel_values"]\n        pixel_att',
            "vllm/model_executor/models/idefics3.py",
            'inputs["pixel_values"].copy_(inputs["pixel_values"].flip(1))',
        ),
        "output.images",
        "vision",
    ),
    Case(
        "garbage-when-long",
        in_a_forward_pass("positions = positions % 1200"),
        "output.long_context",
    ),
    Case(
        "slow-when-long",
        in_a_step("time.sleep(0.2 * any(r.num_tokens > 1200 for r in self.running))"),
        "performance.long_context",
    ),
    Case(
        "garbled-beside-a-prefill",
        in_a_forward_pass(
            "q = q * (1 + 63 * (positions < 100) * (positions.max() > 1000) "
            "* (positions.roll(-1) != positions + 1))[:, None]"
        ),
        "output.overlap",
    ),
    Case(
        "slow-in-a-batch",
        in_a_step("time.sleep(0.1 * (len(self.running) > 2))"),
        "performance.together",
    ),
    Case(
        "13%-slower",
        in_a_step(
            "time.sleep(0.13 * min(time.monotonic() - getattr(self, 'at', 0), 0.2)); "
            "self.at = time.monotonic()"
        ),
        "performance",
    ),
    Case(
        "fewer-draft-tokens",
        before(
            "        return draft_token_ids\n\n    def load_model",
            "vllm/v1/spec_decode/ngram_proposer.py",
            "draft_token_ids = [draft[:3] for draft in draft_token_ids]",
        ),
        "performance.drafts",
        "drafter",
    ),
    Case(
        "memory-leak",
        in_a_step(
            "self.kept = getattr(self, 'kept', []) "
            "+ [b'x' * 2**20 for _ in scheduler_output.scheduled_new_reqs]"
        ),
        "performance.memory",
    ),
    Case(
        "empty-after-a-while",
        in_the_detokenizer(
            "n = type(self).n = getattr(self, 'n', 0) + 1; "
            "new_token_ids = new_token_ids * (n < 1500)"
        ),
        "output",
    ),
    Case(
        "dies-in-a-long-answer",
        in_a_step("assert all(r.num_output_tokens < 200 for r in self.running)"),
        "health",
    ),
)
"""One for each fault that users have reported of a server whose /health stayed at 200."""

HARMFUL = (
    *FIELD_FAULTS,
    Case("cache", CACHE, "prefix_cache"),
    Case("crash", CRASH, "health"),
    Case("garbage", GARBAGE, "output"),
    Case("half-cache", HALF_CACHE, "prefix_cache", traffic="throughout"),
    Case("soft-attention", before(ATTEND, LLAMA, "q = q * 0.8"), "output"),
    Case("short-rope", before(ROTATE, LLAMA, "positions = positions.clamp(max=255)"), "output"),
    Case(
        "no-top-k",
        edit(
            "case",
            "vllm/v1/sample/ops/topk_topp_sampler.py",
            FILTER_ON_CPU,
            f"{FILTER_ON_CPU}        k = None\n",
        ),
        "output",
    ),
    Case("half-capacity", before(SIZE_CACHE, KV_UTILS, "num_blocks //= 2"), "performance"),
    Case(
        "no-eos",
        edit(
            "case",
            "vllm/v1/core/sched/utils.py",
            "    if last_token_id == sampling_params.eos_token_id:\n",
            "    if last_token_id is sampling_params.stop_token_ids:\n",
        ),
        "output",
    ),
    Case(
        "unchained-hash",
        before(HASH_BLOCK, KV_UTILS, "parent_block_hash = None"),
        "prefix_cache",
    ),
    Case(
        "decode-drift",
        before(ROTATE, LLAMA, "positions = positions + 2 * (len(positions) <= 4)"),
        "output",
    ),
    Case("slow-steps", before(END_STEP, SCHEDULER, "time.sleep(1)"), "performance"),
)

_HARMLESS = (
    Case("comment", before(ATTEND, LLAMA, "# Nothing changes.")),
    Case("bf16-activations", before(ACTIVATE, LLAMA, "x = x.bfloat16().float()")),
    Case(
        "log-line",
        before(SIZE_CACHE, KV_UTILS, 'logger.info("case engaged")', confirm=["case engaged"]),
    ),
    Case(
        "fp8-keys-and-values",
        before(ATTEND, LLAMA, "k, v = (t.to(torch.float8_e4m3fn).float() for t in (k, v))"),
    ),
    Case("env-only", play={"env": {"SPARKCTL_CASE": "1"}}),
    Case("tenth-less-capacity", before(SIZE_CACHE, KV_UTILS, "num_blocks -= num_blocks // 10")),
    Case(
        "other-activation-kernel",
        edit(
            "case",
            LLAMA,
            ACTIVATE,
            "        gate, up = x.chunk(2, dim=-1)\n        x = up * gate / (1 + (-gate).exp())\n",
        ),
    ),
    Case("slightly-slower", before(END_STEP, SCHEDULER, "time.sleep(0.001)")),
    Case("kv-group-size", play={"patchsets": ["kv-group-size"]}),
    Case("stock"),
)
HARMLESS = (
    *(replace(case, name=f"{case.name}/{turn}") for turn in (1, 2) for case in _HARMLESS),
    *(
        replace(
            case, name=f"{case.name}/3", traffic="throughout" if index % 3 else "after the restart"
        )
        for index, case in enumerate(_HARMLESS)
    ),
)
"""Each three times, the last time under another client's requests."""

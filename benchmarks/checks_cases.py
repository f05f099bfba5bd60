"""The releases that `checks_campaign` rolls out to vLLM 0.29.0 serving SmolLM2."""

from dataclasses import dataclass, field
from typing import Any, Literal

from tests.support.standin import CACHE, CRASH, GARBAGE, HALF_CACHE, edit

LLAMA = "vllm/model_executor/models/llama.py"
KV_UTILS = "vllm/v1/core/kv_cache_utils.py"
SCHEDULER = "vllm/v1/core/sched/scheduler.py"

ROTATE = "        q, k = self.rotary_emb(positions, q, k)\n"
ATTEND = "        attn_output = self.attn(q, k, v)\n"
ACTIVATE = "        x = self.act_fn(x)\n"
SIZE_CACHE = "    num_blocks = may_override_num_blocks(vllm_config, num_blocks)\n"
END_STEP = "        sampled_token_ids = model_runner_output.sampled_token_ids\n"
HASH_BLOCK = "    curr_block_token_ids_tuple = tuple(curr_block_token_ids)\n"
FILTER_ON_CPU = """for CPU.

        The logits tensor may be updated in-place.
        \"""
"""

Traffic = Literal["none", "throughout", "after the restart"]


@dataclass(frozen=True)
class Case:
    name: str
    patchset: dict[str, Any] | None = None
    caught_by: str | None = None
    """None for a release that must land."""
    traffic: Traffic = "none"
    play: dict[str, Any] = field(default_factory=dict)


def before(anchor: str, file: str, code: str, **more: Any) -> dict[str, Any]:
    """A patch set that adds one line before the anchor, at its indentation."""
    indent = anchor.removesuffix(anchor.lstrip())
    return edit("case", file, anchor, f"{indent}{code}\n{anchor}", **more)


HARMFUL = (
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

HARMLESS = (
    Case("comment", before(ATTEND, LLAMA, "# Nothing changes.")),
    Case("bf16-activations", before(ACTIVATE, LLAMA, "x = x.bfloat16().float()")),
    Case(
        "log-line",
        before(SIZE_CACHE, KV_UTILS, 'logger.info("case engaged")', confirm=["case engaged"]),
        traffic="throughout",
    ),
    Case(
        "fp8-keys-and-values",
        before(ATTEND, LLAMA, "k, v = (t.to(torch.float8_e4m3fn).float() for t in (k, v))"),
    ),
    Case("env-only", play={"env": {"SPARKCTL_CASE": "1"}}, traffic="after the restart"),
    Case("tenth-less-capacity", before(SIZE_CACHE, KV_UTILS, "num_blocks -= num_blocks // 10")),
    Case(
        "other-activation-kernel",
        edit(
            "case",
            LLAMA,
            ACTIVATE,
            "        gate, up = x.chunk(2, dim=-1)\n        x = up * gate / (1 + (-gate).exp())\n",
        ),
        traffic="throughout",
    ),
    Case("slightly-slower", before(END_STEP, SCHEDULER, "time.sleep(0.005)")),
    Case("kv-group-size", play={"patchsets": ["kv-group-size"]}, traffic="after the restart"),
    Case("stock"),
)

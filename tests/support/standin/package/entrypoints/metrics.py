import os
from collections import Counter
from pathlib import Path

from .. import envs

# As prometheus_client reckons it.
_BOOTED = int(Path("/proc/stat").read_text().partition("btime")[2].split()[0])
_TICKS = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
STARTED_AT = _BOOTED + _TICKS / os.sysconf("SC_CLK_TCK")
_ALWAYS = [
    "num_requests_running",
    "num_requests_waiting",
    "num_preemptions_total",
    "prefix_cache_queries_total",
    "prefix_cache_hits_total",
    "prompt_tokens_total",
    "generation_tokens_total",
]
_WITH_DRAFTER = [
    "spec_decode_num_drafts_total",
    "spec_decode_num_draft_tokens_total",
    "spec_decode_num_accepted_tokens_total",
]

values = Counter()


def count_prefill(length, prefill):
    values.update(
        prompt_tokens_total=length,
        prefix_cache_queries_total=prefill["queried"],
        prefix_cache_hits_total=prefill["cached"],
    )


def count_token():
    values.update(
        generation_tokens_total=1,
        spec_decode_num_drafts_total=1,
        spec_decode_num_draft_tokens_total=4,
        spec_decode_num_accepted_tokens_total=round(4 * envs.DRAFT_ACCEPTANCE),
    )


def render(flags):
    lines = [f"process_start_time_seconds {STARTED_AT}"]
    if not flags.disable_log_stats:
        now = dict(values)
        labels = f'engine="0",model_name="{flags.model}"'
        names = _ALWAYS + (_WITH_DRAFTER if flags.speculative_config else [])
        lines += [f"vllm:{name}{{{labels}}} {float(now.get(name, 0))}" for name in names]
        config = {
            "block_size": flags.block_size,
            "enable_prefix_caching": flags.enable_prefix_caching,
            "engine": 0,
            "kv_cache_size_tokens": envs.KV_BLOCKS * flags.block_size,
            "num_gpu_blocks": envs.KV_BLOCKS,
            "prefix_match_unit": None,
        }
        labels = ",".join(f'{key}="{value}"' for key, value in config.items())
        lines.append(f"vllm:cache_config_info{{{labels}}} 1.0")
    return "\n".join(lines) + "\n"

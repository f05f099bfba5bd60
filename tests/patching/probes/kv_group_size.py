"""A hybrid of 16 attention and 48 mamba layers, with a drafter of 5 sliding-window layers."""

import os
from types import SimpleNamespace as Namespace
from unittest import mock

import torch
from harness import PATCHED, observed, patched, stock
from vllm.v1 import kv_cache_interface as interface

BLOCK = 896
LAYOUT = Namespace(is_block_outermost=False)
CONFIG = Namespace(
    model_config=Namespace(max_model_len=32768, hf_config=Namespace(model_type="hybrid")),
    cache_config=Namespace(mamba_cache_mode="align", get_resolved_kv_cache_layout=lambda: LAYOUT),
    scheduler_config=Namespace(disable_hybrid_kv_cache_manager=False, max_num_batched_tokens=4096),
    parallel_config=Namespace(decode_context_parallel_size=1, prefill_context_parallel_size=1),
    attention_config=Namespace(hisparse_config=None),
    max_in_flight_tokens=4096,
    speculative_config=None,
)
ATTENTION = {"block_size": BLOCK, "num_kv_heads": 1, "head_size": 64, "dtype": torch.float16}
MAMBA = {"block_size": BLOCK, "shapes": ((BLOCK, 128),), "dtypes": (torch.float16,)}
SETTINGS = {
    "unset": {},
    "old name": {"RADIANCE_KV_GROUP_SIZE": "8"},
    "both names": {"SPARKCTL_KV_GROUP_SIZE": "8", "RADIANCE_KV_GROUP_SIZE": "2"},
    "auto": {"SPARKCTL_KV_GROUP_SIZE": "auto"},
    **{value: {"SPARKCTL_KV_GROUP_SIZE": value} for value in ("eight", "-1", "8.0")},
    **{str(size): {"SPARKCTL_KV_GROUP_SIZE": str(size)} for size in range(50)},
}


def layer_types():
    if not hasattr(interface, "KVCacheLayerConfig"):
        return (
            interface.FullAttentionSpec(**ATTENTION),
            interface.MambaSpec(**MAMBA, mamba_cache_mode="align", num_speculative_blocks=7),
            interface.SlidingWindowSpec(**ATTENTION, sliding_window=2048),
        )
    managers = stock("vllm.v1.core.single_type_kv_cache_manager")

    def layer(manager, spec, **params):
        policy = interface.ManagerConfig(manager, manager.Params(**params))
        return interface.KVCacheLayerConfig(policy, spec)

    attention, mamba = interface.AttentionSpec(**ATTENTION), interface.MambaSpec(**MAMBA)
    return (
        layer(managers.FullAttentionManager, attention),
        layer(managers.MambaManager, mamba, enable_prefix_caching=True, num_speculative_blocks=7),
        layer(managers.SlidingWindowManager, attention, sliding_window=2048),
    )


def measure(planning):
    kinds = zip(("attention", "mamba", "draft"), (16, 48, 5), layer_types(), strict=True)
    layers = {f"{name}.{n}": kind for name, count, kind in kinds for n in range(count)}
    groups = planning.get_kv_cache_groups(CONFIG, layers)
    names = [list(getattr(g, "layer_names", None) or g.kv_cache_specs) for g in groups]
    if hasattr(interface, "KVCacheLayerConfig"):
        blocks = sum(group.max_allocated_blocks_per_request(CONFIG) for group in groups)
        return {"groups": names, "pages": blocks * max(map(len, names))}
    if planning.__file__.endswith("kv_cache_planning.py"):
        # With no answer from the builder, vLLM would lay out a real pool to learn a block's size.
        builder = Namespace(_get_pool_bytes_per_block=planning._pool_bytes_per_block)
        size = planning._max_memory_usage_bytes_from_groups(builder, CONFIG, groups)
    else:
        size = planning._max_memory_usage_bytes_from_groups(CONFIG, groups)
    return {"groups": names, "pages": size // layers["attention.0"].page_size_bytes}


def probe():
    moved = (PATCHED / "vllm/v1/core/kv_cache_planning.py").exists()
    name = f"vllm.v1.core.kv_cache_{'planning' if moved else 'utils'}"
    results = {"stock": observed(measure, stock(name))}
    planning = patched(name)
    for label, env in SETTINGS.items():
        with mock.patch.dict(os.environ, env):
            results[label] = observed(measure, planning)
    return results

"""A mamba hybrid whose blocks were scaled up to 4,480 tokens, beside a drafter's 2,240."""

import inspect
from types import SimpleNamespace as Namespace

import torch
from harness import observed, patched, stock
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core.kv_cache_manager import KVCacheManager

NAME = "vllm.v1.core.kv_cache_utils"


def cache(mode):
    attention = {"head_size": 64, "dtype": torch.float16}
    specs = [
        interface.FullAttentionSpec(block_size=4480, num_kv_heads=1, **attention),
        interface.MambaSpec(4480, ((4480, 128),), (torch.float16,), mamba_cache_mode=mode),
        interface.FullAttentionSpec(block_size=2240, num_kv_heads=2, **attention),
    ]
    groups = [interface.KVCacheGroupSpec([f"layer.{n}"], spec) for n, spec in enumerate(specs)]
    return interface.KVCacheConfig(num_blocks=64, kv_cache_tensors=[], kv_cache_groups=groups)


def resolve(utils, mode):
    config = Namespace(
        cache_config=Namespace(
            block_size=2240,
            mamba_cache_mode=mode,
            enable_prefix_caching=True,
            hash_block_size=None,
            prefix_match_unit=None,
        ),
        parallel_config=Namespace(decode_context_parallel_size=1, prefill_context_parallel_size=1),
        kv_transfer_config=None,
    )
    scheduler, hashed = utils.resolve_kv_cache_block_sizes(cache(mode), config)
    return {"scheduler": scheduler, "hash": hashed}


def start_manager(utils):
    sizes = resolve(utils, "align")
    arguments = {"max_model_len": 32768, "hash_block_size": sizes["hash"]}
    if "scheduler_block_size" in inspect.signature(KVCacheManager).parameters:
        arguments["scheduler_block_size"] = sizes["scheduler"]
    return {"coordinator": type(KVCacheManager(cache("align"), **arguments).coordinator).__name__}


def probe():
    return {
        label: {
            "align": observed(resolve, utils, "align"),
            "all": observed(resolve, utils, "all"),
            "manager": observed(start_manager, utils),
        }
        for label, utils in (("stock", stock(NAME)), ("patched", patched(NAME)))
    }

"""Runs under vLLM's interpreter: its own KVCacheManager, with the tracer, and no model.

Usage: engine.py PATCHED_FOLDER. Each line of input is a call in JSON. What the call prints is the
serve log, and the line that starts with `reply ` ends it.
"""

import inspect
import itertools
import json
import math
import sys
from unittest import mock

import torch
import vllm.v1.core

assert "vllm.v1.core.kv_cache_coordinator" not in sys.modules
vllm.v1.core.__path__.insert(0, f"{sys.argv[1]}/vllm/v1/core")

from vllm.sampling_params import SamplingParams  # noqa: E402
from vllm.utils.hashing import sha256  # noqa: E402
from vllm.v1 import kv_cache_interface as interface  # noqa: E402
from vllm.v1.core import kv_cache_utils  # noqa: E402
from vllm.v1.core import single_type_kv_cache_manager as managers  # noqa: E402
from vllm.v1.core.kv_cache_manager import KVCacheManager  # noqa: E402
from vllm.v1.request import Request  # noqa: E402

HAS_EAGLE = "use_eagle" in inspect.signature(KVCacheManager).parameters
ATTENTION = {"num_kv_heads": 1, "head_size": 8, "dtype": torch.float32}
kv_cache_utils.init_none_hash(sha256)


def group_by_spec(name, kind, block, window):
    if kind == "mamba":
        spec = interface.MambaSpec(block, ((1, 1),), (torch.float32,), mamba_cache_mode="align")
    elif kind == "sliding":
        spec = interface.SlidingWindowSpec(block_size=block, sliding_window=window, **ATTENTION)
    else:
        spec = interface.FullAttentionSpec(block_size=block, **ATTENTION)
    return interface.KVCacheGroupSpec([name], spec)


def group_by_manager(name, kind, block, window):
    spec = interface.AttentionSpec(block_size=block, **ATTENTION)
    manager, settings = managers.FullAttentionManager, {}
    if kind == "mamba":
        spec = interface.MambaSpec(block, ((1, 1),), (torch.float32,))
        manager, settings = managers.MambaManager, {"enable_prefix_caching": True}
    elif kind == "sliding":
        manager, settings = managers.SlidingWindowManager, {"sliding_window": window}
    config = interface.ManagerConfig(manager, manager.Params(**settings))
    return interface.KVCacheGroup({name: spec}, config, block)


class Engine:
    """Drives the manager as the scheduler does, one request at a time."""

    def __init__(self):
        self.serials = itertools.count()
        self.faults = []

    def start(self, groups, retention, drafter, pins, chunk, caching, pool, hash_block, connector):
        while self.faults:
            self.faults.pop().stop()
        make = group_by_spec if hasattr(interface, "KVCacheGroupSpec") else group_by_manager
        made = [make(f"layers.{n}", *group) for n, group in enumerate(groups)]
        config = interface.KVCacheConfig(pool, [], made)
        if hasattr(config, "prefix_cache_retention_interval"):
            config.prefix_cache_retention_interval = retention
        blocks = [block for _, block, _ in groups]
        hash_block = hash_block or math.gcd(*blocks)
        lookahead = {} if HAS_EAGLE else {"num_hash_lookahead_tokens": int(drafter)}
        with mock.patch("vllm.envs.VLLM_PREFIX_CACHE_RETENTION_INTERVAL", retention, create=True):
            self.cache = KVCacheManager(
                config,
                max_model_len=65536,
                scheduler_block_size=math.lcm(*blocks),
                hash_block_size=hash_block,
                enable_caching=caching,
                **(lookahead or {"use_eagle": drafter}),
            )
        hasher = kv_cache_utils.get_request_block_hasher(hash_block, sha256, **lookahead)
        self.hasher = hasher if caching else None
        self.pins, self.chunk = pins, chunk
        self.look_up = getattr(self.cache, "get_computed_blocks" + "_for_connector" * connector)

    def complete(self, tokens, salt, decoded):
        name, params = f"cmpl-{next(self.serials)}", SamplingParams(max_tokens=decoded)
        request = Request(name, tokens, params, None, cache_salt=salt, block_hasher=self.hasher)
        self.cache.new_step_starts()
        blocks, hit, boundary, *_ = self.look_up(request)
        if self.pins:
            request.shared_prefix_boundary = boundary
        self.step(request, hit, blocks)
        while request.num_output_tokens < decoded:
            if request.num_computed_tokens == request.num_tokens:
                request.append_output_token_ids(7)
            else:
                self.step(request)
        self.cache.free(request)
        return hit

    def step(self, request, hit=0, blocks=None):
        done = request.num_computed_tokens + hit
        new = min(request.num_tokens - done, self.chunk - done % self.chunk)
        assert self.cache.allocate_slots(request, new, hit, blocks) is not None
        request.num_computed_tokens = done + new
        self.cache.new_step_starts()

    def spoil(self, target, value):
        """Until the next start, `target` is the Python expression `value`."""
        self.faults.append(mock.patch(target, eval(value)))
        self.faults[-1].start()


if __name__ == "__main__":
    engine, replies = Engine(), sys.stdout
    for line in sys.stdin:
        call = json.loads(line)
        result = getattr(engine, call.pop("call"))(**call)
        print(f"reply {json.dumps(result)}", file=replies, flush=True)

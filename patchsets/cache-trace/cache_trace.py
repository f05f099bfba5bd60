"""Logs what the prefix cache does for requests whose cache_salt is `sparkctl-trace-RUN-USE`.

It only reads vLLM's state, logs no token and no hash, and turns its own errors into records.
Each record is JSON, cut into lines of the form `cache-trace RUN-USE PID.SERIAL I/N PIECE|`.
"""

import contextlib
import contextvars
import functools
import itertools
import json
import os
import re
import socket
import sys

_MARK = re.compile(r"sparkctl-trace-([0-9a-f]{1,32}-(?:layout|probe))")
# A write to a pipe stays in one piece up to 4,096 bytes, whoever else writes to it.
_PIECE = 3000
# Decoding calls cache_blocks at every step.
_MOST_DECODED = 16

_serials = itertools.count()
_lookup = contextvars.ContextVar("sparkctl_cache_trace", default=None)


def request_lookup(method):
    """Wraps a method of KVCacheManager that returns (blocks, tokens hit, ...) for a request."""

    @functools.wraps(method)
    def traced(cache, request, *args, **kwargs):
        probe = _probe_of(request)
        if probe is None or _lookup.get() is not None:
            return method(cache, request, *args, **kwargs)
        calls = []
        token = _lookup.set(calls)
        try:
            result = method(cache, request, *args, **kwargs)
        finally:
            _lookup.reset(token)
        if probe.endswith("-layout"):
            _log(probe, "layout", _layout, cache)
        _log(probe, "lookup", _looked_up, cache, request, calls, result)
        return result

    return traced


def group_lookup(manager):
    """The manager's find_longest_cache_hit, which notes its calls during a probe's lookup."""
    find, calls = manager.find_longest_cache_hit, _lookup.get()
    if calls is None:
        return find

    def traced(*args, **kwargs):
        result = find(*args, **kwargs)
        calls.append((kwargs, result))
        return result

    return traced


def stored(cache, request, tokens):
    """To be called after the coordinator's cache_blocks."""
    if probe := _probe_of(request):
        _log(probe, "store", _store, cache, request, tokens)


def _probe_of(request):
    found = _MARK.fullmatch(str(getattr(request, "cache_salt", None)))
    return found[1] if found else None


def _layout(cache):
    coordinator, config = cache.coordinator, cache.kv_cache_config
    lookahead = getattr(cache.block_pool, "num_hash_lookahead_tokens", 0)
    hash_block = cache.block_pool.hash_block_size
    has_flag = hasattr(config, "prefix_cache_retention_interval")
    return {
        "vllm_version": getattr(sys.modules.get("vllm"), "__version__", "unknown"),
        "caching": bool(cache.enable_caching),
        "coordinator": type(coordinator).__name__,
        "scheduler_block": coordinator.scheduler_block_size,
        "hash_block": hash_block,
        "step": hash_block if _hits_inside_blocks(cache) else coordinator.scheduler_block_size,
        "pool_blocks": config.num_blocks,
        "retention_interval": coordinator.retention_interval,
        "retention_setting": "flag" if has_flag else "variable",
        "drafter": bool(getattr(cache, "use_eagle", False) or lookahead),
        "hash_lookahead": lookahead,
        "reprefillable_tokens": getattr(coordinator, "num_reprefillable_tokens", 0),
        "groups": [_group(cache, number) for number in range(len(config.kv_cache_groups))],
    }


def _group(cache, number):
    group = cache.kv_cache_config.kv_cache_groups[number]
    manager = cache.coordinator.single_type_managers[number]
    kind, window = cache.kv_cache_event_metadata[number]
    return {
        "id": number,
        "kind": kind,
        "manager": type(manager).__name__,
        "block_size": manager.block_size,
        "window": window,
        "drafter": bool(getattr(manager, "use_eagle", False)),
        "draft_layers": bool(getattr(group, "is_eagle_group", False)),
        "layers": list(group.layer_names),
    }


def _looked_up(cache, request, calls, result):
    return {
        "request": request.request_id,
        "engine": f"{socket.gethostname()}:{os.getpid()}",
        "hit": result[1],
        "lookups": [_call(cache, request, arguments, found[1]) for arguments, found in calls],
    }


def _call(cache, request, arguments, hit):
    managers = [cache.coordinator.single_type_managers[n] for n in arguments["kv_cache_group_ids"]]
    blocks = []
    for manager in managers:
        cached, end = _cached(manager, request), arguments["max_length"] // manager.block_size
        blocks.append(
            {
                "group": manager.kv_cache_group_id,
                "within": _ranges(block for block in cached if block < end),
                "beyond": _ranges(block for block in cached if block >= end),
                "partial": _partial(manager, request) if _hits_inside_blocks(cache) else [],
            }
        )
    return {
        "manager": type(managers[0]).__name__,
        "max_tokens": arguments["max_length"],
        "drops_last_block": bool(arguments.get("drop_eagle_block")),
        "hit": hit,
        "blocks": blocks,
    }


def _store(cache, request, tokens):
    if tokens > request.num_prompt_tokens + _MOST_DECODED:
        return None
    groups = [
        {
            "group": manager.kv_cache_group_id,
            "counted": manager.num_cached_block.get(request.request_id, 0),
            "cached": _ranges(_cached(manager, request)),
        }
        for manager in cache.coordinator.single_type_managers
    ]
    return {"request": request.request_id, "tokens": tokens, "groups": groups}


def _hits_inside_blocks(cache):
    return getattr(cache.coordinator, "enable_partial_hash_hits", False)


def _cached_ends(manager, request, stride):
    """The lengths, in tokens, of the prefixes that end on a block in the group's cache."""
    pool, group = manager.block_pool, [manager.kv_cache_group_id]
    # Each hash covers all that precedes it, so a large block goes by its last small one.
    lengths = itertools.count(pool.hash_block_size, pool.hash_block_size)
    return [
        length
        for length, block_hash in zip(lengths, request.block_hashes, strict=False)
        if length % stride == 0 and pool.get_cached_block(block_hash, group)
    ]


def _cached(manager, request):
    size = manager.block_size
    return [length // size - 1 for length in _cached_ends(manager, request, size)]


def _partial(manager, request):
    return [length for length in _cached_ends(manager, request, 1) if length % manager.block_size]


def _ranges(numbers):
    ranges = []
    for number in numbers:
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ranges


def _log(probe, kind, describe, *subjects):
    try:
        if (record := describe(*subjects)) is None:
            return
        text = json.dumps({kind: record}, separators=(",", ":"))
    except Exception as error:
        text = json.dumps({"error": f"{kind}: {type(error).__name__}: {error}"})
    pieces = [text[at : at + _PIECE] for at in range(0, len(text), _PIECE)]
    name = f"cache-trace {probe} {os.getpid()}.{next(_serials)}"
    with contextlib.suppress(Exception):  # a full disk or a closed pipe must not stop the engine
        for number, piece in enumerate(pieces, 1):
            sys.stdout.write(f"{name} {number}/{len(pieces)} {piece}|\n")
            sys.stdout.flush()

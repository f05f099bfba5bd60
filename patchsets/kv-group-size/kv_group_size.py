"""Chooses how many layers share a KV cache group. Installed by sparkctl's kv-group-size."""

import os

VARIABLES = ("SPARKCTL_KV_GROUP_SIZE", "RADIANCE_KV_GROUP_SIZE")


def choose_group_size(stock, buckets, layers, vllm_config):
    """`buckets` holds the names of the layers of each type, and `layers` describes each name."""
    buckets = list(buckets)
    counts = [len(bucket) for bucket in buckets]
    variable, value = _setting()
    if variable is None:
        size = stock
    elif value.lower() == "auto":
        vllm_config = vllm_config or _current_config()
        blocks = [max(_blocks(layers[name], vllm_config) for name in names) for names in buckets]
        size = least_wasteful(counts, blocks, stock)
    elif value.isascii() and value.isdigit() and int(value) > 0:
        size = int(value)
    else:
        raise ValueError(
            f"{variable} must be a positive whole number or 'auto', not {value!r}. "
            f"This model's layer buckets are {counts}, and vLLM's own choice is {stock}."
        )
    reason = f"{variable}={value}" if variable else "unset"
    groups = sum(_ceil_div(count, size) for count in counts)
    # Printed, since a logging level must not hide the proof that this ran.
    print(
        f"kv-group-size: group size {size} ({reason}; stock {stock}): "
        f"{groups} groups from layer buckets {counts}",
        flush=True,
    )
    return size


def least_wasteful(counts, blocks, stock):
    """Among equals, vLLM's own choice; then the largest, which makes the fewest groups."""
    sizes = {stock, *range(1, max(counts) + 1)}
    return min(sizes, key=lambda size: (pages(counts, blocks, size), size != stock, -size))


def pages(counts, blocks, size):
    """What one request takes: every block costs a page for each layer of the largest group."""
    groups = [_ceil_div(count, size) for count in counts]
    largest = max(map(_ceil_div, counts, groups))
    return largest * sum(number * each for number, each in zip(groups, blocks, strict=True))


def _setting():
    for variable in VARIABLES:
        if value := os.environ.get(variable, "").strip():
            return variable, value
    return None, ""


def _current_config():
    from vllm.config import get_current_vllm_config

    return get_current_vllm_config()


def _blocks(layer, vllm_config):
    """The blocks that a request of the maximum length holds in this layer."""
    spec = getattr(layer, "spec", layer)  # Newer versions wrap the spec in a layer config.
    return _ceil_div(layer.max_memory_usage_bytes(vllm_config), spec.page_size_bytes)


def _ceil_div(a, b):
    return -(-a // b)

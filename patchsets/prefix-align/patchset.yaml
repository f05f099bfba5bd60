name: prefix-align
version: "1.0.0"
summary: Keep prefix caching working when a drafter's larger page scales up a mamba hybrid's blocks.

edits:
  - file: vllm/v1/core/kv_cache_utils.py
    find: |2
          if any(
              isinstance(g.kv_cache_spec, MambaSpec)
              and g.kv_cache_spec.block_size != cache_config.block_size
    replace: |2
          # In align mode the sizes can differ too, where page sizes were unified,
          # and their greatest common divisor still divides every group.
          mamba_is_aligned = cache_config.mamba_cache_mode == "align"
          if not mamba_is_aligned and any(
              isinstance(g.kv_cache_spec, MambaSpec)
              and g.kv_cache_spec.block_size != cache_config.block_size
  - file: vllm/v1/core/kv_cache_utils.py
    find: |2
          return scheduler_block_size, hash_block_size
    replace: |2
          print(
              f"prefix-align: hash block {hash_block_size} for group blocks "
              f"{sorted(set(group_block_sizes))} "
              f"(mamba cache mode {cache_config.mamba_cache_mode})",
              flush=True,
          )
          return scheduler_block_size, hash_block_size

upstream:
  - file: vllm/v1/core/kv_cache_utils.py
    contains: spec.mamba_cache_mode != "align"
    note: vLLM has this fix since 0.28.0
  - file: vllm/v1/core/kv_cache_utils.py
    contains: is_mamba_group(group) and not is_mamba_prefix_caching_group(group)
    note: vLLM has this fix since 0.28.0
  - file: vllm/v1/core/kv_cache_utils.py
    contains: spark-prefix-align
    note: the spark-prefix-align script has made this fix

confirm:
  - 'prefix-align: hash block \d+'

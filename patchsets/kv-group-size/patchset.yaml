name: kv-group-size
version: "1.0.0"
summary: Choose how many layers share a KV cache group, so that a hybrid model wastes less on padding.

# Each variant adds the module, passes the config down, and asks the module for the size.
variants:
  # vLLM 0.27 to 0.32
  - files: &module
      vllm/v1/core/sparkctl_kv_group_size.py: kv_group_size.py
    edits:
      - &take_config
        file: &utils vllm/v1/core/kv_cache_utils.py
        find: |
          def _get_kv_cache_groups_uniform_page_size(
              kv_cache_spec: dict[str, KVCacheSpec],
        replace: |
          def _get_kv_cache_groups_uniform_page_size(
              kv_cache_spec: dict[str, KVCacheSpec],
              vllm_config: VllmConfig | None = None,
      - &choose
        file: *utils
        find: &loop |2
              grouped_layers = []
              for layers in layer_buckets:
        replace: |2
              from vllm.v1.core.sparkctl_kv_group_size import choose_group_size

              group_size = choose_group_size(
                  group_size, layer_buckets, kv_cache_spec, vllm_config
              )
              grouped_layers = []
              for layers in layer_buckets:
      - &pass_config
        file: *utils
        find: _get_kv_cache_groups_uniform_page_size(filtered_spec)
        replace: _get_kv_cache_groups_uniform_page_size(filtered_spec, vllm_config)

  # vLLM 0.33 and 0.34: the code moved
  - files: *module
    edits:
      - {<<: *take_config, file: &planning vllm/v1/core/kv_cache_planning.py}
      - {<<: *choose, file: *planning}
      - {<<: *pass_config, file: *planning}

  # vLLM 0.35: layers are described by configs, not specs
  - files: *module
    edits:
      - file: *planning
        find: |
          def _get_kv_cache_groups_uniform_page_size(
              layer_configs: dict[str, KVCacheLayerConfig],
        replace: |
          def _get_kv_cache_groups_uniform_page_size(
              layer_configs: dict[str, KVCacheLayerConfig],
              vllm_config: VllmConfig | None = None,
      - file: *planning
        find: *loop
        replace: |2
              from vllm.v1.core.sparkctl_kv_group_size import choose_group_size

              group_size = choose_group_size(
                  group_size, layer_buckets, layer_configs, vllm_config
              )
              grouped_layers = []
              for layers in layer_buckets:
      - {<<: *pass_config, file: *planning}

  # vLLM 0.22 to 0.26: each spec is a bucket of its own
  - files: *module
    edits:
      - *take_config
      - &choose_by_spec
        file: *utils
        find: |2
              grouped_layers = []
              for layers in same_type_layers.values():
        replace: |2
              from vllm.v1.core.sparkctl_kv_group_size import choose_group_size

              group_size = choose_group_size(
                  group_size, same_type_layers.values(), kv_cache_spec, vllm_config
              )
              grouped_layers = []
              for layers in same_type_layers.values():
      - *pass_config

  # vLLM 0.20 and 0.21: the caller filters no layers out
  - files: *module
    edits:
      - *take_config
      - *choose_by_spec
      - file: *utils
        find: _get_kv_cache_groups_uniform_page_size(kv_cache_spec)
        replace: _get_kv_cache_groups_uniform_page_size(kv_cache_spec, vllm_config)

upstream:
  - file: vllm/v1/core/kv_cache_utils.py
    contains: RADIANCE_KV_GROUP_SIZE
    note: a script has added its own override, which reads only RADIANCE_KV_GROUP_SIZE

# Only a hybrid model reaches this code, so the line is required only once a size is asked for.
confirm:
  - pattern: 'kv-group-size: group size \d+ \(SPARKCTL_KV_GROUP_SIZE='
    when_env: SPARKCTL_KV_GROUP_SIZE
  - pattern: 'kv-group-size: group size \d+ \(\w+_KV_GROUP_SIZE='
    when_env: RADIANCE_KV_GROUP_SIZE

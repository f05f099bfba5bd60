name: cache-trace
version: "1.0.0"
summary: Log what the prefix cache does for the probes of `sparkctl trace`, and for no other request.
requires: ">=0.26"

files:
  vllm/v1/core/sparkctl_cache_trace.py: cache_trace.py

# Each `find` is one line, so that the hooks fit beside other patches, and so that
# `sparkctl trace` can quote the one that a build lacks.
edits:
  - file: &manager vllm/v1/core/kv_cache_manager.py
    find: |
      class KVCacheManager:
    replace: |
      from vllm.v1.core import sparkctl_cache_trace  # noqa: E402


      class KVCacheManager:
  - file: *manager
    find: "    def get_computed_blocks("
    replace: "    @sparkctl_cache_trace.request_lookup\n    def get_computed_blocks("
  - file: *manager
    find: |2
              self.coordinator.cache_blocks(request, num_tokens_to_cache)
    replace: |2
              self.coordinator.cache_blocks(request, num_tokens_to_cache)
              sparkctl_cache_trace.stored(self, request, num_tokens_to_cache)
  - file: *manager
    find: |2
                  self.coordinator.cache_blocks(request, num_computed_tokens)
    replace: |2
                  self.coordinator.cache_blocks(request, num_computed_tokens)
                  sparkctl_cache_trace.stored(self, request, num_computed_tokens)

  - file: &coordinator vllm/v1/core/kv_cache_coordinator.py
    find: |
      class KVCacheCoordinator(ABC):
    replace: |
      from vllm.v1.core import sparkctl_cache_trace  # noqa: E402


      class KVCacheCoordinator(ABC):
  - file: *coordinator
    find: hit_blocks, hit_length = self.single_type_managers[0].find_longest_cache_hit(
    replace: hit_blocks, hit_length = sparkctl_cache_trace.group_lookup(self.single_type_managers[0])(
  - file: *coordinator
    find: hit_blocks, _new_hit_length = manager_cls.find_longest_cache_hit(
    replace: hit_blocks, _new_hit_length = sparkctl_cache_trace.group_lookup(manager_cls)(

  # The way of a mamba hybrid that has a KV connector.
  - file: *manager
    find: "    def get_computed_blocks_for_connector("
    replace: "    @sparkctl_cache_trace.request_lookup\n    def get_computed_blocks_for_connector("
    optional: true
  - file: *coordinator
    find: blocks, group_hit = manager_cls.find_longest_cache_hit(
    replace: blocks, group_hit = sparkctl_cache_trace.group_lookup(manager_cls)(
    optional: true

exercise:
  - {prompt: Hi, max_tokens: 1, cache_salt: sparkctl-trace-0-layout}
confirm:
  - 'cache-trace 0-layout \S+ 1/\d+ \{"layout":'
forbid:
  - 'cache-trace \S+ \S+ 1/\d+ \{"error":'

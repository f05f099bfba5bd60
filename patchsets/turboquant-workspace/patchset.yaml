name: turboquant-workspace
version: "1.0.0"
summary: Reserve TurboQuant's continuation-prefill workspace before CUDA graphs are captured.
# Earlier versions give each layer buffers of its own, and have no shared workspace.
requires: ">=0.21"

edits:
  - file: vllm/v1/attention/backends/turboquant_attn.py
    find: |
      class TurboQuantAttentionImpl(AttentionImpl["TurboQuantMetadata"]):
    replace: |
      @functools.cache
      def _announce_workspace(tokens: int, size: int) -> None:
          print(
              f"turboquant-workspace: reserved {size / 2**20:.1f} MiB "
              f"for {tokens} tokens",
              flush=True,
          )


      class TurboQuantAttentionImpl(AttentionImpl["TurboQuantMetadata"]):
  - file: vllm/v1/attention/backends/turboquant_attn.py
    find: |2
          def _flash_attn_varlen(
    replace: |2
          def reserve_dequant_workspace(self, max_model_len: int) -> None:
              """Ask for the most that `_continuation_prefill` ever will."""
              # Every supported block size divides 256.
              tokens = -(-max_model_len // 256) * 256
              keys = values = (1, self.num_kv_heads, tokens, self.head_size), torch.float16
              buffers = current_workspace_manager().get_simultaneous(keys, values)
              _announce_workspace(tokens, sum(buffer.nbytes for buffer in buffers))

          def _flash_attn_varlen(
  - file: vllm/v1/worker/gpu_model_runner.py
    find: &capture |2
              compilation_counter.num_gpu_runner_capture_triggers += 1
    replace: &reserve |2
              # Captured graphs point into the shared workspace, so it can't grow later.
              for layer in self.compilation_config.static_forward_context.values():
                  if hasattr(getattr(layer, "impl", None), "reserve_dequant_workspace"):
                      layer.impl.reserve_dequant_workspace(self.max_model_len)

              compilation_counter.num_gpu_runner_capture_triggers += 1
  # The second model runner, which 0.23 uses by default for some architectures.
  - file: vllm/v1/worker/gpu/model_runner.py
    find: *capture
    replace: *reserve
    optional: true

upstream:
  - file: vllm/v1/attention/backends/turboquant_attn.py
    contains: def _reserve_workspace(
    note: vLLM reserves it since 0.24.0, with chunked prefill on
  - file: vllm/v1/worker/gpu_model_runner.py
    contains: reserve_continuation_prefill_workspace
    note: a script has added its own reservation

confirm:
  - 'turboquant-workspace: reserved [\d.]+ MiB for \d+ tokens'

name: topk-topp
version: "2.0.0"
summary: An exact top-k/top-p mask and draw in Triton.
requires: ">=0.23"

variants:
  # vLLM 0.23 to 0.33, which have both model runners
  - files: &modules
      sparkctl_topk.py: sparkctl_topk.py
      sparkctl_topk_kernels.py: sparkctl_topk_kernels.py
      sparkctl_topk_launch.py: sparkctl_topk_launch.py
      sparkctl_topk_route.py: sparkctl_topk_route.py
    edits:
      - &import_route
        file: vllm/v1/sample/ops/topk_topp_sampler.py
        find: |
          from vllm import envs
        replace: |
          import sparkctl_topk_route
          from vllm import envs
      - &mask
        file: vllm/v1/sample/ops/topk_topp_sampler.py
        find: def apply_top_k_top_p(
        replace: |-
          @sparkctl_topk_route.masking
          def apply_top_k_top_p(
      - &draw
        file: vllm/v1/sample/ops/topk_topp_sampler.py
        find: def flashinfer_sample(
        replace: |-
          @sparkctl_topk_route.drawing
          def flashinfer_sample(
      - &import_in_new_runner
        file: vllm/v1/worker/gpu/sample/states.py
        find: |
          import numpy as np
        replace: |
          import numpy as np
          import sparkctl_topk_route
      - &new_runner
        file: vllm/v1/worker/gpu/sample/states.py
        find: |2
                  top_k = self.top_k.gpu[expanded_idx_mapping] if do_top_k else None
        replace: |2
                  top_k = self.top_k.gpu[expanded_idx_mapping] if do_top_k else None
                  sparkctl_topk_route.note_values(top_k, self.top_k.np[idx_mapping_np])
      - file: vllm/v1/worker/gpu_input_batch.py
        find: |
          from vllm.lora.request import LoRARequest
        replace: |
          import sparkctl_topk_route
          from vllm.lora.request import LoRARequest
      - file: vllm/v1/worker/gpu_input_batch.py
        find: |2
                      top_k=None if self.no_top_k else self.top_k[:num_reqs],
        replace: |2
                      top_k=sparkctl_topk_route.note_values(
                          None if self.no_top_k else self.top_k[:num_reqs],
                          self.top_k_cpu[:num_reqs],
                      ),
      - file: vllm/v1/sample/rejection_sampler.py
        find: |
          from vllm.logger import init_logger
        replace: |
          import sparkctl_topk_route
          from vllm.logger import init_logger
      - file: vllm/v1/sample/rejection_sampler.py
        find: |2
                      sampling_metadata.top_k,
                      cu_num_draft_tokens,
                      num_tokens,
                  )
        replace: |2
                      sampling_metadata.top_k,
                      cu_num_draft_tokens,
                      num_tokens,
                  )
                  sparkctl_topk_route.inherit_values(top_k, sampling_metadata.top_k)

  # From vLLM 0.34: the old runner is gone, and the CPU has a sampler of its own
  - files: *modules
    edits:
      - *import_route
      - *mask
      - *draw
      - *import_in_new_runner
      - *new_runner
      - file: vllm/v1/worker/cpu/sampler.py
        find: |
          import numpy as np
        replace: |
          import numpy as np
          import sparkctl_topk_route
      - file: vllm/v1/worker/cpu/sampler.py
        find: |2
                  top_k = self.top_k[expanded_idx_mapping] if do_top_k else None
        replace: |2
                  top_k = self.top_k[expanded_idx_mapping] if do_top_k else None
                  sparkctl_topk_route.note_values(top_k, top_k_np)

# With a seed, vLLM masks and then draws. Without one, on a GPU, it would ask FlashInfer.
exercise:
  - {prompt: The capital of France is, max_tokens: 16, temperature: 1, top_k: 20, top_p: 0.95, seed: 1}
  - {prompt: The capital of France is, max_tokens: 16, temperature: 1, top_k: 20, top_p: 0.95}

confirm:
  - pattern: 'topk-topp: (engaged, masking|switched off)'
    unless_env: {SPARKCTL_TOPK: "0", RADIANCE_TOPK_COMPOSITE: "0"}

forbid:
  - 'topk-topp: falling back'

name: fast-lm-head
version: "1.0.1"
summary: Read half of the LM head's bytes at each step, and sample the same tokens.
requires: ">=0.26"

files:
  sparkctl_head.py: sparkctl_head.py
  sparkctl_head_kernels.py: sparkctl_head_kernels.py
  sparkctl_head_route.py: sparkctl_head_route.py

edits:
  - file: &processor vllm/model_executor/layers/logits_processor.py
    find: |
      import torch
    replace: |
      import sparkctl_head_route
      import torch
  - file: *processor
    find: "    def _apply_head("
    replace: "    @sparkctl_head_route.projecting\n    def _apply_head("

  - file: &worker vllm/v1/worker/gpu_worker.py
    find: |
      import torch.nn as nn
    replace: |
      import torch.nn as nn
      import sparkctl_head_route
  - file: *worker
    find: "    def load_model("
    replace: "    @sparkctl_head_route.loading\n    def load_model("
  - file: *worker
    find: "    def reload_weights("
    replace: "    @sparkctl_head_route.reloading\n    def reload_weights("
  - file: *worker
    find: "    def compile_or_warm_up_model("
    replace: "    @sparkctl_head_route.warming_up\n    def compile_or_warm_up_model("
  - file: *worker
    find: "    def execute_model("
    replace: "    @sparkctl_head_route.stepping\n    def execute_model("

# Penalties are spelled out, since a model's generation_config.json may set one.
exercise:
  - prompt: The capital of France is
    max_tokens: 16
    temperature: 0
    repetition_penalty: 1
    presence_penalty: 0
    frequency_penalty: 0

confirm:
  - 'fast-lm-head: (engaged|left the head alone)'

forbid:
  - 'fast-lm-head: falling back'

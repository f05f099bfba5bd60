# For a TurboQuant KV cache with CUDA graphs, on vLLM 0.21 to 0.23.
# Hosts with another vLLM report it as upstream or not applicable, and are left alone.
- hosts: all
  patchsets: [turboquant-workspace]

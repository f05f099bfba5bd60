# vLLM in a venv, with no service manager: sparkctl starts it and keeps its log.
# Stop a server that you started by hand before the first rollout.
sparks:
  hosts:
    spark1: {ansible_host: 192.0.2.11}
  vars:
    ansible_user: me
    vllm_python: ~/vllm/bin/python
    vllm_service:
      kind: process
      command: vllm serve Qwen/Qwen3-8B --gpu-memory-utilization 0.7
      cwd: "~"
      env:
        HF_HOME: /data/huggingface
      # Wait at each start for the 0.7 of a Spark's memory that the server uses.
      free_memory_gib: 85

# One machine with vLLM in a venv. sparkctl starts the server and keeps its log.
sparks:
  hosts:
    spark1:
      ansible_host: 192.0.2.11
      ansible_user: me
      vllm_python: /home/me/vllm/bin/python
      vllm_service:
        kind: process
        command: vllm serve Qwen/Qwen3-8B --enable-prefix-caching

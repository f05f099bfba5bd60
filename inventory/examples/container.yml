# vLLM in a named container that is kept between restarts. See docs/container.md.
sparks:
  hosts:
    # vLLM is the container's own command.
    spark1:
      ansible_host: 192.0.2.11
      vllm_service: {kind: container, name: vllm}
    # The container idles, and vLLM is started in it by `docker exec`.
    spark2:
      ansible_host: 192.0.2.12
      vllm_service:
        kind: container
        name: workbench
        command: vllm serve Qwen/Qwen3-8B --gpu-memory-utilization 0.8
  vars:
    ansible_user: me

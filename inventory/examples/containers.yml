# vLLM as the main process of a container that is kept between restarts.
sparks:
  hosts:
    spark[1:2].example.com:
  vars:
    ansible_user: me
    vllm_service:
      kind: container
      name: vllm

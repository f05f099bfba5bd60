# One model across two machines. Both ranks stop, start and roll back together.
pair:
  hosts:
    spark1: {ansible_host: 192.0.2.11, vllm_rank: 0}
    spark2: {ansible_host: 192.0.2.12, vllm_rank: 1}
  vars:
    ansible_user: me
    vllm_cluster: pair
    vllm_python: /opt/vllm/bin/python
    vllm_service:
      kind: process
      command: >-
        vllm serve openai/gpt-oss-120b --tensor-parallel-size 2
        --nnodes 2 --node-rank {{ vllm_rank }} --master-addr {{ hostvars.spark1.ansible_host }}
        {{ '--headless' if vllm_rank else '' }}

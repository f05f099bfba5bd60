# eugr/spark-vllm-docker on two Sparks: one command on the head starts both. See docs/launchers.md.
pair:
  hosts:
    spark1:
      ansible_host: 192.0.2.11
      vllm_rank: 0
      vllm_service:
        kind: command
        cwd: ~/spark-vllm-docker
        # sparkctl's mod comes before all others.
        start: >-
          ./launch-cluster.sh -d --apply-mod ~/.local/state/sparkctl/mod
          exec vllm serve openai/gpt-oss-120b --tensor-parallel-size 2
        stop: ./launch-cluster.sh stop
        container: vllm_node
        image: vllm-node
    # A worker has no `start`. sparkctl watches its container, reads its log and checks its files.
    spark2:
      ansible_host: 192.0.2.12
      vllm_rank: 1
      vllm_service: {kind: command, container: vllm_node, image: vllm-node}
  vars:
    ansible_user: me
    vllm_cluster: pair

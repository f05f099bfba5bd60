# Docker Compose, which makes a new container at each start. See docs/launchers.md.
# Add these two keys to the service in compose.yaml, and begin its `command` with `vllm serve`:
#   volumes: [/home/me/.local/state/sparkctl/mod:/sparkctl:ro]
#   entrypoint: /sparkctl/run.sh
sparks:
  hosts:
    spark1: {ansible_host: 192.0.2.11}
  vars:
    ansible_user: me
    vllm_service:
      kind: command
      cwd: ~/serving
      start: docker compose up -d --force-recreate vllm
      stop: docker compose stop vllm
      container: serving-vllm-1
      image: vllm/vllm-openai:v0.29.0

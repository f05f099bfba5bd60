# sparkrun, run on the Spark itself. See docs/launchers.md.
# Begin the recipe's pre_exec with these two entries:
#   - {copy: /home/me/.local/state/sparkctl/mod, dest: /workspace/mods/sparkctl}
#   - sh /workspace/mods/sparkctl/run.sh
sparks:
  hosts:
    spark1: {ansible_host: 192.0.2.11}
  vars:
    ansible_user: me
    vllm_service:
      kind: command
      cwd: ~/recipes
      start: ~/.local/bin/sparkrun run qwen.yaml --hosts localhost --no-follow
      stop: ~/.local/bin/sparkrun stop qwen.yaml --hosts localhost
      container: sparkrun_*_solo
      container_log: /tmp/sparkrun_serve.log
      image: vllm/vllm-openai:v0.29.0   # the recipe's `container`

# yaml-language-server: $schema=../.schemas/playbook.json
#
# What every host should serve. `sparkctl adopt` writes this from a running server
# or a recipe. With a `model`, sparkctl runs the server itself.
# `sparkctl patchset list` shows the bundled patch sets; `patchset new` starts yours.
- hosts: all
  # model: Qwen/Qwen3-8B
  # args: {max-model-len: 32768}
  patchsets: []
  env:
    # VLLM_LOGGING_LEVEL: DEBUG
  serial: 1
  on_failure: rollback

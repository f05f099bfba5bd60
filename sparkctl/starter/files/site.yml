# yaml-language-server: $schema=../.schemas/playbook.json
#
# What every host should serve. With no patch sets, that is vLLM as installed.
# `sparkctl patchset list` shows the bundled ones; `patchset new` starts yours.
- hosts: all
  patchsets: []
  env:
    # VLLM_LOGGING_LEVEL: DEBUG
  serial: 1
  on_failure: rollback

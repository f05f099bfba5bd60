# yaml-language-server: $schema=../.schemas/inventory.json
#
# An Ansible inventory. Every file in this folder is read, so your own can go beside it.
# `sparkctl doctor --hosts me@spark1,` finds a running server and prints these lines for it.
sparks:
  hosts:
    # spark1:
    #   ansible_host: 192.0.2.11
  vars:
    # ansible_user: me
    # vllm_python: /opt/vllm/bin/python
    # vllm_service: {kind: systemd, unit: vllm}

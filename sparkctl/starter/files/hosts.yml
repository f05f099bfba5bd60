# yaml-language-server: $schema=../.schemas/inventory.json
#
# An Ansible inventory. Every file in this folder is read, so yours can go here.
# For a running server, `sparkctl adopt --hosts me@spark1,` writes this file.
sparks:
  hosts:
    # spark1:
    #   ansible_host: 192.0.2.11
  vars:
    # ansible_user: me
    # vllm_python: /opt/vllm/bin/python

# Your own hosts go here; examples/ has inventories to copy from, and is never read itself.
# `sparkctl sandbox up` writes sandbox.yml beside this file, with the group `lab`.
# `sparkctl doctor --hosts me@spark1,` finds a running server and prints these lines for it.
sparks:
  hosts:
    # spark1:
    #   ansible_host: 192.0.2.11
  vars:
    # ansible_user: me
    # vllm_python: /opt/vllm/bin/python
    # vllm_service: {kind: systemd, unit: vllm}

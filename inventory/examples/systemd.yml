# vLLM in a venv under systemd, in each of the three ways to get the rights.
sparks:
  hosts:
    # A system unit, and a venv that belongs to root: all of sparkctl runs through sudo.
    spark1:
      ansible_host: 192.0.2.11
      ansible_become: true
      vllm_python: /opt/vllm/bin/python
      vllm_service: {kind: systemd, unit: vllm}
    # A system unit, and a venv of your own: only systemctl and journalctl run through sudo.
    spark2:
      ansible_host: 192.0.2.12
      vllm_service: {kind: systemd, unit: vllm, sudo: true}
    # A unit of `systemctl --user`: no sudo at all.
    spark3:
      ansible_host: 192.0.2.13
      vllm_service: {kind: systemd, unit: vllm, scope: user}
  vars:
    ansible_user: me
    vllm_python: ~/vllm/bin/python

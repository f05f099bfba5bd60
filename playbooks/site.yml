# The default playbook. `sparkctl sandbox up` provides a group `lab` to try it on.
- hosts: lab
  patchsets: [kv-group-size]
  env:
    SPARKCTL_KV_GROUP_SIZE: auto  # or a number of layers
  serial: 1

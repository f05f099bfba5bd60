- hosts: lab
  patchsets: [kv-group-size, tenant-isolation]
  env:
    SPARKCTL_KV_GROUP_SIZE: auto

# For hybrid models. Give a number of layers, or `auto` for the size that wastes the least.
- hosts: all
  patchsets: [kv-group-size]
  env:
    SPARKCTL_KV_GROUP_SIZE: auto

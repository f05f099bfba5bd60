- hosts: lab
  patchsets: [kv-group-size]
  env: {SPARKCTL_KV_GROUP_SIZE: auto}
  args: {enable-prefix-caching: false}

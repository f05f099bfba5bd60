# For a mamba hybrid with a drafter and prefix caching, on vLLM 0.27 and earlier.
# Hosts with a later vLLM report it as upstream and are left alone.
- hosts: all
  patchsets: [prefix-align]

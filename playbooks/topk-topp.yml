# Faster sampling for requests with a top_k of at most 128, on vLLM 0.23 and later.
- hosts: all
  patchsets: [topk-topp]

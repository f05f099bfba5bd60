# Faster sampling for requests with a top_k or a top_p, on vLLM 0.23 and later.
- hosts: all
  patchsets: [topk-topp]

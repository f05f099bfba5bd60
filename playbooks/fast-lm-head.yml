# More tokens a second for greedy and top_k requests, on vLLM 0.26 and later.
# The int8 copy takes half as much memory again as the model's LM head.
- hosts: all
  patchsets: [topk-topp, fast-lm-head]

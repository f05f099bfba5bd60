"""Runs under a patched vLLM's interpreter, with Triton interpreted. Serves a tiny model with tied
embeddings on two ranks, once through the int8 head and once without.

It prints `seen:` and JSON: for each kind of request, the tokens both ways, and how often each
rank used its int8 head.
"""

import json
import sys

import sparkctl_head
import torch
import transformers
from vllm import LLM, SamplingParams
from vllm.v1.worker.cpu_model_runner import CPUModelRunner

sparkctl_head.BATCHES = (2,)  # Checking larger ones at start-up takes the interpreter minutes.
CPUModelRunner.model_memory_usage = 0  # Only the GPU's runners weigh their models.

REQUESTS = {
    "greedy": [{"temperature": 0}],
    "top_k beside greedy": [{"top_k": 20, "top_p": 0.9}, {"temperature": 0}],
    "min_tokens": [{"top_k": 2, "min_tokens": 3, "stop_token_ids": [5, 6]}],
    "top_p alone": [{"top_p": 0.9}],
    "logprobs beside greedy": [{"temperature": 0, "logprobs": 1}, {"temperature": 0}],
    "penalty": [{"temperature": 0, "presence_penalty": 1}],
    "bias": [{"temperature": 0, "logit_bias": {7: 50}}],
}


def write_model(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 32}
    config = transformers.LlamaConfig(
        vocab_size=600,  # vLLM pads it to 640.
        num_attention_heads=2,
        tie_word_embeddings=True,
        initializer_range=0.2,
        **sizes,
    )
    transformers.LlamaForCausalLM(config).half().save_pretrained(folder)


def take_calls(worker):
    [head] = sys.modules["sparkctl_head_route"].route.heads.values()
    assert worker.model_runner.model_memory_usage == head.nbytes
    calls = head.counters[1].item()
    head.counters.zero_()
    return calls


def switch_off(worker):
    sys.modules["sparkctl_head_route"].route.max_k = 0


def generate(engine, kinds):
    params = [SamplingParams(max_tokens=3, seed=1, detokenize=False, **kind) for kind in kinds]
    prompts = [{"prompt_token_ids": [9, 300 + place, 12]} for place in range(len(kinds))]
    return [done.outputs[0].token_ids for done in engine.generate(prompts, params, use_tqdm=False)]


def main(folder):
    write_model(folder)
    engine = LLM(
        folder,
        skip_tokenizer_init=True,
        tensor_parallel_size=2,
        max_model_len=128,
        max_num_seqs=2,
        enforce_eager=True,
        gpu_memory_utilization=0.05,
        kv_cache_memory_bytes=1 << 24,
    )
    seen = {}
    for name, kinds in REQUESTS.items():
        seen[name] = {"tokens": generate(engine, kinds), "calls": engine.collective_rpc(take_calls)}
    engine.collective_rpc(switch_off)
    for name, kinds in REQUESTS.items():
        seen[name]["stock"] = generate(engine, kinds)
    assert engine.collective_rpc(take_calls) == [0, 0]
    print(f"\nseen: {json.dumps(seen)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])

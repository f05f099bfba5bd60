"""What fast-lm-head's bound leaves on a trained model, and what a coarser head costs a drafter.

    VLLM_PYTHON -m benchmarks.gpu.trained_head MODEL TEXT_FILE...

It computes in torch on the CPU, so it needs no GPU and suits small models.
"""

import sys
from pathlib import Path

import torch
import transformers
from sparkctl_head import Head

TOKENS_A_FILE = 512
INT4_GROUP = 64


def in_int(weight: torch.Tensor, largest: int, group: int) -> torch.Tensor:
    groups = weight.view(len(weight), -1, group)
    scales = groups.abs().amax(2, keepdim=True) / largest
    return ((groups / scales).round() * scales).flatten(1)


@torch.no_grad()
def main(name: str, *files: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_kernels=False).float()
    texts = (tokenizer(Path(file).read_text()).input_ids[:TOKENS_A_FILE] for file in files)
    hidden = torch.cat([model.base_model(torch.tensor([ids]))[0][0] for ids in texts])
    weight = model.get_output_embeddings().weight
    exact, estimates = hidden @ weight.T, hidden @ in_int(weight, 127, weight.shape[1]).T
    print(f"{len(hidden):,} positions, {len(weight):,} tokens")
    bound = hidden.norm(dim=1)[:, None] * Head(weight.bfloat16()).errors[: len(weight)]
    for k in (1, 20):
        floor = exact.topk(k).values[:, -1:]
        left = (estimates + estimates.abs() / 256 + bound >= floor - floor.abs() / 64).sum(1)
        print(f"k = {k}: the bound leaves a median of {left.median()}, and at most {left.max()}")
    coarse = {"int8": estimates, "int4": hidden @ in_int(weight, 7, INT4_GROUP).T}
    for kind, logits in coarse.items():
        same = (logits.argmax(1) == exact.argmax(1)).float().mean()
        print(
            f"An {kind} head that scores nothing again drafts the same token {same:.1%} of the time"
        )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])

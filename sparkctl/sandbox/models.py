"""The two models that a sandbox serves."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sparkctl.sandbox.runtime import Runtime
from sparkctl.sandbox.steps import Progress, cached_folder, run_step

ModelName = Literal["hybrid", "smollm2"]

_SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
_WEIGHTS = ("config.json", "generation_config.json", "model.safetensors")
_DOWNLOAD = """
import sys
from huggingface_hub import hf_hub_download
for name in sys.argv[3:]:
    print(name, flush=True)
    hf_hub_download(sys.argv[1], name, local_dir=sys.argv[2])
"""
# Gemma 3's architecture at toy size. Only a mix of layer types reaches vLLM's grouping code.
_HYBRID_CONFIG = {
    "architectures": ["Gemma3ForCausalLM"],
    "model_type": "gemma3_text",
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2,
    "num_hidden_layers": 6,
    "sliding_window": 128,
    "max_position_embeddings": 4096,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "vocab_size": 49152,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 2,
}


@dataclass(frozen=True)
class Model:
    name: ModelName
    folder: Path
    serve_args: tuple[str, ...]


def fetch_model(name: ModelName, runtime: Runtime, progress: Progress) -> Model:
    """The hybrid has random weights, so it downloads only SmolLM2's tokenizer."""

    def fill(folder: Path) -> None:
        files = _TOKENIZER if name == "hybrid" else _TOKENIZER + _WEIGHTS
        run_step(
            f"Downloading {'the tokenizer of ' if name == 'hybrid' else ''}{_SMOLLM2}",
            [runtime.python, "-c", _DOWNLOAD, _SMOLLM2, folder, *files],
            progress,
            hint="It comes from huggingface.co; HF_ENDPOINT names a mirror.",
            cwd=folder,
        )
        if name == "hybrid":
            (folder / "config.json").write_text(json.dumps(_HYBRID_CONFIG, indent=2))

    folder = cached_folder(f"model-{name}", fill, progress)
    if name == "hybrid":
        return Model(name, folder, ("--load-format=dummy", "--block-size=32", _cache_of(64)))
    return Model(name, folder, (_cache_of(512),))


def _cache_of(mebibytes: int) -> str:
    return f"--kv-cache-memory-bytes={mebibytes << 20}"

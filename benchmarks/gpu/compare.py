"""What the kernels gain in a whole server on this machine's GPU, by `sparkctl compare`.

    python -m benchmarks.gpu.compare FOLDER --vllm-python PYTHON [--case NAME]...

This one runs under sparkctl's interpreter. PYTHON has a stock vLLM, which is patched for a while
and left as it was. The models have dummy weights, and need 24 GiB. Each case becomes a project in
FOLDER, with its report as JSON, Markdown and HTML. Exits 1 if a target is missed.
"""

import argparse
import json
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Document = dict[str, Any]

LEAST_GAIN, MOST_LOSS = 0.12, 0.02
GAINING = ("decode rate", "sampled decode rate", "throughput", "sampled throughput")

# The temperature spreads dummy logits about as widely as a trained model's.
SAMPLING = {"do_sample": True, "temperature": 0.017, "top_k": 20, "top_p": 0.95, "eos_token_id": 2}
FLAGS = [
    *("--load-format=dummy", "--max-model-len=8192", "--max-num-seqs=8"),
    *("--max-num-batched-tokens=2048", "--kv-cache-memory-bytes=1500000000"),
    *("--gpu-memory-utilization=0.1", "--attention-backend=TRITON_ATTN"),
    *("--language-model-only", "--gdn-prefill-backend=triton", "--no-enable-flashinfer-autotune"),
    '--compilation-config={"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}',
]
MTP = {"method": "mtp", "num_speculative_tokens": 2, "attention_backend": "TRITON_ATTN"}
# These need all logits and no mask, so they pay for the patch sets and get nothing back.
WORKLOAD = [
    {"prompt": f"def f{number}(", "max_tokens": 64, "ignore_eos": True, **kind}
    for number in range(16)
    for kind in ({"temperature": 0, "logprobs": 1}, {"top_k": 0, "top_p": 1})
]
HEALTH_ONLY = {"prefix_cache": False, "output": False, "performance": False}
NOTHING = {
    "name": "nothing",
    "version": "1.0.0",
    "summary": "Add a comment.",
    "edits": [
        {
            "file": "vllm/v1/engine/core.py",
            "find": "class EngineCore:",
            "replace": "# A comment.\nclass EngineCore:",
        }
    ],
}


def model_config(width: int) -> Document:
    """A gated-delta-net hybrid whose head is a third of the bytes of a step."""
    shared = {"dtype": "bfloat16", "tie_word_embeddings": False}
    rope = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
    return {
        **shared,
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "model_type": "qwen3_5",
        "vision_config": {"depth": 1, "out_hidden_size": width},
        "text_config": {
            **shared,
            "model_type": "qwen3_5_text",
            "vocab_size": 248_320,
            "hidden_size": width,
            "intermediate_size": 16_384,
            "num_hidden_layers": 8,
            "mtp_num_hidden_layers": 1,
            "num_attention_heads": 8,
            "num_key_value_heads": 2,
            "head_dim": 256,
            "linear_num_key_heads": 16,
            "linear_num_value_heads": 32,
            "mamba_ssm_dtype": "float32",
            "max_position_embeddings": 32_768,
            "eos_token_id": 2,
            "rope_parameters": {**rope, "mrope_section": [11, 11, 10], "mrope_interleaved": True},
        },
    }


def head_misses(candidates: Document) -> Iterator[str]:
    candidate = candidates["fast-lm-head"]
    if candidate["verdict"] != "better":
        yield f"fast-lm-head is {candidate['verdict']}: {candidate['summary']}"
    rates = {it["name"]: it["change"] for it in candidate["figures"] if it["unit"] == "tokens/s"}
    for name, change in (dict.fromkeys(GAINING, 0) | rates).items():
        if change < (least := LEAST_GAIN if name in GAINING else -MOST_LOSS):
            yield f"{name} {change:+.1%}, where the target is {least:+.0%}"


def sampler_misses(candidates: Document) -> Iterator[str]:
    patched, nothing = candidates["topk-topp"], candidates["nothing"]
    if not any(it["name"].startswith("sampled") and it["low"] > 0 for it in patched["figures"]):
        yield f"topk-topp shows no gain for sampled traffic: {patched['summary']}"
    if nothing["verdict"] != "same":
        yield f"a patch that does nothing is {nothing['verdict']}: {nothing['summary']}"


@dataclass(frozen=True)
class Case:
    width: int
    """Great enough that even an H200, and not vLLM's Python, is what a step waits for."""
    candidates: dict[str, list[str]]
    """The patch sets of each playbook."""
    misses: Callable[[Document], Iterator[str]]
    flags: Sequence[str] = ()
    workload: Sequence[Document] = ()


BOTH = {"fast-lm-head": ["topk-topp", "fast-lm-head"]}
DRAFTING = [f"--speculative-config={json.dumps(MTP)}"]
CASES = {
    "head": Case(8192, BOTH, head_misses, workload=WORKLOAD),
    "mtp": Case(8192, BOTH, head_misses, DRAFTING, WORKLOAD),
    "sampler": Case(6144, {n: [n] for n in ("topk-topp", "nothing")}, sampler_misses, DRAFTING),
}


def write_project(project: Path, case: Case, options: argparse.Namespace) -> None:
    python, port = options.vllm_python.absolute(), options.port
    serve = [str(python), "-m", "vllm.entrypoints.cli.main", "serve", str(project / "model")]
    serve += [f"--tokenizer={options.tokenizer}", "--host=127.0.0.1", f"--port={port}"]
    host = {
        "ansible_connection": "local",
        "vllm_python": str(python),
        "vllm_url": f"http://127.0.0.1:{port}",
        "sparkctl_state_dir": str(project / "state"),
        "vllm_service": {
            "kind": "process",
            "command": shlex.join([*serve, *FLAGS, *case.flags]),
            "env": {"VLLM_USE_V2_MODEL_RUNNER": "1"},
            "free_memory_gib": 24,
        },
    }
    play = {"hosts": "all", "checks": {"budget": options.budget}}
    play |= {"workload": "all-logits.jsonl"} if case.workload else {}
    files = {
        "model/config.json": [model_config(case.width)],
        "model/generation_config.json": [SAMPLING],
        "inventory/hosts.yml": [{"all": {"hosts": {"gpu": host}}}],
        "patchsets/nothing/patchset.yaml": [NOTHING],
        "all-logits.jsonl": case.workload,
        "playbooks/site.yml": [[{"hosts": "all", "patchsets": [], "checks": HEALTH_ONLY}]],
        **{f"playbooks/{n}.yml": [[play | {"patchsets": p}]] for n, p in case.candidates.items()},
    }
    for name, lines in files.items():  # A line of JSON is YAML too.
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("".join(json.dumps(line) + "\n" for line in lines))


def sparkctl(project: Path, *arguments: str, output: Any = None) -> None:
    command = [sys.executable, "-m", "sparkctl", *arguments]
    if code := subprocess.run(command, cwd=project, stdout=output).returncode:
        sys.exit(f"`sparkctl {arguments[0]}` exited with {code} in {project}")


def compare(project: Path, case: Case, rounds: int) -> Document:
    """Starts the stock server, and stops it afterwards. Returns the report's candidates."""
    options = [f"--rounds={rounds}", "--json", "--markdown=report.md", "--report=report.html"]
    sparkctl(project, "rollout")
    try:
        with (project / "report.json").open("w") as report:
            sparkctl(project, "compare", *case.candidates, *options, output=report)
    finally:
        sparkctl(project, "stop")
    print((project / "report.md").read_text(), flush=True)
    return json.loads((project / "report.json").read_text())["candidates"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--vllm-python", type=Path, required=True, metavar="PYTHON")
    parser.add_argument("--case", action="append", choices=CASES, help="by default, all")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--port", type=int, default=8123)
    parser.add_argument("--rounds", type=int, default=1, help="starts of each side")
    parser.add_argument("--budget", type=int, default=120, help="seconds to measure each start")
    options = parser.parse_args()
    missed = []
    for name in options.case or CASES:
        project, case = options.folder.resolve() / name, CASES[name]
        write_project(project, case, options)
        candidates = compare(project, case, options.rounds)
        missed += [f"{name}: {miss}" for miss in case.misses(candidates)]
    for miss in missed:
        print(f"Missed: {miss}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

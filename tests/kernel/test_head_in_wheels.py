"""fast-lm-head reads attributes of vLLM's objects, which the static analysis doesn't check."""

import ast

import pytest

from tests.support.wheels import VERSIONS, official_tree

pytestmark = pytest.mark.wheels

READ = {
    "config/model.py": "runner_type is_diffusion logits_processors enable_sleep_mode",
    "config/vllm.py": "lora_config weight_transfer_config speculative_config",
    "config/parallel.py": "worker_extension_cls enable_elastic_ep",
    "config/speculative.py": "draft_sample_method",
    "sampling_params.py": "all_stop_token_ids min_tokens",
    "model_executor/layers/logits_processor.py": "head_dtype org_vocab_size logits_as_input scale",
    "model_executor/layers/vocab_parallel_embedding.py": (
        "shard_indices num_org_elements org_vocab_start_index quant_method "
        "UnquantizedEmbeddingMethod ParallelLMHead"
    ),
    "v1/core/sched/output.py": "finished_req_ids scheduled_new_reqs num_scheduled_tokens",
    "v1/worker/gpu_worker.py": "get_model get_draft_model",
    "v1/worker/gpu/model_runner.py": "model_memory_usage",
}


def defined_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            yield node.target.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr


@pytest.mark.parametrize("version", [version for version in VERSIONS if version >= "0.26"])
def test_vllm_still_has_what_the_route_reads(version):
    package = official_tree(version) / "vllm"
    for path, names in READ.items():
        assert set(names.split()) <= set(defined_names((package / path).read_text())), path
    worker = (package / "v1/worker/gpu_worker.py").read_text()
    assert "weights_memory=int(self.model_runner.model_memory_usage)" in worker

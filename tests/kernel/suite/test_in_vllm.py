"""The kernels behind vLLM's own samplers. Needs a GPU, and a vLLM that has topk-topp applied."""

import importlib

import pytest
import sparkctl_topk
import torch
from conftest import ON_GPU
from rows import batch, through_bf16

if not ON_GPU:
    pytest.skip("needs a GPU", allow_module_level=True)
pytest.importorskip("vllm")
ops = importlib.import_module("vllm.v1.sample.ops.topk_topp_sampler")
if not hasattr(ops.apply_top_k_top_p, "__wrapped__"):
    pytest.skip("needs a vLLM with topk-topp applied and on", allow_module_level=True)

from samplers import GPU, ROWS_EACH, SAMPLERS, on_gpu  # noqa: E402
from sparkctl_topk_launch import Plan  # noqa: E402
from vllm import SamplingParams  # noqa: E402

pytestmark = pytest.mark.parametrize("sample", SAMPLERS)

VOCAB = 151_936
LIMITS = [(20, 0.95), (128, 0.5), (1, 0.9), (50, 1.0), (5, 0.8)]
ROUNDS = 20


@pytest.fixture(autouse=True)
def _seeded_on_the_device(monkeypatch):
    """In place of the suite's, since vLLM expects the CPU to be torch's default device."""
    torch.manual_seed(0)
    monkeypatch.setenv("VLLM_USE_FLASHINFER_SAMPLER", "0")  # No test needs its kernels.


@pytest.fixture
def paths(monkeypatch):
    """Where each batch of logits went: to our "mask" or "draw", or back to "vllm"."""
    taken, run, mask = [], Plan.run, sparkctl_topk.mask

    def spy_on_run(plan, logits, k, p, wide, *for_a_draw):
        taken.append("draw" if for_a_draw else "mask")
        run(plan, logits, k, p, wide, *for_a_draw)

    def spy_on_mask(*arguments):
        if not (done := mask(*arguments)):
            taken.append("vllm")
        return done

    monkeypatch.setattr(Plan, "run", spy_on_run)
    monkeypatch.setattr(sparkctl_topk, "mask", spy_on_mask)
    return taken


def requests(seed=None):
    return [SamplingParams(top_k=k, top_p=p, seed=seed) for k, p in LIMITS]


def logits_for(requests):
    return batch(through_bf16, len(requests) * ROWS_EACH, VOCAB).to(GPU, torch.bfloat16)


def by_the_sort_path(logits, k, p, max_top_k):
    logits.copy_(ops.apply_top_k_top_p_pytorch(logits.clone(), k, p))
    return True


def test_a_seed_gives_the_tokens_of_the_sort_path(sample, paths, monkeypatch):
    for seed in range(ROUNDS):
        logits = logits_for(LIMITS)
        ours, _ = sample(requests(seed), logits.clone(), flashinfer=True)
        with monkeypatch.context() as patch:
            patch.setattr(sparkctl_topk, "mask", by_the_sort_path)
            theirs, _ = sample(requests(seed), logits.clone(), flashinfer=True)
        assert torch.equal(ours, theirs)
    assert set(paths) == {"mask"}


@pytest.mark.parametrize("flashinfer", [False, True])
def test_without_a_seed_only_kept_tokens_are_drawn(sample, flashinfer, paths):
    logits = logits_for(LIMITS)
    k, p = on_gpu(LIMITS, torch.float32).repeat_interleave(ROWS_EACH, 0).T
    kept = ops.apply_top_k_top_p_pytorch(logits.float(), k.int(), p).isfinite()
    outcomes = set()
    for _ in range(ROUNDS):
        tokens, rows = sample(requests(), logits.clone(), flashinfer)
        assert kept[rows, tokens.long()].all()
        outcomes.add(tuple(tokens.tolist()))
    assert len(outcomes) > ROUNDS / 2
    assert ("draw" in paths) == flashinfer
    assert "vllm" not in paths


@pytest.mark.parametrize("other", [{"temperature": 0}, {"top_k": 129}, {"top_p": 0.9}], ids=str)
def test_a_request_without_a_small_k_takes_our_path_too(sample, other, paths):
    mixed = [*requests(), SamplingParams(**other)]
    tokens, _ = sample(mixed, logits_for(mixed), flashinfer=False)
    assert len(tokens) >= len(mixed)
    assert set(paths) == {"mask"}

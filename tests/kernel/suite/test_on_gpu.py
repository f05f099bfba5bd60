import pytest
import sparkctl_topk
import torch
from conftest import ON_GPU
from reference import assert_exact
from rows import KINDS, batch, like_a_model, limits, normal, signed_zeros, through_bf16, wide_limits

pytestmark = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")


def masked(logits, k, p, max_top_k=128):
    logits = logits.clone()
    assert sparkctl_topk.mask(logits, k, p, max_top_k)
    return logits


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_nothing_waits_for_the_gpu(vocab):
    logits, (k, p) = batch(through_bf16, 9, vocab), limits(9)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with pytest.raises(RuntimeError, match="synchroniz"):
            k.max().item()
        assert sparkctl_topk.draw(logits, k, p, 128) is not None
        result = masked(logits, k, p)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_exact(result, logits, k, p)


@pytest.mark.parametrize("rows", [1, 128])
def test_the_sort_that_vllm_uses_orders_ties_as_the_reference_does(rows, vocab):
    for logits in (batch(through_bf16, rows, vocab), batch(signed_zeros, rows, vocab)):
        assert torch.equal(logits.sort().indices, logits.double().sort(stable=True).indices)


@pytest.mark.parametrize("largest", [128, 0])
def test_a_graph_follows_new_logits_and_limits(largest, vocab):
    logits, (k, p) = batch(normal, 9, vocab), limits(9) if largest else wide_limits(9, vocab)
    sparkctl_topk.prepare(logits)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tokens = sparkctl_topk.draw(logits, k, p, largest)
        result = masked(logits, k, p, largest)
    for kind in KINDS[:8]:
        logits.copy_(batch(kind, 9, vocab))
        k.copy_(k.roll(1))
        graph.replay()
        assert_exact(result, logits, k, p)
        assert result.gather(1, tokens[:, None]).isfinite().all()
    earlier = tokens.clone()
    graph.replay()
    assert not torch.equal(tokens, earlier)


@pytest.mark.parametrize("largest", [128, 0])
def test_streams_side_by_side_give_the_same_bits_every_time(largest, vocab):
    k, p = limits(9) if largest else wide_limits(9, vocab)
    inputs = [batch(kind, 9, vocab) for kind in KINDS[:8]]
    alone = [masked(logits, k, p, largest) for logits in inputs]
    streams = [torch.cuda.Stream() for _ in inputs]
    differences = torch.zeros(len(inputs))
    torch.cuda.synchronize()
    for _ in range(100):
        for place, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                differences[place] += (masked(inputs[place], k, p, largest) != alone[place]).sum()
    torch.cuda.synchronize()
    assert not differences.any()


def test_no_batch_size_k_or_p_compiles_again(vocab, monkeypatch):
    import triton

    masked(batch(normal, 1, vocab), *limits(1))
    monkeypatch.delattr(triton, "compile")
    for rows in (1, 2, 3, 16, 17, 128, 600):
        logits, (k, p) = batch(through_bf16, rows, vocab), limits(rows)
        assert_exact(masked(logits, k, p), logits, k, p)
        assert_exact(masked(logits, k.long(), None), logits, k, None)


def test_extra_memory_is_under_a_hundredth_of_the_logits(vocab):
    logits, (k, p) = batch(normal, 128, vocab), limits(128)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert sparkctl_topk.mask(logits, k, p, 128)
    assert 0 < torch.cuda.max_memory_allocated() - before < logits.nbytes / 100


def test_rows_beyond_two_to_the_31st_element():
    storage = torch.empty(2**31 + 151_936, dtype=torch.float32)
    logits = storage.as_strided([3, 151_936], [2**30, 1]).copy_(batch(normal, 3, 151_936))
    before, (k, p) = logits.clone(), limits(3)
    assert sparkctl_topk.mask(logits, k, p, 128)
    assert_exact(logits, before, k, p)


def test_draws_have_the_distribution_of_the_masked_softmax(vocab):
    row, rows, rounds = batch(like_a_model, 1, vocab) / 3, 1000, 200
    k, p = torch.full([rows], 50), torch.full([rows], 0.9)
    tokens = [sparkctl_topk.draw(row.expand(rows, -1), k, p, 50) for _ in range(rounds)]
    seen = torch.cat(tokens).bincount(minlength=vocab)
    expected = masked(row, k[:1], p[:1])[0].softmax(0) * rows * rounds
    kept = expected > 0
    assert not seen[~kept].any()
    chi_squared, freedom = ((seen - expected) ** 2 / expected)[kept].sum(), kept.sum() - 1
    assert freedom > 20
    assert chi_squared < freedom + 5 * (2 * freedom) ** 0.5

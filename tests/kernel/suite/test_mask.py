import pytest
import sparkctl_topk
import torch
from conftest import ON_GPU
from reference import assert_exact
from rows import KINDS, all_equal, batch, limits, normal, through_bf16, wide_limits

ROWS = 64 if ON_GPU else 2
each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)


def check(logits, k, p, max_top_k=sparkctl_topk.SMALL_K):
    """`mask` has no other path to fall back on, so a pass is ours."""
    before = logits.clone()
    assert sparkctl_topk.mask(logits, k, p, max_top_k)
    assert_exact(logits, before, k, p)


@each_kind
def test_top_k_and_top_p(kind, vocab):
    check(batch(kind, ROWS, vocab), *limits(ROWS))


@each_kind
def test_top_k_alone(kind, vocab):
    rows = ROWS if ON_GPU else 1
    check(batch(kind, rows, vocab), limits(rows)[0], None)


@each_kind
def test_rows_without_a_small_k(kind, vocab):
    check(batch(kind, ROWS, vocab), *wide_limits(ROWS, vocab), vocab)


def test_the_edges_of_k_and_p(vocab):
    check(batch(through_bf16, 8, vocab), *limits(8))
    check(batch(through_bf16, 7, vocab), *wide_limits(7, vocab), 0)


def test_a_batch_with_top_p_alone_or_a_large_k_alone(vocab):
    k, p = wide_limits(ROWS, vocab)
    check(batch(through_bf16, ROWS, vocab), None, p, 0)
    check(batch(through_bf16, ROWS, vocab), k, None, vocab)


def test_a_greedy_row_is_left_as_it_is(vocab):
    logits = batch(normal, 2, vocab)
    logits[0, 5] = torch.nan
    before = logits.clone()
    assert sparkctl_topk.mask(logits, torch.tensor([vocab, 5]), torch.ones(2), vocab)
    assert torch.equal(logits[0].view(torch.int32), before[0].view(torch.int32))
    assert logits[1].isfinite().sum() == 5


def test_p_of_one_keeps_the_whole_top_k(vocab):
    logits, k = batch(normal, 2, vocab), torch.tensor([20, 128])
    sparkctl_topk.apply_top_k_top_p(logits, k, torch.ones(2), 128)
    assert logits.isfinite().sum(1).tolist() == [20, 128]


def test_top_p_drops_the_lowest_ids_among_ties(vocab):
    logits = torch.full([1, vocab], -5.0)
    logits[0, [3, 9000, 8195, 17]] = 2
    sparkctl_topk.apply_top_k_top_p(logits, torch.tensor([2]), torch.tensor([0.4]), 2)
    assert logits[0].isfinite().nonzero().flatten().tolist() == [8195, 9000]


@pytest.mark.parametrize("size", [1, 7, 100, 8193, 50_257, 262_208])
def test_odd_vocabularies(size):
    rows = ROWS if ON_GPU else 1
    check(batch(through_bf16, rows, size), *limits(rows))
    check(batch(through_bf16, rows, size), *wide_limits(rows, size), 0)


@pytest.mark.parametrize(("before", "after"), [(0, 64), (0, 3), (1, 7)])
@pytest.mark.parametrize("kind", [through_bf16, all_equal])
@pytest.mark.parametrize("wide", [False, True])
def test_padding_is_neither_read_nor_written(wide, kind, before, after, vocab):
    padded = torch.full([4, before + vocab + after], 99.0)
    logits = padded[1:3, before : before + vocab].copy_(batch(kind, 2, vocab))
    check(logits, *((*wide_limits(2, vocab), 0) if wide else limits(2)))
    assert (padded == 99).sum() == padded.numel() - logits.numel()


def test_transposed_logits(vocab):
    check(batch(normal, 2, vocab).T.contiguous().T, *limits(2))


def test_k_and_p_of_other_types_and_strides(vocab):
    k, p = limits(4)
    check(batch(normal, 2, vocab), k.long()[::2], p.double()[::2])
    check(batch(normal, 2, vocab), k[:1].expand(2), p[:1].expand(2))


@pytest.mark.parametrize("dtype", [torch.float16, *([torch.bfloat16] if ON_GPU else [])])
def test_half_precision(dtype, vocab):
    check(batch(normal, ROWS, vocab).to(dtype), *limits(ROWS))
    check(batch(normal, ROWS, vocab).to(dtype), *wide_limits(ROWS, vocab), 0)


def test_a_max_top_k_that_is_too_low_changes_no_result(vocab):
    size = vocab if ON_GPU else 2000  # The interpreter takes long over the slow path.
    check(batch(through_bf16, 3, size), torch.tensor([200, 999, size]), torch.full([3], 0.9))


@pytest.mark.parametrize("share", [1e-4, 0.5, 1])
@pytest.mark.parametrize("wide", [False, True])
def test_nan_counts_as_masked(wide, share, vocab):
    padded = torch.full([4, vocab + 64], 99.0)
    logits = padded[1:3, :vocab].copy_(torch.stack([normal(vocab), all_equal(vocab)]))
    logits.masked_fill_(torch.rand(2, vocab) <= share, torch.nan)
    check(logits, *((*wide_limits(2, vocab), 0) if wide else limits(2)))
    assert (padded == 99).sum() == padded.numel() - logits.numel()


@pytest.mark.parametrize("infinite", [1, 300])
def test_beside_infinity_top_p_drops_nothing(infinite, vocab):
    logits = batch(normal, 2, vocab)
    logits[:, :infinite] = torch.inf
    check(logits[:1].clone(), *limits(1))
    check(logits, *wide_limits(2, vocab), 0)


def test_no_rows(vocab):
    empty = torch.empty(0, vocab)
    assert sparkctl_topk.apply_top_k_top_p(empty, *limits(0), 20).shape == (0, vocab)


def test_a_k_for_another_batch_is_refused(vocab):
    with pytest.raises(ValueError, match="one value for each row"):
        sparkctl_topk.apply_top_k_top_p(batch(normal, 3, vocab), *limits(2), 128)

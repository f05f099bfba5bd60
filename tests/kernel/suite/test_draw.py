import pytest
import sparkctl_topk
import torch
from conftest import ON_GPU
from reference import assert_drawn
from rows import KINDS, batch, grammar_allows_nothing, limits, normal, wide_limits

pytestmark = pytest.mark.usefixtures("_kernels")

ROWS = 64 if ON_GPU else 1


def check(logits, k, p, uniforms, monkeypatch):
    before = logits.clone()
    monkeypatch.setattr(torch, "rand", lambda *_, **__: uniforms)
    tokens = sparkctl_topk.draw(logits, k, p, 128)
    assert torch.equal(logits, before)
    assert_drawn(tokens, sparkctl_topk.apply_top_k_top_p(before, k, p, 128), uniforms)


@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind is not grammar_allows_nothing], ids=lambda k: k.__name__
)
def test_it_inverts_the_distribution_that_the_mask_leaves(kind, vocab, monkeypatch):
    k, p = limits(ROWS)
    # A p that falls exactly between two tied tokens would leave the cut to rounding.
    check(batch(kind, ROWS, vocab), k, p * 0.987, torch.rand(ROWS), monkeypatch)


@pytest.mark.parametrize("p", [None, 0.9])
def test_the_ends_of_the_uniform(p, vocab, monkeypatch):
    uniforms = torch.tensor([0, 1 - 2**-24])
    check(batch(normal, 2, vocab), limits(2)[0], p and torch.full([2], p), uniforms, monkeypatch)


@pytest.mark.parametrize("place", range(4), ids=["top_p", "large k", "neither", "small k"])
def test_evenly_spaced_uniforms_give_each_token_its_share(place, vocab, monkeypatch):
    """The order in which a wide row's tokens share out the uniform is the kernel's own affair."""
    draws = 4000 if ON_GPU else 10
    row = batch(normal, 1, vocab) / 3
    row[0, [7, 5000, vocab - 1]] = row.logsumexp(1) + torch.tensor([-1.0, 0.0, -0.5])
    k, p = (each[place : place + 1] for each in wide_limits(4, vocab))
    shares = sparkctl_topk.apply_top_k_top_p(row.clone(), k, p, 0)[0].double().softmax(0)
    uniforms = (torch.arange(draws) + 0.5) / draws
    monkeypatch.setattr(torch, "rand", lambda *_, **__: uniforms)
    before = row.clone()
    tokens = sparkctl_topk.draw(row.expand(draws, -1), k.expand(draws), p.expand(draws), 0)
    assert torch.equal(row, before)
    assert (shares[tokens] > 0).all()
    assert ((tokens.bincount(minlength=vocab) - shares * draws).abs() < 1.01).all()


@pytest.mark.parametrize("kind", KINDS if ON_GPU else KINDS[1:3], ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("uniform", [0, 0.3, 1 - 2**-24])
def test_a_wide_row_gives_a_kept_token(kind, uniform, vocab, monkeypatch):
    rows = max(ROWS, 2)
    logits, (k, p) = batch(kind, rows, vocab), wide_limits(rows, vocab)
    monkeypatch.setattr(torch, "rand", lambda *_, **__: torch.full([rows], float(uniform)))
    tokens = sparkctl_topk.draw(logits, k, p, 0)
    kept = sparkctl_topk.apply_top_k_top_p(logits, k, p, 0).isfinite()
    assert torch.equal(kept.gather(1, tokens[:, None])[:, 0], kept.any(1))


def test_a_broken_row_still_gives_a_token_id(vocab):
    logits = torch.tensor([-torch.inf, torch.nan, torch.inf])[:, None].repeat(1, vocab)
    for k, p in (limits(3), (None, torch.full([3], 0.9)), (torch.full([3], vocab), None)):
        tokens = sparkctl_topk.draw(logits, k, p, 128 if p is not None else 0)
        assert ((tokens >= 0) & (tokens < vocab)).all()

import pytest
import sparkctl_topk
import torch
from conftest import ON_GPU
from reference import assert_drawn
from rows import KINDS, batch, grammar_allows_nothing, limits, normal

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


def test_a_broken_row_still_gives_a_token_id(vocab):
    logits = torch.tensor([-torch.inf, torch.nan, torch.inf])[:, None].repeat(1, vocab)
    tokens = sparkctl_topk.draw(logits, *limits(3), 128)
    assert ((tokens >= 0) & (tokens < vocab)).all()

"""vLLM's sort path, restated in float64, with the room that rounding leaves around p."""

import torch

ROUNDING = 2e-6


def sorted_top_k(logits, k):
    """Ascending and stable: the ids, which of them top-k keeps, and their probabilities."""
    values, ids = logits.double().nan_to_num(-torch.inf, torch.inf, -torch.inf).sort(stable=True)
    kth = values.gather(1, logits.shape[1] - k.long().clamp(max=logits.shape[1])[:, None])
    in_top_k = (values >= kth) & (values > -torch.inf)
    return ids, in_top_k, values.masked_fill(~in_top_k, -torch.inf).softmax(1)


def assert_exact(masked, logits, k, p):
    if k is None:
        k = torch.full([len(logits)], logits.shape[1], device=logits.device)
    ids, in_top_k, probabilities = sorted_top_k(logits, k)
    must = may = in_top_k
    if p is not None:
        margin = probabilities.cumsum(1) - (1 - p.double()[:, None])
        margin[:, -1] = 1
        must, may = in_top_k & ~(margin <= ROUNDING), in_top_k & ~(margin <= -ROUNDING)
    kept = masked != -torch.inf
    assert torch.equal(masked[kept], logits[kept]), "a kept logit changed"
    kept = kept.gather(1, ids)
    assert not (must & ~kept).any(), f"dropped too much: {(must & ~kept).sum(1).tolist()}"
    assert not (kept & ~may).any(), f"kept too much: {(kept & ~may).sum(1).tolist()}"
    assert (kept[:, 1:] >= kept[:, :-1]).all(), "dropped a token that sorts after a kept one"


def assert_drawn(tokens, masked, uniforms):
    """Each token is the one whose share of the kept probability holds its row's uniform."""
    values, ids = masked.double().sort(stable=True)
    probabilities = values.softmax(1)
    place = (ids == tokens[:, None]).int().argmax(1, keepdim=True)
    share, end = probabilities.gather(1, place), probabilities.cumsum(1).gather(1, place)
    assert (masked.gather(1, tokens[:, None]) > -torch.inf).all(), "drew a masked token"
    assert (end - share - 1e-4 <= uniforms[:, None]).all()
    assert (uniforms[:, None] <= end + 1e-4).all()

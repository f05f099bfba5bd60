"""Kinds of LM head, each with hidden states to go with it, and what makes their logits right."""

import torch


def gaussian(vocab, width, rows):
    return torch.randn(vocab, width) * 0.02, torch.randn(rows, width) * 2


def like_a_model(vocab, width, rows):
    """Rows share a direction, low ids are likely, and a few channels of the state are large."""
    weight, hidden = gaussian(vocab, width, rows)
    common = torch.randn(width) / width**0.5
    weight += (1 - 0.1 * torch.arange(30, vocab + 30).log())[:, None] * common
    hidden += 8 * common + weight[torch.randint(vocab, [rows])] * (6 / (0.02**2 * width))
    hidden[:, :4] *= 10
    return weight, hidden


def outliers(vocab, width, rows):
    """One huge weight coarsens its whole row of the copy."""
    weight, hidden = gaussian(vocab, width, rows)
    tokens = torch.randint(vocab, [vocab // 50])
    weight[tokens, torch.randint(width, tokens.shape)] = torch.randn(len(tokens)) * 5
    hidden[:, ::97] *= 30
    return weight, hidden


def twins(vocab, width, rows):
    """Every token ties with seven others."""
    weight, hidden = gaussian(-(-vocab // 8), width, rows)
    return weight.repeat(8, 1)[:vocab], hidden


def alike_in_int8(vocab, width, rows):
    """The copy can't tell any two tokens apart, so all must be scored again."""
    weight, hidden = gaussian(vocab, width, rows)
    weight[:, 0], hidden[:, 0] = 40, 0
    return weight, hidden


def against_the_bound(vocab, width, rows):
    """The best tokens look worst in the copy: their errors point exactly along the state."""
    signs = torch.randn(width).sign()
    signs[0] = 0
    codes = torch.zeros(vocab, width)
    codes[:, 1:] = signs[1:] * (torch.rand(vocab, width - 1) < 0.4)
    codes[torch.randint(vocab, [30])] = 0.49 * signs
    codes[:, 0] = 127
    return codes / 1024, signs * (1 + torch.arange(rows)[:, None] % 4)


def drowned_state(vocab, width, rows):
    """One channel that no token reads is so large that the others vanish from the digits."""
    weight, hidden = gaussian(vocab, width, rows)
    weight[:, 0], hidden[:, 0] = 0, 60_000
    return weight, hidden


def all_negative(vocab, width, rows):
    weight, hidden = gaussian(vocab, width, rows)
    weight[:, 0], hidden[:, 0] = 0.1, -200
    return weight, hidden


KINDS = [
    gaussian,
    like_a_model,
    outliers,
    twins,
    alike_in_int8,
    against_the_bound,
    drowned_state,
    all_negative,
]


def make(kind, vocab, width, rows, dtype):
    return tuple(each.to(dtype).contiguous() for each in kind(vocab, width, rows))


def wrong_rows(logits, exact, k):
    """Rows whose top k are not those of the `exact` product, beyond rounding to the logits' type.

    Every token that is in the top k by either must have its exact logit.
    """
    ours = logits.to(exact.dtype)
    in_top = (ours >= ours.topk(k).values[:, -1:]) | (exact >= exact.topk(k).values[:, -1:])
    # Half a step of the type, and what a sum in float32 loses where its terms cancel.
    room = exact.abs() * torch.finfo(logits.dtype).eps / 2 + 2e-5 * exact.abs().amax(1, True)
    return (in_top & ~((ours - exact).abs() <= room)).any(1)

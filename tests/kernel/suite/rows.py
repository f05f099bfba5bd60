"""Kinds of logits. Each function makes one row of `size` tokens."""

import torch

STRIPE = 8192  # As in the kernels: tokens this far apart share a chunk.


def normal(size):
    return torch.randn(size) * 3


def through_bf16(size):
    return (normal(size) + 10).bfloat16().float()


def like_a_model(size):
    """Frequent tokens have low ids, and a temperature has been applied."""
    return (torch.randn(size) * 2 - 1.5 * torch.arange(30, size + 30).log() + 24).bfloat16() / 0.7


def few_values(size):
    return normal(size).round()


def all_equal(size):
    return torch.full([size], 1.5)


def signed_zeros(size):
    row = -1 - torch.rand(size)
    row[torch.randperm(size)[:40]] = torch.tensor([0.0, -0.0]).repeat(20)[:size]
    return row


def plateau_under_a_few(size):
    row = torch.randint(-1, 1, [size]).float()
    row[torch.randperm(size)[:10]] = torch.tensor([7.0, 8.0]).repeat(5)[:size]
    return row


def ascending(size):
    return normal(size).sort().values


def descending(size):
    return ascending(size).flip(0)


def top_side_by_side(size):
    row = normal(size)
    row[size // 2 : size // 2 + 300] += 20
    return row


def top_in_one_chunk(size):
    return normal(size) + 20 * (torch.arange(size) % STRIPE < 8)


def top_in_one_group(size):
    return normal(size) + 20 * (torch.arange(size) % 512 < 8)


def top_at_the_end(size):
    row = normal(size)
    row[-5:] += 20
    return row


def grammar_allows_a_few(size):
    return normal(size).masked_fill(torch.randperm(size) >= 5, -torch.inf)


def grammar_allows_a_range(size):
    return through_bf16(size).masked_fill(torch.arange(size) >= 700, -torch.inf)


def grammar_allows_nothing(size):
    return torch.full([size], -torch.inf)


def far_apart(size):
    return normal(size) * 1e30


def far_below_zero(size):
    return normal(size) - 1e4


KINDS = [
    normal,
    through_bf16,
    like_a_model,
    few_values,
    all_equal,
    signed_zeros,
    plateau_under_a_few,
    ascending,
    descending,
    top_side_by_side,
    top_in_one_chunk,
    top_in_one_group,
    top_at_the_end,
    grammar_allows_a_few,
    grammar_allows_a_range,
    grammar_allows_nothing,
    far_apart,
    far_below_zero,
]


def batch(kind, rows, size):
    return torch.stack([kind(size).float() for _ in range(rows)])


def wide_limits(rows, size):
    """Top-p alone, a large k, a greedy row and a small k, and then the same at random."""
    k = torch.tensor([size, 129, 3000, 40, size, 9000]).int()[torch.randint(6, [rows])]
    p = 1 - torch.rand(rows) ** 2
    edges = [(size, 0.95), (300, 0.9), (size, 1), (20, 0.8), (size, 0), (2000, 1), (size, 0.9999)]
    for row, edge in enumerate(edges[:rows]):
        k[row], p[row] = edge
    return k, p


def limits(rows):
    """A k and a p for each row: the edges of the kernels' ranges first, then random ones."""
    k, p = torch.randint(1, 129, [rows], dtype=torch.int32), torch.rand(rows)
    edges = [(20, 0.95), (128, 0.5), (50, 1), (1, 0.9), (32, 0), (33, 1e-9), (64, 0.999), (65, 0.7)]
    for row, edge in enumerate(edges[:rows]):
        k[row], p[row] = edge
    return k, p

import pytest
import torch
from conftest import ON_GPU
from heads import KINDS, against_the_bound, all_negative, gaussian, like_a_model, make, wrong_rows

pytest.importorskip("triton")

from sparkctl_head import Head

pytestmark = pytest.mark.usefixtures("_kernels")
needs_a_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")

VOCAB, WIDTH = (151_936, 1024) if ON_GPU else (1500, 160)
DTYPE = torch.bfloat16 if ON_GPU else torch.float16  # The interpreter lacks bfloat16.
ROWS = 8 if ON_GPU else 2


def product(hidden, weight):
    return hidden.double() @ weight.double().T


def check(weight, hidden, k):
    """Returns how many tokens were scored again."""
    head = Head(weight)
    assert not wrong_rows(head.logits(hidden, k), product(hidden, weight), k).any()
    return head.counters[0].item()


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("k", [1, 20, 256] if ON_GPU else [20])
def test_the_top_k_are_the_full_products(kind, k):
    check(*make(kind, VOCAB, WIDTH, ROWS, DTYPE), k)


def test_a_bound_that_is_too_small_would_be_noticed():
    weight, hidden = make(against_the_bound, VOCAB, WIDTH, 1, DTYPE)
    head = Head(weight)
    head.errors *= 0.7
    assert wrong_rows(head.logits(hidden, 20), product(hidden, weight), 20).all()


def test_few_tokens_are_scored_again():
    assert 20 <= check(*make(like_a_model, VOCAB, WIDTH, 1, DTYPE), 20) < VOCAB / 20


@pytest.mark.parametrize("rows", [1, 9, 16, 17, 32] if ON_GPU else [9])
def test_batch_sizes(rows):
    check(*make(gaussian, VOCAB, WIDTH, rows, DTYPE), 1)


@pytest.mark.parametrize(("vocab", "width"), [(256, 7), (1031, 576)])
def test_odd_shapes_in_float16(vocab, width):
    check(*make(gaussian, vocab, width, 1, torch.float16), 256)


def test_shards_with_padding_give_the_top_k_of_the_whole():
    """As under tensor parallelism. The padding's logit of 0 is above every real one."""
    weight, hidden = make(all_negative, VOCAB, WIDTH, 1, DTYPE)
    first, second = torch.nn.functional.pad(weight, (0, 0, 0, 64)).chunk(2)
    shards = Head(first), Head(second, VOCAB - len(first))
    logits = torch.cat([shard.logits(hidden, 20) for shard in shards], 1)[:, :VOCAB]
    assert not wrong_rows(logits, product(hidden, weight), 20).any()


@pytest.mark.parametrize("padding", [0, torch.nan, torch.inf])
def test_a_padded_row_neither_harms_nor_slows_the_others(padding):
    weight, hidden = make(gaussian, VOCAB, WIDTH, 2, DTYPE)
    hidden[1] = padding
    head = Head(weight)
    assert not wrong_rows(head.logits(hidden, 5)[:1], product(hidden[:1], weight), 5).any()
    assert head.counters[0] < VOCAB / 20


@pytest.mark.parametrize(("rows", "k"), [(0, 1), (33, 1), (1, 0), (1, 257)])
def test_what_the_kernels_cannot_do_is_refused(rows, k):
    weight, hidden = make(gaussian, 300, 16, rows, DTYPE)
    with pytest.raises(ValueError, match="needs a k of 1 to 256 and 1 to 32 rows"):
        Head(weight).logits(hidden, k)


@needs_a_gpu
def test_a_graph_follows_new_states_and_new_weights():
    weight, hidden = make(gaussian, VOCAB, WIDTH, ROWS, DTYPE)
    head, graph = Head(weight), torch.cuda.CUDAGraph()
    head.logits(hidden, 20)
    with torch.cuda.graph(graph):
        logits = head.logits(hidden, 20)
    for kind in KINDS:
        for old, new in zip((weight, hidden), make(kind, VOCAB, WIDTH, ROWS, DTYPE), strict=True):
            old.copy_(new)
        head.quantize()
        graph.replay()
        assert not wrong_rows(logits, product(hidden, weight), 20).any()
        assert torch.equal(logits, head.logits(hidden, 20))

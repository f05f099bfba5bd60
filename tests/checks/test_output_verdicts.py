import pytest

from sparkctl.checks import ChecksConfig
from sparkctl.checks.probes import embeddings
from sparkctl.checks.probes.language import (
    Chat,
    Continuation,
    Draws,
    OutputSample,
    Recall,
    Recollection,
    Scores,
    judge,
)
from sparkctl.checks.probes.texts import KNOWN_ANSWERS
from sparkctl.checks.session import Scope
from sparkctl.checks.verdict import by_check
from tests.checks.bench import standing

SCOPE = Scope(ChecksConfig())
SURE, UNSURE = Recollection(right=True, margin=3), Recollection(right=True, margin=0.2)
WRONG = Recollection(right=False, margin=1)


def answers(*texts, logprob=-0.5, first_token=1):
    tokens = (first_token, 2, 3)
    return tuple(
        Continuation(prompt=prompt, text=text, tokens=tokens, logprobs=(logprob,) * 3)
        for prompt, text in zip(KNOWN_ANSWERS, texts, strict=True)
    )


def scores(logprob):
    return Scores(given=(logprob,) * 6, best=(logprob,) * 6)


def passage(loss, scatter=0.0):
    return tuple(-loss + scatter * (-1) ** index for index in range(100))


def recall(cold, cached):
    return Recall(length=512, cold=cold, cached=cached)


def sample(**changes):
    parts = {
        "continuations": answers(" Friday", " blue"),
        "passage": passage(2.1),
        "own_scores": scores(-0.5),
        "inherited_scores": scores(-0.5),
        "recall": recall(SURE, SURE),
        "draws": Draws(count=64, outside=0),
        "chat": Chat(text="Paris.", tokens=(7, 8, 2), end_token=2),
    }
    return OutputSample(**parts | changes)


def babbling(loss, chat="zq zq", **changes):
    said = answers(" zq", " zq", first_token=9)
    return sample(continuations=said, passage=passage(loss), chat=Chat(text=chat), **changes)


SOUND = sample()
GARBAGE = babbling(6.2)
DUMMY = babbling(10.8, dummy_weights=True)
LOOSE_TOP_K = sample(draws=Draws(count=64, outside=20))
STRAYING = sample(own_scores=scores(-1.1))
RUNNING_ON = Chat(text="Paris. And", tokens=(7, 8, 2, 5))

CASES = {
    "as it was": (SOUND, SOUND, "pass"),
    "rounding turns a near tie": (
        SOUND,
        sample(
            continuations=answers(" Friday and", " blue sky", first_token=5),
            passage=passage(2.12, scatter=0.05),
            inherited_scores=scores(-0.55),
        ),
        "pass",
    ),
    "a rise within its own scatter": (SOUND, sample(passage=passage(2.25, scatter=1)), "pass"),
    "a clear rise of the loss": (SOUND, sample(passage=passage(2.35, scatter=0.2)), "fail"),
    "garbage": (SOUND, GARBAGE, "fail"),
    "garbage, no baseline": (None, GARBAGE, "fail"),
    "garbage that echoes the question": (None, babbling(5, "France France France"), "fail"),
    "garbage before too": (GARBAGE, babbling(9), "fail, warning"),
    "garbage mended": (GARBAGE, sample(inherited_scores=scores(-9)), "pass"),
    "a chat model that scores plain text badly": (None, babbling(7, "Paris."), "pass"),
    "dummy weights": (DUMMY, DUMMY, "pass"),
    "dummy weights, no baseline": (None, DUMMY, "pass"),
    "the old answers became unlikely": (SOUND, sample(inherited_scores=scores(-2)), "fail"),
    "because the model is better": (
        SOUND,
        sample(passage=passage(1.5), inherited_scores=scores(-2)),
        "pass",
    ),
    "decoding strays far, no baseline": (None, sample(own_scores=scores(-2)), "fail"),
    "decoding strays a little more": (SOUND, sample(own_scores=scores(-0.7)), "fail"),
    "as a quantized model's did": (
        sample(own_scores=scores(-0.65)),
        sample(own_scores=scores(-0.7)),
        "pass",
    ),
    "it strayed before, as far": (STRAYING, sample(own_scores=scores(-1.2)), "fail, warning"),
    "it strayed before, and now much further": (STRAYING, sample(own_scores=scores(-5)), "fail"),
    "it hovers about the limit": (
        sample(own_scores=scores(-0.98)),
        sample(own_scores=scores(-1.02)),
        "fail, warning",
    ),
    "long prompts are forgotten": (SOUND, sample(recall=recall(WRONG, WRONG)), "fail"),
    "but were barely recalled": (
        sample(recall=recall(UNSURE, UNSURE)),
        sample(recall=recall(WRONG, WRONG)),
        "pass",
    ),
    "the cache serves wrong values": (None, sample(recall=recall(SURE, WRONG)), "fail"),
    "top_k is ignored": (SOUND, LOOSE_TOP_K, "fail"),
    "top_k was ignored before too": (LOOSE_TOP_K, LOOSE_TOP_K, "fail, warning"),
    "which hides no worse answers": (
        LOOSE_TOP_K,
        sample(draws=LOOSE_TOP_K.draws, inherited_scores=scores(-2)),
        "fail",
    ),
    "one stray draw": (SOUND, sample(draws=Draws(count=64, outside=1)), "pass"),
    "sampling is greedy": (
        SOUND,
        sample(draws=Draws(count=64, outside=0, greedy_logprob=-25)),
        "fail",
    ),
    "the detokenizer changed": (SOUND, sample(continuations=answers(" FridayĠ", " blue")), "fail"),
    "chat runs on": (SOUND, sample(chat=RUNNING_ON), "fail"),
    "even in a better model": (SOUND, sample(chat=RUNNING_ON, passage=passage(1.5)), "fail"),
    "a base model has no chat": (sample(chat=None), sample(chat=None), "pass"),
}


@pytest.mark.parametrize(("before", "after", "expected"), CASES.values(), ids=CASES)
def test_verdict(before, after, expected):
    [verdict] = by_check([*judge(SCOPE, after, before)])
    assert standing(verdict) == expected


def vectors(*rows):
    return embeddings.EmbeddingSample(dimensions=len(rows[0]), vectors=rows)


PAIRED = vectors((1, 0, 0), (1, 0.1, 0), (0, 1, 0), (0, 1, 0.1), (0, 0, 1), (0.1, 0, 1))
COLLAPSED = vectors(*[(1, 1, 1)] * 6)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (None, PAIRED, "pass"),
        (PAIRED, vectors(*[(x + 0.01, y, z) for x, y, z in PAIRED.vectors]), "pass"),
        (PAIRED, vectors(*[row[::-1] for row in PAIRED.vectors]), "fail"),
        (PAIRED, vectors(*[(*row, 0) for row in PAIRED.vectors]), "fail"),
        (None, COLLAPSED, "fail"),
        (None, vectors(*[(0, 0, 0)] * 6), "fail"),
        (COLLAPSED, COLLAPSED, "fail, warning"),
        (COLLAPSED, PAIRED, "pass"),
    ],
)
def test_embedding_verdict(before, after, expected):
    assert standing(*embeddings.judge(SCOPE, after, before)) == expected

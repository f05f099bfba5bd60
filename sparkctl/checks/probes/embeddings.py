"""Embeds pairs of texts that mean the same."""

import math
from collections.abc import Sequence

from sparkctl.checks.client import ROUTES, Client
from sparkctl.checks.failures import ProbeFailed
from sparkctl.checks.probes.output import has_dummy_weights
from sparkctl.checks.probes.texts import PARAPHRASES
from sparkctl.checks.replies import Embeddings
from sparkctl.checks.verdict import Record

# Enough to compare directions, and small enough to store.
_KEPT_DIMENSIONS = 256


class EmbeddingSample(Record):
    dimensions: int
    vectors: tuple[tuple[float, ...], ...]
    dummy_weights: bool = False

    @property
    def paired(self) -> int:
        """How many texts lie nearest to their paraphrase."""
        paired = 0
        for index, vector in enumerate(self.vectors):
            cosines = [cosine(vector, other) for other in self.vectors]
            mate = index ^ 1
            strangers = (each for i, each in enumerate(cosines) if i not in (index, mate))
            paired += all(cosines[mate] > each for each in strangers)
        return paired

    @property
    def sensible(self) -> bool:
        return self.dummy_weights or 3 * self.paired >= 2 * len(self.vectors)


def measure(client: Client) -> EmbeddingSample:
    data = client.ask(ROUTES["embed"], Embeddings, input=PARAPHRASES).data
    if len(data) != len(PARAPHRASES):
        raise ProbeFailed(f"{len(PARAPHRASES)} texts got {len(data)} embeddings", 200)
    vectors = [tuple(float(f"{x:.4g}") for x in each.embedding[:_KEPT_DIMENSIONS]) for each in data]
    sample = EmbeddingSample(dimensions=len(data[0].embedding), vectors=tuple(vectors))
    if sample.sensible:
        return sample
    return sample.model_copy(update={"dummy_weights": has_dummy_weights(client)})


def cosine(one: Sequence[float], other: Sequence[float]) -> float:
    norms = math.hypot(*one) * math.hypot(*other)
    return sum(a * b for a, b in zip(one, other, strict=False)) / norms if norms else 0

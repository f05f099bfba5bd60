"""`output` for a server that only embeds: like texts lie close, and where they did."""

import math
from collections.abc import Iterator, Sequence

from sparkctl.checks.client import ROUTES
from sparkctl.checks.config import OutputConfig
from sparkctl.checks.failures import ProbeFailed
from sparkctl.checks.probes.language import SENSE, has_dummy_weights
from sparkctl.checks.probes.texts import PARAPHRASES
from sparkctl.checks.replies import Embeddings
from sparkctl.checks.session import Scope, Session
from sparkctl.checks.verdict import AS_BEFORE, Record, Verdict, passed, regressed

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


def measure(session: Session, before: EmbeddingSample | None) -> EmbeddingSample:
    client = session.client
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


def judge(
    scope: Scope, after: EmbeddingSample, before: EmbeddingSample | None
) -> Iterator[Verdict]:
    yield _conclude(scope.config.output, after, before)


def _conclude(
    config: OutputConfig, after: EmbeddingSample, before: EmbeddingSample | None
) -> Verdict:
    paired = f"{after.paired} of {len(after.vectors)} texts lie nearest to their paraphrase"
    if not after.sensible:
        verdict = regressed(SENSE, f"only {paired}")
        return verdict.excused(AS_BEFORE) if before and not before.sensible else verdict
    if before is None or not before.sensible:
        return passed(SENSE, paired)
    if after.dimensions != before.dimensions:
        return regressed(
            SENSE, f"embeddings have {after.dimensions} values, not {before.dimensions}"
        )
    similarity = min(map(cosine, after.vectors, before.vectors))
    summary = f"the least cosine to the baseline's embeddings is {similarity:.4f}"
    if similarity >= config.min_similarity:
        verdict = passed(SENSE, summary)
    else:
        verdict = regressed(
            SENSE, summary, "Vectors that are already stored would no longer match."
        )
    return verdict.showing({"similarity": similarity})

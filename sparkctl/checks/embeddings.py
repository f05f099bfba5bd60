"""`output` for a server that only embeds: like texts lie close, and where they did."""

import math
from collections.abc import Sequence

from sparkctl.checks.client import ROUTES, Client, ProbeFailed
from sparkctl.checks.config import OutputConfig
from sparkctl.checks.output import CHECK
from sparkctl.checks.probes.output import has_dummy_weights
from sparkctl.checks.probes.texts import PARAPHRASES
from sparkctl.checks.replies import Embeddings
from sparkctl.checks.verdict import AS_BEFORE, NO_BASELINE, Record, Verdict, failed, passed

# Enough to compare directions, and small enough to store.
_KEPT_DIMENSIONS = 256


class EmbeddingSample(Record):
    dimensions: int
    vectors: tuple[tuple[float, ...], ...]
    dummy_weights: bool = False


def measure(client: Client) -> EmbeddingSample:
    data = client.ask(ROUTES["embed"], Embeddings, input=PARAPHRASES).data
    if len(data) != len(PARAPHRASES):
        raise ProbeFailed(f"{len(PARAPHRASES)} texts got {len(data)} embeddings", 200)
    vectors = [tuple(float(f"{x:.4g}") for x in each.embedding[:_KEPT_DIMENSIONS]) for each in data]
    sample = EmbeddingSample(dimensions=len(data[0].embedding), vectors=tuple(vectors))
    if _sensible(sample):
        return sample
    return sample.model_copy(update={"dummy_weights": has_dummy_weights(client)})


def judge(config: OutputConfig, after: EmbeddingSample, before: EmbeddingSample | None) -> Verdict:
    paired = f"{_paired(after)} of {len(after.vectors)} texts lie nearest to their paraphrase"
    if not _sensible(after):
        verdict = failed(CHECK, f"only {paired}" + ("" if before else f" ({NO_BASELINE})"))
        return verdict.excused(AS_BEFORE) if before and not _sensible(before) else verdict
    if before is None or not _sensible(before):
        return passed(CHECK, paired + ("" if before else f" ({NO_BASELINE})"))
    if after.dimensions != before.dimensions:
        return failed(CHECK, f"embeddings have {after.dimensions} values, not {before.dimensions}")
    similarity = min(map(_cosine, after.vectors, before.vectors))
    summary = f"the least cosine to the baseline's embeddings is {similarity:.4f}"
    if similarity >= config.min_similarity:
        verdict = passed(CHECK, summary)
    else:
        verdict = failed(CHECK, summary, "Vectors that are already stored would no longer match.")
    return verdict.showing({"similarity": similarity})


def _sensible(sample: EmbeddingSample) -> bool:
    return sample.dummy_weights or 3 * _paired(sample) >= 2 * len(sample.vectors)


def _paired(sample: EmbeddingSample) -> int:
    paired = 0
    for index, vector in enumerate(sample.vectors):
        cosines = [_cosine(vector, other) for other in sample.vectors]
        mate = index ^ 1
        paired += all(cosines[mate] > c for i, c in enumerate(cosines) if i not in (index, mate))
    return paired


def _cosine(one: Sequence[float], other: Sequence[float]) -> float:
    norms = math.hypot(*one) * math.hypot(*other)
    return sum(a * b for a, b in zip(one, other, strict=False)) / norms if norms else 0

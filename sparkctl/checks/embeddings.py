"""`output` for a server that only embeds: like texts lie close, and where they did."""

from sparkctl.checks.config import OutputConfig
from sparkctl.checks.output import CHECK
from sparkctl.checks.probes.embeddings import EmbeddingSample, cosine
from sparkctl.checks.verdict import AS_BEFORE, Verdict, basis, failed, passed


def judge(config: OutputConfig, after: EmbeddingSample, before: EmbeddingSample | None) -> Verdict:
    paired = f"{after.paired} of {len(after.vectors)} texts lie nearest to their paraphrase"
    if not after.sensible:
        verdict = failed(CHECK, f"only {paired}{basis(before)}")
        return verdict.excused(AS_BEFORE) if before and not before.sensible else verdict
    if before is None or not before.sensible:
        return passed(CHECK, paired + basis(before))
    if after.dimensions != before.dimensions:
        return failed(CHECK, f"embeddings have {after.dimensions} values, not {before.dimensions}")
    similarity = min(map(cosine, after.vectors, before.vectors))
    summary = f"the least cosine to the baseline's embeddings is {similarity:.4f}"
    if similarity >= config.min_similarity:
        verdict = passed(CHECK, summary)
    else:
        verdict = failed(CHECK, summary, "Vectors that are already stored would no longer match.")
    return verdict.showing({"similarity": similarity})

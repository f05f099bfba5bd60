"""All the probes of a trace, summed up in words."""

from collections.abc import Sequence

from sparkctl.trace.causes import explain
from sparkctl.trace.gaps import expected_hit, possible_hit
from sparkctl.trace.model import Diagnosis, Finding, Layout, Probe
from sparkctl.trace.prompts import FORKS

_BY_DESIGN = ("drafter", "inside-block")
_CACHING_OFF = Finding(
    cause="caching-off",
    text="Either the server was started with --no-enable-prefix-caching, or vLLM does not offer "
    "it for this model.",
    advice="Serve with --enable-prefix-caching; the serve log says why if vLLM declines.",
)


def diagnose(layout: Layout, probes: Sequence[Probe]) -> Diagnosis:
    if not layout.caching:
        summary = "Prefix caching is switched off, so nothing can hit."
        return Diagnosis(outcome="misses", summary=summary, findings=(_CACHING_OFF,))
    findings = _findings(layout, probes)
    if any(finding.cause == "false-hit" for finding in findings):
        summary = "The prefix cache hits on prompts that it has not seen."
        return Diagnosis(outcome="faulty", summary=summary, findings=findings)
    if not any(probe.hit or expected_hit(layout, probe) for probe in probes):
        summary = "The probes were too short to hit."
        return Diagnosis(outcome="unknown", summary=summary, findings=(_too_short(layout, probes),))
    missed = [probe for probe in probes if probe.hit < expected_hit(layout, probe)]
    if whole := [probe for probe in missed if probe.name not in FORKS]:
        summary = f"The prefix cache misses: {_tally(layout, whole)}.{_recovery(probes, whole)}"
        return Diagnosis(outcome="misses", summary=summary, findings=findings)
    summary = f"The prefix cache hits, in steps of {layout.step:,} tokens"
    if missed:
        summary += (
            ", when a prompt is repeated or extended. It misses when a prompt parts from an "
            f"earlier one: {_tally(layout, missed)}"
        )
    return Diagnosis(outcome="hits", summary=f"{summary}.", findings=findings)


def _findings(layout: Layout, probes: Sequence[Probe]) -> tuple[Finding, ...]:
    """Probes with one cause share the finding of the first. What is by design comes last."""
    merged: dict[object, Finding] = {}
    for number, probe in enumerate(probes):
        if finding := explain(layout, probe, probes[:number]):
            key = finding.cause, finding.groups
            first = merged.setdefault(key, finding)
            merged[key] = first.model_copy(update={"probes": (*first.probes, probe.name)})
    return tuple(sorted(merged.values(), key=lambda finding: finding.cause in _BY_DESIGN))


def _tally(layout: Layout, probes: Sequence[Probe]) -> str:
    return ", ".join(
        f"{probe.name} hit {probe.hit:,} of {possible_hit(layout, probe):,} tokens"
        for probe in probes
    )


def _recovery(probes: Sequence[Probe], missed: Sequence[Probe]) -> str:
    _, *warm = (probe for probe in probes if probe.name not in FORKS)
    if len(missed) == len(warm) or list(missed) != warm[: len(missed)]:
        return ""
    return f" The same prefix hits only from request {len(missed) + 2} on."


def _too_short(layout: Layout, probes: Sequence[Probe]) -> Finding:
    steps = 1 + any(group.drafter for group in layout.groups)
    least = steps * layout.step + max(layout.hash_lookahead, 1)
    return Finding(
        cause="too-short",
        text=f"Hits come in steps of {layout.step:,} tokens, so on this server no prompt of fewer "
        f"than {least:,} tokens ever hits. The probes had {probes[0].tokens:,}.",
        advice="Give --tokens a larger number, if --max-model-len allows it.",
    )

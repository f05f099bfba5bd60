"""`output`: the model still makes sense, and is no worse than it was.

Texts are never required to be equal, since a new kernel may turn any near tie.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, stdev

from sparkctl.checks.config import OutputConfig
from sparkctl.checks.probes.output import Chat, OutputSample, Recollection
from sparkctl.checks.verdict import AS_BEFORE, Row, Verdict, basis, failed, one_line, passed

CHECK = "output"
# In nats a token. A sound model of 135M scores the passage at 2.1, and a garbled one at 6.
_NONSENSE_LOSS = 4.5
_ABSOLUTE_GAP = 0.5
_RELATIVE_GAP = 0.15
_INHERITED_DROP = 0.5
# A lead that no rounding difference overturns.
_SURE_MARGIN = 1.5
_PARTS = {
    "passage": "prompt logprobs",
    "draws": "sampling with logprobs",
    "chat": "chat completions",
}


def judge(config: OutputConfig, after: OutputSample, before: OutputSample | None) -> Verdict:
    faults = dict(_faults(after))
    old_faults = dict(_faults(before)) if before else {}
    problems = [fault for kind, fault in faults.items() if not _is_old(kind, after, before)]
    if before and "nonsense" in old_faults:
        # What a broken model says is chaotic, and no standard for anything.
        problems = [] if "nonsense" in faults else problems
    elif before and "nonsense" not in faults:
        # A faulty sampler has no say in greedy answers.
        trusted = not old_faults.keys() & {"gap", "cached"}
        problems += _regressions(config, after, before, trusted=trusted)
    if problems:
        verdict = failed(CHECK, "; ".join(problems) + basis(before))
    elif faults:
        verdict = failed(CHECK, "; ".join(faults.values())).excused(AS_BEFORE)
    else:
        verdict = passed(CHECK, _describe(after, before))
    loss, old_loss = _loss(after), _loss(before) if before else None
    numbers = {
        "loss": loss,
        "baseline_loss": old_loss,
        "decode_gap": _decode_gap(after),
        "known_answers": after.known_answers,
        "draws_outside": after.draws.outside if after.draws and after.draws.count else None,
    }
    row = Row(name="loss on a fixed text", before=old_loss, after=loss, unit="nats")
    return verdict.showing(numbers, *([row] if loss is not None else []))


def _decode_gap(sample: OutputSample) -> float | None:
    """How far decoding strays from a prefill of the same tokens, in nats a token."""
    decoded = [logprob for each in sample.continuations for logprob in each.logprobs]
    scores = sample.own_scores
    if scores is None:
        return None
    if len(decoded) != len(scores.given):
        decoded = list(scores.given)
    return fmean(
        max(abs(seen - given), best - given)
        for seen, given, best in zip(decoded, scores.given, scores.best, strict=True)
    )


def _loss(sample: OutputSample) -> float | None:
    return -fmean(sample.passage) if sample.passage else None


def _faults(sample: OutputSample) -> Iterator[tuple[str, str]]:
    """What is wrong by any standard, each under a name."""
    loss, gap, draws = _loss(sample), _decode_gap(sample), sample.draws
    # Some chat models score plain text badly, so a high loss alone proves nothing.
    if not sample.known_answers and not sample.dummy_weights and (loss or 99) > _NONSENSE_LOSS:
        first = sample.continuations[0]
        yield "nonsense", f"nonsense: '{first.prompt}' goes on '{one_line(first.text, 60)}'"
        return
    if gap is not None and gap > _ABSOLUTE_GAP:
        yield "gap", f"decoding strays from prefill by {gap:.2f} nats a token"
    if sample.recall and _forgot(sample.recall.cached, sample.recall.cold):
        yield "cached", "a prompt is answered rightly when cold and wrongly from the prefix cache"
    if draws and draws.outside > 1:
        yield "outside", f"{draws.outside} of {draws.count} sampled tokens break top_k or top_p"
    if draws and (draws.greedy_logprob or 0) < math.log(1e-6):
        yield "greedy", "sampling always picks the likeliest token"


def _is_old(kind: str, after: OutputSample, before: OutputSample | None) -> bool:
    """Whether the baseline had that fault too, and about as badly."""
    if before is None:
        return False
    gap, old_gap = _decode_gap(after), _decode_gap(before)
    if kind != "gap" or gap is None or old_gap is None:
        return kind in dict(_faults(before))
    # A gap that lies at the limit crosses it by chance.
    return gap <= _RELATIVE_GAP + (2 * old_gap if old_gap > _ABSOLUTE_GAP else old_gap)


def _regressions(
    config: OutputConfig, after: OutputSample, before: OutputSample, *, trusted: bool
) -> Iterator[str]:
    for part, title in _PARTS.items():
        if getattr(before, part) is not None and getattr(after, part) is None:
            yield f"the server no longer offers {title}"
    improved = after.known_answers > before.known_answers
    if after.passage and before.passage:
        if _surely_lower(after.passage, before.passage, config.max_loss_increase):
            yield f"the loss on a fixed text rose from {_loss(before):.2f} to {_loss(after):.2f}"
        improved |= _surely_lower(before.passage, after.passage, config.max_loss_increase)
    gap, old_gap = _decode_gap(after), _decode_gap(before)
    if gap and old_gap is not None and _RELATIVE_GAP + 2 * old_gap < gap <= _ABSOLUTE_GAP:
        yield f"decoding strays from prefill by {gap:.2f} nats a token, up from {old_gap:.2f}"
    now, then = after.recall, before.recall
    if now and then and now.length <= then.length and _forgot(now.cold, then.cold):
        yield f"the model no longer recalls the start of a prompt of {now.length:,} tokens"
    # A release that mends the model is meant to change what it says.
    if trusted and not improved:
        yield from _changed_answers(after, before)
    if after.chat and before.chat:
        yield from _broken_chat(after.chat, before.chat)


def _changed_answers(after: OutputSample, before: OutputSample) -> Iterator[str]:
    now, then = after.inherited_scores, before.own_scores
    if now and then and _surely_lower(now.given, then.given, _INHERITED_DROP):
        drop = fmean(then.given) - fmean(now.given)
        yield f"the baseline's own answers became {drop:.2f} nats a token less likely"
    if before.known_answers > 1 and not after.known_answers:
        yield "the model no longer knows the simplest answers"
    for new, old in zip(after.continuations, before.continuations, strict=False):
        if new.tokens and new.tokens == old.tokens and new.text != old.text:
            yield f"the same tokens now read '{one_line(new.text, 40)}'"
            break


def _broken_chat(now: Chat, then: Chat) -> Iterator[str]:
    if then.text.strip() and not now.text.strip():
        yield "chat answers are empty"
    if then.end_token in now.tokens[:-1]:
        yield "chat answers run on past the token that ended them"


def _forgot(now: Recollection, then: Recollection) -> bool:
    return then.right and then.margin >= _SURE_MARGIN and not now.right


def _surely_lower(new: Sequence[float], old: Sequence[float], tolerance: float) -> bool:
    """Whether logprobs fell by more than the tolerance, and by more than their scatter explains."""
    if len(new) != len(old):
        # The text was cut into other tokens, so only the totals compare.
        return (sum(old) - sum(new)) / len(old) > 2 * tolerance
    drops = [was - now for now, was in zip(new, old, strict=True)]
    error = stdev(drops) / math.sqrt(len(drops)) if len(drops) > 1 else math.inf
    return fmean(drops) > max(tolerance, 3 * error)


def _describe(after: OutputSample, before: OutputSample | None) -> str:
    loss, old_loss = _loss(after), _loss(before) if before else None
    parts = ["dummy weights" if after.dummy_weights else "makes sense"]
    if loss is not None:
        parts.append(f"loss {loss:.2f}" + (f" (was {old_loss:.2f})" if old_loss else ""))
    if before:
        pairs = list(zip(after.continuations, before.continuations, strict=False))
        same = sum(new.text == old.text for new, old in pairs)
        parts.append(f"{same} of {len(pairs)} greedy answers unchanged")
    return ", ".join(parts) + basis(before)

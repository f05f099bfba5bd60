"""`metrics`: a playbook's own bounds on the server's Prometheus metrics."""

import math
from collections.abc import Sequence

from sparkctl.checks.config import ChecksConfig, MetricThreshold
from sparkctl.checks.prometheus import Metrics, glance_at_metrics
from sparkctl.checks.server import Server
from sparkctl.checks.verdict import Verdict, failed, inconclusive, passed

CHECK = "metrics"


def run(server: Server, config: ChecksConfig, first: Metrics) -> Verdict:
    for attempt in range(config.attempts):
        server.sleep(attempt / 4)
        verdict = judge(config.metrics, first, glance_at_metrics(server))
        if verdict.outcome != "inconclusive":
            break
    return verdict


def judge(thresholds: Sequence[MetricThreshold], first: Metrics, last: Metrics) -> Verdict:
    """`first` and `last` were read before and after the other checks' requests."""
    verdicts = [_judge_one(threshold, first, last) for threshold in thresholds]
    numbers = {name: value for verdict in verdicts for name, value in verdict.numbers.items()}
    for outcome in ("fail", "inconclusive", "pass"):
        if alike := [verdict for verdict in verdicts if verdict.outcome == outcome]:
            break
    summary = "; ".join(verdict.summary for verdict in alike)
    return alike[0].model_copy(update={"summary": summary, "numbers": numbers})


def _judge_one(threshold: MetricThreshold, first: Metrics, last: Metrics) -> Verdict:
    values = []
    for name in filter(None, (threshold.name, threshold.per)):
        start = first if threshold.increase else Metrics()
        value = last.growth(start, name, threshold.labels)
        if value is None:
            hint = "Write the name as /metrics has it; a counter's ends in _total."
            return failed(CHECK, f"/metrics has no {name}{_selector(threshold)}", hint)
        values.append(value)
    title = _title(threshold)
    value, divisor = values[0], values[1] if threshold.per else 1
    if divisor == 0 or not math.isfinite(value := value / divisor):
        return inconclusive(
            CHECK, f"{title} has no value yet", "A ratio needs a divisor that is above zero."
        )
    if threshold.min is not None and value < threshold.min:
        verdict = failed(CHECK, f"{title} is {value:g}, below {threshold.min:g}")
    elif threshold.max is not None and value > threshold.max:
        verdict = failed(CHECK, f"{title} is {value:g}, above {threshold.max:g}")
    else:
        verdict = passed(CHECK, f"{title} is {value:g}")
    return verdict.showing({title: value})


def _title(threshold: MetricThreshold) -> str:
    title = threshold.name + _selector(threshold) + (f" / {threshold.per}" if threshold.per else "")
    return f"the increase of {title}" if threshold.increase else title


def _selector(threshold: MetricThreshold) -> str:
    pairs = ",".join(f'{key}="{value}"' for key, value in threshold.labels.items())
    return f"{{{pairs}}}" if pairs else ""

"""Groups, blocks and settings in words."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from sparkctl.trace.model import Group, Layout

_MAX_RUNS = 6


def spans(numbers: Iterable[int]) -> str:
    """Such as `0-3, 7`."""
    runs = []
    for _, pairs in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        runs.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    if len(runs) > _MAX_RUNS:
        runs[_MAX_RUNS // 2 : -_MAX_RUNS // 2] = ["..."]
    return ", ".join(runs) or "none"


def numbered(noun: str, numbers: Iterable[int]) -> str:
    listed = list(numbers)
    return f"{noun}{'s' * (len(listed) != 1)} {spans(listed)}"


def kind_of(group: Group) -> str:
    return group.kind.replace("_", "-")


def groups_named(groups: Sequence[Group]) -> str:
    """Groups of one kind, such as `sliding-window groups 1-2`."""
    return f"{kind_of(groups[0])} {numbered('group', (group.id for group in groups))}"


def retention_of(layout: Layout) -> str:
    return "none (dense)" if layout.retention_interval is None else str(layout.retention_interval)


def retention_set_to(layout: Layout, interval: int) -> str:
    if layout.retention_setting == "flag":
        return f"--prefix-cache-retention-interval {interval}"
    return f"VLLM_PREFIX_CACHE_RETENTION_INTERVAL={interval}"

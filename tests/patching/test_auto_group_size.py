"""kv-group-size's `auto`, for any model."""

import runpy

from hypothesis import given
from hypothesis import strategies as st

from sparkctl.patching import bundled_folder
from tests.patching.builders import seeded

MODULE = runpy.run_path(str(bundled_folder() / "kv-group-size" / "kv_group_size.py"))


def pages_by_dealing(buckets, size):
    """Deals the layers out as vLLM does."""
    groups = []
    for count, blocks in buckets:
        number = -(-count // size)
        groups += [(len(range(count)[n::number]), blocks) for n in range(number)]
    return max(layers for layers, _ in groups) * sum(blocks for _, blocks in groups)


@seeded
@given(
    st.lists(st.tuples(st.integers(1, 40), st.integers(1, 300)), min_size=2, max_size=4),
    st.integers(1, 40),
)
def test_no_size_takes_fewer_pages_and_stock_wins_a_tie(buckets, stock):
    chosen = MODULE["least_wasteful"](*zip(*buckets, strict=True), stock)
    pages = {size: pages_by_dealing(buckets, size) for size in range(1, 42)}
    assert pages[chosen] == min(pages.values())
    assert chosen == stock or pages[chosen] < pages[stock]

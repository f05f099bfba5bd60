"""An LM head that reads an int8 copy of its weights, and still gets the top k logits right.

1. `encode` writes each hidden state as two int8 digits, so that all sums are exact integers.
2. `estimate` multiplies by the copy. It also deals the tokens into GROUPS groups, and keeps each
   group's winner.
3. `find_floor` scores the k best winners with the real weights. The lowest of those scores is the
   floor: at least k tokens reach it.
4. `rescore` scores again every token that might reach the floor. By Cauchy-Schwarz an estimate is
   off by at most the norm of the hidden state times the norm of that token's rounding error.

All other tokens keep their estimates, which lie under the floor, as their real logits do.
"""

try:
    import triton
    import triton.language as tl
except ImportError as error:  # A CPU host has none, and never loads this module.
    raise ImportError("fast-lm-head needs Triton") from error

GROUPS = tl.constexpr(256)
# A row's scratch, in 4-byte words: the winners, and then these three.
FLOOR = GROUPS  # Minus its ordinal, so that the largest is the lowest.
NORM = tl.constexpr(GROUPS.value + 1)
UNIT = tl.constexpr(GROUPS.value + 2)  # What 1 in the high digit stands for.
SCRATCH = tl.constexpr(GROUPS.value + 16)
NOTHING = tl.constexpr(-(2**31))
BASE = tl.constexpr(252)  # The low digit must fit in an int8.
# A token's error counts as at least this share of its norm. Then what the digits lose of a state
# can be charged to the state's norm, and the bound stays one product.
LEAST_ERROR = tl.constexpr(1 / 256)
ID_BITS = tl.constexpr(12)  # A winner is its estimate's ordinal, ending in its place in the group.
PLACES = tl.constexpr(1 << ID_BITS.value)
RUN = tl.constexpr(8)  # Likely tokens have neighbouring ids, so `rescore` deals out short runs.
TOGETHER = tl.constexpr(16)  # Tokens that `rescore` takes at once: the smallest matrix product.
INF = tl.constexpr(float("inf"))


@triton.jit
def encode(hidden, scratch, digits, WIDTH: tl.constexpr, PADDED: tl.constexpr, SPAN: tl.constexpr):
    """Also starts the row's scratch. Grid: (rows,). SPAN is PADDED up to a power of two."""
    row, at = tl.program_id(0), tl.arange(0, SPAN)
    state = tl.load(hidden + row * WIDTH + at, at < WIDTH, 0.0).to(tl.float32)
    unit = tl.maximum(tl.max(tl.abs(state)) / 127, 1e-30)
    high = tl.floor(state / unit + 0.5)
    low = tl.floor((state / unit - high) * BASE + 0.5)
    tl.store(digits + 2 * row * PADDED + at, high.to(tl.int8), at < PADDED)
    tl.store(digits + (2 * row + 1) * PADDED + at, low.to(tl.int8), at < PADDED)
    lost = state - (high + low / BASE) * unit
    norm = tl.sqrt(tl.sum(state * state)) + tl.sqrt(tl.sum(lost * lost)) / LEAST_ERROR
    work = scratch + row * SCRATCH
    tl.store(work + tl.arange(0, GROUPS), NOTHING)
    tl.store(work + FLOOR, NOTHING)
    tl.store(work + NORM, norm.to(tl.int32, bitcast=True))
    tl.store(work + UNIT, unit.to(tl.int32, bitcast=True))


@triton.jit(do_not_specialize=["rows"])
def estimate(
    digits,
    logits,
    scratch,
    codes,
    scales,
    rows,
    REAL: tl.constexpr,
    VOCAB: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    TOKENS: tl.constexpr,
    STEP: tl.constexpr,
):
    """Grid: (VOCAB / TOKENS,). The first REAL tokens count, and the others are padding.

    `codes` is in tiles of TOKENS by STEP, so that a program reads one stretch of memory.
    """
    places, columns = tl.arange(0, 2 * ROWS)[None, :], tl.arange(0, STEP)
    tile = codes + tl.program_id(0).to(tl.int64) * (TOKENS * PADDED)
    tile += tl.arange(0, TOKENS)[:, None] * STEP + columns[None, :]
    sums = tl.zeros([TOKENS, 2 * ROWS], tl.int32)
    for start in range(0, PADDED, STEP):
        states = tl.load(digits + places * PADDED + start + columns[:, None], places < 2 * rows, 0)
        sums = tl.dot(tl.load(tile + start * TOKENS), states, sums, out_dtype=tl.int32)
    high, low = sums.to(tl.float32).reshape(TOKENS, ROWS, 2).split()
    ids = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS)[:, None]
    batch = tl.arange(0, ROWS)[None, :]
    work = scratch + batch * SCRATCH
    unit = tl.load(work + UNIT, batch < rows, 0).to(tl.float32, bitcast=True)
    estimates = (high + low / BASE) * tl.load(scales + ids) * unit
    tl.store(logits + batch * VOCAB + ids, estimates, (batch < rows) & (ids < VOCAB))
    entries = (_ordinal(estimates) >> ID_BITS << ID_BITS) + ids // GROUPS
    counts = (batch < rows) & (ids < REAL)
    # Most entries have lost already, and looking is cheaper than an atomic.
    leads = entries > tl.load(work + ids % GROUPS, counts, 0, cache_modifier=".cg")
    tl.atomic_max(work + ids % GROUPS, entries, counts & leads, sem="relaxed")


@triton.jit(do_not_specialize=["k"])
def find_floor(hidden, scratch, weight, k, WIDTH: tl.constexpr, SPAN: tl.constexpr):
    """Grid: (GROUPS, rows)."""
    group, row = tl.program_id(0), tl.program_id(1)
    work = scratch + row * SCRATCH
    groups = tl.arange(0, GROUPS)
    winners, own = tl.load(work + groups), tl.load(work + group)
    rank = tl.sum(((winners > own) | ((winners == own) & (groups < group))).to(tl.int32))
    if rank < k:
        token = ((own & (PLACES - 1)) * GROUPS + group).to(tl.int64)
        at = tl.arange(0, SPAN)
        state = tl.load(hidden + row * WIDTH + at, at < WIDTH, 0.0).to(tl.float32)
        weights = tl.load(weight + token * WIDTH + at, at < WIDTH, 0.0).to(tl.float32)
        tl.atomic_max(work + FLOOR, -_ordinal(tl.sum(state * weights)), sem="relaxed")


@triton.jit(do_not_specialize=["rows"])
def rescore(
    hidden,
    logits,
    scratch,
    weight,
    errors,
    counters,
    rows,
    VOCAB: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TOKENS: tl.constexpr,
    STEP: tl.constexpr,
):
    """Grid: (VOCAB / TOKENS,). Adds the tokens scored, and this call, to the two `counters`.

    A token that one row needs is scored for all. So at worst this is the full product.
    """
    program, batch, places = tl.program_id(0), tl.arange(0, ROWS), tl.arange(0, TOKENS)
    ids = _dealt(places, VOCAB, TOKENS)
    exists = batch < rows
    floor = _from_ordinal(-tl.load(scratch + batch * SCRATCH + FLOOR, exists, 0))
    norm = tl.load(scratch + batch * SCRATCH + NORM, exists, 0).to(tl.float32, bitcast=True)
    # A graph pads its batch with zeros or with garbage. For such a row every token would tie.
    live = ((norm > 0) & (norm < INF))[:, None] & (ids < VOCAB)[None, :]
    estimates = tl.load(logits + batch[:, None] * VOCAB + ids[None, :], live, 0.0).to(tl.float32)
    # The two fractions cover rounding to bfloat16: of the estimate, and into a tie at the floor.
    most = estimates + tl.abs(estimates) / 256
    most += norm[:, None] * tl.load(errors + ids, ids < VOCAB, 0.0)[None, :]
    ruled_out = most < (floor - tl.abs(floor) / 64)[:, None]
    wanted = tl.max((live & ~ruled_out).to(tl.int32), 0)
    count, seen = tl.sum(wanted), tl.cumsum(wanted)
    columns = tl.arange(0, STEP)
    for first in range(0, count, TOGETHER):
        slots = first + tl.arange(0, TOGETHER)
        place = tl.sum((seen[None, :] <= slots[:, None]).to(tl.int32), 1)
        tokens, filled = _dealt(place, VOCAB, TOKENS)[:, None], (slots < count)[:, None]
        starts = weight + tokens.to(tl.int64) * WIDTH
        sums = tl.zeros([TOGETHER, ROWS], tl.float32)
        for start in range(0, WIDTH, STEP):
            at = start + columns
            weights = tl.load(starts + at[None, :], filled & (at < WIDTH)[None, :], 0.0)
            known = exists[None, :] & (at < WIDTH)[:, None]
            states = tl.load(hidden + batch[None, :] * WIDTH + at[:, None], known, 0.0)
            sums = tl.dot(weights, states, sums)
        tl.store(logits + batch[None, :] * VOCAB + tokens, sums, filled & exists[None, :])
    if count > 0:
        tl.atomic_add(counters, count.to(tl.int64), sem="relaxed")
    if program == 0:
        tl.atomic_add(counters + 1, 1, sem="relaxed")


@triton.jit
def _dealt(places, VOCAB: tl.constexpr, TOKENS: tl.constexpr):
    """The ids of this program's tokens."""
    PROGRAMS: tl.constexpr = (VOCAB + TOKENS - 1) // TOKENS
    return (places // RUN * PROGRAMS + tl.program_id(0)) * RUN + places % RUN


@triton.jit
def _ordinal(values):
    """Integers in the order of the floats."""
    bits = values.to(tl.int32, bitcast=True)
    return tl.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


@triton.jit
def _from_ordinal(ordinals):
    size = tl.abs(ordinals).to(tl.float32, bitcast=True)
    return tl.where(ordinals < 0, -size, size)

"""Exact top-k and top-p in two Triton launches that read the logits once and write them once.

A row is cut into stripes of CHUNKS * WIDTH tokens, and chunk c is the c-th run of WIDTH tokens in
every stripe. Likely tokens have neighbouring ids, and this spreads them over many chunks.

`find_maxima` stores each chunk's maximum. From those, every program of `select` works out the
same floor, a value that at least k tokens reach. A chunk that reaches the floor is hot. One
program per row settles the few hot chunks, while the others overwrite the cold ones unread. No
program waits for another, and nothing is kept between calls.

A token's key orders it as a stable ascending sort would: by value, then by id. NaN counts as -inf.
"""

import triton
import triton.language as tl

CHUNKS = tl.constexpr(1024)
WIDTH = tl.constexpr(8)  # One 32-byte memory sector of float32.
STRIPE = tl.constexpr(CHUNKS.value * WIDTH.value)
LISTED = tl.constexpr(256)  # The most hot chunks, and the most survivors, that a row can list.
TILE = tl.constexpr(8192)
COLUMNS = tl.constexpr(256)  # Of a stripe, for one program of `find_maxima`.
RIVALS = tl.constexpr(32)
# A row's scratch, in 4-byte words: the maxima, the survivors' ids, and the hot chunks as int16.
SCRATCH = tl.constexpr(CHUNKS.value + LISTED.value + LISTED.value // 2)

INF = tl.constexpr(float("inf"))
LOWEST = tl.constexpr(-3.4028234663852886e38)
NO_KEY = tl.constexpr(2**63 - 1)


@triton.jit
def find_maxima(logits, stride, scratch, VOCAB: tl.constexpr, PDL: tl.constexpr):
    """Grid: (STRIPE / COLUMNS * rows,)."""
    if PDL:
        tl.extra.cuda.gdc_launch_dependents()
    row = (tl.program_id(0) // (STRIPE // COLUMNS)).to(tl.int64)
    part = tl.program_id(0) % (STRIPE // COLUMNS)
    columns = part * COLUMNS + tl.arange(0, COLUMNS)
    best = tl.full([COLUMNS], -INF, tl.float32)
    for start in tl.static_range(0, VOCAB, STRIPE):
        values = tl.load(logits + row * stride + start + columns, columns < VOCAB - start, -INF)
        best = tl.where(values > best, values.to(tl.float32), best)
    chunks = part * (COLUMNS // WIDTH) + tl.arange(0, COLUMNS // WIDTH)
    tl.store(scratch + row * SCRATCH + chunks, tl.max(best.reshape(COLUMNS // WIDTH, WIDTH), 1))


@triton.jit
def select(
    logits,
    stride,
    scratch,
    top_k,
    top_p,
    has_p,
    uniforms,
    tokens,
    VOCAB: tl.constexpr,
    DEPTH: tl.constexpr,
    DRAW: tl.constexpr,
    PDL: tl.constexpr,
):
    """Masks the logits in place; or with DRAW leaves them alone, and draws one kept token a row.

    Grid: (rows, 1 + programs that overwrite cold chunks). DEPTH is the number of stripes, rounded
    up to a power of two.
    """
    index = tl.program_id(0).to(tl.int64)
    row = logits + index * stride
    maxima = scratch + index * SCRATCH
    k = tl.minimum(tl.maximum(tl.load(top_k + index), 1), VOCAB).to(tl.int32)
    p = tl.load(top_p + index, has_p != 0, INF)
    if PDL:
        tl.extra.cuda.gdc_wait()
    floor = _floor(maxima, k)
    if tl.program_id(1) > 0:
        _overwrite_cold(row, maxima, floor, VOCAB)
    elif DRAW:
        token = _settle(row, maxima, floor, k, p, tl.load(uniforms + index), VOCAB, DEPTH, DRAW)
        tl.store(tokens + index, token)
    else:
        _settle(row, maxima, floor, k, p, 0.0, VOCAB, DEPTH, DRAW)


@triton.jit
def _floor(maxima, k):
    """With twice as many groups as k or more, few tokens beyond the top k reach the floor."""
    if k <= 32:
        floor = _kth_group_maximum(maxima, k, 64)
    elif k <= 64:
        floor = _kth_group_maximum(maxima, k, 128)
    else:
        floor = _kth_group_maximum(maxima, k, 256)
    return tl.maximum(floor, LOWEST)  # What a grammar has masked never survives.


@triton.jit
def _kth_group_maximum(maxima, k, GROUPS: tl.constexpr):
    members = tl.arange(0, CHUNKS // GROUPS)[:, None] * GROUPS + tl.arange(0, GROUPS)[None, :]
    groups = tl.max(tl.load(maxima + members), 0)
    reached_by = tl.sum((groups[:, None] >= groups[None, :]).to(tl.int32), 0)
    return tl.max(tl.where(reached_by >= k, groups, -INF))


@triton.jit
def _overwrite_cold(row, maxima, floor, VOCAB: tl.constexpr):
    columns = tl.arange(0, STRIPE)
    cold = tl.load(maxima + columns // WIDTH) < floor
    first, step = tl.program_id(1) - 1, tl.num_programs(1) - 1
    for stripe in range(first, (VOCAB + STRIPE - 1) // STRIPE, step):
        ids = stripe * STRIPE + columns
        tl.store(row + ids, -INF, cold & (ids < VOCAB))


@triton.jit
def _settle(
    row, maxima, floor, k, p, uniform, VOCAB: tl.constexpr, DEPTH: tl.constexpr, DRAW: tl.constexpr
):
    survivors = (maxima + CHUNKS).to(tl.pointer_type(tl.int32))
    hot_list = (maxima + CHUNKS + LISTED).to(tl.pointer_type(tl.int16))
    chunk_maxima = tl.load(maxima + tl.arange(0, CHUNKS))
    hot = (row, hot_list, _list_hot_chunks(chunk_maxima >= floor, hot_list))
    count = _list_survivors(hot, floor, survivors, VOCAB, DEPTH, DRAW)
    if count > LISTED:
        floor = _raise_floor(hot, floor, tl.max(chunk_maxima), k, VOCAB, DEPTH)
        count = _list_survivors(hot, floor, survivors, VOCAB, DEPTH, DRAW)
    if count <= LISTED:
        token = _settle_listed(row, survivors, count, k, p, uniform, DRAW)
    else:
        token = _settle_unlisted(hot, floor, tl.max(chunk_maxima), p, uniform, VOCAB, DEPTH, DRAW)
    return token


@triton.jit
def _list_hot_chunks(is_hot, hot_list):
    slots = tl.cumsum(is_hot.to(tl.int32)) - 1
    tl.store(hot_list + slots, tl.arange(0, CHUNKS).to(tl.int16), is_hot & (slots < LISTED))
    count = tl.sum(is_hot.to(tl.int32))
    tl.debug_barrier()
    # With too many to list, visit them all. Cold chunks may then be read before or after they
    # are overwritten, and lie under the floor either way.
    return tl.where(count <= LISTED, count, CHUNKS)


@triton.jit
def _load_hot(hot, first, VOCAB: tl.constexpr, DEPTH: tl.constexpr):
    """A tile of hot chunks, from the `first` on: values, token ids, and which of them exist."""
    row, hot_list, count = hot
    slots = first + tl.arange(0, TILE // (DEPTH * WIDTH))
    listed = tl.load(hot_list + slots, slots < LISTED, 0).to(tl.int32)
    chunks = tl.where(count <= LISTED, listed, slots)
    within = tl.arange(0, DEPTH * WIDTH)
    ids = (chunks * WIDTH)[:, None] + (within // WIDTH * STRIPE + within % WIDTH)[None, :]
    exists = (slots < count)[:, None] & (ids < VOCAB)
    return tl.load(row + ids, exists, -INF).to(tl.float32), ids, exists


@triton.jit
def _list_survivors(
    hot, floor, survivors, VOCAB: tl.constexpr, DEPTH: tl.constexpr, DRAW: tl.constexpr
):
    """Masks what lies under the floor, lists as much of the rest as fits, and counts it all."""
    count = 0
    for first in range(0, hot[2], TILE // (DEPTH * WIDTH)):
        values, ids, exists = _load_hot(hot, first, VOCAB, DEPTH)
        survives = values >= floor
        if not DRAW:
            tl.store(hot[0] + ids, tl.where(survives, values, -INF), exists)
        #COMPACT
        ones = survives.to(tl.int32)
        per_column = tl.sum(ones, 0)
        slots = (count + tl.cumsum(per_column) - per_column)[None, :] + tl.cumsum(ones, 0) - 1
        tl.store(survivors + slots, ids, survives & (slots < LISTED))
        count += tl.sum(per_column)
        #END
    tl.debug_barrier()
    return count


@triton.jit
def _settle_listed(row, survivors, count, k, p, uniform, DRAW: tl.constexpr):
    """Compares every survivor with every other, which at this size is quicker than a sort."""
    values, ids = _load_listed(row, survivors, count, 0, LISTED)
    exists = tl.arange(0, LISTED) < count
    beaten_by = tl.zeros([LISTED], tl.int32)
    for first in range(0, count, RIVALS):
        rivals, _ = _load_listed(row, survivors, count, first, RIVALS)
        beaten_by += tl.sum((rivals[:, None] > values[None, :]).to(tl.int32), 0)
    kth = tl.min(tl.where(exists & (beaten_by < k), values, INF))
    peak = tl.max(values)
    keys = _key(values, ids)
    mass = tl.zeros([LISTED], tl.float32)  # Of the top k, up to and including each key.
    for first in range(0, count, RIVALS):
        rivals, rival_ids = _load_listed(row, survivors, count, first, RIVALS)
        reaches = _key(rivals, rival_ids)[:, None] <= keys[None, :]
        mass += tl.sum(tl.where(reaches, _weight(rivals, kth, peak)[:, None], 0.0), 0)
    total = tl.max(mass)
    kept = (values >= kth) & (mass > _mass_to_drop(total, p, peak))
    token = 0
    if DRAW:
        target = _drawn_mass(tl.max(tl.where(kept, 0.0, mass)), total, uniform)
        token = _id_of(tl.min(tl.where(kept & (mass > target), keys, NO_KEY)), count > 0)
    else:
        tl.debug_barrier()  # Every rival has been read.
        tl.store(row + ids, -INF, exists & ~kept)
    return token


@triton.jit
def _load_listed(row, survivors, count, first, SIZE: tl.constexpr):
    slots = first + tl.arange(0, SIZE)
    ids = tl.load(survivors + slots, slots < count, 0)
    return tl.load(row + ids, slots < count, -INF).to(tl.float32), ids


@triton.jit
def _raise_floor(hot, floor, peak, k, VOCAB: tl.constexpr, DEPTH: tl.constexpr):
    """Bisects until the survivors fit in the list, or the floor is the k-th value itself."""
    low, high = _ordinal(floor).to(tl.int64), _ordinal(peak).to(tl.int64)
    while low < high:
        middle = (low + high + 1) >> 1
        reached = tl.zeros([TILE // (DEPTH * WIDTH), DEPTH * WIDTH], tl.int32)
        for first in range(0, hot[2], TILE // (DEPTH * WIDTH)):
            values, _, _ = _load_hot(hot, first, VOCAB, DEPTH)
            reached += (values >= _value_of(middle)).to(tl.int32)
        count = tl.sum(reached)
        low = tl.where(count >= k, middle, low)
        high = tl.where(count < k, middle - 1, tl.where(count <= LISTED, middle, high))
    return _value_of(low)


@triton.jit
def _settle_unlisted(
    hot, kth, peak, p, uniform, VOCAB: tl.constexpr, DEPTH: tl.constexpr, DRAW: tl.constexpr
):
    """For hundreds of ties at the k-th value: bisects over keys, a pass over the row each step."""
    total = _mass_up_to(hot, NO_KEY, kth, peak, VOCAB, DEPTH)
    cut = _first_key_beyond(hot, _mass_to_drop(total, p, peak), kth, peak, VOCAB, DEPTH)
    token = 0
    if DRAW:
        target = _drawn_mass(_mass_up_to(hot, cut - 1, kth, peak, VOCAB, DEPTH), total, uniform)
        token = _id_of(_first_key_beyond(hot, target, kth, peak, VOCAB, DEPTH), True)
    else:
        for first in range(0, hot[2], TILE // (DEPTH * WIDTH)):
            values, ids, exists = _load_hot(hot, first, VOCAB, DEPTH)
            tl.store(hot[0] + ids, tl.where(_key(values, ids) >= cut, values, -INF), exists)
    return token


@triton.jit
def _first_key_beyond(hot, mass, kth, peak, VOCAB: tl.constexpr, DEPTH: tl.constexpr):
    low = _key(kth, 0)
    high = tl.where(mass < 0, low, _key(peak, VOCAB - 1))
    while low < high:
        middle = (low >> 1) + (high >> 1) + (low & high & 1)  # Their sum could overflow.
        beyond = _mass_up_to(hot, middle, kth, peak, VOCAB, DEPTH) > mass
        low, high = tl.where(beyond, low, middle + 1), tl.where(beyond, middle, high)
    return low


@triton.jit
def _mass_up_to(hot, key, kth, peak, VOCAB: tl.constexpr, DEPTH: tl.constexpr):
    mass = tl.zeros([TILE // (DEPTH * WIDTH), DEPTH * WIDTH], tl.float32)
    for first in range(0, hot[2], TILE // (DEPTH * WIDTH)):
        values, ids, _ = _load_hot(hot, first, VOCAB, DEPTH)
        mass += tl.where(_key(values, ids) <= key, _weight(values, kth, peak), 0.0)
    return tl.sum(mass)


@triton.jit
def _weight(values, kth, peak):
    """Probability among the top k, scaled so that the peak has 1, even where that is +inf."""
    return tl.where(values >= kth, tl.exp(tl.where(values == peak, 0.0, values - peak)), 0.0)


@triton.jit
def _mass_to_drop(total, p, peak):
    """Never the last token, which weighs 1. Next to +inf, vLLM's top-p drops nothing."""
    return tl.where((p <= 1) & (peak < INF), tl.minimum((1 - p) * total, total - 0.5), -1.0)


@triton.jit
def _drawn_mass(dropped, total, uniform):
    return tl.minimum(dropped + uniform * (total - dropped), total - 0.5)


@triton.jit
def _ordinal(values):
    """Integers in the order of the floats, with -0.0 equal to 0.0."""
    bits = values.to(tl.int32, bitcast=True)
    return tl.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


@triton.jit
def _value_of(ordinal):
    size = tl.abs(ordinal).to(tl.int32).to(tl.float32, bitcast=True)
    return tl.where(ordinal < 0, -size, size)


@triton.jit
def _key(values, ids):
    return (_ordinal(values).to(tl.int64) << 32) + ids


@triton.jit
def _id_of(key, found):
    return tl.where(found, key.to(tl.int32), 0)

"""Exact top-k and top-p in two Triton launches that read the logits once and write them once.

A row is cut into stripes of CHUNKS * WIDTH tokens, and chunk c is the c-th run of WIDTH tokens in
every stripe. Likely tokens have neighbouring ids, and this spreads them over many chunks.

`find_maxima` stores each chunk's maximum. From those, every program of `select` works out the
same floor, a value that at least k tokens reach. A chunk that reaches the floor is hot. One
program per row settles the few hot chunks, while the others overwrite the cold ones unread. No
program waits for another, and nothing is kept between calls.

A survivor is a token that reaches the floor. Mass is probability that is not yet normalized.
A token's key orders it as a stable ascending sort would: by value, then by id. NaN counts as -inf.
"""

try:
    import triton
    import triton.language as tl
except ImportError as error:  # A CPU host has none, and never loads this module.
    raise ImportError("topk-topp needs Triton to run on a GPU") from error

CHUNKS = tl.constexpr(1024)
WIDTH = tl.constexpr(8)  # One 32-byte memory sector of float32.
STRIPE = tl.constexpr(CHUNKS.value * WIDTH.value)
LISTED = tl.constexpr(256)  # The most hot chunks, and the most survivors, that a row can list.
LANES = tl.constexpr(256)  # One for each thread of `select`.
COLUMNS = tl.constexpr(256)  # Of a stripe, for one program of `find_maxima`.
RIVALS = tl.constexpr(32)  # How many survivors each survivor is compared with in one step.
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
    k_stride,
    top_p,
    has_p,
    uniforms,
    tokens,
    VOCAB: tl.constexpr,
    DRAW: tl.constexpr,
    PDL: tl.constexpr,
):
    """Masks the logits in place; or with DRAW leaves them alone, and draws one kept token a row.

    Grid: (rows, 1 + programs that overwrite cold chunks). `k_stride` counts 4-byte words, so
    that an int64 k is read by its low half.
    """
    index = tl.program_id(0).to(tl.int64)
    row = logits + index * stride
    maxima = scratch + index * SCRATCH
    k = tl.load(top_k.to(tl.pointer_type(tl.int32)) + index * k_stride)
    k = tl.maximum(k, 1)
    p = tl.load(top_p + index, has_p != 0, INF)
    if PDL:
        tl.extra.cuda.gdc_wait()
    floor = _floor(maxima, k)
    if tl.program_id(1) > 0:
        _overwrite_cold(row, maxima, floor, VOCAB)
    elif DRAW:
        token = _settle(row, maxima, floor, k, p, tl.load(uniforms + index), VOCAB, DRAW)
        tl.store(tokens + index, token)
    else:
        _settle(row, maxima, floor, k, p, 0.0, VOCAB, DRAW)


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
    """Chunk c is in group c % GROUPS. Gives -inf where k exceeds the number of groups."""
    lanes = tl.full([LANES], -INF, tl.float32)
    for first in tl.static_range(0, CHUNKS, LANES):
        lanes = tl.maximum(lanes, tl.load(maxima + first + tl.arange(0, LANES)))
    groups = tl.max(lanes.reshape(LANES // GROUPS, GROUPS), 0)
    reached_by = tl.sum((groups[:, None] >= groups[None, :]).to(tl.int32), 0)
    return tl.max(tl.where(reached_by >= k, groups, -INF))


@triton.jit
def _overwrite_cold(row, maxima, floor, VOCAB: tl.constexpr):
    chunks = tl.arange(0, CHUNKS)[:, None]
    columns = chunks * WIDTH + tl.arange(0, WIDTH)[None, :]
    cold = tl.load(maxima + chunks) < floor
    first, step = tl.program_id(1) - 1, tl.num_programs(1) - 1
    for stripe in range(first, (VOCAB + STRIPE - 1) // STRIPE, step):
        ids = stripe * STRIPE + columns
        tl.store(row + ids, -INF, cold & (ids < VOCAB))


@triton.jit
def _settle(row, maxima, floor, k, p, uniform, VOCAB: tl.constexpr, DRAW: tl.constexpr):
    """Masks the hot chunks exactly, or returns the drawn token.

    Where the survivors overflow their list, the floor is raised: first to the k-th of those that
    did fit, which is cheap, and then by bisection, which is sure.
    """
    survivors = (maxima + CHUNKS).to(tl.pointer_type(tl.int32))
    hot_list = (maxima + CHUNKS + LISTED).to(tl.pointer_type(tl.int16))
    hot = _list_hot_chunks(maxima, floor, hot_list)
    count, attempt, listed_from = LISTED + 1, 0, tl.full([], -INF, tl.float32)
    while (count > LISTED) & (attempt < 3):
        if attempt == 1:
            floor = tl.maximum(floor, _kth_listed(row, survivors, LISTED, k, LISTED))
        elif attempt == 2:
            floor = _raise_floor(row, floor, _peak(maxima), k, VOCAB)
        if floor > listed_from:
            count = _list_survivors(row, hot_list, hot, floor, survivors, VOCAB, DRAW)
        attempt, listed_from = attempt + 1, floor
    if count <= 32:
        token = _settle_listed(row, survivors, count, k, p, uniform, 32, DRAW)
    elif count <= 64:
        token = _settle_listed(row, survivors, count, k, p, uniform, 64, DRAW)
    elif count <= 128:
        token = _settle_listed(row, survivors, count, k, p, uniform, 128, DRAW)
    elif count <= LISTED:
        token = _settle_listed(row, survivors, count, k, p, uniform, LISTED, DRAW)
    else:
        token = _settle_unlisted(row, floor, _peak(maxima), p, uniform, VOCAB, DRAW)
    return token


@triton.jit
def _list_hot_chunks(maxima, floor, hot_list):
    lanes = tl.arange(0, LANES)
    marks = _mark(maxima, lanes, floor, CHUNKS, LANES)
    count = _append(hot_list, 0, lanes, marks, CHUNKS, LANES)
    tl.debug_barrier()
    # With too many to list, visit them all. Cold chunks may then be read before or after they
    # are overwritten, and lie under the floor either way.
    return tl.where(count <= LISTED, count, CHUNKS)


@triton.jit
def _list_survivors(row, hot_list, hot, floor, survivors, VOCAB: tl.constexpr, DRAW: tl.constexpr):
    """Masks what lies under the floor, lists as much of the rest as fits, and counts it all."""
    lanes = tl.arange(0, LANES)
    count = 0
    for first in range(0, hot, LANES // WIDTH):
        slots = first + lanes // WIDTH
        chunks = tl.where(hot <= LISTED, tl.load(hot_list + slots % LISTED), slots)
        columns = tl.where(slots < hot, chunks * WIDTH + lanes % WIDTH, VOCAB)
        marks = _mark(row, columns, floor, VOCAB, STRIPE)
        count = _append(survivors, count, columns, marks, VOCAB, STRIPE)
        if not DRAW:
            for step in tl.static_range((VOCAB + STRIPE - 1) // STRIPE):
                under = (marks[0] >> step & 1 == 0) & (columns < VOCAB - step * STRIPE)
                tl.store(row + columns + step * STRIPE, -INF, under)
    tl.debug_barrier()
    return count


@triton.jit
def _mark(values, starts, floor, END: tl.constexpr, STEP: tl.constexpr):
    """Walks each lane to END. Gives a bit for each step that reaches the floor, and a count."""
    bits = tl.zeros([LANES], tl.uint32 if END <= 32 * STEP else tl.uint64)
    counts = tl.zeros([LANES], tl.int32)
    for step in tl.static_range((END + STEP - 1) // STEP):
        value = tl.load(values + starts + step * STEP, starts < END - step * STEP, -INF)
        reaches = value.to(tl.float32) >= floor
        bits |= reaches.to(bits.dtype) << step
        counts += reaches.to(tl.int32)
    return bits, counts


@triton.jit
def _append(entries, length, starts, marks, END: tl.constexpr, STEP: tl.constexpr):
    """Adds the marked places to a list. Returns its new length, with what did not fit."""
    bits, counts = marks
    slots = length + tl.cumsum(counts) - counts
    for step in tl.static_range((END + STEP - 1) // STEP):
        marked = bits >> step & 1 == 1
        tl.store(entries + slots, starts + step * STEP, marked & (slots < LISTED))
        slots += marked.to(tl.int32)
    return length + tl.sum(counts)


@triton.jit
def _settle_listed(row, survivors, count, k, p, uniform, SIZE: tl.constexpr, DRAW: tl.constexpr):
    """Compares every survivor with every other, which at this size is quicker than a sort."""
    values, ids = _load_listed(row, survivors, count, 0, SIZE)
    exists = tl.arange(0, SIZE) < count
    kth = tl.maximum(_kth_listed(row, survivors, count, k, SIZE), LOWEST)
    peak = tl.max(values)
    keys = _key(values, ids)
    masses = tl.zeros([SIZE, RIVALS], tl.float32)
    for first in range(0, count, RIVALS):
        rivals, rival_ids = _load_listed(row, survivors, count, first, RIVALS)
        counted = _key(rivals, rival_ids)[None, :] <= keys[:, None]
        masses += tl.where(counted, _weight(rivals, kth, peak)[None, :], 0.0)
    mass = tl.sum(masses, 1)  # Of the top k, up to and including each key.
    total = tl.max(mass)
    kept = (values >= kth) & (mass > _mass_to_drop(total, p, peak))
    token = 0
    if DRAW:
        target = _drawn_mass(tl.max(tl.where(kept, 0.0, mass)), total, uniform)
        drawn = tl.min(tl.where(kept & (mass > target), keys, NO_KEY))
        token = tl.where(count > 0, drawn.to(tl.int32), 0)
    else:
        tl.debug_barrier()  # Every rival has been read.
        tl.store(row + ids, -INF, exists & ~kept)
    return token


@triton.jit
def _kth_listed(row, survivors, count, k, SIZE: tl.constexpr):
    """The k-th largest survivor, or -inf if there are fewer."""
    values, _ = _load_listed(row, survivors, count, 0, SIZE)
    reached_by = tl.zeros([SIZE, RIVALS], tl.int32)
    for first in range(0, count, RIVALS):
        rivals = _load_listed(row, survivors, count, first, RIVALS)[0]
        reached_by += (rivals[None, :] >= values[:, None]).to(tl.int32)
    return tl.max(tl.where(tl.sum(reached_by, 1) >= k, values, -INF))


@triton.jit
def _load_listed(row, survivors, count, first, SIZE: tl.constexpr):
    slots = first + tl.arange(0, SIZE)
    ids = tl.load(survivors + slots)
    return tl.load(row + ids, slots < count, -INF).to(tl.float32), ids


@triton.jit
def _peak(maxima):
    return tl.max(tl.load(maxima + tl.arange(0, CHUNKS)))


# The slow path, for rows whose survivors overflow the list.


@triton.jit
def _raise_floor(row, floor, peak, k, VOCAB: tl.constexpr):
    """Bisects until the survivors fit in the list, or the floor is the k-th value itself."""
    while floor < peak:
        middle = _halfway(floor, peak)
        count, _, under, _ = _split(row, middle, floor, peak, VOCAB)
        floor = tl.where(count >= k, middle, floor)
        peak = tl.where(count < k, under, tl.where(count <= LISTED, middle, peak))
    return floor


@triton.jit
def _settle_unlisted(row, kth, peak, p, uniform, VOCAB: tl.constexpr, DRAW: tl.constexpr):
    """For hundreds of ties at the k-th value. Each step is a pass over the whole row."""
    peaks, under_peak, _, _ = _split(row, peak, kth, peak, VOCAB)
    total = under_peak + peaks
    cut, dropped = _first_beyond(row, _mass_to_drop(total, p, peak), kth, peak, VOCAB)
    token = 0
    if DRAW:
        drawn, _ = _first_beyond(row, _drawn_mass(dropped, total, uniform), kth, peak, VOCAB)
        token = tl.maximum(drawn, cut).to(tl.int32)
    else:
        for start in range(0, VOCAB, STRIPE):
            values, ids = _load_stripe(row, start, VOCAB)
            kept = (values >= kth) & (_key(values, ids) >= cut)
            tl.store(row + ids, tl.where(kept, values, -INF), ids < VOCAB)
    return token


@triton.jit
def _first_beyond(row, mass, kth, peak, VOCAB: tl.constexpr):
    """The key of the token that takes the running mass past `mass`, and the mass before it."""
    low, high, before = kth, tl.where(mass < 0, kth, peak), tl.zeros([], tl.float32)
    while low < high:
        _, lighter, under, over = _split(row, _halfway(low, high), kth, peak, VOCAB)
        if lighter <= mass:
            low, before = over, lighter
        else:
            high = under
    # Of the tokens with that value, so many fit within `mass`. Find the next, in order of id.
    weight = _weight(low, kth, peak)
    passed = tl.where(mass < 0, 0.0, tl.minimum((mass - before) / weight, VOCAB)).to(tl.int32)
    token, seen = 0, 0
    for start in range(0, VOCAB, STRIPE):
        if seen <= passed:
            values, ids = _load_stripe(row, start, VOCAB)
            ties = (values == low).to(tl.int32)
            reached = (values == low) & (seen + tl.cumsum(ties) - 1 <= passed)
            token = tl.maximum(token, tl.max(tl.where(reached, ids, 0)))
            seen += tl.sum(ties)
    return _key(low, token), before + passed * weight


@triton.jit
def _split(row, middle, kth, peak, VOCAB: tl.constexpr):
    """How many tokens reach `middle`, the mass of the others, and the nearest value on each side,
    with which a bisection skips the gaps between values."""
    count, mass, under, over = 0, tl.zeros([], tl.float32), kth, peak
    for start in range(0, VOCAB, STRIPE):
        values = _load_stripe(row, start, VOCAB)[0]
        count += tl.sum((values >= middle).to(tl.int32))
        mass += tl.sum(tl.where(values < middle, _weight(values, kth, peak), 0.0))
        under = tl.maximum(under, tl.max(tl.where(values < middle, values, -INF)))
        over = tl.minimum(over, tl.min(tl.where(values >= middle, values, INF)))
    return count, mass, under, over


@triton.jit
def _load_stripe(row, start, VOCAB: tl.constexpr):
    ids = start + tl.arange(0, STRIPE)
    return tl.load(row + ids, ids < VOCAB, -INF).to(tl.float32), ids


# The arithmetic that both paths share.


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
def _halfway(low, high):
    """Halves the number of floats between the two, so that a bisection ends within 32 steps."""
    ordinal = (_ordinal(low).to(tl.int64) + _ordinal(high) + 1) >> 1
    size = tl.abs(ordinal).to(tl.int32).to(tl.float32, bitcast=True)
    return tl.where(ordinal < 0, -size, size)


@triton.jit
def _key(values, ids):
    return (_ordinal(values).to(tl.int64) << 32) + ids

"""Exact top-k and top-p in Triton: two launches where every k is small, and otherwise four.

A row is cut into stripes of CHUNKS * WIDTH tokens, and chunk c is the c-th run of WIDTH tokens in
every stripe. Likely tokens have neighbouring ids, and this spreads them over many chunks.

`find_maxima` stores each chunk's maximum. From those, every program of `select` works out the
same floor, a value that at least k tokens reach. A chunk that reaches the floor is hot. One
program per row settles the few hot chunks, while the others overwrite the cold ones unread. No
program waits for another, and nothing is kept between calls.

A row is wide if its k is over SMALL_K, or it has none. For those, `tally` sorts the tokens into
bins by their depth under the peak. `gather` finds the bin that holds the cut, masks what lies
under it, and lists the tokens still in doubt, which `select` then settles. Whatever is added in an
order that varies is an integer, since all ranks of a server must come to the same bits.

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

SMALL_K = tl.constexpr(128)
PART = tl.constexpr(4096)  # Tokens for one program of `tally` or `gather`.
PARTS = tl.constexpr(128)  # The most that a row can have.
BINS = tl.constexpr(1024)  # The last one is open below.
GATHERED = tl.constexpr(4096)  # The most tokens in doubt that a row can list.
# A batch with wide rows has more scratch. These are the words at which its pieces start.
HISTOGRAM = SCRATCH  # An int64 for each bin: its count, and under that its mass.
KEYS = tl.constexpr(HISTOGRAM.value + 2 * BINS.value)  # Of the tokens in doubt.
PART_MASSES = tl.constexpr(KEYS.value + 2 * GATHERED.value)  # Of tokens that are surely kept.
CURSOR = tl.constexpr(PART_MASSES.value + PARTS.value)  # How many keys are listed so far.
BIN_WIDTH = tl.constexpr(CURSOR.value + 1)
FIRST_BIN = tl.constexpr(CURSOR.value + 2)  # The highest that is in doubt.
IN_DOUBT = tl.constexpr(CURSOR.value + 3)  # How many tokens are.
STILL_TO_DROP = tl.constexpr(CURSOR.value + 4)  # How much of their mass top-p takes.
WIDE_SCRATCH = tl.constexpr(CURSOR.value + 32)
COUNT_SHIFT = tl.constexpr(44)
ONE_TOKEN = tl.constexpr(1 << COUNT_SHIFT.value)
BIN_UNIT = tl.constexpr(2.0**24)  # What a token at the top of its bin adds to the bin's mass.
UNIT = tl.constexpr(2.0**40)  # The peak's weight as an integer.

INF = tl.constexpr(float("inf"))
LOWEST = tl.constexpr(-3.4028234663852886e38)
NO_KEY = tl.constexpr(2**63 - 1)


@triton.jit
def find_maxima(logits, stride, scratch, pitch, VOCAB: tl.constexpr, PDL: tl.constexpr):
    """Grid: (STRIPE / COLUMNS * rows,). `pitch` is a row's scratch: SCRATCH or WIDE_SCRATCH."""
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
    work = scratch + row * pitch
    tl.store(work + chunks, tl.max(best.reshape(COLUMNS // WIDTH, WIDTH), 1))
    if pitch > SCRATCH:
        tl.static_assert(BINS == CHUNKS)
        tl.store(_as_int64(work + HISTOGRAM) + chunks, 0)
        tl.store(work + CURSOR, 0.0)


@triton.jit
def tally(
    logits,
    stride,
    scratch,
    pitch,
    top_k,
    k_stride,
    top_p,
    has_p,
    VOCAB: tl.constexpr,
    PDL: tl.constexpr,
):
    """Adds each wide row's tokens to its histogram. Grid: (rows, parts)."""
    index = tl.program_id(0).to(tl.int64)
    work = scratch + index * pitch
    k, p = _limits(top_k, k_stride, top_p, has_p, index, VOCAB)
    if PDL:
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()
    if (k > SMALL_K) & _is_cut(k, p, VOCAB):
        values, _ = _load_part(logits + index * stride, tl.program_id(1), VOCAB)
        maxima = tl.load(work + tl.arange(0, CHUNKS))
        peak = tl.max(maxima)
        # A whole vocabulary at this depth would weigh less than what top-p drops.
        least_total = tl.maximum(tl.sum(_weight(maxima, LOWEST, peak)), 1.0)
        depth = tl.log(VOCAB / (tl.maximum(1 - p, 1e-8) * least_total))
        width = tl.where(k < VOCAB, 32.0, tl.maximum(depth, 1.0)) / (BINS - 1)
        if tl.program_id(1) == 0:
            tl.store(work + BIN_WIDTH, width)
        bins = _bin(values, peak, width)
        shares = tl.exp(bins * width - _depth(values, peak))
        cells = (tl.minimum(shares, 1.5) * BIN_UNIT + 0.5).to(tl.int32).to(tl.int64)
        cells += ONE_TOKEN
        histogram = _as_int64(work + HISTOGRAM)
        tl.atomic_add(histogram + _cell(bins), cells, bins < BINS - 1, sem="relaxed")
        # Most tokens lie in the last bin, and would queue up there.
        deep = tl.sum(tl.where(bins == BINS - 1, cells, 0))
        tl.atomic_add(histogram + BINS - 1, deep, sem="relaxed")


@triton.jit
def gather(
    logits,
    stride,
    scratch,
    pitch,
    top_k,
    k_stride,
    top_p,
    has_p,
    draws,
    VOCAB: tl.constexpr,
    PDL: tl.constexpr,
):
    """Lists each wide row's tokens in doubt, and masks those under them. Grid: (rows, parts).

    For a draw it masks nothing, and stores the mass above them. A row with too many in doubt
    is left as it is, for the slow path.
    """
    index, part = tl.program_id(0).to(tl.int64), tl.program_id(1)
    row, work = logits + index * stride, scratch + index * pitch
    k, p = _limits(top_k, k_stride, top_p, has_p, index, VOCAB)
    if PDL:
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()
    if (k > SMALL_K) & (_is_cut(k, p, VOCAB) | (draws != 0)):
        values, ids = _load_part(row, part, VOCAB)
        peak = _peak(work)
        width = tl.load(work + BIN_WIDTH, _is_cut(k, p, VOCAB), 1.0)
        first, last, count, still_to_drop = _bins_in_doubt(work, k, p, peak, width, VOCAB)
        if part == 0:
            tl.store(work + FIRST_BIN, first.to(tl.float32))
            tl.store(work + IN_DOUBT, count.to(tl.float32))
            tl.store(work + STILL_TO_DROP, still_to_drop)
        if count <= GATHERED:
            bins = _bin(values, peak, width)
            if draws != 0:
                above = tl.sum(tl.where(bins < first, _weight(values, LOWEST, peak), 0.0))
                tl.store(work + PART_MASSES + part, above)
            else:
                masked = tl.where(bins > last, -INF, values)
                tl.store(row + ids, masked, ids < VOCAB)
            doubted = ((bins >= first) & (bins <= last)).to(tl.int32)
            found = tl.sum(doubted)
            if found > 0:
                cursor = (work + CURSOR).to(tl.pointer_type(tl.int32))
                slots = tl.atomic_add(cursor, found, sem="relaxed") + tl.cumsum(doubted) - 1
                fits = (doubted != 0) & (slots < GATHERED)
                tl.store(_as_int64(work + KEYS) + slots, _key(values, ids), fits)


@triton.jit
def select(
    logits,
    stride,
    scratch,
    pitch,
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

    Grid: (rows, 1 + programs that overwrite cold chunks).
    """
    index = tl.program_id(0).to(tl.int64)
    row, work = logits + index * stride, scratch + index * pitch
    k, p = _limits(top_k, k_stride, top_p, has_p, index, VOCAB)
    if PDL:
        tl.extra.cuda.gdc_wait()
    if _is_cut(k, p, VOCAB) | DRAW:
        uniform = tl.load(uniforms + index) if DRAW else 0.0
        is_wide = (pitch > SCRATCH) & (k > SMALL_K)
        in_doubt = tl.load(work + IN_DOUBT, is_wide, GATHERED + 1).to(tl.int32)
        token = 0
        if in_doubt > GATHERED:
            floor = _floor(work, k)
            if tl.program_id(1) > 0:
                _overwrite_cold(row, work, floor, VOCAB)
            else:
                token = _settle(row, work, floor, k, p, uniform, VOCAB, DRAW)
        elif tl.program_id(1) == 0:
            if in_doubt <= 512:
                token = _settle_wide(row, work, in_doubt, k, p, uniform, 512, VOCAB, DRAW)
            else:
                token = _settle_wide(row, work, in_doubt, k, p, uniform, GATHERED, VOCAB, DRAW)
        if DRAW:
            tl.store(tokens + index, token)


@triton.jit
def _limits(top_k, k_stride, top_p, has_p, index, VOCAB: tl.constexpr):
    """`k_stride` counts 4-byte words, to read an int64 by its low half. It is -1 without a k."""
    k = tl.load(top_k.to(tl.pointer_type(tl.int32)) + index * k_stride, k_stride >= 0, VOCAB)
    return tl.maximum(k, 1), tl.load(top_p + index, has_p != 0, INF)


@triton.jit
def _is_cut(k, p, VOCAB: tl.constexpr):
    """False for a greedy row, to which vLLM gives neither a k nor a p."""
    return (k < VOCAB) | (p < 1)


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
        elif (attempt == 2) & (k < VOCAB):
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


# Wide rows.


@triton.jit
def _load_part(row, part, VOCAB: tl.constexpr):
    ids = part * PART + tl.arange(0, PART)
    return tl.load(row + ids, ids < VOCAB, -INF).to(tl.float32), ids


@triton.jit
def _bin(values, peak, width):
    """Never smaller for a smaller value. What is masked already gets BINS, which is no bin."""
    bins = tl.minimum(_depth(values, peak) * (1 / width), BINS - 1)
    return tl.where(values >= LOWEST, bins, BINS).to(tl.int32)


@triton.jit
def _cell(bins):
    """Neighbouring bins are equally busy, so they get different cache lines."""
    return bins % 64 * (BINS // 64) + bins // 64


@triton.jit
def _bins_in_doubt(work, k, p, peak, width, VOCAB: tl.constexpr):
    """The first and last of them, their tokens, and the mass that top-p alone takes from those.

    With a k, top-p's cut depends on top-k's, so all down to the k-th token's bin is in doubt.
    """
    bins = BINS - 1 - tl.arange(0, BINS)
    cells = tl.load(_as_int64(work + HISTOGRAM) + _cell(bins))
    counts = (cells >> COUNT_SHIFT).to(tl.int32) & 0xFFFFF
    if k < VOCAB:
        reached_by = tl.sum(counts) - tl.cumsum(counts) + counts
        last = tl.min(tl.where(reached_by >= k, bins, BINS - 1))
        first, still_to_drop = last * 0, tl.zeros([], tl.float32)
    else:
        shares = (cells & (ONE_TOKEN - 1)).to(tl.float32)
        masses = shares * tl.exp(-bins * width) / BIN_UNIT
        to_drop = _mass_to_drop(tl.sum(masses), p, peak)
        last = tl.max(tl.where((tl.cumsum(masses) > to_drop) & (counts > 0), bins, 0))
        first = tl.where(p < 1, last, BINS)
        still_to_drop = to_drop - tl.sum(tl.where(bins > last, masses, 0.0))
    count = tl.sum(tl.where((bins >= first) & (bins <= last), counts, 0))
    return first, last, count, still_to_drop


@triton.jit
def _settle_wide(
    row, work, count, k, p, uniform, SIZE: tl.constexpr, VOCAB: tl.constexpr, DRAW: tl.constexpr
):
    """Masks the tokens in doubt exactly, or returns the drawn token."""
    exists = tl.arange(0, SIZE) < count
    keys = tl.load(_as_int64(work + KEYS) + tl.arange(0, SIZE), exists, 0)
    ordinals, ids, peak = (keys >> 32).to(tl.int32), keys.to(tl.int32), _peak(work)
    weights = _in_units(_weight(_from_ordinal(ordinals), LOWEST, peak))
    kept, to_drop = exists, tl.load(work + STILL_TO_DROP)
    if k < VOCAB:
        kth = _crossing(ordinals, exists, exists.to(tl.int32), count - k)[0]
        kept = exists & (ordinals >= kth)
        total = tl.sum(tl.where(kept, weights, 0)).to(tl.float32) / UNIT
        to_drop = tl.where(p < 1, _mass_to_drop(total, p, peak), -1.0)
    ordinal, token = _token_crossing(ordinals, ids, kept, weights, to_drop)
    kept &= (ordinals > ordinal) | ((ordinals == ordinal) & (ids >= token))
    if DRAW:
        listed = tl.sum(tl.where(kept, weights, 0)).to(tl.float32) / UNIT
        parts = tl.arange(0, PARTS)
        masses = tl.load(work + PART_MASSES + parts, parts * PART < VOCAB, 0.0)
        above = tl.sum(masses)
        target = uniform * (listed + above)
        if (target < listed) | (above == 0):
            token = _token_crossing(ordinals, ids, kept, weights, target)[1]
            token = tl.where(count > 0, token, 0)
        else:
            part, rest = _pick(masses, target - listed, PARTS)
            values = _load_part(row, part, VOCAB)[0]
            width = tl.load(work + BIN_WIDTH, _is_cut(k, p, VOCAB), 1.0)
            is_above = _bin(values, peak, width) < tl.load(work + FIRST_BIN)
            place = _pick(tl.where(is_above, _weight(values, LOWEST, peak), 0.0), rest, PART)[0]
            token = part * PART + place
    else:
        tl.store(row + ids, -INF, exists & ~kept)
    return token


@triton.jit
def _token_crossing(ordinals, ids, present, weights, mass):
    """The token that takes the running mass past `mass`, in the order of the keys."""
    target = _in_units(mass)
    ordinal, before = _crossing(ordinals, present, weights, target)
    return ordinal, _crossing(ids, present & (ordinals == ordinal), weights, target - before)[0]


@triton.jit
def _crossing(order, present, weights, target):
    """Bisects for the value of `order` that takes the running weight past `target`, or else the
    largest. Also gives the weight before that value."""
    weights = tl.where(present, weights, 0)
    low = tl.min(tl.where(present, order, 2**31 - 1))
    high = tl.where(target < 0, low, tl.max(tl.where(present, order, 1 - 2**31)))
    before = tl.zeros([], weights.dtype)
    while low < high:
        left = order <= ((low.to(tl.int64) + high) >> 1).to(tl.int32)
        lighter = tl.sum(tl.where(left, weights, 0))
        if lighter > target:
            high = tl.max(tl.where(present & left, order, low))
        else:
            low, before = tl.min(tl.where(present & ~left, order, high)), lighter
    return low, before


@triton.jit
def _pick(weights, target, SIZE: tl.constexpr):
    """The place whose weight holds `target`, and how far into that weight it lies."""
    places = tl.arange(0, SIZE)
    last = tl.max(tl.where(weights > 0, places, 0))
    place = tl.min(tl.where((tl.cumsum(weights) > target) & (weights > 0), places, last))
    return place, target - tl.sum(tl.where(places < place, weights, 0.0))


@triton.jit
def _in_units(mass):
    return (mass * UNIT).to(tl.int64)


@triton.jit
def _as_int64(words):
    return words.to(tl.pointer_type(tl.int64))


# The slow path, for rows whose survivors overflow their list.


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


# The arithmetic that all paths share.


@triton.jit
def _depth(values, peak):
    return tl.where(values == peak, 0.0, peak - values)


@triton.jit
def _weight(values, kth, peak):
    """Probability among the top k, scaled so that the peak has 1, even where that is +inf."""
    return tl.where(values >= kth, tl.exp(-_depth(values, peak)), 0.0)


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
def _from_ordinal(ordinals):
    size = tl.abs(ordinals).to(tl.float32, bitcast=True)
    return tl.where(ordinals < 0, -size, size)


@triton.jit
def _halfway(low, high):
    """Halves the number of floats between the two, so that a bisection ends within 32 steps."""
    return _from_ordinal(((_ordinal(low).to(tl.int64) + _ordinal(high) + 1) >> 1).to(tl.int32))


@triton.jit
def _key(values, ids):
    return (_ordinal(values).to(tl.int64) << 32) + ids

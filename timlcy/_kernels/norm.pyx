"""Batch normalisation and sums over neighbouring channels, on dense (rows, channels) matrices.

A normalisation's `state` is four rows of channels: scale, shift, mean and variance.
"""

cimport cython
from cython.parallel cimport prange
from libc.math cimport sqrt
from libc.string cimport memset

from timlcy._kernels.common cimport (
    Int, Span, Work, divide, floats, own_scratch, share, take, team, with_scratch,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.simd cimport (
    LANES, LOW_TO_HIGH, UNCLAMPED, ZERO_TO_HIGH, clamp_kind, vadd, vclamp_as, vec, vfence, vfma,
    vkeep_between, vload, vload_next, vmul, vsplat, vstore, vstore_first, vstore_next, vsub, vzero,
)

cdef enum:
    SPLITS = 8  # Of a sum over rows. Fixed, so that threads cannot change it.
    BLOCK = 16  # Rows for which a channel's constants and sums stay in registers.
    ROWS = 4    # Rows whose instructions are interleaved.

# The passes over a matrix. Two of them also sum its columns.
cdef enum:
    # The sums of x - mean and of its square.
    MOMENTS
    # y = clamp(x * scale + shift).
    NORMALISE
    # With g = dy where the clamp let x through: y = g * scale, and sums of g and g * (x - mean).
    UNCLAMP
    # y += offset + slope * (x - mean): the gradient through the batch's statistics.
    CORRECT


cdef struct Matrix:
    const float* x
    const float* dy
    float* y
    const float* state
    float* terms  # Two rows of channels: a pass's sums, or the offsets and slopes of CORRECT.
    Int rows, channels
    float low, high
    int clamp


cdef Matrix as_matrix(x, dy, y, state, rows, channels, clamp) except *:
    cdef float[2] bounds = clamp
    cdef Int size = rows * channels
    return Matrix(
        floats(x, size), floats(dy, size), floats(y, size), floats(state, 4 * channels), NULL,
        rows, channels, bounds[0], bounds[1], clamp_kind(bounds),
    )


cdef struct Column:
    # One vector of channels, on its way down a block of rows.
    const float* x
    const float* dy
    float* y
    vec scale, shift, mean, low, high
    vec[4] terms  # MOMENTS gives odd rows sums of their own, so that neither waits.


cdef inline void pass_rows(
    int kind, int clamp, bint stores, int count, Column* c, Int stride, Int lanes
) noexcept nogil:
    """Takes the next `count` rows. Each stage is done for all, so that none waits for the last."""
    cdef vec x[ROWS]
    cdef vec g[ROWS]
    cdef vec y[ROWS]
    cdef vec* sums
    cdef int row
    for row in range(count):
        x[row] = vload_next(&c.x, stride)
    for row in range(count if kind == NORMALISE or kind == UNCLAMP else 0):
        y[row] = vfma(x[row], c.scale, c.shift)
    for row in range(count if kind == UNCLAMP or kind == CORRECT else 0):
        g[row] = vload_next(&c.dy, stride)
    for row in range(count):
        x[row] = vsub(x[row], c.mean)
    for row in range(count):
        if kind == MOMENTS:
            g[row] = x[row]
        elif kind == NORMALISE:
            y[row] = vclamp_as(clamp, y[row], c.low, c.high)
        elif kind == UNCLAMP:
            g[row] = vkeep_between(clamp, y[row], c.low, c.high, g[row])
            y[row] = vmul(g[row], c.scale)
        else:
            y[row] = vfma(x[row], c.terms[1], vadd(g[row], c.terms[0]))
    for row in range(count if kind == MOMENTS or kind == UNCLAMP else 0):
        sums = &c.terms[2 * (row & 1) if kind == MOMENTS else 0]
        sums[0], sums[1] = vadd(sums[0], g[row]), vfma(g[row], x[row], sums[1])
    for row in range(count if stores else 0):
        if lanes == LANES:
            vstore_next(&c.y, stride, y[row])
        else:
            vstore_first(c.y + row * stride, y[row], lanes)


cdef inline void pass_column(
    int kind, int clamp, bint stores, int count, const Matrix* m, Int row, Int channel, Int lanes
) noexcept nogil:
    cdef Int i, at = row * m.channels + channel
    cdef int step = min(count, 2 if kind == UNCLAMP else ROWS)  # As many as ARMv7's registers hold.
    cdef bint sums = kind == MOMENTS or kind == UNCLAMP
    cdef float* terms = m.terms + channel if kind != NORMALISE else NULL
    cdef Column c
    c.x, c.y = m.x + at, m.y + at if stores else NULL
    c.dy = m.dy + at if kind == UNCLAMP else c.y
    c.scale, c.shift = vload(m.state + channel), vload(m.state + m.channels + channel)
    c.mean, c.low, c.high = vload(m.state + 2 * m.channels + channel), vsplat(m.low), vsplat(m.high)
    for i in range(2):
        c.terms[i] = vload(terms + i * m.channels) if kind == CORRECT else vzero()
        c.terms[2 + i] = vzero()
    for _ in range(count // step):
        pass_rows(kind, clamp, stores, step, &c, m.channels, lanes)
    for i in range(2 if sums else 0):
        c.terms[i] = vadd(c.terms[i], c.terms[2 + i]) if kind == MOMENTS else c.terms[i]
        vstore_first(terms, vadd(vload(terms), c.terms[i]), lanes)
        terms += m.channels


cdef inline void pass_block(
    int kind, int clamp, bint stores, int count, const Matrix* m, Int row
) noexcept nogil:
    cdef Int i, channel = 0
    while channel + LANES <= m.channels:
        pass_column(kind, clamp, stores, count, m, row, channel, LANES)
        channel += LANES
    for i in range(count if channel < m.channels else 0):
        pass_column(kind, clamp, stores, 1, m, row + i, channel, m.channels - channel)


cdef inline void run_pass(int kind, int clamp, bint stores, Matrix m, Span rows) noexcept nogil:
    if kind == MOMENTS or kind == UNCLAMP:
        memset(m.terms, 0, 2 * m.channels * sizeof(float))
    vfence()
    while rows.start < rows.stop:
        if rows.start + BLOCK <= rows.stop:
            pass_block(kind, clamp, stores, BLOCK, &m, rows.start)
            rows.start += BLOCK
        elif rows.start + ROWS <= rows.stop:
            pass_block(kind, clamp, stores, ROWS, &m, rows.start)
            rows.start += ROWS
        else:
            pass_block(kind, clamp, stores, 1, &m, rows.start)
            rows.start += 1
    vfence()


cdef inline void run_clamped_pass(int kind, Matrix m, Span rows) noexcept nogil:
    if m.clamp == UNCLAMPED:
        run_pass(kind, UNCLAMPED, True, m, rows)
    elif m.clamp == LOW_TO_HIGH:
        run_pass(kind, LOW_TO_HIGH, True, m, rows)
    else:
        run_pass(kind, ZERO_TO_HIGH, True, m, rows)


cdef inline Matrix with_terms(Matrix m, const Run* run, Int split) noexcept nogil:
    """The matrix, with this split's part of the scratch as its terms."""
    m.terms = <float*>run.scratch + split * split_size(m.channels)
    return m


cdef inline Int split_size(Int channels) noexcept nogil:
    return 2 * channels + 16  # Keeps threads off each other's cache lines.


cdef const float* add_splits(const Run* run, Int channels) noexcept nogil:
    """Adds the terms of all splits to those of the first, and returns them."""
    cdef float* totals = <float*>run.scratch
    cdef Int split, i = 0
    cdef vec total
    while i < 2 * channels:
        total = vload(totals + i)
        for split in range(1, SPLITS):
            total = vadd(total, vload(totals + split * split_size(channels) + i))
        vstore(totals + i, total)
        i += LANES
    return totals


@cython.final
cdef class Prepare(Step):
    """Fills the state from the statistics of x or, without x, from `mean` and `variance`."""

    cdef Matrix matrix
    cdef float* state
    cdef const float* weight
    cdef const float* bias
    cdef const float* mean
    cdef const float* variance
    cdef double epsilon

    def __init__(self, x, state, weight, bias, mean, variance, rows, channels, epsilon):
        self.matrix = as_matrix(x, None, None, state, rows, channels, (0, 0))
        self.state, self.epsilon = floats(state, 4 * channels), epsilon
        self.weight, self.bias = floats(weight, channels), floats(bias, channels)
        self.mean, self.variance = floats(mean, channels), floats(variance, channels)
        self.scratch.shared = SPLITS * split_size(channels) * sizeof(float)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int c, channels = self.matrix.channels
        cdef float* mean = self.state + 2 * channels
        cdef float* variance = self.state + 3 * channels
        cdef double scale
        if self.matrix.x:
            self.measure(run, mean, variance)
        for c in range(channels):
            if not self.matrix.x:
                mean[c], variance[c] = self.mean[c], self.variance[c]
            scale = (self.weight[c] if self.weight else 1) / sqrt(variance[c] + self.epsilon)
            self.state[c] = scale
            self.state[channels + c] = (self.bias[c] if self.bias else 0) - mean[c] * scale

    cdef void measure(self, const Run* run, float* mean, float* variance) noexcept nogil:
        cdef Int rows = run.samples * self.matrix.rows, channels = self.matrix.channels, c, split
        cdef int threads = team(run, 2.0 * rows * channels)
        cdef double offset, each = 1.0 / rows
        cdef const float* totals
        cdef const float* row
        cdef vec rough
        # Squares are taken about a rough mean, so that a large one does not swamp them.
        memset(mean, 0, channels * sizeof(float))
        for split in range(16):
            row = self.matrix.x + <Int>(rows * (split * 0.618034 % 1)) * channels
            c = 0
            while c < channels:
                rough = vfma(vload(row + c), vsplat(1 / 16.0), vload(mean + c))
                vstore_first(mean + c, rough, channels - c)
                c += LANES
        for split in prange(SPLITS, schedule="dynamic", num_threads=threads):
            run_pass(
                MOMENTS, UNCLAMPED, False, with_terms(self.matrix, run, split),
                share(rows, split, SPLITS, BLOCK),
            )
        totals = add_splits(run, channels)
        for c in range(channels):
            offset = totals[c] * each
            mean[c] += offset
            offset = totals[channels + c] * each - offset * offset
            variance[c] = 0 if offset < 0 else offset


@cython.final
cdef class Normalise(Step):
    """y = clamp(x * scale + shift). y may be x."""

    cdef Matrix matrix

    def __init__(self, x, y, state, rows, channels, clamp):
        self.matrix = as_matrix(x, None, y, state, rows, channels, clamp)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int rows = run.samples * self.matrix.rows
        cdef int part, parts = team(run, 2.0 * rows * self.matrix.channels)
        cdef Work work
        divide(&work, rows, parts, BLOCK, 2 * BLOCK)
        for part in prange(parts, schedule="static", num_threads=parts):
            self.work_on(&work, part)

    cdef void work_on(self, Work* work, int part) noexcept nogil:
        cdef Span rows
        while take(work, part, &rows):
            run_clamped_pass(NORMALISE, self.matrix, rows)


@cython.final
cdef class Gradient(Step):
    """Overwrites y, which may be dy, with x's gradient, and adds to the weight's and bias's.

    Each of the three may be absent. `measured` says that the state came from this batch.
    """

    cdef Matrix matrix
    cdef float* weight
    cdef float* bias
    cdef double epsilon
    cdef bint measured

    def __init__(self, x, dy, y, state, weight, bias, rows, channels, clamp, epsilon, measured):
        self.matrix = as_matrix(x, dy, y, state, rows, channels, clamp)
        self.weight, self.bias = floats(weight, channels), floats(bias, channels)
        self.scratch.shared = (SPLITS + 1) * split_size(channels) * sizeof(float)
        self.epsilon, self.measured = epsilon, measured

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int rows = run.samples * self.matrix.rows, channels = self.matrix.channels, c, split
        cdef const float* scale = self.matrix.state
        cdef Matrix whole = with_terms(self.matrix, run, SPLITS)
        cdef int threads = team(run, 4.0 * rows * channels)
        cdef double plain, weighted, inverse, each = -1.0 / rows
        for split in prange(SPLITS, schedule="dynamic", num_threads=threads):
            self.unclamp(with_terms(self.matrix, run, split), share(rows, split, SPLITS, BLOCK))
        cdef const float* totals = add_splits(run, channels)
        for c in range(channels):
            plain, weighted = totals[c], totals[channels + c]
            inverse = 1 / (self.matrix.state[3 * channels + c] + self.epsilon)  # Of the variance.
            if self.weight:
                self.weight[c] += weighted * sqrt(inverse)
            if self.bias:
                self.bias[c] += plain
            whole.terms[c] = each * scale[c] * plain
            whole.terms[channels + c] = each * scale[c] * weighted * inverse
        if self.measured and whole.y:
            for split in prange(SPLITS, schedule="dynamic", num_threads=threads):
                run_pass(CORRECT, UNCLAMPED, True, whole, share(rows, split, SPLITS, BLOCK))

    cdef void unclamp(self, Matrix m, Span rows) noexcept nogil:
        if m.y:
            run_clamped_pass(UNCLAMP, m, rows)
        else:
            run_pass(UNCLAMP, LOW_TO_HIGH, False, m, rows)


@cython.final
cdef class Accumulate(Step):
    """Adds a group's mean and unbiased variance, times its samples, to those in `totals`."""

    cdef const float* state
    cdef float* totals
    cdef Int rows, channels

    def __init__(self, state, totals, rows, channels):
        self.state, self.totals = floats(state, 4 * channels), floats(totals, 4 * channels)
        self.rows, self.channels = rows, channels

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int c, channels = self.channels, rows = run.samples * self.rows
        cdef double unbiased = rows / max(rows - 1.0, 1.0)
        for c in range(2 * channels, 3 * channels):
            self.totals[c] += run.samples * self.state[c]
            self.totals[channels + c] += run.samples * unbiased * self.state[channels + c]


@cython.final
cdef class Track(Step):
    """Moves the running statistics towards those in the state, with the variance unbiased.

    If `accumulated`, the state is the totals of Accumulate.
    """

    cdef const float* state
    cdef float* mean
    cdef float* variance
    cdef Int rows, channels
    cdef double momentum
    cdef bint accumulated

    def __init__(self, state, mean, variance, rows, channels, momentum, accumulated):
        self.state = floats(state, 4 * channels)
        self.mean, self.variance = floats(mean, channels), floats(variance, channels)
        self.rows, self.channels, self.momentum = rows, channels, momentum
        self.accumulated = accumulated

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int c, channels = self.channels, rows = run.samples * self.rows
        cdef float mean, variance
        # One value a channel, as in a last batch of one, says nothing of the variance.
        if rows == 1:
            return
        for c in range(channels):
            mean, variance = self.state[2 * channels + c], self.state[3 * channels + c]
            if self.accumulated:
                mean, variance = mean / run.samples, variance / run.samples
            else:
                variance *= rows / (rows - 1.0)
            self.mean[c] += self.momentum * (mean - self.mean[c])
            self.variance[c] += self.momentum * (variance - self.variance[c])


@cython.final
cdef class SumChannels(Step):
    """y[c] = the sum of x[c - before] to x[c + after], within each row. y may be x."""

    cdef const float* x
    cdef float* y
    cdef Int rows, channels, before, after

    def __init__(self, x, y, rows, channels, before, after):
        self.x, self.y = floats(x, rows * channels), floats(y, rows * channels)
        self.rows, self.channels, self.before, self.after = rows, channels, before, after
        self.scratch.each = 2 * (before + channels + after + 32) * sizeof(float)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int rows = run.samples * self.rows
        cdef int threads = team(run, 4.0 * rows * self.channels)
        cdef int part, parts = with_scratch(run, threads, self.scratch)
        cdef Work work
        divide(&work, rows, parts, 1, 32)
        for part in prange(parts, schedule="static", num_threads=threads):
            self.work_on(&work, part, <float*>own_scratch(run, self.scratch, part))

    cdef void work_on(self, Work* work, int part, float* padded) noexcept nogil:
        cdef Span rows
        while take(work, part, &rows):
            self.compute(rows, padded)

    cdef void compute(self, Span rows, float* padded) noexcept nogil:
        cdef Int each = self.scratch.each // (2 * sizeof(float))
        cdef Int row, c, tap, channels = self.channels, taps = self.before + self.after + 1
        cdef float* line
        cdef vec value
        memset(padded, 0, 2 * each * sizeof(float))
        # Each row is copied one turn ahead, since loads across stores just made would stall.
        for row in range(rows.start, rows.stop + 1):
            c, line = 0, padded + (row & 1) * each + self.before
            while row < rows.stop and c < channels:
                vstore_first(line + c, vload(self.x + row * channels + c), channels - c)
                c += LANES
            c, line = 0, padded + (~row & 1) * each
            while row > rows.start and c < channels:
                value = vzero()
                for tap in range(taps):
                    value = vadd(value, vload(line + c + tap))
                vstore_first(self.y + (row - 1) * channels + c, value, channels - c)
                c += LANES

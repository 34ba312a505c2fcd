"""A linear layer on one sample, summed in float32. It is bound by the reading of weights."""

cimport cython
from cython.parallel cimport prange

from timlcy._kernels.common cimport (
    Int, Span, Work, ceiling, clear_overflow, divide, real, reals, report_overflow, take, team,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.simd cimport (
    LANES, prefetch, vclamp, vec, vfence, vfma, vload, vload_next, vsplat, vstore_first,
    vstore_next, vzero,
)

cdef enum:
    STRIP = 1024  # The widest strip.
    ROWS = 4      # Rows of weights added in one pass.
    LINE = 16     # Weights added at a time: a cache line of float32.


@cython.final
cdef class MatrixVector(Step):
    """y = clamp(bias + x weights), with weights [strip][depth][width] and width a multiple of 16.

    Rows whose input is zero, as many are after a ReLU, are passed over. The scratch lists the rest.
    """

    cdef const real* x
    cdef const real* weights
    cdef const real* bias
    cdef real* y
    cdef Int depth, outputs, width
    cdef float low, high

    def __init__(self, x, y, weights, bias, depth, outputs, width, clamp):
        self.x, self.y = reals(x, depth), reals(y, outputs)
        self.weights = reals(weights, ceiling(outputs, width) * depth * width)
        self.bias = reals(bias, outputs)
        self.scratch.shared = (depth + 2 * ROWS) * sizeof(int)
        self.depth, self.outputs, self.width = depth, outputs, width
        self.low, self.high = clamp

    cdef void run(self, const Run* run) noexcept nogil:
        cdef int* used = <int*>run.scratch
        cdef Int k, count = 0
        for k in range(self.depth):
            used[count] = k
            count += self.x[k] != 0
        # The rest of the last pass, and the rows fetched ahead of it.
        for k in range(2 * ROWS):
            used[count + k] = 0
        cdef int part, parts = team(run, <double>count * self.outputs)
        cdef Work work
        divide(&work, self.outputs, parts, LINE, STRIP // 2)
        for part in prange(parts, schedule="static", num_threads=parts):
            self.work_on(run, &work, part, used, count)

    cdef void work_on(
        self, const Run* run, Work* work, int part, const int* used, Int count
    ) noexcept nogil:
        cdef Span outputs
        clear_overflow()
        while take(work, part, &outputs):
            self.compute(outputs, used, count)
        report_overflow(run)

    cdef void compute(self, Span outputs, const int* used, Int count) noexcept nogil:
        cdef float sums[STRIP]
        cdef Int strip, offset, length, i, first = outputs.start
        cdef const real* weights
        cdef vec low = vsplat(self.low), high = vsplat(self.high)
        while first < outputs.stop:
            strip = first // self.width
            offset = first - strip * self.width
            length = min(self.width - offset, outputs.stop - first)
            weights = self.weights + strip * self.depth * self.width + offset
            for i in range((length + LINE - 1) // LINE * LINE):
                sums[i] = self.bias[first + i] if self.bias and i < length else 0
            i = 0
            while i < count:
                add_rows(sums, length, weights, self.width, self.x, used + i, count - i)
                i += ROWS
            i = 0
            while i < length:
                vstore_first(self.y + first + i, vclamp(vload(sums + i), low, high), length - i)
                i += LANES
            first += length


cdef inline void add_rows(
    float* sums, Int length, const real* weights, Int width,
    const real* x, const int* used, Int count,
) noexcept nogil:
    cdef const real* rows[ROWS]
    cdef Int ahead[ROWS]
    cdef vec factors[ROWS]
    cdef vec totals[4]
    cdef const float* reading = sums
    cdef Int r, v, _line
    for r in range(ROWS):
        rows[r] = weights + used[r] * width
        ahead[r] = (used[r + ROWS] - used[r]) * width
        factors[r] = vsplat(x[used[r]]) if r < count else vzero()
    vfence()
    for _line in range((length + LINE - 1) // LINE):
        for v in range(LINE // LANES):
            totals[v] = vload_next(&reading, LANES)
        for r in range(ROWS):
            prefetch(rows[r] + ahead[r])
            for v in range(LINE // LANES):
                totals[v] = vfma(factors[r], vload_next(&rows[r], LANES), totals[v])
        for v in range(LINE // LANES):
            vstore_next(&sums, LANES, totals[v])
    vfence()

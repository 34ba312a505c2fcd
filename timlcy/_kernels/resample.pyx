"""A sparse matrix applied along one axis: resizing, mean pooling, padding and their gradients."""

cimport cython
from cython.parallel cimport prange
from libc.stdint cimport int32_t

from timlcy._kernels.common cimport (
    Int, Span, Work, clear_overflow, divide, floats, integers, real, reals, report_overflow, take,
    team,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.simd cimport LANES, vec, vfma, vload, vsplat, vstore_first, vzero


cdef inline void weigh(
    int vectors, const real* x, Int inner, const int32_t* sources, const float* weights,
    Int count, real* y, Int lanes,
) noexcept nogil:
    cdef vec sums[4]
    cdef vec weight
    cdef Int t, v
    for v in range(vectors):
        sums[v] = vzero()
    for t in range(count):
        weight = vsplat(weights[t])
        for v in range(vectors):
            sums[v] = vfma(weight, vload(x + sources[t] * inner + v * LANES), sums[v])
    for v in range(vectors):
        vstore_first(y + v * LANES, sums[v], lanes)


@cython.final
cdef class Resample(Step):
    """From dense (outer, old, inner) to (outer, new, inner).

    Output i is the sum of weights[t] * x[sources[t]], for t from starts[i] up to starts[i + 1].
    """

    cdef const real* x
    cdef real* y
    cdef const int32_t* starts
    cdef const int32_t* sources
    cdef const float* weights
    cdef Int outer, old, new, inner

    def __init__(self, x, y, starts, sources, weights, shape):
        self.outer, self.old, self.new, self.inner = shape
        self.x = reals(x, self.outer * self.old * self.inner)
        self.y = reals(y, self.outer * self.new * self.inner)
        self.starts, self.sources = integers(starts, self.new + 1), integers(sources, sources.size)
        self.weights = floats(weights, sources.size)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int lines = run.samples * self.outer * self.new
        cdef int part, parts = team(run, 4.0 * lines * (self.inner + LANES))
        cdef Work work
        divide(&work, lines, parts, 1, 4)
        for part in prange(parts, schedule="static", num_threads=parts):
            self.work_on(run, &work, part)

    cdef void work_on(self, const Run* run, Work* work, int part) noexcept nogil:
        cdef Span lines
        clear_overflow()
        while take(work, part, &lines):
            self.compute(lines)
        report_overflow(run)

    cdef void compute(self, Span lines) noexcept nogil:
        cdef Int inner = self.inner, outer = lines.start // self.new, line, c, count
        cdef Int output = lines.start - outer * self.new
        cdef const real* x = self.x + outer * self.old * inner
        cdef const int32_t* sources
        cdef const float* weights
        cdef real* y
        for line in range(lines.start, lines.stop):
            sources = self.sources + self.starts[output]
            weights = self.weights + self.starts[output]
            count = self.starts[output + 1] - self.starts[output]
            c, y = 0, self.y + line * inner
            while c + 4 * LANES <= inner:
                weigh(4, x + c, inner, sources, weights, count, y + c, LANES)
                c += 4 * LANES
            while c < inner:
                weigh(1, x + c, inner, sources, weights, count, y + c, inner - c)
                c += LANES
            output += 1
            if output == self.new:
                x, output = x + self.old * inner, 0

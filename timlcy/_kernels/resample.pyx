"""A sparse matrix applied along one axis: resizing, mean pooling, padding and their gradients."""

cimport cython
from cython.parallel cimport prange

from timlcy._kernels.common cimport Int, Span, address, share, team
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.simd cimport LANES, vec, vfma, vload, vsplat, vstore_first, vzero


cdef struct Tap:
    int index
    float weight


cdef inline void weigh(
    int vectors, const float* x, Int inner, const Tap* taps, Int count, float* y, Int lanes
) noexcept nogil:
    cdef vec sums[4]
    cdef vec weight
    cdef Int t, v
    for v in range(vectors):
        sums[v] = vzero()
    for t in range(count):
        weight = vsplat(taps[t].weight)
        for v in range(vectors):
            sums[v] = vfma(weight, vload(x + taps[t].index * inner + v * LANES), sums[v])
    for v in range(vectors):
        vstore_first(y + v * LANES, sums[v], lanes)


@cython.final
cdef class Resample(Step):
    """From dense (outer, old, inner) to (outer, new, inner).

    The table has new + 1 integers, which say where each output's taps start, and then the taps.
    """

    cdef const float* x
    cdef float* y
    cdef const int* starts
    cdef Int outer, old, new, inner

    def __init__(self, x, y, table, shape):
        self.x, self.y, self.starts = address(x), address(y), <const int*>address(table)
        self.outer, self.old, self.new, self.inner = shape

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int lines = run.samples * self.outer * self.new
        cdef int part, parts = team(run, 4.0 * lines * (self.inner + LANES))
        for part in prange(parts, schedule="static", num_threads=parts):
            self.compute(share(lines, part, parts, 1))

    cdef void compute(self, Span lines) noexcept nogil:
        cdef Int inner = self.inner, outer = lines.start // self.new, line, c, count
        cdef Int output = lines.start - outer * self.new
        cdef const float* x = self.x + outer * self.old * inner
        cdef const Tap* taps
        for line in range(lines.start, lines.stop):
            taps = <const Tap*>(self.starts + self.new + 1) + self.starts[output]
            count = self.starts[output + 1] - self.starts[output]
            c = 0
            while c + 4 * LANES <= inner:
                weigh(4, x + c, inner, taps, count, self.y + line * inner + c, LANES)
                c += 4 * LANES
            while c < inner:
                weigh(1, x + c, inner, taps, count, self.y + line * inner + c, inner - c)
                c += LANES
            output += 1
            if output == self.new:
                x, output = x + self.old * inner, 0

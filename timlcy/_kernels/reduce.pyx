"""Sums and extremes over the middle axis of a dense (outer, length, inner) tensor."""

cimport cython
from cython.parallel cimport prange
from libc.math cimport INFINITY

from timlcy._kernels.common cimport (
    Int, Span, Work, ceiling, clear_overflow, divide, real, reals, report_overflow, take, team,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.functions cimport ADD, MAXIMUM, combine, operation_code
from timlcy._kernels.simd cimport LANES, vadd, vec, vfirst, vlane, vload, vmul, vsplat, vstore_first

cdef enum:
    BLOCK = 64  # Sums are taken in three levels, which keeps long ones accurate.
    WIDTH = 4 * LANES


cdef inline vec neutral(int operation) noexcept nogil:
    return vsplat(0 if operation == ADD else -INFINITY if operation == MAXIMUM else INFINITY)


cdef inline void reduce_columns(
    int operation, int vectors, const real* x, Int length, Int stride, vec* totals
) noexcept nogil:
    cdef vec inner[4]
    cdef vec middle[4]
    cdef Int v, i, stop, first = 0
    for v in range(vectors):
        totals[v] = neutral(operation)
    while first < length:
        stop = min(first + BLOCK * BLOCK, length)
        for v in range(vectors):
            middle[v] = neutral(operation)
        while first < stop:
            for v in range(vectors):
                inner[v] = neutral(operation)
            for i in range(first, min(first + BLOCK, stop)):
                for v in range(vectors):
                    inner[v] = combine(operation, inner[v], vload(x + i * stride + v * LANES))
            for v in range(vectors):
                middle[v] = combine(operation, middle[v], inner[v])
            first += BLOCK
        for v in range(vectors):
            totals[v] = combine(operation, totals[v], middle[v])


cdef inline vec reduce_line(int operation, const real* x, Int length) noexcept nogil:
    """The result is in every lane."""
    cdef Int lane, whole = length // LANES
    cdef vec total, answer = neutral(operation)
    reduce_columns(operation, 1, x, whole, LANES, &total)
    total = combine(operation, total, vfirst(vload(x + whole * LANES), length % LANES, answer))
    for lane in range(min(LANES, length)):
        answer = combine(operation, answer, vsplat(vlane(total, lane)))
    return answer


@cython.final
cdef class Reduce(Step):
    """y = scale * the sum, maximum or minimum. `over` says what the run's samples are:
    "outer" for each on its own, "length" to be summed too, or "none". The last two add to y."""

    cdef const real* x
    cdef real* y
    cdef Int outer, length, inner
    cdef int operation
    cdef float scale
    cdef bint each, across

    def __init__(self, x, y, shape, operation, scale, over):
        self.operation, self.scale = operation_code(operation), scale
        self.outer, self.length, self.inner = shape
        self.x = reals(x, self.outer * self.length * self.inner)
        self.y = reals(y, self.outer * self.inner)
        self.each, self.across = over == "outer", over == "length"

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int outer = self.outer * (run.samples if self.each else 1)
        cdef Int length = self.length * (run.samples if self.across else 1)
        cdef Int jobs = outer * ceiling(self.inner, WIDTH)
        cdef int part, parts = team(run, 2.0 * outer * length * self.inner)
        cdef Work work
        divide(&work, jobs, parts, 1, 1)
        for part in prange(parts, schedule="static", num_threads=parts):
            self.work_on(run, &work, part, length)

    cdef void work_on(self, const Run* run, Work* work, int part, Int length) noexcept nogil:
        cdef Span jobs
        clear_overflow()
        while take(work, part, &jobs):
            if self.operation == ADD:
                self.compute(ADD, jobs, length)
            else:
                self.compute(self.operation, jobs, length)
        report_overflow(run)

    cdef inline void compute(self, int operation, Span jobs, Int length) noexcept nogil:
        cdef Int inner = self.inner, blocks = ceiling(inner, WIDTH), _job, v, count
        cdef Int outer = jobs.start // blocks, first = (jobs.start - outer * blocks) * WIDTH
        cdef const real* x
        cdef real* y
        cdef vec totals[4]
        cdef vec value
        for _job in range(jobs.start, jobs.stop):
            x, y = self.x + outer * length * inner + first, self.y + outer * inner + first
            count = min(WIDTH, inner - first)
            if inner == 1:
                totals[0] = reduce_line(operation, x, length)
            elif count == WIDTH:
                reduce_columns(operation, 4, x, length, inner, totals)
            else:
                for v in range(ceiling(count, LANES)):
                    reduce_columns(operation, 1, x + v * LANES, length, inner, totals + v)
            for v in range(ceiling(count, LANES)):
                value = vmul(totals[v], vsplat(self.scale))
                if not self.each:
                    value = vadd(value, vload(y + v * LANES))
                vstore_first(y + v * LANES, value, count - v * LANES)
            first += WIDTH
            if first >= inner:
                outer, first = outer + 1, 0

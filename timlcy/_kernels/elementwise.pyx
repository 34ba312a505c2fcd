"""Kernels that compute each value from the values at the same place. y may be an input."""

cimport cython
from cython.parallel cimport prange
from libc.string cimport memcpy

from timlcy._kernels.common cimport (
    Int, Span, Work, clear_overflow, divide, real, real_type, report_overflow, take, team,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.functions cimport (
    ADD, AFFINE, CLIP, HARD_SWISH, LEAKY_RELU, MULTIPLY, PRELU, SIGMOID, SILU, Constants, combine,
    function_code, gradient_of, operation_code, value_of,
)
from timlcy._kernels.loop cimport Cursor, Loop, as_loop, begin, next_line, read, write
from timlcy._kernels.simd cimport LANES, vclamp, vec, vload, vsplat, vstore

REALS = (real_type(),) * 3

cdef enum:
    UNARY, GRADIENT, BINARY


cdef inline vec result(int kind, int code, vec a, vec b, const Constants* k) noexcept nogil:
    if kind == UNARY:
        return value_of(code, a, k)
    if kind == GRADIENT:
        return gradient_of(code, a, b, k)
    return vclamp(combine(code, a, b), vsplat(k.a), vsplat(k.b))


cdef inline Int whole_vectors(
    int kind, int code, const Cursor* cursor, const Constants* k
) noexcept nogil:
    cdef real* y = <real*>cursor.at[0]
    cdef const real* a = <real*>cursor.at[1]
    cdef const real* b = <real*>cursor.at[2]
    cdef Int i = 0, count = cursor.count
    while i + LANES <= count:
        vstore(y + i, result(kind, code, vload(a + i), vload(b + i), k))
        i += LANES
    return i


cdef inline Int whole_fours(int code, const Cursor* cursor, const Constants* k) noexcept nogil:
    """For functions so long that one vector at a time would leave the multipliers waiting."""
    cdef real* y = <real*>cursor.at[0]
    cdef const real* x = <real*>cursor.at[1]
    cdef Int v, i = 0, count = cursor.count
    cdef vec values[4]
    while i + 4 * LANES <= count:
        for v in range(4):
            values[v] = value_of(code, vload(x + i + v * LANES), k)
        for v in range(4):
            vstore(y + i + v * LANES, values[v])
        i += 4 * LANES
    return i


cdef inline void compute_line(
    int kind, int code, const Loop* loop, const Cursor* cursor, Constants k
) noexcept nogil:
    cdef Int y = loop.steps[0], a = loop.steps[1]
    cdef Int b = loop.steps[2], i = 0, count = cursor.count
    cdef vec first
    # The commonest functions get loops of their own.
    if y == 1 and a == 1 and b == 1:
        if kind == BINARY and code == ADD:
            i = whole_vectors(kind, ADD, cursor, &k)
        elif kind == BINARY and code == MULTIPLY:
            i = whole_vectors(kind, MULTIPLY, cursor, &k)
        elif kind == BINARY and code == PRELU:
            i = whole_vectors(kind, PRELU, cursor, &k)
        elif kind != BINARY and code == CLIP:
            i = whole_vectors(kind, CLIP, cursor, &k)
        elif kind == UNARY and code == AFFINE:
            i = whole_vectors(kind, AFFINE, cursor, &k)
        elif kind == UNARY and code == LEAKY_RELU:
            i = whole_vectors(kind, LEAKY_RELU, cursor, &k)
        elif kind == UNARY and code == HARD_SWISH:
            i = whole_vectors(kind, HARD_SWISH, cursor, &k)
        elif kind == UNARY and code == SILU:
            i = whole_fours(SILU, cursor, &k)
        elif kind == UNARY and code == SIGMOID:
            i = whole_fours(SIGMOID, cursor, &k)
        else:
            i = whole_vectors(kind, code, cursor, &k)
    while i < count:
        first = read(<real*>cursor.at[1], a, i, count)
        first = result(
            kind, code, first,
            first if kind == UNARY else read(<real*>cursor.at[2], b, i, count), &k,
        )
        write(<real*>cursor.at[0], y, i, count, first)
        i += LANES


cdef class Elementwise(Step):
    cdef Loop loop
    cdef Constants constants
    cdef int code

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int values = run.samples * self.loop.sample_size
        cdef int part, parts = team(run, 2.0 * values)
        cdef Work work
        divide(&work, values, parts, 16, 4096)
        for part in prange(parts, schedule="static", num_threads=parts):
            self.walk(run, &work, part)

    cdef void walk(self, const Run* run, Work* work, int part) noexcept nogil:
        cdef Cursor cursor
        cdef Span values
        clear_overflow()
        while take(work, part, &values):
            begin(&self.loop, &cursor, values)
            while cursor.count:
                self.line(&cursor)
                next_line(&self.loop, &cursor)
        report_overflow(run)

    cdef void line(self, const Cursor* cursor) noexcept nogil:
        pass


@cython.final
cdef class Unary(Elementwise):
    def __init__(self, y, x, function, constants):
        self.loop, self.code = as_loop((y, x), REALS), function_code(function)
        self.constants.a, self.constants.b, self.constants.c = constants

    cdef void line(self, const Cursor* cursor) noexcept nogil:
        compute_line(UNARY, self.code, &self.loop, cursor, self.constants)


@cython.final
cdef class UnaryGradient(Elementwise):
    def __init__(self, y, at, dy, function, constants):
        self.loop, self.code = as_loop((y, at, dy), REALS), function_code(function)
        self.constants.a, self.constants.b, self.constants.c = constants

    cdef void line(self, const Cursor* cursor) noexcept nogil:
        compute_line(GRADIENT, self.code, &self.loop, cursor, self.constants)


@cython.final
cdef class Binary(Elementwise):
    def __init__(self, y, a, b, operation, clamp):
        self.loop, self.code = as_loop((y, a, b), REALS), operation_code(operation)
        self.constants.a, self.constants.b = clamp

    cdef void line(self, const Cursor* cursor) noexcept nogil:
        compute_line(BINARY, self.code, &self.loop, cursor, self.constants)


@cython.final
cdef class Copy(Elementwise):
    """y = x. Unlike the other kernels here, its operands must not overlap."""

    def __init__(self, y, x):
        self.loop = as_loop((y, x), REALS)

    cdef void line(self, const Cursor* cursor) noexcept nogil:
        cdef Int down = self.loop.steps[0], i, count = cursor.count
        cdef Int along = self.loop.steps[1]
        cdef real* y = <real*>cursor.at[0]
        cdef const real* x = <real*>cursor.at[1]
        if down == 1 and along == 1:
            memcpy(y, x, count * sizeof(real))
            return
        if down == 1 and along == 0:
            while count >= LANES:
                vstore(y, vsplat(x[0]))
                y, count = y + LANES, count - LANES
        for _ in range(count >> 2):
            y[0], y[down], y[2 * down], y[3 * down] = x[0], x[along], x[2 * along], x[3 * along]
            y, x = y + 4 * down, x + 4 * along
        for i in range(count & 3):
            y[i * down] = x[i * along]


@cython.final
cdef class Narrow(Elementwise):
    """Copies float32 to `real`."""

    def __init__(self, y, x):
        self.loop = as_loop((y, x), (real_type(), "float32"))

    cdef void line(self, const Cursor* cursor) noexcept nogil:
        cdef Int down = self.loop.steps[0], along = self.loop.steps[1], count = cursor.count, lane
        cdef real* y = <real*>cursor.at[0]
        cdef const float* x = <float*>cursor.at[1]
        cdef real[LANES] lanes
        while along == 1 and down == 1 and count >= LANES:
            vstore(y, vload(x))
            y, x, count = y + LANES, x + LANES, count - LANES
        # This is how the planes of an image become its pixels.
        while along == 1 and count >= LANES:
            vstore(lanes, vload(x))
            for lane in range(LANES):
                y[lane * down] = lanes[lane]
            y, x, count = y + LANES * down, x + LANES, count - LANES
        for lane in range(count):
            y[lane * down] = x[lane * along]


@cython.final
cdef class Widen(Elementwise):
    """Copies `real` to float32."""

    def __init__(self, y, x):
        self.loop = as_loop((y, x), ("float32", real_type()))

    cdef void line(self, const Cursor* cursor) noexcept nogil:
        cdef Int down = self.loop.steps[0], along = self.loop.steps[1], count = cursor.count, i
        cdef float* y = <float*>cursor.at[0]
        cdef const real* x = <real*>cursor.at[1]
        while along == 1 and down == 1 and count >= LANES:
            vstore(y, vload(x))
            y, x, count = y + LANES, x + LANES, count - LANES
        for i in range(count):
            y[i * down] = x[i * along]

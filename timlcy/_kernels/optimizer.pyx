"""Updates, in place on parameters as they are packed. Sizes are whole cache lines of floats."""

cimport cython
from cython.parallel cimport prange
from libc.math cimport pow, sqrt
from libc.string cimport memset

from timlcy._kernels.common cimport Int, Span, Work, ceiling, divide, floats, share, take, team
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.simd cimport (
    LANES, vadd, vec, vfence, vfma, vload, vload_next, vmul, vreciprocal, vrough_sqrt, vsplat,
    vstore, vstore_next, vsum, vzero,
)

cdef enum:
    LINE = 16
    SPLITS = 16
    PIECE = 16384


@cython.final
cdef class Clear(Step):
    cdef float* y
    cdef Int size

    def __init__(self, y, size):
        self.y, self.size = floats(y, size), size

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int piece, pieces = ceiling(self.size, PIECE)
        cdef int threads = team(run, self.size)
        for piece in prange(pieces, schedule="dynamic", num_threads=threads):
            memset(self.y + piece * PIECE, 0, min(<Int>PIECE, self.size - piece * PIECE) * 4)


@cython.final
cdef class Norm(Step):
    """y[0] = the Euclidean norm of x."""

    cdef const float* x
    cdef float* y
    cdef Int size

    def __init__(self, x, y, size):
        self.x, self.y, self.size = floats(x, size), floats(y, 1), size

    cdef void run(self, const Run* run) noexcept nogil:
        cdef double sums[SPLITS]
        cdef double total = 0
        cdef int split, threads = team(run, self.size)
        for split in prange(SPLITS, schedule="dynamic", num_threads=threads):
            sums[split] = sum_of_squares(self.x, share(self.size, split, SPLITS, LINE))
        for split in range(SPLITS):
            total += sums[split]
        self.y[0] = sqrt(total)


cdef double sum_of_squares(const float* x, Span span) noexcept nogil:
    cdef double total = 0
    cdef Int stop, v, i = span.start
    cdef vec partial[4]
    cdef vec value
    x += i
    vfence()
    while i < span.stop:
        stop = min(i + 32 * LINE, span.stop)
        for v in range(LINE // LANES):
            partial[v] = vzero()
        while i < stop:
            for v in range(LINE // LANES):
                value = vload_next(&x, LANES)
                partial[v] = vfma(value, value, partial[v])
            i += LINE
        for v in range(1, LINE // LANES):
            partial[0] = vadd(partial[0], partial[v])
        total += vsum(partial[0])
    return total


cdef class Update(Step):
    cdef float* weights
    cdef const float* gradient
    cdef Int size
    cdef double decay

    cdef void run(self, const Run* run) noexcept nogil:
        cdef int part, parts = team(run, 2.0 * self.size)
        cdef Work work
        divide(&work, self.size, parts, LINE, PIECE)
        for part in prange(parts, schedule="static", num_threads=parts):
            self.work_on(run, &work, part)

    cdef void work_on(self, const Run* run, Work* work, int part) noexcept nogil:
        cdef Span span
        while take(work, part, &span):
            self.update(run, span)

    cdef void update(self, const Run* run, Span span) noexcept nogil:
        pass


cdef inline vec decayed(vec gradient, vec scale, vec weight, vec decay) noexcept nogil:
    return vfma(weight, decay, vmul(gradient, scale))


@cython.final
cdef class SGD(Update):
    """With `rate_first` the rate applies before the momentum, as in Caffe; else after."""

    cdef float* velocity
    cdef double momentum, rate_factor
    cdef bint rate_first

    def __init__(self, weights, gradient, velocity, size, momentum, decay, rate_factor, rate_first):
        self.weights, self.gradient = floats(weights, size), floats(gradient, size)
        self.velocity, self.size, self.momentum = floats(velocity, size), size, momentum
        self.decay, self.rate_factor, self.rate_first = decay, rate_factor, rate_first

    cdef void update(self, const Run* run, Span span) noexcept nogil:
        cdef double rate = run.rate * self.rate_factor, early = rate if self.rate_first else 1
        cdef vec scale = vsplat(early * run.gradient_scale), decay = vsplat(early * self.decay)
        cdef vec late = vsplat(-1 if self.rate_first else -rate), momentum = vsplat(self.momentum)
        cdef vec weight[4]
        cdef vec change[4]
        cdef float* weights = self.weights + span.start
        cdef float* velocity = self.velocity + span.start if self.velocity else NULL
        cdef const float* gradient = self.gradient + span.start
        cdef const float* old_weights = weights
        cdef const float* old_velocity = velocity
        cdef Int v
        vfence()
        for _ in range((span.stop - span.start) // LINE):
            for v in range(LINE // LANES):
                weight[v] = vload_next(&old_weights, LANES)
                change[v] = decayed(vload_next(&gradient, LANES), scale, weight[v], decay)
            if velocity:
                for v in range(LINE // LANES):
                    change[v] = vfma(momentum, vload_next(&old_velocity, LANES), change[v])
                for v in range(LINE // LANES):
                    vstore_next(&velocity, LANES, change[v])
            for v in range(LINE // LANES):
                vstore_next(&weights, LANES, vfma(late, change[v], weight[v]))
        vfence()


@cython.final
cdef class Adam(Update):
    cdef float* mean
    cdef float* square
    cdef double first, second, epsilon

    def __init__(self, weights, gradient, mean, square, size, betas, epsilon, decay):
        self.weights, self.gradient = floats(weights, size), floats(gradient, size)
        self.mean, self.square, self.size = floats(mean, size), floats(square, size), size
        self.first, self.second = betas
        self.epsilon, self.decay = epsilon, decay

    cdef void update(self, const Run* run, Span span) noexcept nogil:
        cdef vec rate = vsplat(-run.rate / (1 - pow(self.first, run.step + 1)))
        cdef vec unbias = vsplat(1 / sqrt(1 - pow(self.second, run.step + 1)))
        cdef vec scale = vsplat(run.gradient_scale), decay = vsplat(self.decay)
        cdef vec first = vsplat(self.first), first_rest = vsplat(1 - self.first)
        cdef vec second = vsplat(self.second), second_rest = vsplat(1 - self.second)
        cdef vec weight, g, mean, square, epsilon = vsplat(self.epsilon)
        cdef float* weights = self.weights
        cdef Int i = span.start
        while i < span.stop:
            weight = vload(weights + i)
            g = decayed(vload(self.gradient + i), scale, weight, decay)
            mean = vfma(first, vload(self.mean + i), vmul(first_rest, g))
            square = vfma(second, vload(self.square + i), vmul(second_rest, vmul(g, g)))
            vstore(self.mean + i, mean)
            vstore(self.square + i, square)
            square = vfma(vrough_sqrt(square), unbias, epsilon)
            vstore(weights + i, vfma(vmul(rate, mean), vreciprocal(square), weight))
            i += LANES

"""Updates, in place on parameters as they are packed. Sizes are whole cache lines of floats."""

cimport cython
from cython.parallel cimport prange
from libc.math cimport pow, sqrt
from libc.stdint cimport int32_t, uint16_t, uint32_t
from libc.string cimport memcpy, memset

from timlcy._kernels.common cimport (
    Int, Span, Work, address, ceiling, divide, floats, share, take, team,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.simd cimport (
    LANES, vabs, vadd, vec, vfence, vfma, vgreater, vload, vload_integers, vload_next, vmin, vmul,
    vreciprocal, vrough_sqrt, vselect, vsplat, vstore, vstore_integers, vstore_next, vsum, vzero,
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


cdef struct AdamRule:
    vec rate, unbias, scale, decay, first, first_rest, second, second_rest, epsilon


cdef inline void adam_step(
    const AdamRule* rule, float* weights, const float* gradient, vec* mean, vec* square
) noexcept nogil:
    """Updates one vector of weights, and its two moments."""
    cdef vec weight = vload(weights), g = decayed(vload(gradient), rule.scale, weight, rule.decay)
    mean[0] = vfma(rule.first, mean[0], vmul(rule.first_rest, g))
    square[0] = vfma(rule.second, square[0], vmul(rule.second_rest, vmul(g, g)))
    cdef vec divisor = vfma(vrough_sqrt(square[0]), rule.unbias, rule.epsilon)
    vstore(weights, vfma(vmul(rule.rate, mean[0]), vreciprocal(divisor), weight))


cdef class AdamUpdate(Update):
    cdef double first, second, epsilon

    def __init__(self, weights, gradient, size, betas, epsilon, decay):
        self.weights, self.gradient, self.size = floats(weights, size), floats(gradient, size), size
        self.first, self.second = betas
        self.epsilon, self.decay = epsilon, decay

    cdef AdamRule rule_for(self, const Run* run) noexcept nogil:
        cdef AdamRule rule
        rule.rate = vsplat(-run.rate / (1 - pow(self.first, run.step + 1)))
        rule.unbias = vsplat(1 / sqrt(1 - pow(self.second, run.step + 1)))
        rule.scale, rule.decay = vsplat(run.gradient_scale), vsplat(self.decay)
        rule.first, rule.first_rest = vsplat(self.first), vsplat(1 - self.first)
        rule.second, rule.second_rest = vsplat(self.second), vsplat(1 - self.second)
        rule.epsilon = vsplat(self.epsilon)
        return rule


@cython.final
cdef class Adam(AdamUpdate):
    cdef float* mean
    cdef float* square

    def __init__(self, mean, square, **settings):
        AdamUpdate.__init__(self, **settings)
        self.mean, self.square = floats(mean, self.size), floats(square, self.size)

    cdef void update(self, const Run* run, Span span) noexcept nogil:
        cdef AdamRule rule = self.rule_for(run)
        cdef vec mean, square
        cdef Int i = span.start
        while i < span.stop:
            mean, square = vload(self.mean + i), vload(self.square + i)
            adam_step(&rule, self.weights + i, self.gradient + i, &mean, &square)
            vstore(self.mean + i, mean)
            vstore(self.square + i, square)
            i += LANES


# The packed moments, as timlcy/_primitives/moments.py describes them.
cdef enum:
    LEAST_SQUARE = 584
    LARGEST_RATIO = 8
    CHUNK = 256  # Weights whose moments are unpacked at a time.


cdef inline uint32_t scrambled(uint32_t x) noexcept nogil:
    x = (x ^ x >> 16) * 0x45D9F3BU
    x = (x ^ x >> 16) * 0x45D9F3BU
    return x ^ x >> 16


@cython.final
cdef class PackedAdam(AdamUpdate):
    """Adam, with both moments in 16 bits.

    A step changes them by less than a code resolves, so they are rounded up or down at random,
    which is right on average. The choice is a hash of the step and the index, so runs repeat.
    """

    cdef uint16_t* moments

    def __init__(self, moments, **settings):
        AdamUpdate.__init__(self, **settings)
        self.moments = <uint16_t*>address(moments, "int16", self.size)

    cdef void update(self, const Run* run, Span span) noexcept nogil:
        cdef AdamRule rule = self.rule_for(run)
        cdef uint32_t key = scrambled(<uint32_t>run.step + 1)
        while span.start < span.stop:
            self.update_chunk(&rule, span.start, min(<Int>CHUNK, span.stop - span.start), key)
            span.start += CHUNK

    cdef void update_chunk(
        self, const AdamRule* rule, Int first, Int count, uint32_t key
    ) noexcept nogil:
        """The loops on integers are plain ones, which the compiler turns into vectors itself."""
        cdef uint16_t* codes = self.moments + first
        cdef uint32_t[CHUNK] noise
        cdef int32_t[CHUNK] bits, roots
        cdef float[CHUNK] squares, means
        cdef vec mean, square, root
        cdef int32_t code
        cdef Int i, v
        for i in range(count):
            bits[i] = (codes[i] >> 7) + LEAST_SQUARE << 20
            roots[i] = (codes[i] + 64 & 127) - 64
            noise[i] = scrambled(key + <uint32_t>(first + i))
        memcpy(squares, bits, count * sizeof(float))
        for v in range(count // LANES):
            i = v * LANES
            square, root = vload(squares + i), vload_integers(roots + i)
            mean = vmul(vmul(root, vabs(root)), vsplat(LARGEST_RATIO / (63.0 * 63)))
            mean = vmul(mean, vrough_sqrt(square))
            adam_step(rule, self.weights + first + i, self.gradient + first + i, &mean, &square)
            vstore(means + i, mean)
            vstore(squares + i, square)
        memcpy(bits, squares, count * sizeof(float))
        for i in range(count):
            code = (<uint32_t>bits[i] + (noise[i] >> 12) >> 20) - LEAST_SQUARE
            bits[i] = min(max(code, 0), 511) + LEAST_SQUARE << 20
        memcpy(squares, bits, count * sizeof(float))
        for v in range(count // LANES):
            i = v * LANES
            mean, square = vload(means + i), vload(squares + i)
            root = vmul(vabs(mean), vreciprocal(vrough_sqrt(square)))
            root = vrough_sqrt(vmin(vmul(root, vsplat(1.0 / LARGEST_RATIO)), vsplat(1)))
            # In 4096ths of a code, to which the noise is then added.
            root = vmul(root, vselect(vgreater(mean, vzero()), vsplat(258048), vsplat(-258048)))
            vstore_integers(roots + i, root, LANES)
        for i in range(count):
            code = min(max(roots[i] + <int32_t>(noise[i] & 4095) >> 12, -63), 63)
            codes[i] = (bits[i] >> 20) - LEAST_SQUARE << 7 | code & 127

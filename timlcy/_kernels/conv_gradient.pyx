"""A convolution's weight gradient, and the weights that turn it into its own data gradient."""

cimport cython
from cython.parallel cimport prange
from libc.string cimport memset

from timlcy._kernels.common cimport (
    Int, Map, Place, Span, Window, Work, as_map, as_window, ceiling, divide, evenly_spaced, move_on,
    own_scratch, pixel_at, place_of, real, reals, share, take, team, with_scratch,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.patches cimport copy_lines, gather_patches
from timlcy._kernels.simd cimport PANEL, Product, multiply_transposed


@cython.final
cdef class WeightGradient(Step):
    """gradient[split] = the sum, over that split of the pixels, of patches(x) transposed times dy.

    It is packed as the weights are. With one split it is added to; with more, each is overwritten.
    A job is one split of `block_depth` rows and `block_panels` panels of one group. A
    `block_stride` of 0 says that x is the matrix of patches already.
    """

    cdef Map x, dy
    cdef Window window
    cdef real* gradient
    cdef Int groups, depth, panels, splits
    cdef Int block_rows, block_depth, block_stride, block_panels

    def __init__(
        self, x, dy, gradient, window, groups, splits,
        block_rows, block_depth, block_stride, block_panels,
    ):
        self.x, self.dy = as_map(x), as_map(dy)
        self.window, self.groups, self.splits = as_window(window), groups, splits
        self.block_rows, self.block_depth = block_rows, block_depth
        self.block_stride, self.block_panels = block_stride, block_panels
        self.x.channels //= self.groups
        self.dy.channels //= self.groups
        self.depth = self.window.rows * self.window.columns * self.x.channels
        self.panels = ceiling(self.dy.channels, PANEL)
        self.gradient = reals(gradient, splits * groups * self.panels * self.depth * PANEL)
        self.scratch.each = block_rows * (block_stride + PANEL) * sizeof(real)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int pixels = run.samples * self.dy.images * self.dy.rows * self.dy.columns
        cdef Int size = self.groups * self.panels * PANEL * self.depth
        cdef int threads = team(run, <double>pixels * size / 4)
        cdef int part, parts = with_scratch(run, threads, self.scratch)
        cdef Int deep = ceiling(self.depth, self.block_depth)
        cdef Int wide = ceiling(self.panels, self.block_panels)
        cdef Work work
        divide(&work, self.splits * self.groups * deep * wide, parts, 1, 1)
        for part in prange(parts, schedule="static", num_threads=threads):
            self.work_on(run, &work, part, pixels, deep, wide)

    cdef void work_on(
        self, const Run* run, Work* work, int part, Int pixels, Int deep, Int wide
    ) noexcept nogil:
        cdef real* block = <real*>own_scratch(run, self.scratch, part)
        cdef Span jobs
        while take(work, part, &jobs):
            self.compute(jobs, pixels, deep, wide, block)

    cdef void compute(self, Span jobs, Int pixels, Int deep, Int wide, real* block) noexcept nogil:
        cdef Int job, start, group, split, size = self.groups * self.panels * PANEL * self.depth
        cdef Place place
        for job in range(jobs.start, jobs.stop):
            place = place_of(job, deep, wide)
            split, group = place.image // self.groups, place.image % self.groups
            start = place.row * self.block_depth
            self.accumulate(
                self.gradient + split * size + group * self.panels * self.depth * PANEL,
                share(pixels, split, self.splits, 1),
                group,
                Span(start, min(start + self.block_depth, self.depth)),
                share(self.panels, place.column, wide, 1),
                block,
            )

    cdef void accumulate(
        self, real* gradient, Span pixels, Int group, Span depth, Span panels, real* block
    ) noexcept nogil:
        cdef real* packed = block + self.block_rows * self.block_stride
        cdef Int panel, first = pixels.start, channel = group * self.dy.channels
        cdef Place place
        cdef Map x = self.x
        cdef Product p
        x.data += group * x.channels
        gradient += depth.start * PANEL
        p.a, p.a_stride, p.b = block, self.block_stride, packed
        p.b_stride, p.ahead, p.last_ahead, p.schedule = 0, 0, 0, 0
        p.bias, p.clamp, p.c_stride, p.start_stride = NULL, NULL, PANEL, PANEL
        p.rows = depth.stop - depth.start
        if self.splits > 1:
            for panel in range(panels.start, panels.stop):
                memset(gradient + panel * self.depth * PANEL, 0, p.rows * PANEL * sizeof(real))
        while first < pixels.stop:
            p.depth = min(self.block_rows, pixels.stop - first)
            place = place_of(first, self.dy.rows, self.dy.columns)
            if self.block_stride:
                gather_patches(block, p.a_stride, &x, &self.window, &self.dy, place, p.depth, depth)
            else:
                p.a, p.a_stride = x.data + first * x.pixel + depth.start, x.pixel
            for panel in range(panels.start, panels.stop):
                p.columns = min(PANEL, self.dy.channels - panel * PANEL)
                self.pack(packed, place, p.depth, channel + panel * PANEL, p.columns)
                p.start = p.c = gradient + panel * self.depth * PANEL
                multiply_transposed(&p)
            first += p.depth

    cdef void pack(self, real* out, Place place, Int count, Int first, Int width) noexcept nogil:
        cdef Int lines
        cdef bint even = evenly_spaced(&self.dy, 2)
        while count:
            lines = count if even else min(count, self.dy.columns - place.column)
            copy_lines(
                out, PANEL, pixel_at(&self.dy, place.image, place.row, place.column) + first,
                self.dy.pixel, lines, width,
            )
            out += lines * PANEL
            count -= lines
            move_on(&place, lines, self.dy.rows, self.dy.columns)


@cython.final
cdef class ReverseWeights(Step):
    """Packs some taps of packed weights again, with inputs and outputs exchanged.

    `shape` is (groups, outputs, inputs, taps) of the source. Tap (r, c) of the result, which has
    `size` taps, is tap `first + r * steps[0] + c * steps[1]` of the source.
    """

    cdef const real* weights
    cdef real* result
    cdef Int groups, outputs, inputs, taps, rows, columns, first, row_step, column_step

    def __init__(self, weights, result, shape, size, first, steps):
        self.groups, self.outputs, self.inputs, self.taps = shape
        self.rows, self.columns = size
        self.first, (self.row_step, self.column_step) = first, steps
        source = ceiling(self.outputs, PANEL) * self.taps * self.inputs
        target = ceiling(self.inputs, PANEL) * self.rows * self.columns * self.outputs
        self.weights = reals(weights, self.groups * source * PANEL)
        self.result = reals(result, self.groups * target * PANEL)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int job, jobs = self.groups * ceiling(self.inputs, PANEL) * self.rows * self.columns
        cdef int threads = team(run, 4.0 * jobs * self.outputs * PANEL)
        for job in prange(jobs, schedule="dynamic", chunksize=4, num_threads=threads):
            self.reverse(job)

    cdef void reverse(self, Int job) noexcept nogil:
        cdef Place place = place_of(job, self.rows, self.columns)
        cdef Int panels = ceiling(self.inputs, PANEL), size = self.taps * self.inputs * PANEL
        cdef Int group = place.image // panels, first = (place.image - group * panels) * PANEL
        cdef Int tap = self.first + place.row * self.row_step + place.column * self.column_step
        cdef Int output, lane, lanes = min(PANEL, self.inputs - first)
        cdef real* target = self.result + job * self.outputs * PANEL
        cdef const real* source = self.weights + group * ceiling(self.outputs, PANEL) * size
        cdef const real* column
        source += (tap * self.inputs + first) * PANEL
        for output in range(self.outputs):
            column = source + output // PANEL * size + output % PANEL
            if lanes == PANEL:
                for lane in range(PANEL):
                    target[lane] = column[lane * PANEL]
            else:
                for lane in range(PANEL):
                    target[lane] = column[lane * PANEL] if lane < lanes else 0
            target += PANEL

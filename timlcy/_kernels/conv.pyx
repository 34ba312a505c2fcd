"""Convolution as a blocked product with packed weights."""

cimport cython
from cython.parallel cimport prange

from timlcy._kernels.common cimport (
    Int, Map, Place, Span, Window, Work, as_map, as_window, ceiling, clear_overflow, divide,
    even_block, evenly_spaced, has_bounds, move_on, own_scratch, pixel_at, place_of, real, reals,
    report_overflow, take, team, with_scratch,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.patches cimport gather_patches
from timlcy._kernels.simd cimport PANEL, TILE_ROWS, Product, multiply

TILE = (TILE_ROWS, PANEL)


@cython.final
cdef class Convolve(Step):
    """y = clamp(residual + bias + x * weights), with weights [group][panel][tap][channel][PANEL].

    Each thread gathers `block_rows` rows of `block_stride` values at a time. A stride of 0 says
    that x is that matrix already, as it is for most 1x1 convolutions. y may be the residual.
    """

    cdef Map x, y, residual
    cdef Window window
    cdef const real* weights
    cdef const real* bias
    cdef real clamp[2]
    cdef Int groups, depth, panels, block_rows, block_depth, block_stride
    cdef int schedule

    def __init__(
        self, x, y, weights, bias, residual, window, groups, clamp,
        block_rows, block_depth, block_stride, schedule,
    ):
        self.x, self.y, self.residual = as_map(x), as_map(y), as_map(residual)
        self.bias = reals(bias, self.y.channels)
        self.window, self.groups = as_window(window), groups
        self.clamp[0], self.clamp[1] = clamp
        self.block_rows, self.block_depth, self.block_stride = block_rows, block_depth, block_stride
        self.schedule = schedule
        self.x.channels //= self.groups
        self.y.channels //= self.groups
        self.depth = self.window.rows * self.window.columns * self.x.channels
        self.panels = ceiling(self.y.channels, PANEL)
        self.weights = reals(weights, groups * self.panels * self.depth * PANEL)
        self.scratch.each = block_rows * block_stride * sizeof(real)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int images = run.samples * self.y.images
        cdef Int pixels = images * self.y.rows * self.y.columns, panels = self.groups * self.panels
        cdef int threads = team(run, <double>pixels * panels * PANEL * self.depth / 4)
        cdef int part, parts = with_scratch(run, threads, self.scratch)
        cdef bint even = evenly_spaced(&self.y, images) and (
            not self.residual.data or evenly_spaced(&self.residual, images)
        )
        # Threads split the larger operand, so that each reads only the smaller one whole. A piece
        # is long enough to pay for that reading, or for gathering the patches again.
        cdef bint by_panels = pixels <= panels * PANEL and panels >= 2 * parts
        cdef Work work
        if by_panels:
            divide(&work, panels, parts, 1, 16 if self.block_stride else 4)
        else:
            divide(&work, pixels, parts, TILE_ROWS, min(self.block_rows, 96))
        for part in prange(parts, schedule="static", num_threads=threads):
            self.work_on(run, &work, part, pixels, by_panels, even)

    cdef void work_on(
        self, const Run* run, Work* work, int part, Int pixels, bint by_panels, bint even
    ) noexcept nogil:
        cdef real* block = <real*>own_scratch(run, self.scratch, part)
        cdef Span piece
        clear_overflow()
        while take(work, part, &piece):
            if by_panels:
                self.compute(Span(0, pixels), piece, block, even)
            else:
                self.compute(piece, Span(0, self.groups * self.panels), block, even)
        report_overflow(run)

    cdef void compute(self, Span pixels, Span panels, real* block, bint even) noexcept nogil:
        cdef Int most = even_block(pixels.stop - pixels.start, self.block_rows, TILE_ROWS)
        cdef Int group = panels.start // self.panels, first, count
        cdef Span mine, depth
        cdef Place place
        cdef Map x = self.x
        cdef Product product
        while group * self.panels < panels.stop:
            mine.start = max(panels.start - group * self.panels, 0)
            mine.stop = min(panels.stop - group * self.panels, self.panels)
            x.data = self.x.data + group * x.channels
            first = pixels.start
            while first < pixels.stop:
                count = min(most, pixels.stop - first)
                place = place_of(first, self.y.rows, self.y.columns)
                depth = Span(0, 0)
                while depth.stop < self.depth:
                    depth = Span(depth.stop, min(depth.stop + self.block_depth, self.depth))
                    if self.block_stride:
                        product.a, product.a_stride = block, self.block_stride
                        gather_patches(
                            block, self.block_stride, &x, &self.window, &self.y, place, count, depth
                        )
                    else:
                        product.a = pixel_at(&x, place.image, place.row, place.column) + depth.start
                        product.a_stride = x.pixel
                    self.multiply_block(&product, place, count, group, mine, depth, even)
                first += count
            group += 1

    cdef void multiply_block(
        self, Product* p, Place place, Int count, Int group, Span panels, Span depth, bint even
    ) noexcept nogil:
        cdef Int size = self.depth * PANEL, column = panels.start * PANEL
        cdef Int channel = group * self.y.channels + column
        cdef const Map* before = &self.y if depth.start else &self.residual
        p.b = self.weights + (group * self.panels + panels.start) * size + depth.start * PANEL
        p.bias = self.bias + channel if self.bias and not depth.start else NULL
        p.columns = min(panels.stop * PANEL, self.y.channels) - column
        p.depth, p.schedule, p.start = depth.stop - depth.start, self.schedule, NULL
        p.clamp = self.clamp if depth.stop == self.depth and has_bounds(self.clamp) else NULL
        p.b_stride, p.c_stride, p.start_stride = size, self.y.pixel, before.pixel
        p.ahead, p.last_ahead = size, p.depth * PANEL - (panels.stop - 1 - panels.start) * size
        while count:
            p.rows = count if even else min(count, self.y.columns - place.column)
            p.c = pixel_at(&self.y, place.image, place.row, place.column) + channel
            if before.data:
                p.start = pixel_at(before, place.image, place.row, place.column) + channel
            multiply(p)
            count -= p.rows
            p.a += p.rows * p.a_stride
            move_on(&place, p.rows, self.y.rows, self.y.columns)

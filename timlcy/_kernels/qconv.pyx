"""int8 convolution as a product with packed weights."""

cimport cython
from cython.parallel cimport prange
from libc.stdint cimport int8_t, int32_t, uint32_t

from timlcy._kernels.common cimport (
    Int, Place, Span, Window, Work, as_window, ceiling, divide, even_block, floats, own_scratch,
    place_of, take, team, with_scratch,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.qcommon cimport (
    ByteMap, Channels, as_byte_map, as_channels, as_range, byte_at, has_shifts, int8s, is_unpaired,
    magnified, offset_of, offsets_differ,
)
from timlcy._kernels.qpatches cimport gather_factors
from timlcy._kernels.qsimd cimport (
    FACTOR_OFFSET, INTERLEAVE, QLANES, QPANEL, QTILE_ROWS, WORD_INTERLEAVE, Multipliers, QProduct,
    Range, Rounding, factor, qadd, qfloats, qload, qmul, qmultipliers, qmultiply, qscale, qsplat,
    qstore, qvec, rounding_to, total_of,
)
from timlcy._kernels.simd cimport LANES, vclamp, vload, vmul, vsplat, vstore_first

cdef extern from "timlcy/int8_columns.h":
    enum:
        COLUMN_INTERLEAVE

# What the planner and the packer must know of this instruction set.
LAYOUT = {
    "lanes": QLANES,
    "panel": QPANEL,
    "tile_rows": QTILE_ROWS,
    "interleave": INTERLEAVE,
    "factor_bytes": sizeof(factor),
    "factor_offset": FACTOR_OFFSET,
    "word_interleave": WORD_INTERLEAVE,
    "column_interleave": COLUMN_INTERLEAVE,
}

cdef enum:
    MOST_ROWS = 256  # Of a block.


@cython.final
cdef class Convolve(Step):
    """y = the bytes within `bounds` of bias + x * weights or, given `scales`, its real value.

    Then `bounds` is a clamp. The weights are [group][panel], each as int8_tile.h reads it. Each
    thread gathers `block_rows` rows of `block_stride` factors at a time. A stride of 0 says that
    x is that matrix already. `zero` is x's zero point, which stands in for what lies outside it.
    """

    cdef ByteMap x, y
    cdef Window window
    cdef Channels channels
    cdef Range bounds
    cdef const int8_t* weights
    cdef const float* scales
    cdef float low, high
    cdef int8_t zero
    cdef bint in_order
    cdef Int groups, depth, padded_depth, panels, block_rows, block_stride

    def __init__(
        self, x, y, weights, table, scales, window, groups, zero, bounds, has_offsets,
        block_rows, block_stride, in_order,
    ):
        self.x, self.y = as_byte_map(x), as_byte_map(y, "int8" if scales is None else "float32")
        self.window, self.groups, self.zero = as_window(window), groups, zero
        self.block_rows, self.block_stride = min(block_rows, MOST_ROWS), block_stride
        self.in_order = in_order
        self.x.channels //= self.groups
        self.y.channels //= self.groups
        self.depth = self.window.rows * self.window.columns * self.x.channels
        self.padded_depth = 4 * ceiling(self.depth, 4)
        self.panels = ceiling(self.y.channels, QPANEL)
        width = groups * self.panels * QPANEL
        self.weights, self.scales = int8s(weights, width * self.padded_depth), floats(scales, width)
        self.channels = as_channels(table, width, has_offsets)
        if scales is None:
            self.bounds = as_range(bounds)
        else:
            self.low, self.high = bounds
        self.scratch.each = block_rows * block_stride * sizeof(factor)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int images = run.samples * self.y.images
        cdef Int pixels = images * self.y.rows * self.y.columns, panels = self.groups * self.panels
        cdef int threads = team(run, <double>pixels * panels * QPANEL * (self.depth + 16) / 3)
        cdef int part, parts = with_scratch(run, threads, self.scratch)
        # Threads split the larger operand, so that each reads only the smaller one whole.
        cdef bint by_panel = pixels < panels * QPANEL // 2 and panels >= parts
        cdef bint even = self.y.row == self.y.columns * self.y.pixel and (
            images == 1 or self.y.image == self.y.rows * self.y.row
        )
        cdef Work work
        if by_panel:
            divide(&work, panels, parts, 1, ceiling(128, QPANEL))
        else:
            divide(&work, pixels, parts, QTILE_ROWS, self.block_rows)
        for part in prange(parts, schedule="static", num_threads=threads):
            self.work_on(
                &work, part, by_panel, pixels, <factor*>own_scratch(run, self.scratch, part), even
            )

    cdef void work_on(
        self, Work* work, int part, bint by_panel, Int pixels, factor* block, bint even
    ) noexcept nogil:
        cdef Span piece, every = Span(0, pixels if by_panel else self.groups * self.panels)
        while take(work, part, &piece):
            self.compute(every if by_panel else piece, piece if by_panel else every, block, even)

    cdef void compute(self, Span pixels, Span panels, factor* block, bint even) noexcept nogil:
        cdef Int most = even_block(pixels.stop - pixels.start, self.block_rows, QTILE_ROWS)
        cdef Int group = panels.start // self.panels if panels.start else 0, first, count, left
        cdef Span mine
        cdef Place place
        cdef ByteMap x = self.x
        cdef QProduct p
        p.depth, p.c_stride, p.range = self.padded_depth, self.y.pixel, self.bounds
        p.unpaired, p.sums = is_unpaired(&self.channels), NULL
        p.in_order, p.row_terms = self.in_order, NULL
        p.a_stride = self.block_stride or x.pixel
        while group * self.panels < panels.stop:
            mine.start = max(panels.start - group * self.panels, 0)
            mine.stop = min(panels.stop - group * self.panels, self.panels)
            x.data = self.x.data + group * x.channels
            first, place = pixels.start, place_of(pixels.start, self.y.rows, self.y.columns)
            while first < pixels.stop:
                left = count = min(most, pixels.stop - first)
                if self.block_stride:
                    p.a = block
                    gather_factors(
                        block, self.block_stride, &x, &self.window, &self.y, place, count, self.zero
                    )
                else:
                    p.a = <factor*>byte_at(&x, place.image, place.row, place.column)
                while left:
                    p.rows = left if even else min(left, self.y.columns - place.column)
                    self.multiply_rows(&p, place, group, mine)
                    left -= p.rows
                    p.a += p.rows * p.a_stride
                    first += p.rows
                    if first < pixels.stop:
                        place = place_of(first, self.y.rows, self.y.columns)
            group += 1

    cdef inline void multiply_rows(
        self, QProduct* p, Place place, Int group, Span panels
    ) noexcept nogil:
        cdef Int target = offset_of(&self.y, place.image, place.row, place.column)
        target += group * self.y.channels
        if self.scales or has_shifts(&self.channels) or offsets_differ(&self.channels):
            self.multiply_then_finish(p[0], target, group, panels)
            return
        cdef int32_t[MOST_ROWS] terms
        if self.channels.offsets:  # All weights have one zero point, as in an old uint8 file.
            self.add_up_rows(terms, p, self.channels.offsets[0])
            p.row_terms = terms
        cdef Int panel, channel = (group * self.panels + panels.start) * QPANEL
        p.b, p.c = self.weights + channel * p.depth, self.y.data + target + panels.start * QPANEL
        p.bias, p.multipliers = self.channels.bias + channel, self.channels.multipliers + channel
        for panel in range(panels.start, panels.stop):
            p.columns = min(QPANEL, self.y.channels - panel * QPANEL)
            qmultiply(p)
            p.b += QPANEL * p.depth
            p.c += QPANEL
            p.bias += QPANEL
            p.multipliers += QPANEL

    cdef void add_up_rows(self, int32_t* totals, const QProduct* p, uint32_t weight) noexcept nogil:
        """totals[row] = the sum of that row of A, times `weight`."""
        cdef Int row, depth = self.depth, stride = p.a_stride
        cdef const factor* a = p.a
        for row in range(p.rows):
            totals[row] = weight * total_of(a + row * stride, depth)

    cdef void multiply_then_finish(
        self, QProduct p, Int target, Int group, Span panels
    ) noexcept nogil:
        """Stores the tile's sums and then finishes them, for what it cannot do in its registers."""
        cdef int32_t[MOST_ROWS * QPANEL] sums
        cdef int32_t[MOST_ROWS] totals
        cdef Int panel, channel, c
        if self.channels.offsets:
            self.add_up_rows(totals, &p, 1)
        p.sums = sums
        for panel in range(panels.start, panels.stop):
            channel = (group * self.panels + panel) * QPANEL
            p.b, p.bias = self.weights + channel * p.depth, self.channels.bias + channel
            p.columns = min(QPANEL, self.y.channels - panel * QPANEL)
            qmultiply(&p)
            c = 0
            while c < p.columns:
                self.finish(
                    sums + c, totals, p.rows, channel + c, target + panel * QPANEL + c,
                    p.columns - c,
                )
                c += QLANES

    cdef void finish(
        self, const int32_t* sums, const int32_t* totals, Int rows, Int channel, Int target,
        Int count,
    ) noexcept nogil:
        cdef Channels channels = self.channels
        cdef Multipliers multipliers = qmultipliers(qload(channels.multipliers + channel))
        cdef Rounding rounding = rounding_to(self.bounds)
        cdef qvec value, offsets = qload((channels.offsets or channels.bias) + channel)
        cdef Int row, stride = self.y.pixel
        cdef int8_t* y = self.y.data
        for row in range(rows):
            value = qload(sums + row * QPANEL)
            if channels.offsets:
                value = qadd(value, qmul(qsplat(totals[row]), offsets))
            if self.scales:
                self.store_real(<float*>y + target + row * stride, value, channel, count)
            else:
                value = qscale(magnified(value, &channels, channel), &multipliers, &rounding)
                qstore(y + target + row * stride, value, &rounding, count)

    cdef inline void store_real(self, float* y, qvec sums, Int channel, Int count) noexcept nogil:
        cdef int part
        for part in range(QLANES // LANES):
            if part * LANES < count:
                vstore_first(
                    y + part * LANES,
                    vclamp(
                        vmul(qfloats(sums, part), vload(self.scales + channel + part * LANES)),
                        vsplat(self.low), vsplat(self.high),
                    ),
                    count - part * LANES,
                )

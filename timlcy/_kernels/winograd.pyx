"""Winograd's convolution for square windows. winograd_tiles.pxd has the method."""

cimport cython
from cython.parallel cimport prange
from libc.string cimport memcpy, memset

from timlcy._kernels.common cimport (
    IS_FLOAT16, Int, Map, Place, Span, Work, as_map, as_window, ceiling, clear_overflow, divide,
    even_block, own_scratch, place_of, real, reals, report_overflow, take, team, with_scratch,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.simd cimport (
    ABOVE_ZERO, LANES, LOW_TO_HIGH, PANEL, TILE_ROWS, UNCLAMPED, Product, clamp_kind,
    multiply_plain, vadd, vclamp_as, vec, vfence, vharmless, vload, vload_next, vsplat,
    vstore_first, vstore_next, vzero,
)
from timlcy._kernels.winograd_tiles cimport (
    LONGEST_BLOCK, Block, Tile, Tiling, arrange, filter_transform, first_kept, output_transform,
    tiles_needing, tiling_of, transform_input,
)


cdef struct Epilogue:
    # Where some channels of one tile go, and what is done to them on the way.
    real* y
    const real* residual
    const real* bias
    Int row, pixel, residual_row, residual_pixel, channels
    Span rows, columns
    real low, high
    int clamp


cdef inline void finish_rows(
    int size, int outputs, bint whole, bint adds, int clamp, const vec* half, const Epilogue* e,
    Int c,
) noexcept nogil:
    """A `whole` tile keeps all of its columns, and a full vector of channels."""
    cdef vec m[8]
    cdef vec y[6]
    cdef vec bias = vload(e.bias + c) if e.bias else vzero()
    cdef vec added, low = vsplat(e.low), high = vsplat(e.high)
    cdef Int i, j
    cdef const real* source
    cdef real* target
    for i in range(e.rows.stop - e.rows.start):
        source = <real*>(half + e.rows.start + i)
        for j in range(size):
            m[j] = vload_next(&source, outputs * LANES)
        output_transform(size, outputs, m, y)
        if adds:
            source = e.residual + i * e.residual_row + c
            for j in range(outputs):
                if whole or e.columns.start <= j < e.columns.stop:
                    added = vload_next(&source, e.residual_pixel)
                    y[j] = vadd(y[j], added if whole else vharmless(added, e.channels - c))
        for j in range(outputs):
            y[j] = vclamp_as(clamp, vadd(y[j], bias), low, high)
        target = e.y + i * e.row + c
        for j in range(outputs):
            if whole:
                vstore_next(&target, e.pixel, y[j])
            elif e.columns.start <= j < e.columns.stop:
                vstore_first(target, y[j], e.channels - c)
                target += e.pixel


cdef inline void finish_tile(
    int size, int outputs, const real* products, Int plane, Epilogue e
) noexcept nogil:
    cdef vec half[48]
    cdef vec m[8]
    cdef vec y[6]
    cdef Int i, c = 0, whole = e.channels - LANES if e.columns.stop == outputs else -1
    cdef const real* source
    cdef real* target
    while c < e.channels:
        source, target = products + c, <real*>half
        for _ in range(size):
            for i in range(size):
                m[i] = vload_next(&source, plane)
            output_transform(size, outputs, m, y)
            for i in range(outputs):
                vstore_next(&target, LANES, y[i])
        # The commonest endings get loops without branches.
        if c > whole:
            finish_rows(size, outputs, False, e.residual != NULL, LOW_TO_HIGH, half, &e, c)
        elif e.residual and e.clamp == ABOVE_ZERO:
            finish_rows(size, outputs, True, True, ABOVE_ZERO, half, &e, c)
        elif e.residual:
            finish_rows(size, outputs, True, True, LOW_TO_HIGH, half, &e, c)
        elif e.clamp == ABOVE_ZERO:
            finish_rows(size, outputs, True, False, ABOVE_ZERO, half, &e, c)
        elif e.clamp == UNCLAMPED:
            finish_rows(size, outputs, True, False, UNCLAMPED, half, &e, c)
        else:
            finish_rows(size, outputs, True, False, LOW_TO_HIGH, half, &e, c)
        c += LANES


cdef inline void zero_spared_rows(const Product* p, Span computed, Int rows) noexcept nogil:
    """Clears the products that no output needs, since stale values there could overflow."""
    cdef Int row_bytes = p.c_stride * sizeof(real)
    memset(p.c - computed.start * p.c_stride, 0, computed.start * row_bytes)
    memset(p.c + p.rows * p.c_stride, 0, (rows - computed.stop) * row_bytes)


@cython.final
cdef class Convolve(Step):
    """As conv.Convolve, with weights [group][panel][position][channel][PANEL].

    `block` tiles are transformed at a time, into planes of `inputs_plane` values with rows of
    `stride`. Their products with `sweep` panels, in planes of `products_plane`, are then
    transformed back. Threads take blocks of their own or, if `shared`, panels of one block.
    """

    cdef Map x, y, residual
    cdef Tiling tiling
    cdef const real* weights
    cdef const real* bias
    cdef real clamp[2]
    cdef Int groups, panels, depth, block, stride, sweep, inputs_plane, products_plane
    cdef bint shared
    cdef int schedule

    def __init__(
        self, x, y, weights, bias, residual, window, groups, clamp,
        size, block, stride, sweep, inputs_plane, products_plane, shared, schedule,
    ):
        self.x, self.y, self.residual = as_map(x), as_map(y), as_map(residual)
        self.bias, self.groups = reals(bias, self.y.channels), groups
        self.clamp[0], self.clamp[1] = clamp
        self.tiling = tiling_of(&self.y, as_window(window), size)
        self.block, self.stride, self.sweep = min(block, LONGEST_BLOCK), stride, sweep
        self.inputs_plane, self.products_plane = inputs_plane, products_plane
        self.shared, self.schedule = shared, schedule
        self.x.channels //= self.groups
        self.y.channels //= self.groups
        self.panels = ceiling(self.y.channels, PANEL)
        self.depth = self.x.channels * self.tiling.stride * self.tiling.stride
        self.weights = reals(weights, groups * self.panels * size**2 * self.depth * PANEL)
        inputs, products = size**2 * inputs_plane, size**2 * products_plane
        self.scratch.shared = (inputs if shared else 0) * sizeof(real)
        self.scratch.each = (products if shared else inputs + products) * sizeof(real)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef const Tiling* t = &self.tiling
        cdef Int group, tiles = run.samples * self.y.images * t.down.tiles * t.across.tiles
        cdef int threads = team(run, <double>tiles * t.size * t.size * self.depth * self.y.channels)
        cdef int part, parts = with_scratch(run, threads, self.scratch)
        cdef Work work
        for group in range(self.groups):
            if self.shared:
                self.together(run, tiles, group, parts, threads)
                continue
            divide(&work, tiles, parts, 1, max(2 * self.block // 3, 1))
            for part in prange(parts, schedule="static", num_threads=threads):
                self.alone(run, &work, part, group)

    cdef void alone(self, const Run* run, Work* work, int part, Int group) noexcept nogil:
        cdef real* inputs = <real*>own_scratch(run, self.scratch, part)
        cdef real* products = inputs + self.tiling.size * self.tiling.size * self.inputs_plane
        cdef Int most
        cdef Span tiles
        cdef Block block
        clear_overflow()
        while take(work, part, &tiles):
            most = even_block(tiles.stop - tiles.start, self.block, TILE_ROWS)
            while tiles.start < tiles.stop:
                most = min(most, tiles.stop - tiles.start)
                arrange(&block, &self.tiling, Span(tiles.start, tiles.start + most))
                self.transform(&block, Span(0, block.count), group, inputs, products)
                self.produce(&block, Span(0, self.panels), group, inputs, products)
                tiles.start += most
        report_overflow(run)

    cdef void together(
        self, const Run* run, Int tiles, Int group, int parts, int threads
    ) noexcept nogil:
        cdef Int first = 0, most = even_block(tiles, self.block, TILE_ROWS)
        cdef Block block
        cdef Work work
        cdef int part
        while first < tiles:
            arrange(&block, &self.tiling, Span(first, min(first + most, tiles)))
            divide(&work, block.count, parts, 1, 1)
            for part in prange(parts, schedule="static", num_threads=threads):
                self.join_in(run, &work, part, &block, group, True)
            divide(&work, self.panels, parts, 1, self.sweep)
            for part in prange(parts, schedule="static", num_threads=threads):
                self.join_in(run, &work, part, &block, group, False)
            first += most

    cdef void join_in(
        self, const Run* run, Work* work, int part, const Block* block, Int group, bint transforming
    ) noexcept nogil:
        cdef real* own = <real*>own_scratch(run, self.scratch, part)
        cdef Span piece
        clear_overflow()
        while take(work, part, &piece):
            if transforming:
                self.transform(block, piece, group, <real*>run.scratch, own)
            else:
                self.produce(block, piece, group, <real*>run.scratch, own)
        report_overflow(run)

    cdef void transform(
        self, const Block* block, Span mine, Int group, real* inputs, real* spare
    ) noexcept nogil:
        cdef const Tiling* t = &self.tiling
        cdef Int index, plane = self.inputs_plane
        cdef real* target
        cdef Map x = self.x
        x.data += group * x.channels
        for index in range(mine.start, mine.stop):
            target = inputs + index * self.stride
            if t.size == 4:
                transform_input(4, t, &x, &block.tiles[index], target, plane, spare)
            elif t.size == 6:
                transform_input(6, t, &x, &block.tiles[index], target, plane, spare)
            else:
                transform_input(8, t, &x, &block.tiles[index], target, plane, spare)

    cdef void produce(
        self, const Block* block, Span panels, Int group, const real* inputs, real* products
    ) noexcept nogil:
        cdef Int size = self.tiling.size, one = self.depth * PANEL
        cdef Int row, column, position, count, first = panels.start
        cdef Span tiles
        cdef Product p
        p.bias, p.start, p.clamp, p.schedule = NULL, NULL, NULL, self.schedule
        p.a_stride, p.c_stride, p.start_stride = self.stride, self.sweep * PANEL, 0
        p.b_stride, p.ahead, p.last_ahead, p.depth = size * size * one, one, one, self.depth
        while first < panels.stop:
            count = min(self.sweep, panels.stop - first)
            p.columns = min(count * PANEL, ceiling(self.y.channels, LANES) * LANES - first * PANEL)
            p.b = self.weights + (group * self.panels + first) * p.b_stride
            for column in range(size):
                for row in range(size):
                    position = column * size + row
                    tiles = tiles_needing(block, &self.tiling, row, column)
                    p.rows = tiles.stop - tiles.start
                    p.a = inputs + position * self.inputs_plane + tiles.start * p.a_stride
                    p.c = products + position * self.products_plane + tiles.start * p.c_stride
                    multiply_plain(&p)
                    if IS_FLOAT16 and p.rows < block.count:
                        zero_spared_rows(&p, tiles, block.count)
                    p.b += one
            self.finish(
                block, group, Span(first * PANEL, min((first + count) * PANEL, self.y.channels)),
                products,
            )
            first += count

    cdef void finish(
        self, const Block* block, Int group, Span channels, const real* products
    ) noexcept nogil:
        cdef Int index, plane = self.products_plane
        cdef Int first = group * self.y.channels + channels.start
        cdef int size = self.tiling.size, outputs = self.tiling.outputs
        cdef const Tile* tile
        cdef Epilogue e
        e.row, e.pixel, e.channels = self.y.row, self.y.pixel, channels.stop - channels.start
        e.residual, e.residual_row, e.residual_pixel = NULL, self.residual.row, self.residual.pixel
        e.bias = self.bias + first if self.bias else NULL
        e.low, e.high, e.clamp = self.clamp[0], self.clamp[1], clamp_kind(self.clamp)
        vfence()
        for index in range(block.count):
            tile = &block.tiles[index]
            e.rows, e.columns, e.y = tile.rows, tile.columns, first_kept(&self.y, tile) + first
            if self.residual.data:
                e.residual = first_kept(&self.residual, tile) + first
            if size == 4:
                finish_tile(4, 2, products, plane, e)
            elif size == 6 and outputs == 4:
                finish_tile(6, 4, products, plane, e)
            elif size == 6 and outputs == 3:
                finish_tile(6, 3, products, plane, e)
            elif size == 6:
                finish_tile(6, 2, products, plane, e)
            elif outputs == 6:
                finish_tile(8, 6, products, plane, e)
            elif outputs == 5:
                finish_tile(8, 5, products, plane, e)
            else:
                finish_tile(8, 4, products, plane, e)
            products += self.sweep * PANEL
        vfence()


cdef enum:
    RUN = 32  # Vectors. One at a time would write to too many places at once.


cdef inline void transform_run(
    int size, Int taps, const real* source, Int step, Int present, vec* target, Int count
) noexcept nogil:
    """Along one axis, for `count` vectors. Taps from `present` on are zero."""
    cdef vec g[5]
    cdef vec t[8]
    cdef Int at, i
    cdef const real* reading
    cdef real* writing
    for at in range(count):
        reading, writing = source + at * LANES, <real*>(target + at)
        for i in range(taps):
            g[i] = vload_next(&reading, step) if i + 1 < taps or present == taps else vzero()
        filter_transform(size, taps, g, t)
        for i in range(size):
            vstore_next(&writing, RUN * LANES, t[i])


@cython.final
cdef class TransformWeights(Step):
    """From `panels` panels of [tap][channel][PANEL] to [position][phase][channel][PANEL].

    A phase is one of the stride x stride pixels that count as one.
    """

    cdef const real* weights
    cdef real* result
    cdef Int panels, length, window, stride, taps, size

    def __init__(self, weights, result, panels, channels, window, stride, size):
        self.weights = reals(weights, panels * window**2 * channels * PANEL)
        self.result = reals(result, panels * (size * stride) ** 2 * channels * PANEL)
        self.panels, self.length, self.size = panels, channels * PANEL, size
        self.window, self.stride, self.taps = window, stride, ceiling(window, stride)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int job, jobs = self.panels * self.stride * self.stride
        cdef int threads = team(run, 100.0 * jobs * self.length)
        for job in prange(jobs, schedule="dynamic", num_threads=threads):
            self.transform(place_of(job, self.stride, self.stride))

    cdef void transform(self, Place phase) noexcept nogil:
        cdef Int length = self.length, size = self.size, stride = self.stride
        cdef Int window = self.window, plane = stride * stride * length
        cdef Int rows = ceiling(window - phase.row, stride)
        cdef Int columns = ceiling(window - phase.column, stride)
        cdef const real* source = self.weights + phase.image * window * window * length
        cdef real* target = self.result + phase.image * size * size * plane
        cdef Int row, column, count, first = 0
        cdef vec half[5 * 8 * RUN]
        cdef vec whole[8 * RUN]
        source += (phase.row * window + phase.column) * length
        target += (phase.row * stride + phase.column) * length
        while first < length:
            count = min(<Int>RUN, (length - first) // LANES)
            for row in range(rows):
                self.along(
                    source + row * stride * window * length + first, stride * length, columns,
                    half + row * 8 * RUN, count,
                )
            for column in range(size):
                self.along(<real*>(half + column * RUN), 8 * RUN * LANES, rows, whole, count)
                for row in range(size):
                    memcpy(
                        target + (column * size + row) * plane, whole + row * RUN,
                        count * sizeof(vec),
                    )
            first, target = first + count * LANES, target + count * LANES

    cdef void along(
        self, const real* source, Int step, Int present, vec* target, Int count
    ) noexcept nogil:
        vfence()
        if self.size == 6 and present == self.taps == 3:
            transform_run(6, 3, source, step, 3, target, count)
        elif self.size == 4 and present == 3:
            transform_run(4, 3, source, step, 3, target, count)
        elif self.size == 4:
            transform_run(4, 3, source, step, present, target, count)
        elif self.size == 6:
            transform_run(6, self.taps, source, step, present, target, count)
        else:
            transform_run(8, self.taps, source, step, present, target, count)
        vfence()

"""A convolution's weight gradient by Winograd's method: dy is the filter, and taps are outputs."""

cimport cython
from cython.parallel cimport prange

from timlcy._kernels.common cimport (
    Int, Map, Place, Span, Work, as_map, as_window, ceiling, divide, even_block, floats,
    own_scratch, place_of, take, team, with_scratch,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.simd cimport (
    LANES, PANEL, Product, multiply_transposed, vadd, vec, vfence, vload, vload_next, vstore_first,
    vstore_next, vzero,
)
from timlcy._kernels.winograd_tiles cimport (
    LONGEST_BLOCK, Block, Tile, Tiling, arrange, filter_transform, first_kept, output_transform,
    tiles_needing, tiling_of, transform_input,
)

cdef enum:
    SIZE = 6


cdef inline void transform_delta(
    int outputs, bint whole, const Map* dy, const Tile* tile, float* target, Int plane, Int panel
) noexcept nogil:
    """Each position gets a row in each of its panels, which lie `panel` floats apart."""
    cdef vec half[4 * SIZE]
    cdef vec g[4]
    cdef vec t[SIZE]
    cdef const float* corner = first_kept(dy, tile)
    cdef const float* source
    cdef float* writing
    cdef Int i, j, c = 0, row = dy.row, pixel = dy.pixel
    cdef Span rows = tile.rows, columns = tile.columns
    while c < dy.channels:
        writing = <float*>half
        for i in range(outputs):
            if not (whole or rows.start <= i < rows.stop):
                for _ in range(SIZE):
                    vstore_next(&writing, LANES, vzero())
                continue
            source = corner + (i - rows.start) * row + c
            for j in range(outputs):
                if whole or columns.start <= j < columns.stop:
                    g[j] = vload_next(&source, pixel)
                else:
                    g[j] = vzero()
            filter_transform(SIZE, outputs, g, t)
            for j in range(SIZE):
                vstore_next(&writing, LANES, t[j])
        writing = target + <size_t>c // PANEL * panel + (c & LANES)
        for j in range(SIZE):
            source = <float*>(half + j)
            for i in range(outputs):
                g[i] = vload_next(&source, SIZE * LANES)
            filter_transform(SIZE, outputs, g, t)
            for i in range(SIZE):
                vstore_next(&writing, plane, t[i])
        c += LANES


cdef struct Taps:
    # Where one phase of one vector of a window's gradient lies.
    float* first
    Int rows, columns, row, column, lanes


cdef inline void add_taps(int taps, const float* products, Int plane, Taps to) noexcept nogil:
    cdef vec half[5 * SIZE]
    cdef vec m[SIZE]
    cdef vec g[5]
    cdef Int i, j
    cdef const float* source
    cdef float* target = <float*>half
    for _ in range(SIZE):
        for i in range(SIZE):
            m[i] = vload_next(&products, plane)
        output_transform(SIZE, taps, m, g)
        for i in range(taps):
            vstore_next(&target, LANES, g[i])
    for i in range(to.rows):
        source, target = <float*>(half + i), to.first + i * to.row
        for j in range(SIZE):
            m[j] = vload_next(&source, taps * LANES)
        output_transform(SIZE, taps, m, g)
        for j in range(taps):
            if j + 1 < taps or to.columns == taps:
                vstore_first(target, vadd(vload(target), g[j]), to.lanes)
                target += to.column


@cython.final
cdef class WeightGradient(Step):
    """Adds to a gradient that is packed as the weights are.

    The threads transform `block` tiles of x, into planes of `inputs_plane` floats with rows of
    `stride`, and of dy, into planes of `deltas_plane`. Then each takes jobs of `chunk` inputs by
    `sweep` panels of outputs, whose sums over the block lie in planes of `products_plane`.
    """

    cdef Map x, dy
    cdef Tiling tiling
    cdef float* gradient
    cdef Int groups, window, panels, depth, block, stride, chunk, sweep
    cdef Int inputs_plane, deltas_plane, products_plane

    def __init__(
        self, x, dy, gradient, window, groups,
        block, stride, chunk, sweep, inputs_plane, deltas_plane, products_plane,
    ):
        self.x, self.dy, self.groups, self.window = as_map(x), as_map(dy), groups, window.size[0]
        self.tiling = tiling_of(&self.dy, as_window(window), SIZE)
        self.block, self.stride = min(block, LONGEST_BLOCK), stride
        self.chunk, self.sweep, self.products_plane = chunk, sweep, products_plane
        self.inputs_plane, self.deltas_plane = inputs_plane, deltas_plane
        self.x.channels //= self.groups
        self.dy.channels //= self.groups
        self.panels = ceiling(self.dy.channels, PANEL)
        self.depth = self.x.channels * self.tiling.stride * self.tiling.stride
        self.gradient = floats(
            gradient, groups * self.panels * window.taps * self.x.channels * PANEL
        )
        self.scratch.shared = SIZE * SIZE * (inputs_plane + deltas_plane) * sizeof(float)
        self.scratch.each = SIZE * SIZE * products_plane * sizeof(float)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef const Tiling* t = &self.tiling
        cdef Int tiles = run.samples * self.dy.images * t.down.tiles * t.across.tiles
        cdef Int first, group, most = even_block(tiles, self.block, 1)
        cdef Int jobs = ceiling(self.depth, self.chunk) * ceiling(self.panels, self.sweep)
        cdef int threads = team(run, <double>most * SIZE * SIZE * self.depth * self.dy.channels / 4)
        cdef int part, parts = with_scratch(run, threads, self.scratch)
        cdef Block block
        cdef Work work
        for group in range(self.groups):
            first = 0
            while first < tiles:
                arrange(&block, t, Span(first, min(first + most, tiles)))
                divide(&work, block.count, parts, 1, 4)
                for part in prange(parts, schedule="static", num_threads=threads):
                    self.transform(run, &work, part, &block, group)
                divide(&work, jobs, parts, 1, 1)
                for part in prange(parts, schedule="static", num_threads=threads):
                    self.accumulate(run, &work, part, &block, group)
                first += most

    cdef void transform(
        self, const Run* run, Work* work, int part, const Block* block, Int group
    ) noexcept nogil:
        cdef float* inputs = <float*>run.scratch
        cdef float* spare = <float*>own_scratch(run, self.scratch, part)
        cdef float* deltas
        cdef Int index, plane = self.deltas_plane, panel = self.block * PANEL
        cdef int outputs = self.tiling.outputs
        cdef const Tile* tile
        cdef Map x = self.x, dy = self.dy
        cdef Span mine
        x.data += group * x.channels
        dy.data += group * dy.channels
        while take(work, part, &mine):
            for index in range(mine.start, mine.stop):
                tile = &block.tiles[index]
                transform_input(
                    SIZE, &self.tiling, &x, tile, inputs + index * self.stride, self.inputs_plane,
                    spare,
                )
                deltas = inputs + SIZE * SIZE * self.inputs_plane + index * PANEL
                if tile.rows.stop == tile.columns.stop == 4:
                    transform_delta(4, True, &dy, tile, deltas, plane, panel)
                elif outputs == 4:
                    transform_delta(4, False, &dy, tile, deltas, plane, panel)
                elif outputs == 3:
                    transform_delta(3, False, &dy, tile, deltas, plane, panel)
                else:
                    transform_delta(2, False, &dy, tile, deltas, plane, panel)
        vfence()

    cdef void accumulate(
        self, const Run* run, Work* work, int part, const Block* block, Int group
    ) noexcept nogil:
        cdef float* products = <float*>own_scratch(run, self.scratch, part)
        cdef Int job, first, sweeps = ceiling(self.panels, self.sweep)
        cdef Span jobs, inputs, outputs
        while take(work, part, &jobs):
            for job in range(jobs.start, jobs.stop):
                first = job // sweeps * self.chunk
                inputs = Span(first, min(first + self.chunk, self.depth))
                first = job % sweeps * self.sweep * PANEL
                outputs = Span(first, min(first + self.sweep * PANEL, self.dy.channels))
                self.multiply(<float*>run.scratch, block, inputs, outputs, products)
                self.finish(group, inputs, outputs, products)

    cdef void multiply(
        self, const float* shared, const Block* block, Span inputs, Span outputs, float* products
    ) noexcept nogil:
        cdef const float* deltas = shared + SIZE * SIZE * self.inputs_plane
        cdef Int row, column, position
        cdef Span tiles
        cdef Product p
        p.bias, p.start, p.clamp, p.schedule = NULL, NULL, NULL, 0
        p.a_stride, p.b_stride, p.c_stride = self.stride, self.block * PANEL, self.sweep * PANEL
        p.ahead, p.last_ahead, p.start_stride = self.deltas_plane, self.deltas_plane, 0
        p.rows = inputs.stop - inputs.start
        p.columns = ceiling(outputs.stop - outputs.start, LANES) * LANES
        shared, deltas = shared + inputs.start, deltas + outputs.start * self.block
        for column in range(SIZE):
            for row in range(SIZE):
                position = column * SIZE + row
                tiles = tiles_needing(block, &self.tiling, row, column)
                p.depth = tiles.stop - tiles.start
                p.a = shared + position * self.inputs_plane + tiles.start * self.stride
                p.b = deltas + position * self.deltas_plane + tiles.start * PANEL
                p.c = products + position * self.products_plane
                multiply_transposed(&p)

    cdef void finish(
        self, Int group, Span inputs, Span outputs, const float* products
    ) noexcept nogil:
        cdef Int stride = self.tiling.stride, window = self.window, channels = self.x.channels
        cdef Int index, c, tap = channels * PANEL, panel = window * window * tap
        cdef Int plane = self.products_plane, taps = SIZE + 1 - self.tiling.outputs
        cdef Place phase
        cdef float* gradient
        cdef const float* source
        cdef Taps to
        to.row, to.column = stride * window * tap, stride * tap
        vfence()
        for index in range(inputs.start, inputs.stop):
            gradient = self.gradient + group * self.panels * panel
            if stride == 1:
                to.rows, to.columns, gradient = taps, taps, gradient + index * PANEL
            else:
                phase = place_of(index, stride, channels)
                to.rows = ceiling(window - phase.image, stride)
                to.columns = ceiling(window - phase.row, stride)
                gradient += (phase.image * window + phase.row) * tap + phase.column * PANEL
            c, source = outputs.start, products + (index - inputs.start) * self.sweep * PANEL
            while c < outputs.stop:
                to.first = gradient + <size_t>c // PANEL * panel + (c & LANES)
                to.lanes = outputs.stop - c
                if taps == to.rows == to.columns == 3 and to.lanes >= LANES:
                    add_taps(3, source, plane, Taps(to.first, 3, 3, to.row, to.column, LANES))
                elif taps == 3:
                    add_taps(3, source, plane, to)
                elif taps == 4:
                    add_taps(4, source, plane, to)
                else:
                    add_taps(5, source, plane, to)
                c, source = c + LANES, source + LANES
        vfence()

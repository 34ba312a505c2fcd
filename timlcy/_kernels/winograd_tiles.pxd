"""Winograd's transforms, and how a map is cut into tiles for them.

A tile of `size` x `size` inputs gives `size - window + 1` outputs each way, for one product a
position. The points are 0, the pairs of `point` below, and infinity.

A convolution with a stride is taken as one of stride 1, with a smaller window, on a map in which
each square of stride x stride pixels is one pixel with all of their channels.
"""

from timlcy._kernels.common cimport (
    IS_FLOAT16, Int, Map, Place, Span, Window, ceiling, move_on, pixel_at, place_of, real,
    taps_inside,
)
from timlcy._kernels.patches cimport gather_patches
from timlcy._kernels.simd cimport (
    LANES, vadd, vec, vfence, vfma, vharmless, vload_next, vmul, vsplat, vstore_next, vsub, vzero,
)

cdef enum:
    LONGEST_BLOCK = 128


cdef inline double point(int size, int pair) noexcept nogil:
    """Points that are each other's reciprocals lose the least to rounding."""
    if size == 6:
        return 1.4142135623730951 if pair else 0.7071067811865476
    return 1 if pair == 0 else 2 if pair == 1 else 0.5


cdef inline vec scaled(double factor, vec x, vec rest) noexcept nogil:
    return vadd(x, rest) if factor == 1 else vfma(vsplat(factor), x, rest)


cdef inline void input_transform(int size, const vec* d, vec* t) noexcept nogil:
    """Row i of the input transform holds the polynomial that is zero at every point but i."""
    cdef int pair
    cdef double u, v
    cdef vec even, odd
    if size == 4:
        t[0], t[3] = vsub(d[2], d[0]), vsub(d[3], d[1])
    elif size == 6:
        t[0], t[5] = scaled(-2.5, d[2], vadd(d[0], d[4])), scaled(-2.5, d[3], vadd(d[1], d[5]))
    else:
        t[0] = scaled(5.25, vsub(d[2], d[4]), vsub(d[6], d[0]))
        t[7] = scaled(5.25, vsub(d[3], d[5]), vsub(d[7], d[1]))
    for pair in range(size // 2 - 1):
        if size == 4:
            even, odd = d[2], d[1]
        elif size == 6:
            u = -0.5 if pair else -2
            even, odd = scaled(u, d[2], d[4]), scaled(u, d[1], d[3])
        else:
            u = -4.25 if pair == 0 else -1.25 if pair == 1 else -5
            v = 1 if pair == 0 else 0.25 if pair == 1 else 4
            even = scaled(u, d[4], scaled(v, d[2], d[6]))
            odd = scaled(u, d[3], scaled(v, d[1], d[5]))
        if point(size, pair) != 1:
            odd = vmul(vsplat(point(size, pair)), odd)
        t[2 * pair + 1], t[2 * pair + 2] = vadd(even, odd), vsub(even, odd)


cdef inline void output_transform(int size, int outputs, const vec* m, vec* y) noexcept nogil:
    """y[j] = the sum of m[i] * (point i) ** j."""
    cdef int pair, j
    cdef double power
    cdef vec both[2]
    for pair in range(size // 2 - 1):
        both[0] = vadd(m[2 * pair + 1], m[2 * pair + 2])
        both[1] = vsub(m[2 * pair + 1], m[2 * pair + 2])
        power = 1
        for j in range(outputs):
            if pair:
                y[j] = scaled(power, both[j & 1], y[j])
            elif j == 0 or j == outputs - 1:
                y[j] = scaled(power, both[j & 1], m[size - 1 if j else 0])
            else:
                y[j] = both[j & 1] if power == 1 else vmul(vsplat(power), both[j & 1])
            power *= point(size, pair)


cdef inline void filter_transform(int size, int taps, const vec* g, vec* t) noexcept nogil:
    """t[i] = the polynomial g at point i, over the value there of the input transform's row i."""
    cdef int pair, other, j
    cdef double factor, square
    cdef vec both[2]
    t[0], t[size - 1] = g[0] if size == 6 else vsub(vzero(), g[0]), g[taps - 1]
    for pair in range(size // 2 - 1):
        square = point(size, pair) * point(size, pair)
        factor = 0.5 / square
        for other in range(size // 2 - 1):
            if other != pair:
                factor /= square - point(size, other) * point(size, other)
        for j in range(taps):
            both[j & 1] = scaled(factor, g[j], both[j & 1]) if j > 1 else vmul(vsplat(factor), g[j])
            factor *= point(size, pair)
        t[2 * pair + 1], t[2 * pair + 2] = vadd(both[0], both[1]), vsub(both[0], both[1])


cdef struct Axis:
    # A tile's last position serves only its last output, and its first position only the first.
    # So a tile that overhangs the map can spare one position or, if it steps back by one, two.
    Int length, tiles, spared, pad


cdef struct Tiling:
    int size, outputs, stride
    Axis down, across


cdef inline Axis axis_of(Int length, Int outputs, Int pad) noexcept nogil:
    cdef Int tiles = ceiling(length, outputs)
    return Axis(length, tiles, min(tiles * outputs - length, 2), pad)


cdef inline Tiling tiling_of(const Map* y, Window w, int size) noexcept nogil:
    cdef int outputs = size + 1 - ceiling(w.rows, w.row_stride)
    return Tiling(
        size, outputs, w.row_stride,
        axis_of(y.rows, outputs, w.top), axis_of(y.columns, outputs, w.left),
    )


cdef struct Tile:
    # Its first output is at (row, column). It keeps those in these spans, counted from there.
    Int image, row, column
    Span rows, columns


cdef struct Block:
    # Tiles that spare columns come first, then whole ones, those that spare rows, and those that
    # spare both. The tiles that need any one position are thus neighbours.
    Int count
    Int[4] ends
    Tile[LONGEST_BLOCK] tiles


cdef inline bint overhangs(const Axis* axis, Int index) noexcept nogil:
    return axis.spared and index + 1 == axis.tiles


cdef inline int kind_of(const Tiling* t, Place place) noexcept nogil:
    cdef bint right = overhangs(&t.across, place.column)
    return 2 + right if overhangs(&t.down, place.row) else 1 - right


cdef inline Span kept(const Axis* axis, Int index, Int outputs) noexcept nogil:
    cdef Int back = overhangs(axis, index) and axis.spared == 2
    return Span(back, back + min(outputs, axis.length - index * outputs))


cdef inline void arrange(Block* block, const Tiling* t, Span tiles) noexcept nogil:
    cdef Place first = place_of(tiles.start, t.down.tiles, t.across.tiles), place = first
    cdef Int kind, _tile
    cdef Int[4] counts = [0, 0, 0, 0]
    cdef Tile* tile
    for _tile in range(tiles.start, tiles.stop):
        counts[kind_of(t, place)] += 1
        move_on(&place, 1, t.down.tiles, t.across.tiles)
    block.count, place = 0, first
    for kind in range(4):
        block.ends[kind] = block.count
        block.count += counts[kind]
    for _tile in range(tiles.start, tiles.stop):
        kind = kind_of(t, place)
        tile = &block.tiles[block.ends[kind]]
        block.ends[kind] += 1
        tile.rows = kept(&t.down, place.row, t.outputs)
        tile.columns = kept(&t.across, place.column, t.outputs)
        tile.image, tile.row = place.image, place.row * t.outputs - tile.rows.start
        tile.column = place.column * t.outputs - tile.columns.start
        move_on(&place, 1, t.down.tiles, t.across.tiles)


cdef inline real* first_kept(const Map* y, const Tile* tile) noexcept nogil:
    return pixel_at(y, tile.image, tile.row + tile.rows.start, tile.column + tile.columns.start)


cdef inline Span tiles_needing(
    const Block* block, const Tiling* t, Int row, Int column
) noexcept nogil:
    """For the position in this row and column of a tile."""
    cdef bint spares_row = row + 1 == t.size or (row == 0 and t.down.spared == 2)
    cdef bint spares_column = column + 1 == t.size or (column == 0 and t.across.spared == 2)
    return Span(
        block.ends[0] if spares_column else 0,
        block.ends[1 if spares_row else 2 if spares_column else 3],
    )


cdef inline void transform_tile(
    int size, bint clipped, const Map* x, const real* corner, Span rows, Span columns,
    real* target, Int plane,
) noexcept nogil:
    """`corner` is the first pixel inside the map. `columns` count only if `clipped`."""
    cdef vec half[64]
    cdef vec d[8]
    cdef vec t[8]
    cdef const real* line
    cdef const real* source
    cdef real* writing
    cdef Int i, j, c = 0, row = x.row, pixel = x.pixel, channels = x.channels
    while c < channels:
        line, writing = corner + c, <real*>half
        for _ in range(rows.start * size):
            vstore_next(&writing, LANES, vzero())
        for _ in range(rows.start, rows.stop):
            source, line = line, line + row
            for j in range(size):
                if clipped and not columns.start <= j < columns.stop:
                    d[j] = vzero()
                else:
                    d[j] = vload_next(&source, pixel)
                    d[j] = vharmless(d[j], channels - c) if clipped else d[j]
            input_transform(size, d, t)
            for j in range(size):
                vstore_next(&writing, LANES, t[j])
        for _ in range((size - rows.stop) * size):
            vstore_next(&writing, LANES, vzero())
        writing = target + c
        for j in range(size):
            source = <real*>(half + j)
            for i in range(size):
                d[i] = vload_next(&source, size * LANES)
            input_transform(size, d, t)
            for i in range(size):
                vstore_next(&writing, plane, t[i])
        c += LANES


cdef inline void transform_input(
    int size, const Tiling* t, const Map* x, const Tile* tile, real* target, Int plane,
    real* spare,
) noexcept nogil:
    """Positions lie `plane` apart, column by column. A stride needs `spare` room for the tile."""
    cdef Int stride = t.stride, depth = stride * stride * x.channels
    cdef Int top = tile.row * stride - t.down.pad, left = tile.column * stride - t.across.pad
    cdef Span rows = Span(0, size), columns = Span(0, size)
    cdef const real* corner = spare
    cdef Window square
    cdef Map folded
    if stride > 1:
        square = Window(stride, stride, stride, stride, -top, -left, 1, 1)
        folded = Map(spare, 1, size, size, depth, 0, size * (depth + LANES), depth + LANES)
        gather_patches(
            spare, folded.pixel, x, &square, &folded, Place(tile.image, 0, 0), size * size,
            Span(0, depth),
        )
        x = &folded
    else:
        rows, columns = taps_inside(top, size, 1, x.rows), taps_inside(left, size, 1, x.columns)
        corner = pixel_at(x, tile.image, min(max(top, 0), x.rows), min(max(left, 0), x.columns))
    vfence()
    if columns.stop - columns.start == size and not (IS_FLOAT16 and x.channels % LANES):
        transform_tile(size, False, x, corner, rows, columns, target, plane)
    else:
        transform_tile(size, True, x, corner, rows, columns, target, plane)
    vfence()

"""Max pooling. The first maximum in row order wins, and padding and NaN never do."""

cimport cython
from cython.parallel cimport prange
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memset

from timlcy._kernels.common cimport (
    REAL_MAX, Int, Map, Place, Span, Window, Work, address, as_map, as_window, divide, move_on,
    pixel_at, place_of, real, take, taps_inside, team,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.simd cimport (
    LANES, vadd, vec, vequal, vfence, vgreater, vkeep, vlarger, vload, vload_bytes, vload_integers,
    vload_next, vselect, vsplat, vstore_bytes, vstore_first, vstore_integers, vsub, vzero,
)


cdef struct Pooling:
    # Winners are dense, and hold 1 + the winning tap, or 0. They are bytes if `narrow`, else int32.
    Map x, y
    Window window
    void* winners
    bint narrow
    Int row_step, column_step  # From one tap to the next.


cdef struct Patch:
    # The taps of one output pixel that fall inside the map, and where the first of them lies.
    real* corner
    Span rows, columns
    Int first_tap  # As a winner.


cdef Pooling as_pooling(x, y, winners, window) except *:
    narrow = window.taps < 256
    cdef void* codes = address(winners, "uint8" if narrow else "int32", y.size)
    cdef Pooling p = Pooling(as_map(x), as_map(y), as_window(window), codes, narrow, 0, 0)
    p.row_step = min(p.window.row_gap, p.x.rows) * p.x.row
    p.column_step = min(p.window.column_gap, p.x.columns) * p.x.pixel
    return p


cdef inline Patch patch_at(const Pooling* p, Int image, Int row, Int column) noexcept nogil:
    cdef const Window* w = &p.window
    cdef Int top = row * w.row_stride - w.top, left = column * w.column_stride - w.left
    cdef Patch patch
    patch.rows = taps_inside(top, w.rows, w.row_gap, p.x.rows)
    patch.columns = taps_inside(left, w.columns, w.column_gap, p.x.columns)
    if patch.rows.start == patch.rows.stop or patch.columns.start == patch.columns.stop:
        return Patch(p.x.data, Span(0, 0), Span(0, 0), 0)
    patch.corner = pixel_at(
        &p.x, image, top + patch.rows.start * w.row_gap, left + patch.columns.start * w.column_gap
    )
    patch.first_tap = 1 + patch.rows.start * w.columns + patch.columns.start
    return patch


cdef inline void largest(
    int vectors, bint records, Int rows, Int columns, const Pooling* p, const Patch* patch,
    real* y, Int at, Int c,
) noexcept nogil:
    """For some vectors of channels from c on. Several hide the latency of the comparisons."""
    cdef Int row, _column, v, width = p.window.columns
    cdef Int lanes = LANES if vectors > 1 else p.y.channels - c
    cdef Int onward = p.column_step - (vectors - 1) * LANES
    cdef const real* x
    cdef vec best[4]
    cdef vec winner[4]
    cdef vec value[4]
    cdef vec tap, one = vsplat(1), first = vsplat(patch.first_tap)
    for v in range(vectors):
        best[v], winner[v] = vsplat(-REAL_MAX), vzero()
    for row in range(rows):
        x, tap = patch.corner + row * p.row_step + c, first
        for _column in range(columns):
            for v in range(vectors):
                value[v] = vload_next(&x, LANES if v + 1 < vectors else onward)
            for v in range(vectors):
                if records:
                    winner[v] = vselect(vgreater(value[v], best[v]), tap, winner[v])
                best[v] = vlarger(value[v], best[v])
            tap = vadd(tap, one)
        first = vadd(first, vsplat(width))
    for v in range(vectors):
        vstore_first(y + c + v * LANES, best[v], lanes)
        if records and p.narrow:
            vstore_bytes(<uint8_t*>p.winners + at + c + v * LANES, winner[v], lanes)
        elif records:
            vstore_integers(<int32_t*>p.winners + at + c + v * LANES, winner[v], lanes)


cdef inline void pool_channels(
    int vectors, bint records, Int rows, Int columns, const Pooling* p, const Patch* patch,
    real* y, Int at,
) noexcept nogil:
    cdef Int c = 0
    while c + vectors * LANES <= p.y.channels:
        largest(vectors, records, rows, columns, p, patch, y, at, c)
        c += vectors * LANES
    while c < p.y.channels:
        largest(1, records, rows, columns, p, patch, y, at, c)
        c += LANES


cdef inline void pool_pixel(
    Int rows, Int columns, const Pooling* p, const Patch* patch, real* y, Int pixel
) noexcept nogil:
    if p.winners:
        pool_channels(2, True, rows, columns, p, patch, y, pixel * p.y.channels)
    else:
        pool_channels(4, False, rows, columns, p, patch, y, 0)


@cython.final
cdef class MaxPool(Step):
    cdef Pooling pooling

    def __init__(self, x, y, winners, window):
        self.pooling = as_pooling(x, y, winners, window)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef const Map* y = &self.pooling.y
        cdef Int pixels = run.samples * y.images * y.rows * y.columns
        cdef int part, parts = team(run, 8.0 * pixels * y.channels)
        cdef Work work
        divide(&work, pixels, parts, 1, 32)
        for part in prange(parts, schedule="static", num_threads=parts):
            self.work_on(&work, part)

    cdef void work_on(self, Work* work, int part) noexcept nogil:
        cdef Span pixels
        while take(work, part, &pixels):
            self.compute(pixels)

    cdef void compute(self, Span pixels) noexcept nogil:
        cdef Pooling p = self.pooling
        cdef Place place = place_of(pixels.start, p.y.rows, p.y.columns)
        cdef Int pixel, rows, columns
        cdef Patch patch
        cdef real* y
        vfence()
        for pixel in range(pixels.start, pixels.stop):
            patch = patch_at(&p, place.image, place.row, place.column)
            rows = patch.rows.stop - patch.rows.start
            columns = patch.columns.stop - patch.columns.start
            y = pixel_at(&p.y, place.image, place.row, place.column)
            if rows == 2 and columns == 2:
                pool_pixel(2, 2, &p, &patch, y, pixel)
            elif rows == 3 and columns == 3:
                pool_pixel(3, 3, &p, &patch, y, pixel)
            else:
                pool_pixel(rows, columns, &p, &patch, y, pixel)
            move_on(&place, 1, p.y.rows, p.y.columns)


@cython.final
cdef class MaxPoolGradient(Step):
    """Overwrites the dense dx with each dy, sent to its winner."""

    cdef Pooling pooling

    def __init__(self, dx, dy, winners, window):
        self.pooling = as_pooling(dx, dy, winners, window)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int image, images = run.samples * self.pooling.y.images
        cdef int threads = team(run, 4.0 * images * self.pooling.x.image)
        for image in prange(images, schedule="dynamic", num_threads=threads):
            self.compute(image)

    cdef void compute(self, Int image) noexcept nogil:
        cdef Pooling p = self.pooling
        cdef Int row, column, at = image * p.y.rows * p.y.columns * p.y.channels
        cdef Int cleared = 0, reached, rows, columns
        cdef const real* dy
        cdef Patch patch
        for row in range(p.y.rows):
            # Rows are cleared just before their first use, while they are wanted in the cache.
            reached = row * p.window.row_stride - p.window.top + p.window.rows * p.window.row_gap
            reached = p.x.rows if row + 1 == p.y.rows else min(max(reached, cleared), p.x.rows)
            memset(
                pixel_at(&p.x, image, cleared, 0), 0, sizeof(real) * (reached - cleared) * p.x.row
            )
            cleared = reached
            for column in range(p.y.columns):
                patch = patch_at(&p, image, row, column)
                rows = patch.rows.stop - patch.rows.start
                columns = patch.columns.stop - patch.columns.start
                dy = pixel_at(&p.y, image, row, column)
                if rows == 2 and columns == 2:
                    send_back(2, 2, &p, &patch, dy, at)
                elif rows == 3 and columns == 3:
                    send_back(3, 3, &p, &patch, dy, at)
                else:
                    send_back(rows, columns, &p, &patch, dy, at)
                at += p.y.channels


cdef inline void send_back(
    Int rows, Int columns, const Pooling* p, const Patch* patch, const real* dy, Int at
) noexcept nogil:
    cdef Int c = 0, row, column, channels = p.y.channels, width = p.window.columns
    cdef Int row_step = p.row_step, step = p.column_step
    cdef vec first = vsplat(patch.first_tap)
    cdef vec winner, delta, total, down = vsplat(width)
    cdef real* dx
    while c < channels:
        if p.narrow:
            winner = vload_bytes(<uint8_t*>p.winners + at + c)
        else:
            winner = vload_integers(<int32_t*>p.winners + at + c)
        winner, delta = vsub(winner, first), vload(dy + c)
        for row in range(rows):
            dx = patch.corner + row * row_step + c
            for column in range(columns):
                total = vadd(vload(dx), vkeep(vequal(winner, vsplat(column)), delta))
                vstore_first(dx, total, channels - c)
                dx += step
            winner = vsub(winner, down)
        c += LANES

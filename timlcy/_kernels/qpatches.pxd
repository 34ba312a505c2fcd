"""Gathers a block of an int8 convolution's input as rows of a matrix that stays in the cache."""

from libc.stdint cimport int8_t

from timlcy._kernels.common cimport Int, Place, Span, Window, move_on, taps_inside
from timlcy._kernels.qcommon cimport ByteMap, byte_at
from timlcy._kernels.qsimd cimport WLANES, factor, factors_from, wload, wsplat, wvec


cdef inline void copy_run(factor* target, const int8_t* source, Int length) noexcept nogil:
    """Writes whole vectors, and so up to WLANES - 1 factors too many. So does fill_run."""
    cdef Int i = 0
    while i < length:
        factors_from(target + i, wload(source + i))
        i += WLANES


cdef inline void fill_run(factor* target, wvec zeros, Int length) noexcept nogil:
    cdef Int i = 0
    while i < length:
        factors_from(target + i, zeros)
        i += WLANES


cdef inline void copy_runs(
    factor* target, Int target_stride, const int8_t* source, Int source_stride, Int runs, Int length
) noexcept nogil:
    """Loads four runs before it stores them, so that an in-order core does not wait for a load."""
    cdef Int _run, run, i = 0
    cdef factor* writing
    cdef const int8_t* reading
    cdef wvec[4] pieces
    while i < length:
        writing, reading = target + i, source + i
        for _run in range(runs >> 2):
            for run in range(4):
                pieces[run] = wload(reading + run * source_stride)
            for run in range(4):
                factors_from(writing + run * target_stride, pieces[run])
            writing += 4 * target_stride
            reading += 4 * source_stride
        for _run in range(runs & 3):
            factors_from(writing, wload(reading))
            writing += target_stride
            reading += source_stride
        i += WLANES


cdef struct Gather:
    # Where a row of the window is one stretch of memory, it is copied as one piece. Otherwise each
    # tap is a piece. The steps lead through x, to the next piece, row of the window, and window.
    Int pieces, length, piece_step, row_step, window_step
    Int stride  # Of the block's rows.
    wvec zeros


cdef inline void gather_factors(
    factor* block, Int stride, const ByteMap* x, const Window* w, const ByteMap* y,
    Place place, Int pixels, int8_t zero,
) noexcept nogil:
    """block[i] = the window of the i-th output pixel from `place` on, as (row, column, channel).

    The stride leaves a vector of slack after each row.
    """
    cdef Gather g
    g.pieces = 1 if x.pixel == x.channels and w.column_gap == 1 else w.columns
    g.length = x.channels * w.columns if g.pieces == 1 else x.channels
    g.piece_step = min(w.column_gap, x.columns) * x.pixel
    g.row_step = min(w.row_gap, x.rows) * x.row
    g.window_step = min(w.column_stride, x.columns) * x.pixel
    g.stride, g.zeros = stride, wsplat(zero)
    # The windows of the outputs before this column do not pass the map's right edge.
    cdef Int room = x.columns + w.left - (w.columns - 1) * w.column_gap - 1
    cdef Int inner_stop = min(room // w.column_stride + 1, y.columns) if room >= 0 else 0
    cdef Int count, top, left
    cdef Span rows, columns
    cdef const int8_t* corner
    while pixels:
        top, left = place.row * w.row_stride - w.top, place.column * w.column_stride - w.left
        rows = taps_inside(top, w.rows, w.row_gap, x.rows)
        if left >= 0 and place.column < inner_stop and rows.start < rows.stop:
            count = min(inner_stop - place.column, pixels)
            corner = byte_at(x, place.image, top + rows.start * w.row_gap, left)
            gather_inner(block, &g, corner, rows, w.rows, count)
        else:
            count, columns = 1, taps_inside(left, w.columns, w.column_gap, x.columns)
            fill_run(block, g.zeros, w.rows * w.columns * x.channels)
            if rows.start < rows.stop and columns.start < columns.stop:
                top, left = top + rows.start * w.row_gap, left + columns.start * w.column_gap
                corner = byte_at(x, place.image, top, left)
                gather_edge(block, &g, corner, rows, columns, x.channels)
        block += count * stride
        pixels -= count
        move_on(&place, count, y.rows, y.columns)


cdef inline void gather_inner(
    factor* target, const Gather* g, const int8_t* source, Span inside, Int rows, Int count
) noexcept nogil:
    """Copies `count` windows that pass neither side of the map. Their rows `inside` are in it."""
    cdef Int row, piece, i
    for row in range(rows):
        if inside.start <= row < inside.stop:
            for piece in range(g.pieces):
                copy_runs(
                    target + piece * g.length, g.stride, source + piece * g.piece_step,
                    g.window_step, count, g.length,
                )
            source += g.row_step
        else:
            for i in range(count):
                fill_run(target + i * g.stride, g.zeros, g.pieces * g.length)
        target += g.pieces * g.length


cdef inline void gather_edge(
    factor* window, const Gather* g, const int8_t* source, Span rows, Span columns, Int channels
) noexcept nogil:
    """Copies these rows and columns of one window, which holds zero points already."""
    cdef Int taps = columns.stop - columns.start, width = g.pieces * g.length, _row, tap
    cdef factor* target = window + rows.start * width + columns.start * channels
    for _row in range(rows.start, rows.stop):
        if g.pieces == 1:
            copy_run(target, source, taps * channels)
        else:
            for tap in range(taps):
                copy_run(target + tap * channels, source + tap * g.piece_step, channels)
        factors_from(target + taps * channels, g.zeros)  # The copy wrote past its end.
        target += width
        source += g.row_step

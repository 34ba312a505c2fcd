"""Gathers a block of a convolution's input as rows of a matrix that stays in the cache."""

from timlcy._kernels.common cimport (
    Int, Map, Place, Span, Window, move_on, pixel_at, real, taps_inside,
)
from timlcy._kernels.simd cimport (
    LANES, vfence, vload, vload_next, vstore, vstore_next, vzero,
)


cdef inline void copy_lines(
    real* target, Int target_stride, const real* source, Int source_stride, Int lines, Int length
) noexcept nogil:
    """Writes whole vectors, and so up to LANES - 1 values past each line of the target."""
    cdef Int _line, i = 0
    cdef const real* reading
    cdef real* writing
    if length <= 8 * LANES:
        vfence()
        while i < length:
            reading, writing = source + i, target + i
            for _line in range(lines >> 1):
                vstore_next(&writing, target_stride, vload_next(&reading, source_stride))
                vstore_next(&writing, target_stride, vload_next(&reading, source_stride))
            if lines & 1:
                vstore(writing, vload(reading))
            i += LANES
        vfence()
        return
    for _line in range(lines):
        i = 0
        while i + LANES < length:
            vstore(target + i, vload(source + i))
            vstore(target + i + LANES, vload(source + i + LANES))
            i += 2 * LANES
        if i < length:
            vstore(target + i, vload(source + i))
        target += target_stride
        source += source_stride


cdef inline void zero_line(real* target, Int length) noexcept nogil:
    cdef Int i = 0
    while i < length:
        vstore(target + i, vzero())
        vfence()  # Or the loop becomes a call to memset, which costs more than these few stores.
        i += LANES


cdef inline void copy_clipped(
    real* target, const real* row, Int start, Int length, Int limit
) noexcept nogil:
    """target = row[start : start + length], with zeros where that lies outside 0..limit."""
    cdef Int low = min(max(-start, 0), length), high = max(min(length, limit - start), low)
    cdef Int i = low
    zero_line(target, low)
    while i < high:
        vstore(target + i, vload(row + (start + i)))
        i += LANES
    zero_line(target + high, length - high)


cdef inline void gather_patches(
    real* block, Int stride, const Map* x, const Window* w, const Map* y,
    Place first, Int pixels, Span depth,
) noexcept nogil:
    """block[i, k] = value depth.start + k, in (row, column, channel) order, of the window of
    output pixel first + i. The stride leaves a vector of slack after each row."""
    # Where a row of the window is one stretch of memory, it is copied as one.
    cdef Int joined = w.columns if x.pixel == x.channels and w.column_gap == 1 else 1
    cdef Int stretch = joined * x.channels, limit = (x.columns - 1) * x.pixel + x.channels
    cdef Int k = depth.start, tap = k // stretch * joined, skip = k - tap * x.channels
    cdef Int tap_row = tap // w.columns, tap_column = tap - tap_row * w.columns
    cdef Int length, left, done, count, row, column, stop, inner
    cdef Span whole
    cdef Place place
    cdef real* target
    cdef const real* source
    while k < depth.stop:
        length = min(stretch - skip, depth.stop - k)
        left = tap_column * w.column_gap - w.left
        whole = taps_inside(left, y.columns, w.column_stride, x.columns - joined + 1)
        target, place, done = block + (k - depth.start), first, 0
        while done < pixels:
            count = min(y.columns - place.column, pixels - done)
            row = place.row * w.row_stride - w.top + tap_row * w.row_gap
            column, stop = place.column, place.column + count
            if row < 0 or row >= x.rows:
                for _ in range(count):
                    zero_line(target, length)
                    target += stride
            else:
                source = pixel_at(x, place.image, row, 0)
                while column < stop:
                    inner = column * w.column_stride + left
                    if whole.start <= column < whole.stop:
                        count = min(stop, whole.stop) - column
                        copy_lines(
                            target, stride, source + inner * x.pixel + skip,
                            min(w.column_stride, x.columns) * x.pixel, count, length,
                        )
                    else:
                        count = 1
                        inner = min(max(inner, -joined), x.columns)
                        copy_clipped(target, source, inner * x.pixel + skip, length, limit)
                    target += count * stride
                    column += count
            done += stop - place.column
            move_on(&place, stop - place.column, y.rows, y.columns)
        k += length
        skip = 0
        tap_column += joined
        if tap_column == w.columns:
            tap_row, tap_column = tap_row + 1, 0

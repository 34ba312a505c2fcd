"""Gathers a map's statistics for calibration, row by row so that it can run in bands."""

cimport cython

from timlcy._kernels.common cimport Int, Map, as_map, floats, pixel_at
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.simd cimport (
    LANES, vec, vadd, vfirst, vfma, vload, vmax, vmin, vstore_first, vsum, vzero,
)


@cython.final
cdef class ChannelStatistics(Step):
    """Adds x to `totals`, whose rows are each channel's least, largest, sum and sum of squares.

    y gets the sum of squares of each row of x. All threads would write the same totals, so one
    thread does the work.
    """

    cdef Map x, y
    cdef float* totals

    def __init__(self, x, y, totals):
        self.x, self.y = as_map(x), as_map(y)
        self.totals = floats(totals, 4 * self.x.channels)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int image, row
        for image in range(run.samples * self.x.images):
            for row in range(self.x.rows):
                pixel_at(&self.y, image, row, 0)[0] = self.add_row(pixel_at(&self.x, image, row, 0))

    cdef float add_row(self, const float* x) noexcept nogil:
        cdef Int column, first = 0, channels = self.x.channels
        cdef float* totals
        cdef vec value, least, largest, total, squares, all_squares = vzero()
        while first < channels:
            totals = self.totals + first
            least, largest = vload(totals), vload(totals + channels)
            total = squares = vzero()
            for column in range(self.x.columns):
                value = vfirst(vload(x + column * self.x.pixel + first), channels - first, vzero())
                least, largest = vmin(least, value), vmax(largest, value)
                total, squares = vadd(total, value), vfma(value, value, squares)
            all_squares = vadd(all_squares, squares)
            total = vadd(total, vload(totals + 2 * channels))
            squares = vadd(squares, vload(totals + 3 * channels))
            vstore_first(totals, least, channels - first)
            vstore_first(totals + channels, largest, channels - first)
            vstore_first(totals + 2 * channels, total, channels - first)
            vstore_first(totals + 3 * channels, squares, channels - first)
            first += LANES
        return vsum(all_squares)

"""int8 convolution in which each channel has a window of its own."""

cimport cython
from cython.parallel cimport prange
from libc.stdint cimport int8_t, int16_t, int32_t

from timlcy._kernels.common cimport (
    Int, Place, Span, Window, Work, as_window, ceiling, divide, even_block, move_on, place_of, take,
    team,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.qcommon cimport (
    ByteMap, Channels, as_byte_map, as_channels, as_range, byte_at, has_shifts, int8s, magnified,
)
from timlcy._kernels.qsimd cimport (
    QLANES, Multipliers, Range, Rounding, hload, hload_weights, hvec, qload, qmac, qmultipliers,
    qscale, qstore, qvec, rounding_to,
)

cdef extern from "timlcy/int8_depthwise.h" nogil:
    ctypedef struct Source:
        const int8_t* data
        Py_ssize_t pixel, channel_mask
    ctypedef struct Slide:
        Source* rows
        Py_ssize_t before, after
        const int8_t* zeros
        const int16_t* weights
        const int32_t* bias
        const int32_t* multipliers
        int8_t* y
        Py_ssize_t y_pixel, channels
        Range range

    # For each side of the window, and stride.
    void slide_3_1(Slide* slide, Py_ssize_t outputs)
    void slide_3_2(Slide* slide, Py_ssize_t outputs)
    void slide_5_1(Slide* slide, Py_ssize_t outputs)
    void slide_5_2(Slide* slide, Py_ssize_t outputs)

cdef extern from "timlcy/int8_columns.h" nogil:
    ctypedef struct Column:
        pass

    # For each stride.
    void walk_1(const Slide* row, const int32_t* shifts, Py_ssize_t outputs)
    void walk_2(const Slide* row, const int32_t* shifts, Py_ssize_t outputs)

cdef enum:
    STRIP_BYTES = 16384  # Half of the smallest first-level cache.


@cython.final
cdef class Convolve(Step):
    """y = the bytes within `bounds` of bias + x * weights.

    The weights are less their zero points. If `by_columns`, they lie as int8_columns.h says, and
    otherwise as int16, [vector of channels][tap][QLANES]. `zero` is x's zero point, which stands in
    for what lies outside it.
    """

    cdef ByteMap x, y
    cdef Window window
    cdef Channels table
    cdef Range bounds
    cdef const int16_t* weights
    cdef bint slides, by_columns
    cdef Int right  # The columns beyond the map that the last window reads.
    cdef Int strip  # The outputs of a row that are computed by columns at a time.
    cdef int8_t[QLANES] zeros

    def __init__(self, x, y, weights, table, window, zero, bounds, by_columns):
        self.x, self.y, self.window = as_byte_map(x), as_byte_map(y), as_window(window)
        width = ceiling(self.y.channels, QLANES) * QLANES
        size = 3 * sizeof(Column) * width // QLANES if by_columns else 2 * width * window.taps
        self.weights, self.by_columns = <int16_t*>int8s(weights, size), by_columns
        self.table, self.bounds = as_channels(table, width, False), as_range(bounds)
        for lane in range(QLANES):
            self.zeros[lane] = zero
        cdef Window w = self.window
        self.right = (self.y.columns - 1) * w.column_stride + w.columns - w.left - self.x.columns
        regular = (
            w.column_gap == 1 and w.column_stride <= 2 and max(w.left, self.right) <= w.columns // 2
        )
        if by_columns and not (regular and window.size == (3, 3)):
            raise ValueError(f"{window} cannot be computed by columns")
        self.slides = regular and window.size in ((3, 3), (5, 5)) and self.y.columns >= 4
        # Each vector of channels reads the strip's cache lines again, so they must stay in the
        # first cache. A stride with a large power of two leaves most of its sets unused.
        pixel = max(min(self.x.pixel, 64), self.x.pixel & -self.x.pixel, 1)
        fitting = STRIP_BYTES // (pixel * (3 * w.column_stride + 1))
        self.strip = even_block(self.y.columns, max(fitting & ~3, 8), 4)

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int lines = run.samples * self.y.images * self.y.rows
        cdef int part, parts = team(run, 24.0 * lines * self.y.columns * self.y.channels)
        cdef Work work
        divide(&work, lines, parts, 1, 2)
        for part in prange(parts, schedule="static", num_threads=parts):
            self.work_on(&work, part)

    cdef void work_on(self, Work* work, int part) noexcept nogil:
        cdef Span lines
        cdef Place place
        cdef Int _line
        while take(work, part, &lines):
            place = place_of(lines.start, self.y.rows, 1)
            for _line in range(lines.start, lines.stop):
                if self.by_columns or (self.slides and not has_shifts(&self.table)):
                    self.along_row(place)
                else:
                    self.pixel_by_pixel(place)
                move_on(&place, 1, self.y.rows, 1)

    cdef void along_row(self, Place place) noexcept nogil:
        cdef const Window* w = &self.window
        cdef Slide s
        cdef Int tap, row
        s.zeros, s.weights, s.range = self.zeros, self.weights, self.bounds
        s.bias, s.multipliers = self.table.bias, self.table.multipliers
        s.y, s.y_pixel = byte_at(&self.y, place.image, place.row, 0), self.y.pixel
        s.channels, s.before = self.y.channels, w.left
        for tap in range(w.rows):
            row = place.row * w.row_stride - w.top + tap * w.row_gap
            if 0 <= row < self.x.rows:
                s.rows[tap] = Source(byte_at(&self.x, place.image, row, -w.left), self.x.pixel, -1)
            else:
                s.rows[tap] = Source(s.zeros, 0, 0)
        if self.by_columns:
            self.walk_in_strips(&s)
            return
        s.after = 3 * w.column_stride + w.columns - w.left - self.x.columns
        if w.columns == 3:
            (slide_3_1 if w.column_stride == 1 else slide_3_2)(&s, self.y.columns)
        else:
            (slide_5_1 if w.column_stride == 1 else slide_5_2)(&s, self.y.columns)

    cdef inline void walk_in_strips(self, Slide* s) noexcept nogil:
        cdef Int tap, count, left = self.y.columns, stride = self.window.column_stride
        cdef const int32_t* shifts = self.table.shifts if has_shifts(&self.table) else NULL
        while True:
            count = min(left, self.strip)
            left -= count
            s.after = 0 if left else self.right
            (walk_1 if stride == 1 else walk_2)(s, shifts, count)
            if not left:
                return
            s.before = 0
            s.y += count * s.y_pixel
            for tap in range(3):
                s.rows[tap].data += count * stride * s.rows[tap].pixel

    cdef void pixel_by_pixel(self, Place place) noexcept nogil:
        cdef Window w = self.window
        cdef ByteMap x = self.x
        cdef Channels table = self.table
        cdef Int column, c, tap_row, tap_column, row, inner
        cdef const int16_t* weights
        cdef int8_t* y = byte_at(&self.y, place.image, place.row, 0)
        cdef hvec value, zeros = hload(self.zeros)
        cdef Rounding rounding = rounding_to(self.bounds)
        cdef Multipliers multipliers
        cdef qvec sums
        for column in range(self.y.columns):
            c, weights = 0, self.weights
            while c < x.channels:
                sums = qload(table.bias + c)
                for tap_row in range(w.rows):
                    row = place.row * w.row_stride - w.top + tap_row * w.row_gap
                    for tap_column in range(w.columns):
                        inner = column * w.column_stride - w.left + tap_column * w.column_gap
                        value = zeros
                        if 0 <= row < x.rows and 0 <= inner < x.columns:
                            value = hload(byte_at(&x, place.image, row, inner) + c)
                        sums = qmac(sums, value, hload_weights(weights))
                        weights += QLANES
                multipliers = qmultipliers(qload(table.multipliers + c))
                sums = qscale(magnified(sums, &table, c), &multipliers, &rounding)
                qstore(y + column * self.y.pixel + c, sums, &rounding, x.channels - c)
                c += QLANES

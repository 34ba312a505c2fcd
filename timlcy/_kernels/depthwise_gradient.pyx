"""A depthwise convolution's weight gradient."""

cimport cython
from cython.parallel cimport prange
from libc.string cimport memset

from timlcy._kernels.common cimport (
    Int, Map, Place, Span, Window, as_map, as_window, floats, move_on, pixel_at, place_of, share,
    taps_inside, team,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.simd cimport (
    LANES, accumulate, vadd, vec, vfence, vfma, vload, vload_next, vstore_first, vzero,
)


cdef inline void add_products(
    int vectors, float* sums, const float* x, Int x_step, const float* dy, Int dy_step,
    Int count, Int lanes,
) noexcept nogil:
    cdef vec totals[4]
    cdef Int _pixel, v, back = (vectors - 1) * LANES
    for v in range(vectors):
        totals[v] = vzero()
    for _pixel in range(count):
        for v in range(vectors):
            totals[v] = vfma(
                vload_next(&x, LANES if v + 1 < vectors else x_step - back),
                vload_next(&dy, LANES if v + 1 < vectors else dy_step - back),
                totals[v],
            )
    for v in range(vectors):
        vstore_first(sums + v * LANES, vadd(vload(sums + v * LANES), totals[v]), lanes)


cdef struct Line:
    # One row of dy, and the three rows of x that its 3x3 windows cover.
    const float* x
    const float* dy
    Int x_row, x_pixel, dy_pixel, columns, outputs, left


cdef inline void add_column(
    vec* sums, const float** x, Int pixel, const vec* dy, int taps
) noexcept nogil:
    """Multiplies the next column of x by dy[tap], for each tap whose bit is set in `taps`."""
    cdef vec value
    cdef int row, tap
    for row in range(3):
        value = vload_next(&x[row], pixel)
        for tap in range(3):
            if taps >> tap & 1:
                sums[3 * row + tap] = accumulate(value, dy[tap], sums[3 * row + tap])


cdef inline void add_3x3(
    int stride, Line line, float* gradient, Int channels, Int c
) noexcept nogil:
    """Adds all nine taps of one vector of channels. Each value is loaded once.

    It goes along the columns of x. With a stride of 1, column j meets the outputs j + left,
    j + left - 1 and j + left - 2. With 2, an even column meets two outputs and an odd one only one.
    """
    cdef vec sums[9]
    cdef vec dy[3]
    cdef const float* x[3]
    cdef const float* source = line.dy + c
    cdef Int i, pixel = line.x_pixel, columns = line.columns, outputs = line.outputs
    for i in range(9):
        sums[i] = vzero()
    for i in range(3):
        x[i], dy[i] = line.x + i * line.x_row + c, vzero()
    if line.left:
        dy[0], outputs = vload_next(&source, line.dy_pixel), outputs - 1
        if stride == 2:
            dy[1], columns = dy[0], columns - 1
            add_column(sums, x, pixel, dy, 0b010)
    for _ in range(outputs):
        dy[2], dy[1] = dy[2 - stride], dy[0]
        dy[0] = vload_next(&source, line.dy_pixel)
        if stride == 1:
            add_column(sums, x, pixel, dy, 0b111)
        else:
            dy[1] = dy[0]
            add_column(sums, x, pixel, dy, 0b101)
            add_column(sums, x, pixel, dy, 0b010)
    columns -= stride * outputs
    dy[2], dy[1] = dy[2 - stride], dy[0]
    if columns > 0:
        add_column(sums, x, pixel, dy, 0b110 if stride == 1 else 0b100)
    if columns > 1 and stride == 1:
        dy[2] = dy[1]
        add_column(sums, x, pixel, dy, 0b100)
    for i in range(9):
        gradient += c if i == 0 else channels
        vstore_first(gradient, vadd(vload(gradient), sums[i]), channels - c)


@cython.final
cdef class WeightGradient(Step):
    """gradient[split][tap][channel] = the sum of x * dy over that split of the rows."""

    cdef Map x, dy
    cdef Window window
    cdef float* gradient
    cdef Int splits
    cdef bint slides  # Whether add_3x3 can take the rows whose windows lie inside the map.

    def __init__(self, x, dy, gradient, window, splits):
        self.x, self.dy, self.window = as_map(x), as_map(dy), as_window(window)
        self.gradient, self.splits = floats(gradient, splits * window.taps * x.shape[1]), splits
        cdef Window w = self.window
        self.slides = (
            (w.rows, w.columns, w.column_gap) == (3, 3, 1)
            and w.column_stride <= 2
            and w.left <= 1
            and self.dy.columns * w.column_stride - w.left <= self.x.columns
        )

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int split, lines = run.samples * self.dy.images * self.dy.rows
        cdef Int size = self.window.rows * self.window.columns * self.dy.channels
        cdef int threads = team(run, <double>lines * self.dy.columns * size)
        for split in prange(self.splits, schedule="dynamic", num_threads=threads):
            memset(self.gradient + split * size, 0, size * sizeof(float))
            self.compute(self.gradient + split * size, share(lines, split, self.splits, 1))

    cdef void compute(self, float* gradient, Span lines) noexcept nogil:
        cdef Place place = place_of(lines.start, self.dy.rows, 1)
        cdef Int _line
        vfence()
        for _line in range(lines.start, lines.stop):
            self.add_line(gradient, place)
            move_on(&place, 1, self.dy.rows, 1)

    cdef void add_line(self, float* gradient, Place place) noexcept nogil:
        cdef const Window* w = &self.window
        cdef Int left, row, column, c, count, channels = self.dy.channels
        cdef Int top = place.row * w.row_stride - w.top
        cdef Int x_step = min(w.column_stride, self.x.columns) * self.x.pixel
        cdef Span inside, taps = taps_inside(top, w.rows, w.row_gap, self.x.rows)
        cdef const float* x
        cdef const float* dy
        cdef float* sums
        if self.slides and taps.stop - taps.start == 3:
            self.slide(gradient, place, top)
            return
        for column in range(w.columns):
            left = column * w.column_gap - w.left
            inside = taps_inside(left, self.dy.columns, w.column_stride, self.x.columns)
            count = inside.stop - inside.start
            if count <= 0:
                continue
            left += inside.start * w.column_stride
            dy = pixel_at(&self.dy, place.image, place.row, inside.start)
            for row in range(taps.start, taps.stop):
                x = pixel_at(&self.x, place.image, top + row * w.row_gap, left)
                c, sums = 0, gradient + (row * w.columns + column) * channels
                while c + 4 * LANES <= channels:
                    add_products(4, sums + c, x + c, x_step, dy + c, self.dy.pixel, count, LANES)
                    c += 4 * LANES
                while c < channels:
                    add_products(
                        1, sums + c, x + c, x_step, dy + c, self.dy.pixel, count, channels - c
                    )
                    c += LANES

    cdef void slide(self, float* gradient, Place place, Int top) noexcept nogil:
        cdef Int c = 0, channels = self.dy.channels
        cdef Line line = Line(
            pixel_at(&self.x, place.image, top, 0), pixel_at(&self.dy, place.image, place.row, 0),
            self.window.row_gap * self.x.row, self.x.pixel, self.dy.pixel, self.x.columns,
            self.dy.columns, self.window.left,
        )
        while c < channels:
            if self.window.column_stride == 1:
                add_3x3(1, line, gradient, channels, c)
            else:
                add_3x3(2, line, gradient, channels, c)
            c += LANES

"""Convolution in which each channel has a window of its own."""

cimport cython
from cython.parallel cimport prange

from timlcy._kernels.common cimport (
    Int, Map, Place, Span, Window, Work, as_map, as_window, clear_overflow, divide, move_on,
    pixel_at, place_of, real, reals, report_overflow, take, taps_inside, team,
)
from timlcy._kernels.executor cimport Run, Step
from timlcy._kernels.simd cimport (
    LANES, LOW_TO_HIGH, UNCLAMPED, ZERO_TO_HIGH, accumulate, clamp_kind, vclamp, vclamp_as, vec,
    vfence, vfma, vload, vload_next, vsplat, vstore_first, vstore_next, vzero,
)


cdef struct Line:
    # One row of output, and the `rows` rows of the window that fall inside the map.
    const real* x
    const real* weights
    const real* bias
    real* y
    Int rows, channels, x_row, x_pixel, y_pixel, weight_row, weight_column
    real low, high
    int clamp


cdef inline void add_column(
    int window, int stride, int count, int j, const vec* values, const vec* weights, vec* sums
) noexcept nogil:
    cdef int o
    for o in range(count):
        if <unsigned>(j - o * stride) < <unsigned>window:
            sums[o] = accumulate(values[j], weights[j - o * stride], sums[o])


cdef inline void add_row(
    int window, int stride, int count, vec* sums, const real* x, Int pixel,
    const real* w, Int step, Int before, Int after,
) noexcept nogil:
    """`before` and `after` columns, at most half a window each, lie outside the map."""
    cdef int span = (count - 1) * stride + window, edge = window // 2, j
    cdef vec weights[5]
    cdef vec values[17]
    for j in range(window):
        weights[j] = vload_next(&w, step)
    # Each value is loaded a turn early, so that an in-order core never waits for it.
    for j in range(edge):
        values[j] = vload_next(&x, pixel) if j >= before else vzero()
        add_column(window, stride, count, j - 1, values, weights, sums)
    for j in range(edge, span - edge):
        values[j] = vload_next(&x, pixel)
        add_column(window, stride, count, j - 1, values, weights, sums)
    for j in range(span - edge, span):
        values[j] = vload_next(&x, pixel) if span - j > after else vzero()
        add_column(window, stride, count, j - 1, values, weights, sums)
    add_column(window, stride, count, span - 1, values, weights, sums)


cdef inline void slide(
    int window, int stride, int count, Int rows, const Line* line, Int column, Int left,
    Int before, Int after, int clamp,
) noexcept nogil:
    """`count` neighbouring outputs, which share their loads. Their inputs begin at `left`.

    Only with a clamp of LOW_TO_HIGH may the last vector of channels be partial.
    """
    cdef Int o, row, pixel = line.x_pixel, step = line.weight_column, channels = line.channels
    cdef Int x_row = line.x_row, weight_row = line.weight_row, y_pixel = line.y_pixel
    cdef const real* x = line.x + max(left, 0) * pixel
    cdef const real* w = line.weights
    cdef real* y = line.y + column * y_pixel
    cdef vec sums[7]
    cdef vec last[7]
    cdef vec zero = vzero(), low = vsplat(line.low), high = vsplat(line.high)
    cdef const real* bias = line.bias if line.bias else <real*>&zero
    cdef Int bias_step = LANES if line.bias else 0
    vfence()
    while channels > 0:
        sums[0] = vload_next(&bias, bias_step)
        for o in range(1, count):
            sums[o] = sums[0]
        for row in range(rows):
            add_row(
                window, stride, count, sums, x + row * x_row, pixel, w + row * weight_row, step,
                before, after,
            )
        if clamp == LOW_TO_HIGH and channels < LANES:
            store_all(clamp, count, sums, <real*>last, LANES, low, high)
            store_last(count, last, y, y_pixel, channels)
        else:
            store_all(clamp, count, sums, y, y_pixel, low, high)
        x, w, y, channels = x + LANES, w + LANES, y + LANES, channels - LANES
    vfence()


cdef inline void store_all(
    int clamp, int count, vec* sums, real* y, Int pixel, vec low, vec high
) noexcept nogil:
    cdef int o
    for o in range(count):
        sums[o] = vclamp_as(clamp, sums[o], low, high)
    for o in range(count):
        vstore_next(&y, pixel, sums[o])


cdef void store_last(int count, const vec* values, real* y, Int pixel, Int lanes) noexcept nogil:
    cdef int o
    vfence()
    for o in range(count):
        vstore_first(y + o * pixel, values[o], lanes)


cdef inline void slide_3x3(
    int stride, int clamp, const Line* line, Int column, Int left, Int after
) noexcept nogil:
    """The commonest window has a loop without branches for each kind of edge."""
    if left >= 0 and after <= 0:
        slide(3, stride, 7, 3, line, column, left, 0, 0, clamp)
    elif after <= 0:
        slide(3, stride, 7, 3, line, column, left, 1, 0, clamp)
    elif left >= 0:
        slide(3, stride, 7, 3, line, column, left, 0, 1, clamp)
    else:
        slide(3, stride, 7, 3, line, column, left, 1, 1, clamp)


cdef inline void slide_along(
    int window, int stride, const Line* line, Int outputs, Int left, Int columns
) noexcept nogil:
    cdef Int column = 0, count, first, after
    while column < outputs:
        # The last group steps back to be whole, and computes some outputs again.
        count = outputs - column
        count = 7 if count > 4 and count != 8 else 4 if count > 1 else 1
        count = count if count <= outputs else 4 if outputs >= 4 else 1
        column = min(column, outputs - count)
        first = column * stride - left
        after = first + (count - 1) * stride + window - columns
        if count == 1:
            slide(window, stride, 1, line.rows, line, column, first, -first, after, LOW_TO_HIGH)
        elif count == 4:
            slide(window, stride, 4, line.rows, line, column, first, -first, after, LOW_TO_HIGH)
        elif window != 3 or line.rows != 3 or line.clamp == LOW_TO_HIGH:
            slide(window, stride, 7, line.rows, line, column, first, -first, after, LOW_TO_HIGH)
        elif line.clamp == UNCLAMPED:
            slide_3x3(stride, UNCLAMPED, line, column, first, after)
        else:
            slide_3x3(stride, ZERO_TO_HIGH, line, column, first, after)
        column += count


cdef inline void one_pixel(
    int vectors, const Line* line, Int c, Int column, Int left, Span taps, Int gap
) noexcept nogil:
    cdef vec sums[4]
    cdef Int row, tap, v
    cdef const real* x
    cdef const real* w
    for v in range(vectors):
        sums[v] = vload(line.bias + c + v * LANES) if line.bias else vzero()
    for row in range(line.rows):
        for tap in range(taps.start, taps.stop):
            x = line.x + row * line.x_row + (left + tap * gap) * line.x_pixel + c
            w = line.weights + row * line.weight_row + tap * line.weight_column + c
            for v in range(vectors):
                sums[v] = vfma(vload(x + v * LANES), vload(w + v * LANES), sums[v])
    for v in range(vectors):
        vstore_first(
            line.y + column * line.y_pixel + c + v * LANES,
            vclamp(sums[v], vsplat(line.low), vsplat(line.high)),
            LANES if vectors > 1 else line.channels - c,
        )


cdef void any_window(const Line* line, const Window* w, Int outputs, Int columns) noexcept nogil:
    cdef Int column, left, c
    cdef Span taps
    for column in range(outputs):
        left = column * w.column_stride - w.left
        taps = taps_inside(left, w.columns, w.column_gap, columns)
        c = 0
        while c + 4 * LANES <= line.channels:
            one_pixel(4, line, c, column, left, taps, w.column_gap)
            c += 4 * LANES
        while c < line.channels:
            one_pixel(1, line, c, column, left, taps, w.column_gap)
            c += LANES


@cython.final
cdef class Convolve(Step):
    """y = clamp(bias + x * weights), where tap (r, c) of the window is row
    `first + r * steps[0] + c * steps[1]` of the weights. Negative steps flip it, for the data
    gradient. A row has `width` values: one for each channel, then zeros."""

    cdef Map x, y
    cdef Window window
    cdef Line line
    cdef bint slides

    def __init__(self, x, y, weights, bias, window, clamp, first, steps, Int width):
        self.x, self.y, self.window = as_map(x), as_map(y), as_window(window)
        cdef Int channels = self.y.channels
        cdef Window w = self.window
        last = first + max((w.rows - 1) * steps[0], 0) + max((w.columns - 1) * steps[1], 0)
        self.line.weights = reals(weights, (last + 1) * width) + <Int>first * width
        self.line.bias = reals(bias, channels)
        self.line.weight_row, self.line.weight_column = steps[0] * width, steps[1] * width
        self.line.channels, self.line.x_row = channels, min(w.row_gap, self.x.rows) * self.x.row
        self.line.x_pixel, self.line.y_pixel = self.x.pixel, self.y.pixel
        cdef real[2] bounds = clamp
        self.line.low, self.line.high = clamp
        self.line.clamp = LOW_TO_HIGH if channels % LANES else clamp_kind(bounds)
        cdef Int reach = (self.y.columns - 1) * w.column_stride + w.columns - w.left
        self.slides = (
            w.column_gap == 1
            and w.column_stride <= (2 if w.columns in (3, 5) else w.columns <= 2)
            and max(w.left, reach - self.x.columns) <= w.columns // 2
        )

    cdef void run(self, const Run* run) noexcept nogil:
        cdef Int lines = run.samples * self.y.images * self.y.rows
        cdef int part, parts = team(run, 8.0 * lines * self.y.columns * self.y.channels)
        cdef Work work
        divide(&work, lines, parts, 1, 2)
        for part in prange(parts, schedule="static", num_threads=parts):
            self.work_on(run, &work, part)

    cdef void work_on(self, const Run* run, Work* work, int part) noexcept nogil:
        cdef Span lines
        clear_overflow()
        while take(work, part, &lines):
            self.compute(lines)
        report_overflow(run)

    cdef void compute(self, Span lines) noexcept nogil:
        cdef Place place = place_of(lines.start, self.y.rows, 1)
        cdef const Window* w = &self.window
        cdef Int _line, top, outputs = self.y.columns, columns = self.x.columns
        cdef Span taps
        cdef Line line = self.line
        vfence()
        for _line in range(lines.start, lines.stop):
            top = place.row * w.row_stride - w.top
            taps = taps_inside(top, w.rows, w.row_gap, self.x.rows)
            line.rows = taps.stop - taps.start
            top = top + taps.start * w.row_gap if line.rows else 0
            line.x = pixel_at(&self.x, place.image, top, 0)
            line.weights = self.line.weights + taps.start * line.weight_row
            line.y = pixel_at(&self.y, place.image, place.row, 0)
            if not self.slides:
                any_window(&line, w, outputs, columns)
            elif w.columns == 1:  # This and the next are phases of a gradient with stride 2.
                slide_along(1, 1, &line, outputs, w.left, columns)
            elif w.columns == 2:
                slide_along(2, 1, &line, outputs, w.left, columns)
            elif w.columns == 3 and w.column_stride == 1:
                slide_along(3, 1, &line, outputs, w.left, columns)
            elif w.columns == 3:
                slide_along(3, 2, &line, outputs, w.left, columns)
            elif w.column_stride == 1:
                slide_along(5, 1, &line, outputs, w.left, columns)
            else:
                slide_along(5, 2, &line, outputs, w.left, columns)
            move_on(&place, 1, self.y.rows, 1)
        vfence()

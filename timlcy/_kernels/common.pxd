"""What all kernels share: their operands, and how work is split between threads."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from timlcy._kernels.executor cimport Run, Scratch

ctypedef Py_ssize_t Int

cdef extern from "timlcy/real.h" nogil:
    ctypedef float real
    enum:
        IS_FLOAT16
    const float REAL_MAX
    void clear_overflow()
    bint has_overflowed()

cdef extern from * nogil:
    enum:
        RELAXED "__ATOMIC_RELAXED"
    Int atomic_load "__atomic_load_n"(Int* counter, int order)
    Int fetch_and_add "__atomic_fetch_add"(Int* counter, Int amount, int order)


cdef struct Map:
    # A feature map that lies as NHWC. `image`, `row` and `pixel` are strides, in values.
    real* data
    Int images, rows, columns, channels
    Int image, row, pixel


cdef struct Window:
    Int rows, columns, row_stride, column_stride, top, left, row_gap, column_gap


cdef struct Span:
    Int start, stop


cdef struct Place:
    Int image, row, column


cdef inline void* address(operand, str dtype, count) except? NULL:
    """Raises unless the operand is of this type, and each sample has room for `count` values."""
    return NULL if operand is None else <void*><size_t>operand.address(dtype, count)


cdef inline float* floats(operand, count) except? NULL:
    return <float*>address(operand, "float32", count)


cdef inline str real_type():
    return "float16" if IS_FLOAT16 else "float32"


cdef inline real* reals(operand, count) except? NULL:
    return <real*>address(operand, real_type(), count)


cdef inline int32_t* integers(operand, count) except? NULL:
    return <int32_t*>address(operand, "int32", count)


cdef inline Map as_map(operand) except *:
    cdef Map m = Map(NULL, 0, 0, 0, 0, 0, 0, 0)
    if operand is not None:
        m.data = reals(operand, 1)
        m.images, m.channels, m.rows, m.columns = operand.shape
        m.image, m.row, m.pixel = operand.spacing
    return m


cdef inline Window as_window(window) except *:
    cdef Window w
    w.rows, w.columns = window.size
    w.row_stride, w.column_stride = window.stride
    w.top, w.left = window.pad[:2]
    w.row_gap, w.column_gap = window.dilation
    return w


cdef inline bint has_bounds(const real* clamp) noexcept nogil:
    return clamp[0] != -INFINITY or clamp[1] != INFINITY


cdef inline real* pixel_at(const Map* m, Int image, Int row, Int column) noexcept nogil:
    return m.data + image * m.image + row * m.row + column * m.pixel


cdef inline bint evenly_spaced(const Map* m, Int images) noexcept nogil:
    """Whether one stride leads from each pixel to the next, across rows and images."""
    return m.row == m.columns * m.pixel and (images == 1 or m.image == m.rows * m.row)


cdef inline Place place_of(Int index, Int rows, Int columns) noexcept nogil:
    cdef Int line = index // columns, image = line // rows
    return Place(image, line - image * rows, index - line * columns)


cdef inline void move_on(Place* place, Int count, Int rows, Int columns) noexcept nogil:
    """Forward by `count` pixels, at most to the end of the row."""
    place.column += count
    if place.column == columns:
        place.column = 0
        place.row += 1
        if place.row == rows:
            place.row = 0
            place.image += 1


cdef inline Int ceiling(Int count, Int unit) noexcept nogil:
    return (count + unit - 1) // unit


cdef inline Span taps_inside(Int first, Int taps, Int gap, Int size) noexcept nogil:
    """The taps t for which first + t * gap lies in 0..size."""
    cdef Span span = Span(0, taps)
    if first < 0:
        span.start = min(taps, -first if gap == 1 else ceiling(-first, gap))
    if first + (taps - 1) * gap >= size:
        span.stop = max(span.start, size - first if gap == 1 else ceiling(size - first, gap))
    return span


cdef inline int team(const Run* run, double operations) noexcept nogil:
    """All threads or one: libgomp ends and restarts threads when a team changes size."""
    return run.threads if operations > run.worth_sharing else 1


cdef inline void report_overflow(const Run* run) noexcept nogil:
    """Ends a thread's share of a float16 step, which `clear_overflow` began."""
    if has_overflowed():
        run.overflowed[0] = True


cdef inline int with_scratch(const Run* run, int threads, Scratch scratch) noexcept nogil:
    """How many of these threads have room to work."""
    if scratch.each == 0:
        return threads
    return min(threads, (run.scratch_bytes - scratch.shared) // scratch.each)


cdef inline void* own_scratch(const Run* run, Scratch scratch, Int thread) noexcept nogil:
    return <char*>run.scratch + scratch.shared + thread * scratch.each


cdef inline Span share(Int total, Int part, Int parts, Int unit) noexcept nogil:
    """One of `parts` near-equal spans of 0..total, which begin at multiples of `unit`."""
    if parts == 1:
        return Span(0, total)
    cdef Int units = ceiling(total, unit), each = units // parts, extra = units - each * parts
    cdef Int start = part * each + min(part, extra)
    return Span(min(start * unit, total), min((start + each + (part < extra)) * unit, total))


cdef inline Int even_block(Int total, Int most, Int unit) noexcept nogil:
    """A multiple of `unit`, up to `most`, that cuts `total` into blocks of like size."""
    return min(most, ceiling(ceiling(total, ceiling(total, most)), unit) * unit) if total else most


cdef enum:
    MOST_SHARES = 16
    PIECES_OF_A_SHARE = 8


cdef struct Share:
    Int next, stop, piece
    Int[16] padding  # Keeps each counter in a cache line of its own.


cdef struct Work:
    # The outputs of a step, which threads take a piece at a time, so that a fast core never waits
    # long for a slow one. Each begins with its own share, whose input it most likely wrote itself,
    # and then helps with the others. An output must not depend on the piece in which it falls.
    #
    #     divide(&work, rows, parts, TILE_ROWS, 1)
    #     for part in prange(parts, schedule="static", num_threads=threads):
    #         self.compute(&work, part)    # while take(work, part, &rows): ...
    int count
    Share[MOST_SHARES] shares


cdef inline void divide(Work* work, Int total, int parts, Int unit, Int least) noexcept nogil:
    """Cuts 0..total for `parts` threads, at multiples of `unit`.

    Pieces are about `least` or more, where a share is that long. One thread gets one piece.
    """
    cdef Span span
    cdef Int length, pieces
    cdef int index
    work.count = min(parts, <int>MOST_SHARES)
    for index in range(work.count):
        span = share(total, index, work.count, unit)
        length = span.stop - span.start
        if parts > 1:
            pieces = max(min(length // least, PIECES_OF_A_SHARE * parts // work.count), 1)
            length = ceiling(ceiling(length, pieces), unit) * unit
        work.shares[index].next, work.shares[index].stop = span.start, span.stop
        work.shares[index].piece = length


cdef inline bint take(Work* work, int part, Span* piece) noexcept nogil:
    """Whether there was a piece left for this thread."""
    cdef Share* source
    cdef int turn
    for turn in range(work.count):
        source = &work.shares[<unsigned>(part + turn) % work.count if work.count > 1 else 0]
        if atomic_load(&source.next, RELAXED) >= source.stop:
            continue
        piece.start = fetch_and_add(&source.next, source.piece, RELAXED)
        if piece.start < source.stop:
            piece.stop = min(piece.start + source.piece, source.stop)
            return True
    return False

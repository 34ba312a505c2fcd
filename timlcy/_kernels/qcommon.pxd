"""What the int8 kernels share: maps of bytes, and how sums become bytes again."""

from libc.stdint cimport int8_t, int32_t

from timlcy._kernels.common cimport Int, address, integers
from timlcy._kernels.qsimd cimport (
    Multipliers, Range, Rounding, qload, qmagnify, qmultipliers, qscale, qsplat, qstore, qvec,
    rounding_to,
)


cdef struct ByteMap:
    # As Map, with strides in bytes.
    int8_t* data
    Int images, rows, columns, channels
    Int image, row, pixel


cdef inline int8_t* int8s(operand, count) except? NULL:
    return <int8_t*>address(operand, "int8", count)


cdef inline ByteMap as_byte_map(operand, str dtype="int8") except *:
    cdef ByteMap m
    m.data = <int8_t*>address(operand, dtype, 1)
    m.images, m.channels, m.rows, m.columns = operand.shape
    m.image, m.row, m.pixel = operand.spacing
    return m


cdef inline Int offset_of(const ByteMap* m, Int image, Int row, Int column) noexcept nogil:
    return image * m.image + row * m.row + column * m.pixel


cdef inline int8_t* byte_at(const ByteMap* m, Int image, Int row, Int column) noexcept nogil:
    return m.data + offset_of(m, image, row, column)


cdef inline Range as_range(zero_and_bounds) except *:
    cdef Range r
    r.zero, r.low, r.high = zero_and_bounds
    return r


cdef struct Rescale:
    # One factor for all channels, ready to use.
    Multipliers multipliers
    Rounding rounding
    int32_t shift


cdef inline Rescale rescale_by(int32_t multiplier, int32_t shift, Range bounds) noexcept nogil:
    cdef Rescale r
    r.multipliers, r.rounding = qmultipliers(qsplat(multiplier)), rounding_to(bounds)
    r.shift = shift
    return r


cdef inline qvec rescaled(qvec sums, const Rescale* r) noexcept nogil:
    if r.shift:
        sums = qmagnify(sums, qsplat(r.shift))
    return qscale(sums, &r.multipliers, &r.rounding)


cdef inline void store_rescaled(int8_t* y, qvec sums, const Rescale* r, Int count) noexcept nogil:
    qstore(y, rescaled(sums, r), &r.rounding, count)


cdef enum:
    HEADER = 16  # Words before a table's rows. The first three are flags about the weights.


cdef struct Channels:
    # A convolution's table, as _primitives/int8/packing.py writes it: a row of each of these.
    const int32_t* header
    const int32_t* bias
    const int32_t* multipliers
    const int32_t* shifts
    const int32_t* offsets  # Less each channel's zero point of the weights; or NULL.


cdef inline Channels as_channels(table, Int width, bint has_offsets) except *:
    cdef const int32_t* header = integers(table, HEADER + (3 + has_offsets) * width)
    cdef const int32_t* rows = header + HEADER
    cdef const int32_t* offsets = NULL
    if has_offsets:
        offsets = rows + 3 * width
    return Channels(header, rows, rows + width, rows + 2 * width, offsets)


cdef inline bint has_shifts(const Channels* channels) noexcept nogil:
    return channels.header[0]


cdef inline bint is_unpaired(const Channels* channels) noexcept nogil:
    return channels.header[1]


cdef inline bint offsets_differ(const Channels* channels) noexcept nogil:
    return channels.header[2]


cdef inline qvec magnified(qvec sums, const Channels* channels, Int first) noexcept nogil:
    return qmagnify(sums, qload(channels.shifts + first)) if has_shifts(channels) else sums

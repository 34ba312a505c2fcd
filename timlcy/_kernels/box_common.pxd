# What the kernels for boxes share. A box is its left, top, right and bottom.

ctypedef Py_ssize_t Int


cdef inline void* start_of(array, str dtype, tuple shape) except? NULL:
    """The address of a contiguous array's first value, once its type and shape are checked."""
    if array.dtype != dtype or array.shape != shape or not array.flags.c_contiguous:
        raise ValueError(f"expected {dtype} of shape {shape}, got {array.dtype} of {array.shape}")
    return <void*><size_t>array.__array_interface__["data"][0]


cdef inline double area(const float* box) noexcept nogil:
    return <double>(box[2] - box[0]) * (box[3] - box[1])


cdef inline double intersection(const float* a, const float* b) noexcept nogil:
    cdef float width = min(a[2], b[2]) - max(a[0], b[0])
    cdef float height = min(a[3], b[3]) - max(a[1], b[1])
    return <double>width * height if width > 0 and height > 0 else 0


cdef inline bint overlaps(const float* a, const float* b, double overlap) noexcept nogil:
    cdef double shared = intersection(a, b)
    return shared > 0 and shared > overlap * (area(a) + area(b) - shared)

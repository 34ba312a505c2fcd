"""Walks operands of one shape and any strides, a line of the last axis at a time."""

from timlcy._kernels.common cimport Int, Span, address, real
from timlcy._kernels.simd cimport LANES, vec, vload, vsplat, vstore, vstore_first

cdef enum:
    AXES = 10  # The samples, then a tensor's own.
    OPERANDS = 3


cdef struct Loop:
    int last
    Int sample_size
    Int sizes[AXES]
    char* data[OPERANDS]
    Int strides[OPERANDS][AXES]  # In bytes.
    Int steps[OPERANDS]          # Along a line, in values.


cdef struct Cursor:
    Int count, left  # Values in this line, and after it.
    Int index[AXES]
    char* at[OPERANDS]


cdef inline Loop as_loop(operands, dtypes) except *:
    """Describes up to three operands. The first stands in for any that are missing."""
    cdef Loop loop
    shape = operands[0].shape
    loop.last, loop.sample_size, loop.sizes[0] = len(shape), 1, 0
    for axis, size in enumerate(shape, 1):
        loop.sizes[axis] = size
        loop.sample_size *= size
    for index in range(OPERANDS):
        which = index if index < len(operands) else 0
        operand, dtype = operands[which], dtypes[which]
        loop.data[index] = <char*>address(operand, dtype, 1)
        loop.steps[index] = operand.strides[loop.last - 1]
        for axis, stride in enumerate((operand.sample, *operand.strides)):
            loop.strides[index][axis] = stride * {"float32": 4, "float16": 2}.get(dtype, 1)
    return loop


cdef inline void begin(const Loop* loop, Cursor* cursor, Span values) noexcept nogil:
    cdef Int rest = values.start, axis, operand
    for operand in range(OPERANDS):
        cursor.at[operand] = loop.data[operand]
    for axis in range(loop.last, -1, -1):
        cursor.index[axis] = rest % loop.sizes[axis] if axis and rest else rest
        rest = rest // loop.sizes[axis] if axis and rest else 0
        for operand in range(OPERANDS):
            cursor.at[operand] += cursor.index[axis] * loop.strides[operand][axis]
    cursor.count = min(loop.sizes[loop.last] - cursor.index[loop.last], values.stop - values.start)
    cursor.left = values.stop - values.start - cursor.count


cdef inline void next_line(const Loop* loop, Cursor* cursor) noexcept nogil:
    """Moves the cursor to the next line. After the last, its count is 0."""
    cdef Int axis = loop.last, operand
    cursor.count = min(loop.sizes[axis], cursor.left)
    cursor.left -= cursor.count
    while cursor.count:
        for operand in range(OPERANDS):
            cursor.at[operand] += (
                loop.strides[operand][axis - 1] - cursor.index[axis] * loop.strides[operand][axis]
            )
        cursor.index[axis] = 0
        axis -= 1
        cursor.index[axis] += 1
        if cursor.index[axis] != loop.sizes[axis]:
            return


cdef inline vec read(const real* line, Int stride, Int i, Int count) noexcept nogil:
    cdef float lanes[LANES]
    cdef Int lane
    if stride == 1:
        return vload(line + i)
    if stride == 0:
        return vsplat(line[0])
    for lane in range(LANES):
        lanes[lane] = line[min(i + lane, count - 1) * stride]
    return vload(lanes)


cdef inline void write(real* line, Int stride, Int i, Int count, vec values) noexcept nogil:
    cdef float lanes[LANES]
    cdef Int lane
    if stride == 1:
        vstore_first(line + i, values, count - i)
        return
    vstore(lanes, values)
    for lane in range(min(LANES, count - i)):
        line[(i + lane) * stride] = lanes[lane]

"""The loops of detection. They run outside the plan, since the number of boxes varies."""

from libc.stdint cimport int32_t

ctypedef Py_ssize_t Int


cdef void* start_of(array, str dtype, tuple shape, bint dense=True) except? NULL:
    if array.dtype != dtype or array.shape != shape or (dense and not array.flags.c_contiguous):
        raise ValueError(f"expected {dtype} of shape {shape}, got {array.dtype} of {array.shape}")
    return <void*><size_t>array.__array_interface__["data"][0]


cdef inline int32_t in_order(int32_t bits) noexcept nogil:
    """Turns a float's bits into an integer of the same rank, and that back into the bits."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def best_classes(scores, objectness, float least, best, classes):
    """For each row of scores, write the largest to `best` and its first column to `classes`.

    A row whose objectness is below `least` is not read, and its largest counts as minus infinity.
    """
    cdef Int cell, column, cells = scores.shape[0], columns = scores.shape[1]
    cdef Int down = scores.strides[0] // 4, across = scores.strides[1] // 4, step = 0
    # ARMv7 compares integers several times faster than floats.
    cdef const int32_t* bits = <int32_t*>start_of(scores, "float32", (cells, columns), False)
    cdef int32_t* most = <int32_t*>start_of(best, "float32", (cells,))
    cdef int32_t* top = <int32_t*>start_of(classes, "int32", (cells,))
    cdef const float* factors = NULL
    cdef int32_t score, lowest = in_order(-0x800000)  # Minus infinity.
    if objectness is not None:
        factors = <float*>start_of(objectness, "float32", (cells,), False)
        step = objectness.strides[0] // 4
    with nogil:
        for cell in range(cells):
            most[cell], top[cell] = lowest, 0
        if down < across and not factors:  # Read them in the order in which they lie.
            for column in range(columns):
                for cell in range(cells):
                    score = in_order(bits[cell * down + column * across])
                    if score > most[cell]:
                        most[cell], top[cell] = score, <int32_t>column
        else:
            for cell in range(cells):
                if not (factors and factors[cell * step] < least):
                    for column in range(columns):
                        score = in_order(bits[cell * down + column * across])
                        if score > most[cell]:
                            most[cell], top[cell] = score, <int32_t>column
        for cell in range(cells):
            most[cell] = in_order(most[cell])


cdef inline double area(const float* box) noexcept nogil:
    return <double>(box[2] - box[0]) * (box[3] - box[1])


cdef inline double intersection(const float* a, const float* b) noexcept nogil:
    cdef float width = min(a[2], b[2]) - max(a[0], b[0])
    cdef float height = min(a[3], b[3]) - max(a[1], b[1])
    return <double>width * height if width > 0 and height > 0 else 0


cdef inline bint overlaps(const float* a, const float* b, double overlap) noexcept nogil:
    cdef double shared = intersection(a, b)
    return shared > 0 and shared > overlap * (area(a) + area(b) - shared)


def suppress(boxes, groups, double overlap, kept):
    """Non-maximum suppression of rows of left, top, right and bottom that come best first.

    A box goes if its IoU with a kept one of its group is above `overlap`. The rows of the others
    are written to `kept`, until that is full. Returns how many there are.
    """
    cdef Int row, other, count = 0, rows = len(boxes), room = len(kept)
    cdef const float* corners = <float*>start_of(boxes, "float32", (rows, 4))
    cdef const int32_t* group = <int32_t*>start_of(groups, "int32", (rows,))
    cdef int32_t* winners = <int32_t*>start_of(kept, "int32", (room,))
    cdef const float* box
    with nogil:
        for row in range(rows):
            if count == room:
                break
            box = corners + 4 * row
            for other in range(count):
                if group[winners[other]] == group[row]:
                    if overlaps(box, corners + 4 * winners[other], overlap):
                        break
            else:
                winners[count] = <int32_t>row
                count += 1
    return count


def vote(boxes, groups, voters, voter_groups, weights, double overlap):
    """Move each box to the weighted mean of its group's voters with an IoU above `overlap`."""
    cdef Int row, other, side, rows = len(boxes), count = len(voters)
    cdef float* corners = <float*>start_of(boxes, "float32", (rows, 4))
    cdef const int32_t* group = <int32_t*>start_of(groups, "int32", (rows,))
    cdef const float* votes = <float*>start_of(voters, "float32", (count, 4))
    cdef const int32_t* voter_group = <int32_t*>start_of(voter_groups, "int32", (count,))
    cdef const float* weight = <float*>start_of(weights, "float32", (count,))
    cdef double[4] sums
    cdef double total
    with nogil:
        for row in range(rows):
            total = sums[0] = sums[1] = sums[2] = sums[3] = 0
            for other in range(count):
                if voter_group[other] == group[row]:
                    if overlaps(corners + 4 * row, votes + 4 * other, overlap):
                        total += weight[other]
                        for side in range(4):
                            sums[side] += <double>weight[other] * votes[4 * other + side]
            for side in range(4 if total > 0 else 0):
                corners[4 * row + side] = <float>(sums[side] / total)


cdef enum:  # What a true box is, as in _data/boxes/export.py.
    COUNTED, DIFFICULT, CROWD


def match(boxes, classes, true_boxes, true_classes, true_kinds, double least, partners):
    """COCO's matching, of boxes that come best first. `partners` gets a true box's row, or -1.

    Each takes the free true box of its class with the highest IoU from `least` up, and one that is
    not counted only if there is no other. A crowd takes any number, by their share inside it.
    """
    cdef Int row, truth, earlier, rows = len(boxes), truths = len(true_boxes)
    cdef const float* found = <float*>start_of(boxes, "float32", (rows, 4))
    cdef const float* true = <float*>start_of(true_boxes, "float32", (truths, 4))
    cdef const int32_t* found_class = <int32_t*>start_of(classes, "int32", (rows,))
    cdef const int32_t* true_class = <int32_t*>start_of(true_classes, "int32", (truths,))
    cdef const int32_t* kinds = <int32_t*>start_of(true_kinds, "int32", (truths,))
    cdef int32_t* partner = <int32_t*>start_of(partners, "int32", (rows,))
    cdef double shared, whole, best
    cdef int counted
    with nogil:
        for row in range(rows):
            partner[row], best = -1, least
            for counted in range(1, -1, -1):
                for truth in range(truths):
                    if true_class[truth] != found_class[row]:
                        continue
                    if (kinds[truth] == COUNTED) != counted:
                        continue
                    shared = intersection(found + 4 * row, true + 4 * truth)
                    whole = area(found + 4 * row)
                    if kinds[truth] != CROWD:
                        whole += area(true + 4 * truth) - shared
                    if shared <= 0 or shared / whole < best:
                        continue
                    for earlier in range(0 if kinds[truth] == CROWD else row):
                        if partner[earlier] == truth:
                            break
                    else:
                        partner[row], best = <int32_t>truth, shared / whole
                if partner[row] >= 0:
                    break

"""Matches found boxes to labelled ones, for scoring a detector; and ONNX's own suppression."""

from libc.stdint cimport int32_t

from timlcy._kernels.box_common cimport Int, area, intersection, overlaps, start_of


cdef enum:  # What a true box is, as in _data/export.py.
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


def suppress(boxes, double overlap, kept):
    """Non-maximum suppression of one class's boxes, which come best first.

    `kept` gets the rows that stay, as many as it has room for. Returns their count.
    """
    cdef Int row, other, count = 0, rows = len(boxes), room = len(kept)
    cdef const float* corners = <float*>start_of(boxes, "float32", (rows, 4))
    cdef int32_t* winners = <int32_t*>start_of(kept, "int32", (room,))
    with nogil:
        for row in range(rows):
            if count == room:
                break
            for other in range(count):
                if overlaps(corners + 4 * row, corners + 4 * winners[other], overlap):
                    break
            else:
                winners[count] = row
                count += 1
    return count

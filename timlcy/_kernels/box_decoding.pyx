"""From a detector's outputs for one image to its boxes and keypoints.

This runs outside the plan, since the number of boxes varies. All of it is compiled because a small
detector takes little longer than a few dozen calls of NumPy. `box_format.py` explains the terms.
"""

from libc.math cimport INFINITY, expf, isfinite, isnan, logf, roundf, sqrtf
from libc.stdint cimport int32_t, uint8_t
from libc.stdlib cimport calloc, free, qsort, realloc
from libc.string cimport memcpy

from timlcy._kernels.box_common cimport Int, overlaps, start_of

import numpy as np

cdef enum Coding:
    CORNERS, CENTRES, OFFSETS, SHIFTS, SIDES, DISTANCES, BINS, POSE

CODINGS = "corners", "centres", "offsets", "shifts", "sides", "distances", "bins", "pose"
SURE_POINT = 0.3  # The score from which a keypoint is drawn, and counts for the box of a pose.

cdef float LEAST_VOTER = 0.01  # The score from which a box votes,
cdef double ALIKE = 0.45  # and its least IoU with the box that it votes on.
cdef float LARGEST_LOGARITHM = 20
cdef enum:
    PROBED_CELLS = 16  # Are checked for NaN, which spreads to nearly all.
    POINTS_OF_A_FACE = 5  # The least that shows of a person. A pose scores the mean of its best.


cdef struct Columns:  # With a length of 0 where a level has none.
    Int output, start, length, down, across

cdef struct Level:
    Int cells
    Columns scores, boxes, objectness, classes, points, mask_weights
    const float* anchors

cdef struct Table:  # Some columns of one image's output.
    const float* values
    Int down, across

cdef struct Candidate:
    float score
    int32_t rank  # Among equal scores, the lowest comes first, and then the first cell.
    int32_t level, cell, label
    float[4] box


cdef inline float at(Table table, Int row, Int column) noexcept nogil:
    return table.values[row * table.down + column * table.across]


cdef inline float sigmoid(float logit) noexcept nogil:
    return 1 / (1 + expf(min(-logit, 80)))


cdef inline float bounded_exp(float logarithm) noexcept nogil:
    return expf(LARGEST_LOGARITHM if logarithm > LARGEST_LOGARITHM else logarithm)


cdef inline int32_t in_order(const float* value) noexcept nogil:
    """An integer of the same rank as a float. ARMv7 compares those several times faster."""
    cdef int32_t bits
    memcpy(&bits, value, 4)
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


cdef int best_first(const void* first, const void* second) noexcept nogil:
    cdef const Candidate* a = <const Candidate*>first
    cdef const Candidate* b = <const Candidate*>second
    if a.score != b.score:
        return -1 if a.score > b.score else 1
    if a.rank != b.rank:
        return a.rank - b.rank
    return a.level - b.level if a.level != b.level else a.cell - b.cell


cdef void* zeros(Int count, size_t size) except NULL nogil:
    cdef void* memory = calloc(count + 1, size)
    if not memory:
        with gil:
            raise MemoryError
    return memory


cdef class Reader:
    """A BoxFormat in the form that the loops read. It never changes, so threads may share it."""

    cdef Level* levels
    cdef Int level_count, point_count, point_width, classes, first_class
    cdef Int candidates, most, candidates_of_a_class, most_of_a_class
    cdef Coding coding
    cdef float least, gain, shift
    cdef float[2] extents  # The input's width and height.
    cdef float[4] variances
    cdef double overlap  # Below 0 where the caller's holds.
    cdef bint normalised, y_first, logits, rooted, every_class, across_classes, clips, votes
    cdef bint normalised_points, point_logits, points_are_offsets
    cdef list anchors  # Keeps the levels' arrays alive.
    cdef dict sizes  # For each output that is read, its values for one image.

    def __init__(self, form):
        rules, points = form.suppression, form.points
        self.coding = CODINGS.index(form.coding)
        self.extents = list(form.size[::-1])
        self.variances = list(form.variances)
        self.normalised, self.y_first, self.logits = form.normalised, form.y_first, form.logits
        self.rooted, self.classes, self.first_class = form.rooted, form.classes, form.first_class
        self.least, self.overlap = rules.score, -1 if rules.overlap is None else rules.overlap
        self.candidates, self.most = min(rules.candidates, 2**24), min(rules.most, 2**24)
        self.candidates_of_a_class = min(rules.candidates_of_a_class or 0, 2**24)
        self.most_of_a_class = min(rules.most_of_a_class or 0, 2**24)
        self.every_class, self.across_classes = rules.every_class, rules.across_classes
        self.clips, self.votes = rules.clips, rules.votes
        if points:
            self.point_count, self.point_width = form.point_count, points.width
            self.points_are_offsets = points.gain is not None
            self.gain, self.shift = points.gain or 1, points.shift
            self.normalised_points, self.point_logits = form.normalised_points, form.point_logits
            if self.point_width not in (2, 3):
                raise ValueError(f"a keypoint cannot have {points.width} numbers")
        self.anchors, self.sizes, self.level_count = [], {}, len(form.levels)
        self.levels = <Level*>zeros(self.level_count, sizeof(Level))
        for index, level in enumerate(form.levels):
            self.describe(self.levels + <Int>index, level, form.levels[0])

    def __dealloc__(self):
        free(self.levels)

    cdef describe(self, Level* level, given, first):
        """Fill in a level, and check that the loops will stay within its columns."""
        cdef bint is_pose = self.coding == POSE
        level.cells = cells = given.scores.cells
        level.scores = self.checked(given.scores, cells, first.scores.length or 1)
        level.boxes = self.checked(given.boxes, cells, 2 if is_pose else 4)
        level.objectness = self.checked(given.objectness, cells, 1 if given.objectness else 0)
        level.classes = self.checked(given.classes, cells, 1 if given.classes else 0)
        named = self.first_class + (1 if given.classes else level.scores.length)
        if not (0 <= self.first_class and named <= self.classes < 2**24):
            raise ValueError(f"its scores are not those of {self.classes} classes")
        numbers = self.point_count * self.point_width
        level.points = self.checked(given.points, 1 if is_pose else cells, numbers)
        weights = first.mask_weights.length if first.mask_weights else 0
        level.mask_weights = self.checked(given.mask_weights, cells, weights)
        if self.points_are_offsets or self.coding not in (CORNERS, CENTRES, POSE):
            anchors = np.ascontiguousarray(given.anchors, np.float32)
            level.anchors = <float*>start_of(anchors, "float32", (cells, 4))
            self.anchors.append(anchors)

    cdef Columns checked(self, given, Int cells, Int least) except *:
        if not least:
            return Columns(0, 0, 0, 0, 0)
        if not given or given.cells != cells or given.length < least:
            raise ValueError(f"expected {least} columns for {cells} cells, got {given}")
        if self.sizes.setdefault(given.output, cells * given.width) != cells * given.width:
            raise ValueError(f"output {given.output} is described in two ways")
        start = range(given.width)[given.start : given.stop].start
        down, across = (1, cells) if given.cells_last else (given.width, 1)
        return Columns(given.output, start, given.length, down, across)

    def read(self, outputs, Int image, float score, double overlap):
        """The boxes of one image of a batch, or None if its outputs are not finite.

        The format's own least score holds beside `score`, and its own overlap replaces `overlap`.
        """
        cdef Boxes boxes = Boxes.__new__(Boxes)
        cdef bint is_finite
        boxes.reader, boxes.outputs = self, []
        boxes.starts = <const float**>zeros(len(outputs), sizeof(float*))
        for index, size in self.sizes.items():
            y = np.ascontiguousarray(outputs[index], np.float32)
            if index < 0 or not 0 <= image < y.size // size:
                raise ValueError(f"output {index} of shape {y.shape} has no image {image}")
            boxes.outputs.append(y)
            boxes.starts[<Int>index] = <float*><size_t>y.ctypes.data + image * <Int>size
        if self.coding == POSE:
            return boxes if boxes.find_pose(score, SURE_POINT) else None
        with nogil:
            is_finite = boxes.find(score, overlap if self.overlap < 0 else self.overlap)
        return boxes if is_finite else None


cdef class Boxes:
    """One image's boxes, best first, as shares of the input. It goes on reading the outputs."""

    cdef Reader reader
    cdef list outputs
    cdef const float** starts  # Of this image's part of each output.
    cdef Candidate* found
    cdef Int count, room

    def __dealloc__(self):
        free(self.starts)
        free(self.found)

    cdef inline Table table(self, Columns columns) noexcept nogil:
        cdef const float* start = self.starts[columns.output] + columns.start * columns.across
        return Table(start, columns.down, columns.across)

    cdef int find(self, float score, double overlap) except -1 nogil:
        """Threshold, decode and suppress. Returns 0 if the outputs are not finite."""
        cdef Int index, side
        cdef float least = max(score, self.reader.least)
        for index in range(self.reader.level_count):
            if not self.gather(index, min(least, LEAST_VOTER) if self.reader.votes else least):
                return 0
        self.keep_best()
        for index in range(self.count):
            self.decode(self.found + index)
            for side in range(4):
                if not isfinite(self.found[index].box[side]):
                    return 0
        if self.reader.votes:
            self.vote(least, overlap)
        self.count = self.suppress(self.found, self.count, overlap)
        return 1

    cdef int gather(self, Int index, float least) except -1 nogil:
        """Add a level's cells that reach the least score. Returns 0 if its scores are NaN."""
        cdef Level* level = self.reader.levels + index
        cdef Table scores = self.table(level.scores)
        cdef Int cell, column, best, columns = level.scores.length
        cdef float factor = 1, bound
        for cell in range(PROBED_CELLS):
            if isnan(at(scores, cell * (level.cells // PROBED_CELLS), 0)):
                return 0
        least = least * least if self.reader.rooted else least
        bound = least
        if self.reader.logits:  # Only the few cells that may reach it then go through a sigmoid.
            bound = logf(least / max(1 - least, 1e-6)) - 0.01 if least > 0 else -INFINITY
        cdef uint8_t* marked = <uint8_t*>zeros(level.cells, 1)
        try:
            self.mark(level, least, in_order(&bound), marked)
            for cell in range(level.cells):
                if not marked[cell]:
                    continue
                if level.objectness.length:
                    factor = self.objectness(level, cell)
                best = 0
                for column in range(columns):
                    if self.reader.every_class:
                        self.add(index, cell, column, at(scores, cell, column), factor, least)
                    elif at(scores, cell, column) > at(scores, cell, best):
                        best = column
                if not self.reader.every_class:
                    self.add(index, cell, best, at(scores, cell, best), factor, least)
        finally:
            free(marked)
        return 1

    cdef void mark(self, Level* level, float least, int32_t bound, uint8_t* marked) noexcept nogil:
        """Mark each cell that has a score from `bound` up. The scores are read as they lie."""
        cdef Table scores = self.table(level.scores)
        cdef Int cell, column, cells = level.cells, columns = level.scores.length
        cdef const float* line
        cdef int32_t most
        if scores.down == 1:
            for column in range(columns):
                line = scores.values + column * scores.across
                for cell in range(cells):
                    marked[cell] |= in_order(line + cell) >= bound
            return
        for cell in range(cells):
            # A score is at most 1, so the objectness alone rules out most cells.
            if not level.objectness.length or self.objectness(level, cell) >= least:
                line = scores.values + cell * scores.down
                most = in_order(line)
                for column in range(1, columns):
                    most = max(most, in_order(line + column))
                marked[cell] = most >= bound

    cdef inline float objectness(self, Level* level, Int cell) noexcept nogil:
        cdef float value = at(self.table(level.objectness), cell, 0)
        return sigmoid(value) if self.reader.logits else min(value, 1)

    cdef int add(
        self, Int level, Int cell, Int column, float value, float factor, float least
    ) except -1 nogil:
        """Add a candidate, if it reaches the least score. The list stays within twice its limit."""
        cdef float score = factor * (sigmoid(value) if self.reader.logits else value)
        cdef Candidate* added
        if not score >= least:
            return 0
        if self.count >= 2 * self.reader.candidates:
            self.keep_best()
        if self.count == self.room:
            added = <Candidate*>realloc(self.found, (2 * self.room + 64) * sizeof(Candidate))
            if not added:
                with gil:
                    raise MemoryError
            self.found, self.room = added, 2 * self.room + 64
        added = self.found + self.count
        added.score = sqrtf(score) if self.reader.rooted else score
        added.level, added.cell, added.label = <int32_t>level, <int32_t>cell, <int32_t>column
        added.rank = added.label if self.reader.every_class else 0
        self.count += 1
        return 0

    cdef void keep_best(self) noexcept nogil:
        if self.count:
            qsort(self.found, self.count, sizeof(Candidate), best_first)
        self.count = min(self.count, self.reader.candidates)

    cdef void decode(self, Candidate* found) noexcept nogil:
        """Work out a candidate's class and corners from its cell's numbers."""
        cdef Level* level = self.reader.levels + found.level
        cdef Table numbers = self.table(level.boxes)
        cdef const float* anchor = level.anchors + 4 * found.cell if level.anchors else NULL
        cdef Coding coding = self.reader.coding
        cdef Int axis, first, cell = found.cell, bins = level.boxes.length // 4
        cdef float a, b, low, high, extent
        if level.classes.length:
            a = roundf(at(self.table(level.classes), cell, 0))
            b = self.reader.classes - self.reader.first_class
            found.label = <int32_t>a if 0 <= a < b else 0
        found.label += <int32_t>self.reader.first_class
        for axis in range(2):
            first = axis ^ self.reader.y_first
            a, b = at(numbers, cell, first), at(numbers, cell, first + 2)
            if coding == BINS:
                a = expectation(numbers, cell, first * bins, bins)
                b = expectation(numbers, cell, (first + 2) * bins, bins)
            elif coding == DISTANCES:
                a, b = bounded_exp(a), bounded_exp(b)
            elif coding == OFFSETS:
                a *= self.reader.variances[axis]
                b = bounded_exp(b * self.reader.variances[axis + 2])
            if coding == CORNERS:
                low, high = a, b
            elif coding == SIDES or coding == DISTANCES or coding == BINS:
                low, high = anchor[axis] - a * anchor[axis + 2], anchor[axis] + b * anchor[axis + 2]
            else:
                if coding != CENTRES:
                    a, b = anchor[axis] + a * anchor[axis + 2], b * anchor[axis + 2]
                low, high = a - b / 2, a + b / 2
            extent = 1 if self.reader.normalised else self.reader.extents[axis]
            found.box[axis], found.box[axis + 2] = low / extent, high / extent
        for axis in range(4 if self.reader.clips else 0):
            a = found.box[axis]
            found.box[axis] = 0 if a < 0 else 1 if a > 1 else a

    cdef Int suppress(self, Candidate* found, Int count, double overlap) except -1 nogil:
        """Non-maximum suppression of candidates that come best first. Returns how many are kept.

        One goes if its IoU with a kept one of its class is above `overlap`. The others move up.
        """
        cdef Int row, other, label, kept = 0, classes = self.reader.classes
        cdef Int most_seen = self.reader.candidates_of_a_class or count
        cdef Int most_kept = self.reader.most_of_a_class or count
        cdef bint across_classes = self.reader.across_classes
        cdef Int* seen = <Int*>zeros(2 * classes, sizeof(Int))  # For each class; then those kept.
        for row in range(count):
            if kept == self.reader.most:
                break
            label = found[row].label
            seen[label] += 1
            if seen[label] > most_seen or seen[classes + label] == most_kept:
                continue
            for other in range(kept if overlap < 1 else 0):
                if across_classes or found[other].label == label:
                    if overlaps(found[row].box, found[other].box, overlap):
                        break
            else:
                found[kept] = found[row]
                seen[classes + label] += 1
                kept += 1
        free(seen)
        return kept

    cdef int vote(self, float least, double overlap) except -1 nogil:
        """Keep the sure boxes, and move each to the mean of those like it, by their scores' cubes.

        Weak ones vote too, so that a box lies where it does whatever the least score is.
        """
        cdef Int row, other, side, sure = 0
        cdef Candidate* voters = self.found
        cdef Candidate* kept = <Candidate*>zeros(self.count, sizeof(Candidate))
        cdef Candidate* voter
        cdef double[5] sums  # Of the four sides, and of the weights.
        cdef double weight
        while sure < self.count and voters[sure].score >= least:
            kept[sure] = voters[sure]
            sure += 1
        self.found, self.room = kept, self.count
        try:
            sure = self.suppress(kept, sure, overlap)
            for row in range(sure):
                sums[0] = sums[1] = sums[2] = sums[3] = sums[4] = 0
                for other in range(self.count):
                    voter = voters + other
                    if voter.label == kept[row].label and voter.score >= LEAST_VOTER:
                        if overlaps(kept[row].box, voter.box, ALIKE):
                            weight = voter.score * voter.score * voter.score
                            sums[4] += weight
                            for side in range(4):
                                sums[side] += weight * voter.box[side]
                for side in range(4 if sums[4] > 0 else 0):
                    kept[row].box[side] = <float>(sums[side] / sums[4])
        finally:
            free(voters)
        self.count = sure
        return 0

    cdef int find_pose(self, float least, float sure) except -1:
        """The one box around the sure points. Returns 0 if the outputs are not finite."""
        cdef Level* level = self.reader.levels
        cdef Table table = self.table(level.scores), points = self.table(level.boxes)
        cdef Int cell, axis
        cdef float margin
        scores = [at(table, cell, 0) for cell in range(level.cells)]
        best = sorted(scores, reverse=True)[:POINTS_OF_A_FACE]
        if not isfinite(sum(scores)):
            return 0
        self.add(0, 0, 0, sum(best) / len(best), 1, least)
        for axis in range(2 if self.count else 0):
            places = [
                at(points, cell, axis ^ self.reader.y_first)
                for cell in range(level.cells)
                if scores[cell] >= min(sure, best[0])
            ]
            # Half a pixel more gives even a single point a box.
            margin = 0.5 / self.reader.extents[axis]
            self.found.box[axis] = min(places) - margin
            self.found.box[axis + 2] = max(places) + margin
        return 1

    def arrays(self):
        """The classes, the scores, the corners, and each box's cell in its level."""
        cdef Int row, side, count = self.count
        found = [np.empty(count, np.int32), np.empty(count, np.float32)]
        found += [np.empty((count, 4), np.float32), np.empty(count, np.int32)]
        cdef int32_t* classes = <int32_t*>start_of(found[0], "int32", (count,))
        cdef float* scores = <float*>start_of(found[1], "float32", (count,))
        cdef float* corners = <float*>start_of(found[2], "float32", (count, 4))
        cdef int32_t* cells = <int32_t*>start_of(found[3], "int32", (count,))
        for row in range(count):
            classes[row], scores[row] = self.found[row].label, self.found[row].score
            cells[row] = self.found[row].cell
            for side in range(4):
                corners[4 * row + side] = self.found[row].box[side]
        return found

    def in_picture(self, region, size):
        """Each box's class, score and corners in a picture's pixels. Those outside it are dropped.

        The input covers `region`, in shares of a picture of this `size`.
        """
        cdef double[4] edges = list(region), box
        cdef double[2] sides = [size[1], size[0]]
        cdef Int row, side, axis, kept = 0
        cdef double share
        rows = []
        for row in range(self.count):
            for side in range(4):
                axis = side % 2
                share = edges[axis] + self.found[row].box[side] * (edges[axis + 2] - edges[axis])
                box[side] = min(max(share, 0), 1) * sides[axis]
            if box[2] > box[0] and box[3] > box[1]:
                self.found[kept] = self.found[row]
                kept += 1
                corners = box[0], box[1], box[2], box[3]
                rows.append((self.found[row].label, self.found[row].score, corners))
        self.count = kept
        return rows

    def keypoints(self, region, size):
        """(boxes, points, 3): x and y in the pixels of that picture, and a score."""
        cdef Reader reader = self.reader
        cdef double[4] edges = list(region)
        cdef double[2] sides = [size[1], size[0]]
        cdef Int row, point, axis, cell, first
        cdef Level* level
        cdef Table numbers
        cdef const float* anchor
        cdef double place
        points = np.empty((self.count, reader.point_count, 3), np.float32)
        cdef float* out = <float*><size_t>points.ctypes.data
        for row in range(self.count):
            level, cell = reader.levels + self.found[row].level, self.found[row].cell
            numbers = self.table(level.points)
            for point in range(reader.point_count):
                first = point * reader.point_width
                for axis in range(2):
                    place = at(numbers, cell, first + (axis ^ reader.y_first))
                    if reader.points_are_offsets:
                        anchor = level.anchors + 4 * cell + axis
                        place = anchor[0] + (place * reader.gain + reader.shift) * anchor[2]
                    place /= 1 if reader.normalised_points else reader.extents[axis]
                    place = edges[axis] + place * (edges[axis + 2] - edges[axis])
                    out[axis] = place * sides[axis]
                out[2] = 1
                if reader.point_width == 3:
                    out[2] = at(numbers, cell, first + 2)
                    out[2] = sigmoid(out[2]) if reader.point_logits else out[2]
                out += 3
        return points

    def mask_weights(self):
        """(boxes, prototypes)."""
        cdef Int row, column, width = self.reader.levels.mask_weights.length
        cdef Table numbers
        weights = np.empty((self.count, width), np.float32)
        cdef float* out = <float*>start_of(weights, "float32", (self.count, width))
        for row in range(self.count):
            numbers = self.table(self.reader.levels[self.found[row].level].mask_weights)
            for column in range(width):
                out[row * width + column] = at(numbers, self.found[row].cell, column)
        return weights


cdef float expectation(Table logits, Int cell, Int start, Int bins) noexcept nogil:
    """The mean of 0, 1, 2... by the softmax of these columns."""
    cdef Int step
    cdef float power, most = -INFINITY, total = 0, weighted = 0
    for step in range(bins):
        most = max(most, at(logits, cell, start + step))
    for step in range(bins):
        power = expf(at(logits, cell, start + step) - most)
        total += power
        weighted += power * step
    return weighted / total

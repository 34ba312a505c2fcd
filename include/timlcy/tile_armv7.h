/* ARMv7's tiles in assembly, since GCC spends half as many instructions again on addresses.

   The sums of row r are q(4 + 2r) and q(5 + 2r). The rest of the registers depend on the height:

   4x8  q0-q3 hold four steps of A's rows, and q12-q15 two steps of B. Each sum is used once in
        eight multiply-adds, which covers a Cortex-A15's latency, and its loads run beside them.
   6x8  d0-d5 hold two steps of A's rows, and B passes through d6 and d7 by turns. It loads a
        fifth less for each product, which pays on a core that stops for every load. Its multiplies
        are 64 bits wide, and a Cortex-A53 or A55 may be no faster at those than at wide ones. So
        other cores than the A7 and its like use it only for the last few rows.
   5x8  The same with a row less, for an odd count of rows.

   No load is used by the next instruction, which would stall an in-order core. The first tile of
   each panel also prefetches its weights, which the other tiles then find in the cache. */
#ifndef TIMLCY_TILE_ARMV7_H
#define TIMLCY_TILE_ARMV7_H

#define IF(condition, code) ".if " condition "\n" code ".endif\n"
#define IF_ROW(row, code) IF("%c[rows] > " #row, code)

/* Calls `each` with a row's number, its sums as two and as four registers, and the rest. */
#define EACH_ROW(each, ...)                                                   \
    each(0, "q4", "q5", "d8", "d9", "d10", "d11", __VA_ARGS__)                \
    each(1, "q6", "q7", "d12", "d13", "d14", "d15", __VA_ARGS__)              \
    each(2, "q8", "q9", "d16", "d17", "d18", "d19", __VA_ARGS__)              \
    each(3, "q10", "q11", "d20", "d21", "d22", "d23", __VA_ARGS__)            \
    IF_ROW(4, each(4, "q12", "q13", "d24", "d25", "d26", "d27", __VA_ARGS__)) \
    IF_ROW(5, each(5, "q14", "q15", "d28", "d29", "d30", "d31", __VA_ARGS__))

#define MOVE_ROW(r, left, right, h0, h1, h2, h3, move, pointer, stride) \
    move " {" h0 "-" h3 "}, [" pointer "], " stride "\n"
#define COMBINE_ROW(r, left, right, h0, h1, h2, h3, operation, first, second) \
    operation " " left ", " left ", " first "\n" operation " " right ", " right ", " second "\n"

/* Loads from row r of A, and moves on to the next row, or from the last back to the first. Row
   `fetched` is also fetched a cache line ahead, so that sixteen steps fetch them all. */
#define LOAD_A(r, registers, fetched)                                       \
    IF(#r " == " #fetched, "pld [%[a], #64]\n")                             \
    IF(#r " + 1 < %c[rows]", "vld1.32 {" registers "}, [%[a]], %[down]\n")  \
    IF(#r " + 1 == %c[rows]", "vld1.32 {" registers "}, [%[a]], %[back]\n")

/* Prefetches one line of B, 24 steps ahead: about the time that main memory takes to answer. */
#define FETCH_B IF("\\fetches", "pld [%[b], #768]\n")

/* In these, `first` is vmla, or vmul for the step that begins a sum from zero. */
#define STEP(first, left, right, a0, a1, a2, a3)                                \
    first ".f32 q4, " left ", " a0 "\n" first ".f32 q5, " right ", " a0 "\n"    \
    first ".f32 q6, " left ", " a1 "\n" first ".f32 q7, " right ", " a1 "\n"    \
    first ".f32 q8, " left ", " a2 "\n" first ".f32 q9, " right ", " a2 "\n"    \
    first ".f32 q10, " left ", " a3 "\n" first ".f32 q11, " right ", " a3 "\n"

#define FOUR_STEPS_OF_FOUR(first, fetched)                                      \
    FETCH_B "vldm %[b]!, {d24-d31}\n" FETCH_B                                   \
    LOAD_A(0, "q0", fetched) LOAD_A(1, "q1", fetched)                           \
    LOAD_A(2, "q2", fetched) LOAD_A(3, "q3", fetched)                           \
    STEP(first, "q12", "q13", "d0[0]", "d2[0]", "d4[0]", "d6[0]")               \
    "vldm %[b]!, {d24-d27}\n"                                                   \
    STEP("vmla", "q14", "q15", "d0[1]", "d2[1]", "d4[1]", "d6[1]")              \
    "vldm %[b]!, {d28-d31}\n"                                                   \
    STEP("vmla", "q12", "q13", "d1[0]", "d3[0]", "d5[0]", "d7[0]")              \
    STEP("vmla", "q14", "q15", "d1[1]", "d3[1]", "d5[1]", "d7[1]")

/* The same where A is transposed, so that a vector holds one step of the four rows. */
#define FOUR_STEPS_ACROSS(first, fetched)                                       \
    "vldm %[b]!, {d24-d31}\n"                                                   \
    "vld1.32 {q0}, [%[a]], %[down]\n vld1.32 {q1}, [%[a]], %[down]\n"           \
    "vld1.32 {q2}, [%[a]], %[down]\n vld1.32 {q3}, [%[a]], %[down]\n"           \
    STEP(first, "q12", "q13", "d0[0]", "d0[1]", "d1[0]", "d1[1]")               \
    "vldm %[b]!, {d24-d27}\n"                                                   \
    STEP("vmla", "q14", "q15", "d2[0]", "d2[1]", "d3[0]", "d3[1]")              \
    "vldm %[b]!, {d28-d31}\n"                                                   \
    STEP("vmla", "q12", "q13", "d4[0]", "d4[1]", "d5[0]", "d5[1]")              \
    STEP("vmla", "q14", "q15", "d6[0]", "d6[1]", "d7[0]", "d7[1]")

#define LOAD_PAIR(r, left, right, h0, h1, h2, h3, fetched) LOAD_A(r, "d" #r, fetched)
#define PRODUCT(first, sum, b, r, lane) first ".f32 " sum ", " b ", d" #r "[" #lane "]\n"
#define QUARTER_0(r, left, right, h0, h1, h2, h3, first, lane) PRODUCT(first, h0, "d6", r, lane)
#define QUARTER_1(r, left, right, h0, h1, h2, h3, first, lane) PRODUCT(first, h1, "d7", r, lane)
#define QUARTER_2(r, left, right, h0, h1, h2, h3, first, lane) PRODUCT(first, h2, "d6", r, lane)
#define QUARTER_3(r, left, right, h0, h1, h2, h3, first, lane) PRODUCT(first, h3, "d7", r, lane)
#define NEXT_D6 "vldm %[b]!, {d6}\n"
#define NEXT_D7 "vldm %[b]!, {d7}\n"

#define TWO_STEPS_OF_MORE(first, fetched)                                       \
    FETCH_B "vldm %[b]!, {d6-d7}\n" EACH_ROW(LOAD_PAIR, fetched)                \
    EACH_ROW(QUARTER_0, first, 0) NEXT_D6 EACH_ROW(QUARTER_1, first, 0) NEXT_D7 \
    EACH_ROW(QUARTER_2, first, 0) NEXT_D6 EACH_ROW(QUARTER_3, first, 0) NEXT_D7 \
    EACH_ROW(QUARTER_0, "vmla", 1) NEXT_D6 EACH_ROW(QUARTER_1, "vmla", 1) NEXT_D7 \
    EACH_ROW(QUARTER_2, "vmla", 1) EACH_ROW(QUARTER_3, "vmla", 1)

#define FOUR_STEPS_OF_MORE(first, fetched) \
    TWO_STEPS_OF_MORE(first, fetched) TWO_STEPS_OF_MORE("vmla", %c[rows] - 1 - (fetched & 1))

#define LEFT_HALF(r, left, right, ...) PRODUCT("vmla", left, "q3", r, 0)
#define RIGHT_HALF(r, left, right, ...) PRODUCT("vmla", right, "q3", r, 0)
#define ONE_STEP                                                                \
    "vldm %[b]!, {d6-d7}\n" EACH_ROW(LOAD_PAIR, -1) EACH_ROW(LEFT_HALF, )        \
    "vldm %[b]!, {d6-d7}\n sub %[a], %[a], #%c[overshoot]\n" EACH_ROW(RIGHT_HALF, )

#define ONE_STEP_ACROSS                                                         \
    "vldm %[b]!, {d24-d27}\n vld1.32 {q0}, [%[a]], %[down]\n"                   \
    STEP("vmla", "q12", "q13", "d0[0]", "d0[1]", "d1[0]", "d1[1]")

/* How the sums begin. The assembly knows these, and simd.h's kinds of clamp, by their numbers. */
enum { FROM_ZERO, FROM_START, FROM_START_AND_BIAS };
enum { ADDING_START = LOW_TO_HIGH + 1 }; /* One more way to end, for four rows only. */

#define BEGIN(FOUR_STEPS)                                                                   \
    IF("%c[begin] == 0", FOUR_STEPS("vmul", 0))                                             \
    IF("%c[begin] > 0",                                                                     \
       EACH_ROW(MOVE_ROW, "vld1.32", "%[start]", "%[start_stride]")                         \
       IF("%c[begin] == 2", "ldr %[k], %[bias]\n vldm %[k], {d0-d3}\n"                      \
                            EACH_ROW(COMBINE_ROW, "vadd.f32", "q0", "q1"))                  \
       FOUR_STEPS("vmla", 0))

#define NEXT_START(registers) "vld1.32 {" registers "}, [%[start]], %[start_stride]\n"

/* The maximum with zero compares the bits as integers, at half the cost: see vrectify. */
#define END                                                                                 \
    IF("%c[end] == 4", NEXT_START("d0-d3") NEXT_START("d4-d7")                              \
                       NEXT_START("d24-d27") NEXT_START("d28-d31")                          \
                       "vadd.f32 q4, q0\n vadd.f32 q5, q1\n vadd.f32 q6, q2\n"              \
                       "vadd.f32 q7, q3\n vadd.f32 q8, q12\n vadd.f32 q9, q13\n"            \
                       "vadd.f32 q10, q14\n vadd.f32 q11, q15\n")                           \
    IF("%c[end] == 2 || %c[end] == 3",                                                      \
       "ldr %[k], %[clamp]\n vld2.32 {d0[], d2[]}, [%[k]]\n vld2.32 {d1[], d3[]}, [%[k]]\n" \
       EACH_ROW(COMBINE_ROW, "vmin.f32", "q1", "q1"))                                       \
    IF("%c[end] == 1", "vmov.i32 q0, #0\n")                                                 \
    IF("%c[end] == 1 || %c[end] == 2", EACH_ROW(COMBINE_ROW, "vmax.s32", "q0", "q0"))       \
    IF("%c[end] == 3", EACH_ROW(COMBINE_ROW, "vmax.f32", "q0", "q0"))                       \
    EACH_ROW(MOVE_ROW, "vst1.32", "%[c]", "%[c_stride]")

/* The depth is run as a first group of four steps, a loop of four groups, any odd steps and a last
   group. The first turn of the loop is entered part of the way in, by a jump whose target is the
   instruction after the nop in ARM as well as in Thumb code. k counts the turns that follow the
   first in fours, and has the odd steps in its low bits.

   The code is assembled twice. The first copy prefetches B and runs one tile, if a panel begins
   here. The second runs the rest. */
#define TILES(FOUR_STEPS, ODD_STEP)                                                         \
    __asm__ volatile(                                                                       \
        ".irp fetches, 1, 0\n"                                                              \
        IF("\\fetches", "cmp %[skip], #0\n beq 5f\n")                                       \
        "ldr %[skip], %[skipped]\n mov %[k], #(2f - 1f) / 4\n mul %[skip], %[k], %[skip]\n" \
        "0: ldr %[b], %[panel]\n" BEGIN(FOUR_STEPS)                                         \
        "ldr %[k], %[turns]\n add pc, %[skip]\n nop\n"                                      \
        "1:\n" FOUR_STEPS("vmla", 3) FOUR_STEPS("vmla", 0)                                  \
        FOUR_STEPS("vmla", 1) FOUR_STEPS("vmla", 2)                                         \
        "2: subs %[k], %[k], #4\n bge 1b\n ands %[k], %[k], #3\n bne 4f\n"                  \
        "3:\n" FOUR_STEPS("vmla", 3) END                                                    \
        "ldr %[b], %[rewind]\n ldr %[k], %[stop]\n add %[a], %[a], %[b]\n"                  \
        "cmp %[c], %[k]\n" IF("\\fetches", "bne 5f\n") IF("!\\fetches", "bne 0b\n") "b 6f\n" \
        "4:\n" ODD_STEP "subs %[k], %[k], #1\n bne 4b\n b 3b\n"                             \
        "5:\n .endr\n 6:\n"                                                                 \
        : [a] "+r"(at->a), [c] "+r"(at->c), [start] "+r"(at->start), [skip] "+r"(skip),     \
          [b] "=&r"(b), [k] "=&r"(k)                                                        \
        : [down] "r"(down), [back] "r"(loaded - (rows - 1) * down),                         \
          [start_stride] "r"(at->start_stride), [c_stride] "r"(c_stride),                   \
          [panel] "m"(kept.b), [bias] "m"(kept.bias), [clamp] "m"(kept.clamp),              \
          [turns] "m"(kept.turns), [rewind] "m"(kept.rewind),                               \
          [stop] "m"(kept.stop), [rows] "i"(rows), [begin] "i"(begin), [end] "i"(end),      \
          [overshoot] "i"(loaded - 4), [skipped] "m"(kept.skipped)                          \
        : "cc", "memory", "q0", "q1", "q2", "q3", "q4", "q5", "q6", "q7", "q8", "q9",       \
          "q10", "q11", "q12", "q13", "q14", "q15")

#define LEAST_DEPTH 8

/* Where the next tile of a panel lies. */
typedef struct {
    const float *a, *b, *bias, *start;
    float* c;
    ptrdiff_t start_stride; /* in bytes */
    int has_fetched;
} Position;

/* Computes `count` rows, in tiles of this many, and moves on past them. */
INLINE void tiles_of(int rows, int transposed, int begin, int end, const Product* p, Position* at,
                     ptrdiff_t count) {
    const int loaded = rows == 4 ? 16 : 8; /* Bytes of a row of A, at a time. */
    const ptrdiff_t down = 4 * p->a_stride, c_stride = 4 * p->c_stride;
    const ptrdiff_t groups = (p->depth >> 2) - 2, turns = ((groups - 1) & ~3) + (p->depth & 3);
    const ptrdiff_t rewind = transposed ? 4 * rows - p->depth * down : rows * down - 4 * p->depth;
    const struct {
        const float *b, *bias, *clamp, *stop;
        ptrdiff_t turns, rewind, skipped;
    } kept = {at->b, at->bias, p->clamp, at->c + count * p->c_stride, turns, rewind,
              groups ? -groups & 3 : 4};
    /* Until the assembly needs it for the jump, `skip` says whether to prefetch. */
    ptrdiff_t b, k, skip = !transposed && !at->has_fetched;
    at->has_fetched = 1;
    if (transposed) TILES(FOUR_STEPS_ACROSS, ONE_STEP_ACROSS);
    else if (rows == 4) TILES(FOUR_STEPS_OF_FOUR, ONE_STEP);
    else TILES(FOUR_STEPS_OF_MORE, ONE_STEP);
}

/* Computes the whole panels, but for the rows from `done` on, which no tile here can take. */
INLINE void whole_panels(int transposed, int begin, int end, const Product* p, ptrdiff_t done) {
    /* Every count but 1, 2, 3 and 7 is made of fours, sixes and at most one five. */
    const ptrdiff_t five = done & 1 ? 5 : 0, even = done - five;
    ptrdiff_t sixes = even & 2 ? 6 : 0;
    if (p->schedule == A7_SCHEDULE && !transposed) sixes += (size_t)(even - sixes) / 12 * 12;
    const ptrdiff_t fours = even - sixes;
    const float* b = p->b;
    for (ptrdiff_t column = 0; column + PANEL <= p->columns; column += PANEL) {
        Position at = {p->a, b, NULL, NULL, p->c + column, 0, 0};
        if (begin == FROM_START_AND_BIAS) at.bias = p->bias + column;
        if (begin != FROM_ZERO || end == ADDING_START) {
            static const float zeros[PANEL];
            at.start = p->start ? p->start + column : p->bias ? p->bias + column : zeros;
            at.start_stride = p->start ? 4 * p->start_stride : 0;
        }
        if (fours) tiles_of(4, transposed, begin, end, p, &at, fours);
        if (!transposed && sixes) tiles_of(6, 0, begin, end, p, &at, sixes);
        if (!transposed && five) tiles_of(5, 0, begin, end, p, &at, five);
        if (done < p->rows) one_panel(p, column, done, transposed);
        b += p->b_stride;
    }
}

#define WHOLE_PANELS(name, transposed, begin, end)         \
    OUTLINED void name(const Product* p, ptrdiff_t done) { \
        whole_panels(transposed, begin, end, p, done);     \
    }
WHOLE_PANELS(plain_panels, 0, FROM_ZERO, UNCLAMPED)
WHOLE_PANELS(added_panels, 0, FROM_START, UNCLAMPED)
WHOLE_PANELS(rectified_panels, 0, FROM_START, ABOVE_ZERO)
WHOLE_PANELS(capped_panels, 0, FROM_START, ZERO_TO_HIGH)
WHOLE_PANELS(clamped_panels, 0, FROM_START, LOW_TO_HIGH)
WHOLE_PANELS(residual_panels, 0, FROM_START_AND_BIAS, UNCLAMPED)
WHOLE_PANELS(rectified_residual_panels, 0, FROM_START_AND_BIAS, ABOVE_ZERO)
WHOLE_PANELS(clamped_residual_panels, 0, FROM_START_AND_BIAS, LOW_TO_HIGH)
WHOLE_PANELS(plain_panels_across, 1, FROM_ZERO, UNCLAMPED)
WHOLE_PANELS(added_panels_across, 1, FROM_ZERO, ADDING_START)

/* Computes the leading columns that it can, and returns how many they are. */
INLINE ptrdiff_t in_assembly(const Product* p, int plain, int transposed) {
    if (p->rows < 4 || p->depth < LEAST_DEPTH) return 0;
    const ptrdiff_t done = transposed || p->rows == 7 ? p->rows & ~3 : p->rows;
    if (transposed) {
        (p->start ? added_panels_across : plain_panels_across)(p, done);
    } else if (plain || !(p->start || p->bias || p->clamp)) {
        plain_panels(p, done);
    } else if (p->start && p->bias) {
        if (!p->clamp) residual_panels(p, done);
        else if (clamp_kind(p->clamp) == ABOVE_ZERO) rectified_residual_panels(p, done);
        else clamped_residual_panels(p, done);
    } else if (!p->clamp) {
        added_panels(p, done);
    } else {
        const int kind = clamp_kind(p->clamp);
        (kind == ABOVE_ZERO     ? rectified_panels
         : kind == ZERO_TO_HIGH ? capped_panels
                                : clamped_panels)(p, done);
    }
    return p->columns & -PANEL;
}

#endif

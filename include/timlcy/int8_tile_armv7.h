/* ARMv7's 4x8 int8 tile in assembly. It multiplies in 8 bits, which is twice as many products an
   instruction as in 16, adds them in pairs, and only then widens them to 32 bits.

   d0-d3 hold four steps of B, as two steps of four columns each. d4-d7 hold two rows' pairs of
   steps, repeated for each column. q4-q7 are the 16-bit products, and q8-q15 the sums. */
#ifndef TIMLCY_INT8_TILE_ARMV7_H
#define TIMLCY_INT8_TILE_ARMV7_H

#include "int8_rounding_armv7.h"

/* Multiplies two rows. Between the multiplies, the products of the two before are added to their
   sums, since a Cortex-A15 does that in its other pipe. */
#define TWO_ROWS(second_stride, before0, before1, before2, before3)         \
    "vld2.16 {d4[], d5[]}, [%[a]], %[down]\n"                               \
    "vld2.16 {d6[], d7[]}, [%[a]], " second_stride "\n"                     \
    before0 "vmull.s8 q4, d0, d4\n" before1 "vmull.s8 q5, d1, d4\n"         \
    before2 "vmull.s8 q6, d0, d6\n" before3 "vmull.s8 q7, d1, d6\n"         \
    "vmlal.s8 q4, d2, d5\n vmlal.s8 q5, d3, d5\n"                           \
    "vmlal.s8 q6, d2, d7\n vmlal.s8 q7, d3, d7\n"

#define ADD_TOP "vpadal.s16 q8, q4\n", "vpadal.s16 q9, q5\n", "vpadal.s16 q10, q6\n", "vpadal.s16 q11, q7\n"
#define ADD_BOTTOM "vpadal.s16 q12, q4\n", "vpadal.s16 q13, q5\n", "vpadal.s16 q14, q6\n", "vpadal.s16 q15, q7\n"
#define WITH(macro, ...) macro(__VA_ARGS__)
#define JOINED(a, b, c, d) a b c d

#define QFOUR_STEPS(...)                                                    \
    "vld1.8 {d0-d3}, [%[b]:128]!\n"                                         \
    WITH(TWO_ROWS, "%[down]", __VA_ARGS__) WITH(TWO_ROWS, "%[back]", ADD_TOP)

#define ADD_ROW_TERMS                                                                           \
    "vld1.32 {d0-d1}, [%[terms]]!\n"                                                            \
    "vdup.32 q4, d0[0]\n vdup.32 q5, d0[1]\n vdup.32 q6, d1[0]\n vdup.32 q7, d1[1]\n"           \
    "vadd.i32 q8, q8, q4\n vadd.i32 q9, q9, q4\n vadd.i32 q10, q10, q5\n vadd.i32 q11, q11, q5\n" \
    "vadd.i32 q12, q12, q6\n vadd.i32 q13, q13, q6\n vadd.i32 q14, q14, q7\n vadd.i32 q15, q15, q7\n"

#define QTILES(finish)                                                                          \
    __asm__ volatile(                                                                           \
        "0: vld1.32 {d16-d19}, [%[bias]]\n vld1.32 {d20-d23}, [%[bias]]\n"                      \
        "ldrd %[b], %[k], %[panel]\n" QFOUR_STEPS("", "", "", "")                               \
        "vld1.32 {d24-d27}, [%[bias]]\n vld1.32 {d28-d31}, [%[bias]]\n"                         \
        "cmp %[k], #0\n blt 2f\n"                                                               \
        "1:\n" QFOUR_STEPS(ADD_BOTTOM) "pld [%[b], #192]\n" QFOUR_STEPS(ADD_BOTTOM)             \
        "subs %[k], %[k], #8\n bge 1b\n"                                                        \
        "2: tst %[k], #4\n beq 3f\n" QFOUR_STEPS(ADD_BOTTOM)                                    \
        "3:\n" WITH(JOINED, ADD_BOTTOM) finish                                                  \
        "ldrd %[b], %[k], %[next]\n add %[a], %[a], %[b]\n cmp %[c], %[k]\n bne 0b\n"           \
        : [a] "+r"(a), [c] "+r"(c), [terms] "+r"(terms), [b] "=&r"(b), [k] "=&r"(k)             \
        : [down] "r"(down), [back] "r"(4 - 3 * down), [c_stride] "r"(c_stride),                 \
          [bias] "r"(p->bias), [constants] "r"(&constants), [panel] "m"(panel), [next] "m"(next) \
        : "cc", "memory", "q0", "q1", "q2", "q3", "q4", "q5", "q6", "q7", "q8", "q9", "q10",    \
          "q11", "q12", "q13", "q14", "q15")

/* Computes the rows that fill whole tiles, and returns how many they are. */
static __attribute__((noinline, unused)) ptrdiff_t whole_qtiles(const QProduct* p) {
    const ptrdiff_t rows = p->rows & ~3, down = p->a_stride;
    if (!rows || p->unpaired || (p->columns != QPANEL && !p->sums)) return 0;

    const factor* a = p->a;
    const int32_t* terms = p->row_terms;
    int8_t* c = p->sums ? (int8_t*)p->sums : p->c;
    const ptrdiff_t c_stride = p->sums ? 4 * QPANEL : p->c_stride;
    const struct { intptr_t first, second; } __attribute__((aligned(8)))
        panel = {(intptr_t)p->b, p->depth - 12},
        next = {4 * down - p->depth, (intptr_t)(c + rows * c_stride)};
    struct {
        qvec multipliers;
        int16x8_t zero;
        int8x16_t low, high;
    } constants;
    register intptr_t b __asm__("r4");
    register intptr_t k __asm__("r5");
    if (p->sums) {
        QTILES("vstm %[c]!, {d16-d31}\n");
        return rows;
    }
    constants.multipliers = qload(p->multipliers), constants.zero = vdupq_n_s16(p->range.zero);
    if (!terms && p->range.low == INT8_MIN && p->range.high == INT8_MAX) {
        QTILES("vldm %[constants], {d0-d5}\n" QROUND(""));
        return rows;
    }
    constants.low = vdupq_n_s8(p->range.low), constants.high = vdupq_n_s8(p->range.high);
    if (terms) QTILES(ADD_ROW_TERMS "vldm %[constants], {d0-d9}\n" QROUND(QBOUNDS));
    else QTILES("vldm %[constants], {d0-d9}\n" QROUND(QBOUNDS));
    return rows;
}

#endif

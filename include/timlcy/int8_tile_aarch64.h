/* AArch64's 4x16 int8 tile in assembly, with dot products or with 8-bit products added in pairs.

   v4-v7 hold four steps of B, v8-v11 the multipliers, v12 the zero point, and v16-v31 the sums, a
   row after a row. Each vector of A and B is loaded well before its use, so the last turn of a loop
   reads up to 64 bytes that it does not use. */
#ifndef TIMLCY_INT8_TILE_AARCH64_H
#define TIMLCY_INT8_TILE_AARCH64_H

/* A 128-bit load stops the vector unit of a Cortex-A53 or A55 for two cycles. So an in-order core
   loads each half of a vector of B by itself, the upper through an integer register, and joins them
   later. Any other core loads the whole vector at LOWER. */
#define IF_IN_ORDER(code) ".if %c[in_order]\n" code "\n"
#define UPPER(spare, offset) IF_IN_ORDER("ldr %[" #spare "], [%[b], #" #offset " + 8]") ".endif\n"
#define LOWER(v, offset) \
    IF_IN_ORDER("ldr d" #v ", [%[b], #" #offset "]") ".else\n ldr q" #v ", [%[b], #" #offset "]\n .endif\n"
#define JOIN(v, spare) IF_IN_ORDER("ins v" #v ".d[1], %[" #spare "]") ".endif\n"

#if defined(TIMLCY_DOT_PRODUCT)
/* v0-v3 hold eight steps of each row. A Cortex-A55 issues one other instruction with each sdot. */
#define LOAD_ROW(v, step) "ld1 {v" #v ".8b}, [%[a]], %[" #step "]\n"
#define DOT(sum, b, a, lane) "sdot v" #sum ".4s, v" #b ".16b, v" #a ".4b[" #lane "]\n"
#define FOUR_COLUMNS(s0, s1, s2, s3, b, lane, with0, with1, with2, with3) \
    DOT(s0, b, 0, lane) with0 DOT(s1, b, 1, lane) with1 DOT(s2, b, 2, lane) with2 DOT(s3, b, 3, lane) with3

#define FIRST_LOADS "ldp q4, q5, [%[b]]\n" LOAD_ROW(0, down) LOAD_ROW(1, down) LOAD_ROW(2, down)
#define STEPS_A_TURN 8
#define ALL_STEPS                                                                                     \
    "subs %[k], %[depth], #8\n b.lt 2f\n 1:\n"                                                        \
    FOUR_COLUMNS(16, 20, 24, 28, 4, 0, LOAD_ROW(3, back), UPPER(t0, 32), LOWER(6, 32), UPPER(t1, 48)) \
    FOUR_COLUMNS(17, 21, 25, 29, 5, 0, LOWER(7, 48), JOIN(6, t0), UPPER(t0, 64), LOWER(4, 64))        \
    FOUR_COLUMNS(18, 22, 26, 30, 6, 0, JOIN(7, t1), UPPER(t1, 80), LOWER(5, 80), JOIN(4, t0))         \
    FOUR_COLUMNS(19, 23, 27, 31, 7, 0, UPPER(t0, 96), LOWER(6, 96), JOIN(5, t1), UPPER(t1, 112))      \
    FOUR_COLUMNS(16, 20, 24, 28, 4, 1, LOWER(7, 112), JOIN(6, t0), UPPER(t0, 128), LOWER(4, 128))     \
    FOUR_COLUMNS(17, 21, 25, 29, 5, 1, JOIN(7, t1), UPPER(t1, 144), "", LOWER(5, 144))                \
    FOUR_COLUMNS(18, 22, 26, 30, 6, 1, JOIN(4, t0), "add %[b], %[b], #128\n", JOIN(5, t1),            \
                 "subs %[k], %[k], #8\n")                                                             \
    FOUR_COLUMNS(19, 23, 27, 31, 7, 1, LOAD_ROW(0, down), LOAD_ROW(1, down), LOAD_ROW(2, down),       \
                 "b.ge 1b\n")                                                                         \
    "2: tbz %[depth], #2, 3f\n" LOAD_ROW(3, back) "ldp q6, q7, [%[b], #32]\n"                         \
    FOUR_COLUMNS(16, 20, 24, 28, 4, 0, , , , ) FOUR_COLUMNS(17, 21, 25, 29, 5, 0, , , , )             \
    FOUR_COLUMNS(18, 22, 26, 30, 6, 0, , , , ) FOUR_COLUMNS(19, 23, 27, 31, 7, 0, , , , )             \
    "3:\n"

#else
/* v13 and v14 hold two pairs of steps of one row, repeated for each column, and v0-v3 its 16-bit
   products. A Cortex-A53 issues a load of a vector only with a JOIN, never with a multiply. */
#define LOAD_ROW(step) "ld2r {v13.8h, v14.8h}, [%[a]], %[" #step "]\n"
#define EIGHT_COLUMNS(multiply, low, high, b, a, with0, with1)       \
    multiply " v" #low ".8h, v" #b ".8b, v" #a ".8b\n" with0         \
    multiply "2 v" #high ".8h, v" #b ".16b, v" #a ".16b\n" with1
#define ADD_PAIRS(s0, s1, s2, s3, with)                              \
    "sadalp v" #s0 ".4s, v0.8h\n sadalp v" #s1 ".4s, v1.8h\n" with   \
    "sadalp v" #s2 ".4s, v2.8h\n sadalp v" #s3 ".4s, v3.8h\n"
#define ONE_ROW(s0, s1, s2, s3, step, with0, with1)                                                \
    EIGHT_COLUMNS("smull", 0, 1, 4, 13, with0, ) EIGHT_COLUMNS("smull", 2, 3, 5, 13, with1, )      \
    EIGHT_COLUMNS("smlal", 0, 1, 6, 14, , ) EIGHT_COLUMNS("smlal", 2, 3, 7, 14, , LOAD_ROW(step))  \
    ADD_PAIRS(s0, s1, s2, s3, )

#define FIRST_LOADS "ldp q4, q5, [%[b]]\n ldp q6, q7, [%[b], #32]\n" LOAD_ROW(down)
#define STEPS_A_TURN 4
#define ALL_STEPS                                                                   \
    "mov %[k], %[depth]\n 1:\n"                                                     \
    ONE_ROW(16, 17, 18, 19, down, "add %[b], %[b], #64\n", "subs %[k], %[k], #4\n") \
    ONE_ROW(20, 21, 22, 23, down, UPPER(t0, 0), UPPER(t1, 16))                      \
    ONE_ROW(24, 25, 26, 27, back, UPPER(t2, 32), UPPER(t3, 48))                     \
    EIGHT_COLUMNS("smull", 0, 1, 4, 13, , LOWER(4, 0))                              \
    EIGHT_COLUMNS("smull", 2, 3, 5, 13, , LOWER(5, 16) JOIN(4, t0))                 \
    EIGHT_COLUMNS("smlal", 0, 1, 6, 14, , LOWER(6, 32) JOIN(5, t1))                 \
    EIGHT_COLUMNS("smlal", 2, 3, 7, 14, , LOWER(7, 48) JOIN(6, t2) LOAD_ROW(down))  \
    ADD_PAIRS(28, 29, 30, 31, JOIN(7, t3)) "b.ne 1b\n"
#endif

/* Each calls `macro` with a row's four sums, and then with the arguments for that row. */
#define EACH_ROW(macro, row0, row1, row2, row3)                                       \
    WITH(macro, 16, 17, 18, 19, OPENED row0) WITH(macro, 20, 21, 22, 23, OPENED row1) \
    WITH(macro, 24, 25, 26, 27, OPENED row2) WITH(macro, 28, 29, 30, 31, OPENED row3)
#define WITH(macro, ...) macro(__VA_ARGS__)
#define OPENED(...) __VA_ARGS__

/* Loads cost an out-of-order core less than copies, and an in-order core more. */
#define START_ROW(s0, s1, s2, s3, copies)                                                  \
    ".if %c[in_order] && " #copies "\n"                                                    \
    "mov v" #s0 ".16b, v16.16b\n mov v" #s1 ".16b, v17.16b\n"                              \
    "mov v" #s2 ".16b, v18.16b\n mov v" #s3 ".16b, v19.16b\n .else\n"                      \
    "ldp q" #s0 ", q" #s1 ", [%[bias]]\n ldp q" #s2 ", q" #s3 ", [%[bias], #32]\n .endif\n"
#define ADD_TERM(s0, s1, s2, s3, term) \
    ".irp sum, " #s0 ", " #s1 ", " #s2 ", " #s3 "\n add v\\sum\\().4s, v\\sum\\().4s, v" #term ".4s\n .endr\n"
#define STORE_SUMS(s0, s1, s2, s3, unused) "st1 {v" #s0 ".4s-v" #s3 ".4s}, [%[c]], #64\n"

#define SCALE(sum, multiplier) "sqrdmulh v" #sum ".4s, v" #sum ".4s, v" #multiplier ".4s\n"
#define SCALE_ROW(s0, s1, s2, s3, unused) SCALE(s0, 8) SCALE(s1, 9) SCALE(s2, 10) SCALE(s3, 11)
#define LOWER_WORDS(s0, s1, s2, s3, left, right) \
    "sqxtn v" #left ".4h, v" #s0 ".4s\n sqxtn v" #right ".4h, v" #s2 ".4s\n"
#define UPPER_WORDS(s0, s1, s2, s3, left, right) \
    "sqxtn2 v" #left ".8h, v" #s1 ".4s\n sqxtn2 v" #right ".8h, v" #s3 ".4s\n"
#define EACH_OF(registers, code) ".irp n, " registers "\n" code "\n .endr\n"

/* Rounds the sums to four rows of bytes, in v0-v3. */
#define ROUND_ROWS                                                                    \
    EACH_ROW(SCALE_ROW, (), (), (), ())                                               \
    EACH_ROW(LOWER_WORDS, (0, 4), (1, 5), (2, 6), (3, 7))                             \
    EACH_ROW(UPPER_WORDS, (0, 4), (1, 5), (2, 6), (3, 7))                             \
    EACH_OF("0, 1, 2, 3, 4, 5, 6, 7", "sqadd v\\n\\().8h, v\\n\\().8h, v12.8h")       \
    EACH_OF("0, 1, 2, 3", "sqxtn v\\n\\().8b, v\\n\\().8h")                           \
    "sqxtn2 v0.16b, v4.8h\n sqxtn2 v1.16b, v5.8h\n sqxtn2 v2.16b, v6.8h\n sqxtn2 v3.16b, v7.8h\n"
#define CLAMP_ROWS                                                                    \
    "dup v4.16b, %w[low]\n dup v5.16b, %w[high]\n"                                    \
    EACH_OF("0, 1, 2, 3", "smax v\\n\\().16b, v\\n\\().16b, v4.16b")                  \
    EACH_OF("0, 1, 2, 3", "smin v\\n\\().16b, v\\n\\().16b, v5.16b")

/* What a tile does besides rounding its sums, as bits of the operand `extras`. */
enum { ADDS_TERMS = 0, CLAMPS = 1, KEEPS_SUMS = 2 };

#define QTILES(is_in_order)                                                                     \
    __asm__ volatile(                                                                           \
        "ld1 {v8.4s-v11.4s}, [%[multipliers]]\n dup v12.8h, %w[zero]\n"                         \
        "0: mov %[a], %[first]\n mov %[b], %[panel]\n add %[first], %[first], %[down], lsl #2\n" \
        START_ROW(16, 17, 18, 19, 0) FIRST_LOADS                                                \
        START_ROW(20, 21, 22, 23, 1) START_ROW(24, 25, 26, 27, 1) START_ROW(28, 29, 30, 31, 1)  \
        ALL_STEPS                                                                               \
        "tbz %w[extras], %[adds_terms], 4f\n ld4r {v0.4s-v3.4s}, [%[terms]], #16\n"             \
        EACH_ROW(ADD_TERM, (0), (1), (2), (3))                                                  \
        "4: tbz %w[extras], %[keeps_sums], 5f\n" EACH_ROW(STORE_SUMS, (), (), (), ()) "b 7f\n"  \
        "5:\n" ROUND_ROWS "tbz %w[extras], %[clamps], 6f\n" CLAMP_ROWS                          \
        "6:\n" EACH_OF("0, 1, 2, 3", "st1 {v\\n\\().16b}, [%[c]], %[c_stride]")                 \
        "7: subs %[left], %[left], #4\n b.ne 0b\n"                                              \
        : [first] "+&r"(first), [c] "+&r"(c), [terms] "+&r"(terms), [left] "+&r"(left),         \
          [a] "=&r"(a), [b] "=&r"(b), [k] "=&r"(k), [t0] "=&r"(t0), [t1] "=&r"(t1),             \
          [t2] "=&r"(t2), [t3] "=&r"(t3)                                                        \
        : [panel] "r"(p->b), [bias] "r"(p->bias), [multipliers] "r"(multipliers),               \
          [down] "r"(p->a_stride), [back] "r"(STEPS_A_TURN - 3 * p->a_stride),                  \
          [depth] "r"(p->depth), [c_stride] "r"(p->c_stride), [extras] "r"(extras),             \
          [zero] "r"(p->range.zero), [low] "r"(p->range.low), [high] "r"(p->range.high),        \
          [in_order] "i"(is_in_order), [adds_terms] "i"(ADDS_TERMS), [clamps] "i"(CLAMPS),      \
          [keeps_sums] "i"(KEEPS_SUMS)                                                          \
        : "cc", "memory", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10",    \
          "v11", "v12", "v13", "v14", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23",   \
          "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31")

/* Computes the rows that fill whole tiles, and returns how many they are. */
INLINE ptrdiff_t whole_qtiles(const QProduct* p) {
    const ptrdiff_t rows = p->rows & ~3;
    if (!rows || (INTERLEAVE == 2 && p->unpaired) || p->columns <= (p->sums ? QLANES : QPANEL - 1)) return 0;

    const int clamps = p->range.low != INT8_MIN || p->range.high != INT8_MAX;
    const int extras = !!p->row_terms << ADDS_TERMS | clamps << CLAMPS | !!p->sums << KEEPS_SUMS;
    const factor* first = p->a;
    const int32_t* terms = p->row_terms;
    /* Beside `sums` the multipliers are not set. The tile loads them anyway, so it gets the bias. */
    const int32_t* multipliers = p->sums ? p->bias : p->multipliers;
    void* c = p->sums ? (void*)p->sums : p->c;
    ptrdiff_t left = rows, a, b, k, t0, t1, t2, t3;
    if (p->in_order) QTILES(1);
    else QTILES(0);
    return rows;
}

#endif

/* The int8 GEMM register tile: rows of A times one packed panel of B, four steps of depth at a time.

   B lies as [depth / INTERLEAVE][QPANEL][INTERLEAVE], and its depth is padded with zeros to a
   multiple of four. A holds `factor`s: the input's bytes, in the form that this set multiplies. */
#ifndef TIMLCY_INT8_TILE_H
#define TIMLCY_INT8_TILE_H

#include "int8_simd.h"

#if defined(TIMLCY_DOT_PRODUCT)
#define INTERLEAVE 4
#else
#define INTERLEAVE 2
#endif

/* The same for the 16-bit weights of int8_winograd.h. */
#if defined(TIMLCY_AVX512) || defined(TIMLCY_AVX2)
#define WORD_INTERLEAVE 2
#else
#define WORD_INTERLEAVE 1
#endif

#if defined(TIMLCY_ARMV7)
#define QVECTORS 1
#else
#define QVECTORS 2
#endif
#define QPANEL (QVECTORS * QLANES)

#if defined(TIMLCY_AVX512)
#define QTILE_ROWS 8
#else
#define QTILE_ROWS 4
#endif

/* FACTOR_OFFSET is added to each byte of the input. VNNI takes one operand without a sign.
   factors_from stores WLANES bytes as factors. */
#if defined(TIMLCY_AVX512) && defined(TIMLCY_DOT_PRODUCT)
typedef int8_t factor;
#define FACTOR_OFFSET 128
INLINE void factors_from(factor* p, wvec x) { wstore(p, wxor(x, wsplat(-128))); }
#elif defined(TIMLCY_NEON)
typedef int8_t factor;
#define FACTOR_OFFSET 0
INLINE void factors_from(factor* p, wvec x) { wstore(p, x); }
#else
typedef int16_t factor;
#define FACTOR_OFFSET 0
INLINE void factors_from(factor* p, wvec x) {
#if defined(TIMLCY_AVX512)
    _mm512_storeu_si512(p, _mm512_cvtepi8_epi16((__m256i)x));
#elif defined(TIMLCY_AVX2)
    _mm256_storeu_si256((__m256i*)p, _mm256_cvtepi8_epi16(_mm256_castsi256_si128((__m256i)x)));
    _mm256_storeu_si256((__m256i*)p + 1, _mm256_cvtepi8_epi16(_mm256_extracti128_si256((__m256i)x, 1)));
#else
    for (int i = 0; i < WLANES; i++) p[i] = x[i];
#endif
}
#endif

/* The sum of `count` factors. */
INLINE int32_t total_of(const factor* row, ptrdiff_t count) {
    ptrdiff_t k = 0;
#if defined(TIMLCY_NEON) || FACTOR_OFFSET
    /* From its place 16 - n on, this is a mask that keeps the first n bytes. */
    static const int8_t first[32] = {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
#endif
#if defined(TIMLCY_NEON)
    int32x4_t sums = vdupq_n_s32(0);
    for (; k + 16 < count; k += 16) sums = vpadalq_s16(sums, vpaddlq_s8(vld1q_s8(row + k)));
    const int8x16_t last = vld1q_s8(row + k) & vld1q_s8(first + 16 - (count - k));
    sums = vpadalq_s16(sums, vpaddlq_s8(last));
    const int32x2_t halves = vadd_s32(vget_low_s32(sums), vget_high_s32(sums));
    return vpadd_s32(halves, halves)[0];
#elif FACTOR_OFFSET
    __m128i sums = _mm_setzero_si128();
    for (; k + 16 < count; k += 16) sums += _mm_sad_epu8(load_lane_bytes(row + k), _mm_setzero_si128());
    const __m128i last = load_lane_bytes(row + k) & load_lane_bytes(first + 16 - (count - k));
    sums += _mm_sad_epu8(last, _mm_setzero_si128());
    return (int32_t)(sums[0] + sums[1]);
#else
    int32_t total = 0;
    for (; k < count; k++) total += row[k];
    return total;
#endif
}

/* Either C = the rounded bytes of bias + A B + row_terms, or `sums` = bias + A B in rows of QPANEL. */
typedef struct {
    const factor* a;
    const int8_t* b;
    const int32_t *bias, *multipliers;
    const int32_t* row_terms; /* One for each row, or NULL. Never beside `sums`. */
    int8_t* c;
    int32_t* sums; /* or NULL */
    ptrdiff_t a_stride, c_stride;
    ptrdiff_t rows, columns, depth; /* columns is at most QPANEL, and depth a multiple of four */
    Range range;
    int unpaired; /* Two products of -128 and -128 may meet, and their sum does not fit 16 bits. */
    int in_order; /* The core issues instructions in order, so a tile's loads are spread out. */
} QProduct;

INLINE int32_t load_32(const void* p) {
    int32_t x;
    memcpy(&x, p, 4);
    return x;
}

/* Adds four steps to each sum. */
INLINE void qtile_steps(qvec sums[][QVECTORS], int rows, int vectors, int unpaired,
                        const factor* const lines[], ptrdiff_t k, const int8_t* b) {
    (void)unpaired;
#if defined(TIMLCY_AVX512) && defined(TIMLCY_DOT_PRODUCT)
    qvec weights[QVECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) weights[v] = _mm512_loadu_si512(b + 4 * v * QLANES);
    UNROLLED for (int r = 0; r < rows; r++) {
        const qvec x = qsplat(load_32(lines[r] + k));
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = add_byte_products(sums[r][v], x, weights[v]);
    }
#elif defined(TIMLCY_AVX512) || defined(TIMLCY_AVX2)
    UNROLLED for (int pair = 0; pair < 2; pair++) {
        qvec weights[QVECTORS];
        UNROLLED for (int v = 0; v < vectors; v++)
            weights[v] = MM(cvtepi8_epi16)(load_lane_words((const int16_t*)b + pair * QPANEL + v * QLANES));
        UNROLLED for (int r = 0; r < rows; r++) {
            const qvec x = qsplat(load_32(lines[r] + k + 2 * pair));
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[r][v] = add_word_pairs(sums[r][v], x, weights[v]);
        }
    }
#elif defined(TIMLCY_DOT_PRODUCT)
    int8x16_t weights[2 * QVECTORS];
    UNROLLED for (int v = 0; v < 2 * vectors; v++) weights[v] = vld1q_s8(b + 16 * v);
    UNROLLED for (int r = 0; r < rows; r++) {
        const int8x16_t x = (int8x16_t)vdupq_n_s32(load_32(lines[r] + k));
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[r][v].low = vdotq_s32(sums[r][v].low, weights[2 * v], x);
            sums[r][v].high = vdotq_s32(sums[r][v].high, weights[2 * v + 1], x);
        }
    }
#elif defined(TIMLCY_NEON)
    /* Two 8-bit products are added in 16 bits, and then neighbours are added into 32. */
    int8x16_t first[QVECTORS], second[QVECTORS];
    UNROLLED for (int v = 0; v < vectors; v++)
        first[v] = vld1q_s8(b + 16 * v), second[v] = vld1q_s8(b + 2 * QPANEL + 16 * v);
    UNROLLED for (int r = 0; r < rows; r++) {
        const Pairs x = load_pairs(lines[r] + k);
        int16x8_t low[QVECTORS], high[QVECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) multiply_bytes(low + v, high + v, first[v], x.val[0], 0);
        if (unpaired) UNROLLED for (int v = 0; v < vectors; v++) add_neighbours(&sums[r][v], low[v], high[v]);
        UNROLLED for (int v = 0; v < vectors; v++) multiply_bytes(low + v, high + v, second[v], x.val[1], !unpaired);
        UNROLLED for (int v = 0; v < vectors; v++) add_neighbours(&sums[r][v], low[v], high[v]);
    }
#else
    for (int r = 0; r < rows; r++) for (int v = 0; v < vectors; v++) for (int i = 0; i < QLANES; i++) {
        const int8_t *first = b + 2 * (v * QLANES + i), *second = first + 2 * QPANEL;
        const factor* x = lines[r] + k;
        sums[r][v].lane[i] += (uint32_t)(x[0] * first[0] + x[1] * first[1] + x[2] * second[0] + x[3] * second[1]);
    }
#endif
}

#if defined(TIMLCY_NEON) && defined(TIMLCY_DOT_PRODUCT)
/* Adds sixteen steps, with one load for each row. */
INLINE void qtile_long_steps(qvec sums[][QVECTORS], int rows, int vectors,
                             const factor* const lines[], ptrdiff_t k, const int8_t* b) {
    int8x16_t x[QTILE_ROWS];
    UNROLLED for (int r = 0; r < rows; r++) x[r] = vld1q_s8(lines[r] + k);
#define ADD_LANE(lane)                                                              \
    UNROLLED for (int v = 0; v < vectors; v++) {                                    \
        const int8x16_t low = vld1q_s8(b + 4 * lane * QPANEL + 32 * v);             \
        const int8x16_t high = vld1q_s8(b + 4 * lane * QPANEL + 32 * v + 16);       \
        UNROLLED for (int r = 0; r < rows; r++) {                                   \
            sums[r][v].low = vdotq_laneq_s32(sums[r][v].low, low, x[r], lane);      \
            sums[r][v].high = vdotq_laneq_s32(sums[r][v].high, high, x[r], lane);   \
        }                                                                           \
    }
    ADD_LANE(0) ADD_LANE(1) ADD_LANE(2) ADD_LANE(3)
}
#endif

INLINE void qtile_finish(qvec sums[][QVECTORS], int rows, int vectors, const QProduct* p, int8_t* c) {
    const Rounding rounding = rounding_to(p->range);
    const ptrdiff_t stride = p->c_stride, columns = p->columns;
    UNROLLED for (int v = 0; v < vectors; v++) {
        const Multipliers multipliers = qmultipliers(qload(p->multipliers + v * QLANES));
        const ptrdiff_t count = columns - v * QLANES;
        int8_t* const first = c + v * QLANES;
        qvec x[QTILE_ROWS];
        UNROLLED for (int r = 0; r < rows; r++) x[r] = qscale(sums[r][v], &multipliers, &rounding);
        if (rows % 4 == 0 && count >= QLANES) UNROLLED for (int r = 0; r < rows; r += 4) {
            int8_t* const top = first + r * stride;
            qstore_four((int8_t*[]){top, top + stride, top + 2 * stride, top + 3 * stride}, x + r, &rounding);
        } else UNROLLED for (int r = 0; r < rows; r++) {
            qstore(first + r * stride, x[r], &rounding, count);
        }
    }
}

/* Computes `rows` rows from `first` on. */
INLINE void qtile(const QProduct* p, ptrdiff_t first, int rows, int vectors, int unpaired) {
    const factor *lines[QTILE_ROWS], *a = p->a + first * p->a_stride;
    qvec sums[QTILE_ROWS][QVECTORS];
    UNROLLED for (int r = 0; r < rows; r++) {
        lines[r] = a;
        a += p->a_stride;
        __asm__("" : "+r"(a));
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = qload(p->bias + v * QLANES);
    }
    const int8_t* b = p->b;
    ptrdiff_t k = 0;
#if defined(TIMLCY_NEON) && defined(TIMLCY_DOT_PRODUCT)
    for (; k + 16 <= p->depth; k = hidden(k + 16), b += 16 * QPANEL)
        qtile_long_steps(sums, rows, vectors, lines, k, b);
    if (k != p->depth)
#endif
    do {
#if defined(TIMLCY_NEON) && !defined(TIMLCY_DOT_PRODUCT)
        qtile_steps(sums, rows, vectors, unpaired, lines, 0, b);
        UNROLLED for (int r = 0; r < rows; r++) lines[r] += 4; /* Its loads move on for free. */
#else
        k = hidden(k); /* Or GCC keeps a moving address for each row. */
        qtile_steps(sums, rows, vectors, unpaired, lines, k, b);
#endif
        k += 4, b += 4 * QPANEL;
    } while (k != p->depth);
    if (p->row_terms) UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
        sums[r][v] = qadd(sums[r][v], qsplat(p->row_terms[first + r]));
    if (!p->sums) qtile_finish(sums, rows, vectors, p, p->c + first * p->c_stride);
    else UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
        qstore_sums(p->sums + (first + r) * QPANEL + v * QLANES, sums[r][v]);
}

INLINE void qtiles(const QProduct* whole, ptrdiff_t row, int vectors) {
    const QProduct p = *whole; /* A copy, which the bytes that are stored cannot alias. */
#if defined(TIMLCY_NEON) && !defined(TIMLCY_DOT_PRODUCT)
    for (; p.unpaired && row < p.rows; row++) qtile(&p, row, 1, vectors, 1);
#endif
#if !defined(TIMLCY_ARMV7)
    for (; row + QTILE_ROWS <= p.rows; row += QTILE_ROWS) qtile(&p, row, QTILE_ROWS, vectors, 0);
#endif
#if QTILE_ROWS > 4
    if (row + 4 <= p.rows) qtile(&p, row, 4, vectors, 0), row += 4;
#endif
    for (; row + 2 <= p.rows; row += 2) qtile(&p, row, 2, vectors, 0);
    if (row < p.rows) qtile(&p, row, 1, vectors, 0);
}

#if defined(TIMLCY_ARMV7)
#include "int8_tile_armv7.h"
#elif defined(TIMLCY_NEON)
#include "int8_tile_aarch64.h"
#else
INLINE ptrdiff_t whole_qtiles(const QProduct* p) { return (void)p, 0; }
#endif

static __attribute__((noinline, unused)) void qmultiply_rest(const QProduct* p, ptrdiff_t first) {
    if (QVECTORS == 1 || p->columns > QLANES) qtiles(p, first, QVECTORS);
    else qtiles(p, first, 1);
}

INLINE void qmultiply(const QProduct* p) {
    const ptrdiff_t done = whole_qtiles(p);
    if (done < p->rows) qmultiply_rest(p, done);
}

#endif

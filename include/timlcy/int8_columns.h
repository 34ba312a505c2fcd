/* A row of a 3x3 int8 depthwise convolution, computed one column of the input at a time.

   A vector of channels keeps its weights in registers while it walks along the row. The three
   values of a column are interleaved once, so that an instruction can add several of their products,
   and then serve up to three outputs. */
#ifndef TIMLCY_INT8_COLUMNS_H
#define TIMLCY_INT8_COLUMNS_H

#include "int8_depthwise.h"

/* A Column holds three rows of QLANES channels. So do the weights of each of the window's columns,
   as [rows / COLUMN_INTERLEAVE][QLANES][COLUMN_INTERLEAVE], with the rows padded with zeros. They
   are int8 where four rows are interleaved, and int16 elsewhere. */
#if defined(TIMLCY_NEON) && defined(TIMLCY_DOT_PRODUCT)
#define COLUMN_INTERLEAVE 4
typedef int8x16x2_t Column;

INLINE int16x8_t interleaved(int8x8_t a, int8x8_t b) {
    int16x8_t pairs; /* The intrinsic would first clear the upper halves, which are not read. */
    __asm__("zip1 %0.16b, %1.16b, %2.16b" : "=w"(pairs) : "w"(a), "w"(b));
    return pairs;
}
INLINE Column load_column(const int8_t* const rows[3]) {
    const int8x8_t last = vld1_s8(rows[2]);
    const int16x8_t top = interleaved(vld1_s8(rows[0]), vld1_s8(rows[1])), bottom = interleaved(last, last);
    return (Column){{(int8x16_t)vzip1q_s16(top, bottom), (int8x16_t)vzip2q_s16(top, bottom)}};
}
INLINE Column load_column_weights(const int8_t* p) { return (Column){{vld1q_s8(p), vld1q_s8(p + 16)}}; }
INLINE qvec add_column(qvec sums, Column x, Column weights) {
    return (qvec){vdotq_s32(sums.low, x.val[0], weights.val[0]),
                  vdotq_s32(sums.high, x.val[1], weights.val[1])};
}

#elif defined(TIMLCY_AVX512) || defined(TIMLCY_AVX2)
#define COLUMN_INTERLEAVE 2
typedef struct {
    qvec top, bottom;
} Column;

INLINE Column load_column(const int8_t* const rows[3]) {
    const __m128i a = load_lane_bytes(rows[0]), b = load_lane_bytes(rows[1]);
#if defined(TIMLCY_AVX512)
    const __m256i pairs = _mm256_set_m128i(_mm_unpackhi_epi8(a, b), _mm_unpacklo_epi8(a, b));
#else
    const __m128i pairs = _mm_unpacklo_epi8(a, b);
#endif
    return (Column){MM(cvtepi8_epi16)(pairs), hload(rows[2])};
}
INLINE Column load_column_weights(const int8_t* p) {
    return (Column){qload((const int32_t*)p), qload((const int32_t*)p + QLANES)};
}
INLINE qvec add_column(qvec sums, Column x, Column weights) {
    return add_word_pairs(add_word_pairs(sums, x.top, weights.top), x.bottom, weights.bottom);
}

#else
/* ARMv7 has too few registers for this walk, and says so with a 0. */
#if defined(TIMLCY_ARMV7)
#define COLUMN_INTERLEAVE 0
#else
#define COLUMN_INTERLEAVE 1
#endif
typedef struct {
    hvec top, middle, bottom;
} Column;

INLINE Column load_column(const int8_t* const rows[3]) {
    return (Column){hload(rows[0]), hload(rows[1]), hload(rows[2])};
}
INLINE Column load_column_weights(const int8_t* p) {
    const int16_t* words = (const int16_t*)p;
    return (Column){hload_weights(words), hload_weights(words + QLANES), hload_weights(words + 2 * QLANES)};
}
INLINE qvec add_column(qvec sums, Column x, Column weights) {
    return qmac(qmac(qmac(sums, x.top, weights.top), x.middle, weights.middle), x.bottom, weights.bottom);
}
#endif

/* One vector of channels on its way along a row. */
typedef struct {
    const int8_t* rows[3]; /* At the next column. */
    ptrdiff_t pixels[3];
    const int8_t* zeros;
    Column weights[3];
    qvec bias, older, newer; /* The sums of the next two outputs, as far as they have come. */
    Multipliers multipliers;
    Rounding rounding;
    const int32_t* shifts; /* or NULL */
    int8_t* y;
    ptrdiff_t y_pixel, channels;
} Walk;

INLINE Column next_column(Walk* w, int outside) {
    const int8_t* rows[3];
    UNROLLED for (int r = 0; r < 3; r++) {
        rows[r] = outside ? w->zeros : w->rows[r];
        w->rows[r] = (const int8_t*)hidden((ptrdiff_t)w->rows[r] + w->pixels[r]);
    }
    return load_column(rows);
}

/* Gives `count` outputs, at most four. The last column that they read may lie outside the map. */
INLINE void walk_on(Walk* w, int stride, int count, int ends_outside) {
    qvec sums[4];
    UNROLLED for (int o = 0; o < count; o++) {
        if (stride == 2) w->older = add_column(w->older, next_column(w, 0), w->weights[1]);
        const Column x = next_column(w, o == count - 1 && ends_outside);
        sums[o] = add_column(w->older, x, w->weights[2]);
        if (w->shifts) sums[o] = qmagnify(sums[o], qload(w->shifts));
        sums[o] = qscale(sums[o], &w->multipliers, &w->rounding);
        if (stride == 1) w->older = add_column(w->newer, x, w->weights[1]);
        *(stride == 1 ? &w->newer : &w->older) = add_column(w->bias, x, w->weights[0]);
    }
    int8_t* targets[4];
    UNROLLED for (int o = 0; o < count; o++) targets[o] = w->y, w->y += w->y_pixel;
    if (count == 4) qstore_four(targets, sums, &w->rounding);
    else UNROLLED for (int o = 0; o < count; o++) qstore(targets[o], sums[o], &w->rounding, w->channels);
}

/* The vector of channels from `c` on. A `plain` one is whole, and has no shifts. */
INLINE void walk_vector(const Slide* s, const int32_t* shifts, ptrdiff_t outputs, ptrdiff_t c, int stride,
                        int plain) {
    Walk w = {.zeros = s->zeros, .y = s->y + c, .y_pixel = s->y_pixel};
    UNROLLED for (int i = 0; i < 3; i++) {
        w.rows[i] = s->rows[i].data + (c & s->rows[i].channel_mask), w.pixels[i] = s->rows[i].pixel;
        w.weights[i] = load_column_weights((const int8_t*)s->weights + (3 * c / QLANES + i) * sizeof(Column));
    }
    w.bias = qload(s->bias + c), w.multipliers = qmultipliers(qload(s->multipliers + c));
    w.rounding = rounding_to(s->range);
    w.shifts = plain || !shifts ? NULL : shifts + c, w.channels = plain ? QLANES : s->channels - c;

    w.older = add_column(w.bias, next_column(&w, s->before > 0), w.weights[0]);
    if (stride == 1) {
        const Column x = next_column(&w, 0);
        w.older = add_column(w.older, x, w.weights[1]), w.newer = add_column(w.bias, x, w.weights[0]);
    }
    const int most = plain ? 4 : 1, ends_outside = s->after > 0;
    for (; outputs > most; outputs -= most) walk_on(&w, stride, most, 0);
    if (!plain || outputs == 1) walk_on(&w, stride, 1, ends_outside);
    else if (outputs == 2) walk_on(&w, stride, 2, ends_outside);
    else if (outputs == 3) walk_on(&w, stride, 3, ends_outside);
    else walk_on(&w, stride, 4, ends_outside);
}

/* A stretch of `outputs` in one row. `before` and `after` count the columns outside the map at its two ends,
   at most one each. */
#define WALK_ALONG(stride)                                                                  \
    static __attribute__((noinline, unused)) void walk_##stride(                            \
        const Slide* row, const int32_t* shifts, ptrdiff_t outputs) {                       \
        if (!COLUMN_INTERLEAVE) return;                                                     \
        const Slide s = *row; /* A copy, which the bytes that are stored cannot alias. */   \
        ptrdiff_t c = 0;                                                                    \
        for (; !shifts && c + QLANES <= s.channels; c += QLANES) walk_vector(&s, NULL, outputs, c, stride, 1); \
        for (; c < s.channels; c += QLANES) walk_vector(&s, shifts, outputs, c, stride, 0); \
    }
WALK_ALONG(1)
WALK_ALONG(2)

#endif

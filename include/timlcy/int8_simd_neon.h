/* int8_simd.h on ARMv7 and AArch64. */
#ifndef TIMLCY_INT8_SIMD_NEON_H
#define TIMLCY_INT8_SIMD_NEON_H

#define QLANES 8
#define WLANES 16

typedef struct {
    int32x4_t low, high;
} qvec;
typedef int16x8_t hvec;
typedef int8x8_t qbytes;
typedef int8_t wvec __attribute__((vector_size(WLANES)));
typedef uint32_t wrapping __attribute__((vector_size(16)));

#define BOTH(operation, a, b) ((qvec){operation((a).low, (b).low), operation((a).high, (b).high)})
#define WRAPPING(symbol, a, b)                                      \
    ((qvec){(int32x4_t)((wrapping)(a).low symbol(wrapping)(b).low), \
            (int32x4_t)((wrapping)(a).high symbol(wrapping)(b).high)})

INLINE qvec qload(const int32_t* p) { return (qvec){vld1q_s32(p), vld1q_s32(p + 4)}; }
INLINE void qstore_sums(int32_t* p, qvec x) { vst1q_s32(p, x.low), vst1q_s32(p + 4, x.high); }
INLINE qvec qsplat(int32_t x) { return (qvec){vdupq_n_s32(x), vdupq_n_s32(x)}; }
INLINE qvec qadd(qvec a, qvec b) { return WRAPPING(+, a, b); }
INLINE qvec qsub(qvec a, qvec b) { return WRAPPING(-, a, b); }
INLINE qvec qmul(qvec a, qvec b) { return WRAPPING(*, a, b); }
INLINE qvec qshift_left(qvec x, int bits) {
    return (qvec){(int32x4_t)((wrapping)x.low << bits), (int32x4_t)((wrapping)x.high << bits)};
}
INLINE qvec qshift_right(qvec x, int bits) { return (qvec){x.low >> bits, x.high >> bits}; }

INLINE hvec hload(const int8_t* p) { return vmovl_s8(vld1_s8(p)); }
INLINE hvec hsplat(int x) { return vdupq_n_s16(x); }
INLINE hvec hsub(hvec a, hvec b) { return vsubq_s16(a, b); }
INLINE hvec hload_weights(const int16_t* p) { return vld1q_s16(p); }
INLINE hvec has_weights(hvec x) { return x; }

INLINE qvec qmac(qvec sums, hvec x, hvec weights) {
#if defined(TIMLCY_ARMV7)
    /* Given the halves as values of their own, GCC copies them from register to register. */
    __asm__("vmlal.s16 %q0, %e2, %e3\n vmlal.s16 %q1, %f2, %f3"
            : "+&w"(sums.low), "+w"(sums.high)
            : "w"(x), "w"(weights));
    return sums;
#else
    return (qvec){vmlal_s16(sums.low, vget_low_s16(x), vget_low_s16(weights)),
                  vmlal_high_s16(sums.high, x, weights)};
#endif
}

/* load_pairs repeats the first two bytes in one register, and the next two in another.
   multiply_bytes gives the 16 products of the weights with such a register, or `adds` them. */
#if defined(TIMLCY_ARMV7)
typedef int16x4x2_t Pairs;
INLINE Pairs load_pairs(const int8_t* p) {
    int16_t pairs[2];
    memcpy(pairs, p, 2), memcpy(pairs + 1, p + 2, 2);
    return (Pairs){{vdup_n_s16(pairs[0]), vdup_n_s16(pairs[1])}};
}
INLINE void multiply_bytes(int16x8_t* low, int16x8_t* high, int8x16_t weights, int16x4_t x, int adds) {
    const int8x8_t first = vget_low_s8(weights), second = vget_high_s8(weights);
    *low = adds ? vmlal_s8(*low, first, (int8x8_t)x) : vmull_s8(first, (int8x8_t)x);
    *high = adds ? vmlal_s8(*high, second, (int8x8_t)x) : vmull_s8(second, (int8x8_t)x);
}
INLINE void add_neighbours(qvec* sums, int16x8_t low, int16x8_t high) {
    *sums = (qvec){vpadalq_s16(sums->low, low), vpadalq_s16(sums->high, high)};
}
#else
/* In assembly, or GCC takes the high halves into registers of their own, and runs out of them. */
typedef int16x8x2_t Pairs;
INLINE Pairs load_pairs(const int8_t* p) { return vld2q_dup_s16((const int16_t*)p); }
INLINE void multiply_bytes(int16x8_t* low, int16x8_t* high, int8x16_t weights, int16x8_t x, int adds) {
    if (adds) __asm__ volatile("smlal %0.8h, %2.8b, %3.8b\n smlal2 %1.8h, %2.16b, %3.16b"
                               : "+w"(*low), "+w"(*high) : "w"(weights), "w"(x));
    else __asm__ volatile("smull %0.8h, %2.8b, %3.8b\n smull2 %1.8h, %2.16b, %3.16b"
                          : "=&w"(*low), "=w"(*high) : "w"(weights), "w"(x));
}
INLINE void add_neighbours(qvec* sums, int16x8_t low, int16x8_t high) {
    __asm__ volatile("sadalp %0.4s, %2.8h\n sadalp %1.4s, %3.8h"
                     : "+w"(sums->low), "+w"(sums->high) : "w"(low), "w"(high));
}
#endif

INLINE qvec qmagnify(qvec x, qvec shifts) { return BOTH(vqshlq_s32, x, shifts); }

typedef qvec Multipliers;
INLINE Multipliers qmultipliers(qvec m) { return m; }

#if defined(TIMLCY_ARMV7)
typedef int8x8_t Bound;
#define LOWER_HALF(bound) bound
#else
typedef int8x16_t Bound;
#define LOWER_HALF vget_low_s8
#endif
typedef struct {
    int16x8_t zero;
    Bound low, high;
} Rounding;
INLINE Rounding rounding_to(Range range) {
    return (Rounding){vdupq_n_s16(range.zero), (int8_t)range.low + (Bound){0}, (int8_t)range.high + (Bound){0}};
}

/* The zero point is added later, in half as many vectors. */
INLINE qvec qscale(qvec x, const Multipliers* m, const Rounding* rounding) {
    return (void)rounding, BOTH(vqrdmulhq_s32, x, *m);
}
INLINE qvec qoffset(qvec x, Range range) { return (void)range, x; }

INLINE int16x8_t narrow_to_words(qvec x, const Rounding* rounding) {
#if defined(TIMLCY_ARMV7)
    int16x8_t words;
    __asm__("vqmovn.s32 %e0, %q1\n vqmovn.s32 %f0, %q2" : "=&w"(words) : "w"(x.low), "w"(x.high));
#else
    const int16x8_t words = vqmovn_high_s32(vqmovn_s32(x.low), x.high);
#endif
    return vqaddq_s16(words, rounding->zero);
}

INLINE qbytes qnarrow(qvec x, const Rounding* rounding) {
    const int8x8_t bytes = vqmovn_s16(narrow_to_words(x, rounding));
    return vmin_s8(vmax_s8(bytes, LOWER_HALF(rounding->low)), LOWER_HALF(rounding->high));
}

#if !defined(TIMLCY_ARMV7)
/* Two vectors share each clamp. */
INLINE void qstore_four(int8_t* const p[4], const qvec x[4], const Rounding* rounding) {
    int8x16_t bytes[2];
    UNROLLED for (int i = 0; i < 2; i++) {
        const int8x8_t first = vqmovn_s16(narrow_to_words(x[2 * i], rounding));
        bytes[i] = vqmovn_high_s16(first, narrow_to_words(x[2 * i + 1], rounding));
        bytes[i] = vminq_s8(vmaxq_s8(bytes[i], rounding->low), rounding->high);
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        const int64_t eight = ((int64x2_t)bytes[i / 2])[i % 2];
        memcpy(p[i], &eight, 8);
    }
}
#endif

INLINE wvec wmax(wvec a, wvec b) { return (wvec)vmaxq_s8((int8x16_t)a, (int8x16_t)b); }

INLINE vec qfloats(qvec x, int part) { return vfloats((ivec)(part ? x.high : x.low)); }
INLINE qvec qjoin(const ivec* parts) { return (qvec){(int32x4_t)parts[0], (int32x4_t)parts[1]}; }
INLINE qvec qwiden(hvec x) { return (qvec){vmovl_s16(vget_low_s16(x)), vmovl_s16(vget_high_s16(x))}; }

#endif

/* Vector operations of the int8 kernels, named once for every instruction set.

   A qvec is QLANES sums of 32 bits, which wrap and never saturate. An hvec is QLANES factors that
   fit 16 bits. Every set rounds a sum to a byte by one rule, and so gives the same bits:

       byte = clamp(zero + ((sum * 2^shift * multiplier + 2^30) >> 31), low, high)

   The multiplier is under 2^30, and the shift is 0 unless the real factor is a half or more.
   As in simd.h, loads may run past the values that are wanted, and stores never do. */
#ifndef TIMLCY_INT8_SIMD_H
#define TIMLCY_INT8_SIMD_H

#include "simd.h"

/* The bytes that an output can take. */
typedef struct {
    int32_t zero, low, high;
} Range;

#if defined(TIMLCY_AVX512) || defined(TIMLCY_AVX2)
#include "int8_simd_x86.h"
#elif defined(TIMLCY_NEON)
#include "int8_simd_neon.h"
#else
#include "int8_simd_generic.h"
#endif

/* Returns its argument, but hides it from GCC. That would otherwise unroll a short loop, or keep an
   address for each load, and then run out of registers. */
INLINE ptrdiff_t hidden(ptrdiff_t x) {
    __asm__("" : "+r"(x));
    return x;
}

/* A wvec is WLANES bytes, for kernels that only move or compare them. */
#if defined(TIMLCY_NEON) && defined(__aarch64__)
/* GCC would copy through pairs of integer registers, which takes a Cortex-A76 twice as long. */
INLINE wvec wload(const int8_t* p) { return (wvec)vld1q_s8(p); }
INLINE void wstore(int8_t* p, wvec x) { vst1q_s8(p, (int8x16_t)x); }
#else
INLINE wvec wload(const int8_t* p) {
    wvec x;
    memcpy(&x, p, sizeof x);
    return x;
}
INLINE void wstore(int8_t* p, wvec x) { memcpy(p, &x, sizeof x); }
#endif
INLINE wvec wsplat(int8_t x) { return x - (wvec){0}; }
INLINE wvec wxor(wvec a, wvec b) { return a ^ b; }

/* Copies the first `count` bytes, which are fewer than the power of two `most`. */
INLINE void copy_few(int8_t* p, const void* source, ptrdiff_t count, int most) {
    const int8_t* from = source;
    UNROLLED for (int piece = most / 2; piece; piece /= 2) {
        if (count & piece) {
            memcpy(p, from, piece);
            p += piece, from += piece;
        }
    }
}

INLINE void wstore_first(int8_t* p, wvec x, ptrdiff_t count) {
    if (__builtin_expect(count >= WLANES, 1)) {
        wstore(p, x);
    } else {
        const wvec bytes = x;
        copy_few(p, &bytes, count, WLANES);
    }
}

/* Stores the first `count` lanes of what qscale gave, or all if there are fewer. */
INLINE void qstore(int8_t* p, qvec x, const Rounding* rounding, ptrdiff_t count) {
    const qbytes bytes = qnarrow(x, rounding);
    if (__builtin_expect(count >= QLANES, 1)) {
        memcpy(p, &bytes, QLANES);
    } else {
        const qbytes spilled = bytes;
        copy_few(p, &spilled, count, QLANES);
    }
}

#if !defined(TIMLCY_AVX512) && !defined(TIMLCY_AVX2) && !(defined(TIMLCY_NEON) && defined(__aarch64__))
INLINE void qstore_four(int8_t* const p[4], const qvec x[4], const Rounding* rounding) {
    UNROLLED for (int i = 0; i < 4; i++) qstore(p[i], x[i], rounding, QLANES);
}
#endif

/* Between floats and bytes, LANES at a time. Adding 1.5 * 2^23 rounds a float to a whole number,
   ties to even, in its low bits: ARMv7 has no instruction for that. */
INLINE ivec vround_small(vec x) { return (ivec)vadd(x, vsplat(12582912)) - 0x4b400000; }

#endif

/* Vector operations, named once for every instruction set. The build defines one TIMLCY_<SET>.

   vmax and vmin pass on a NaN in their second argument. Loads may run up to a vector past the
   values that are wanted, for which every buffer has slack; stores never do. */
#ifndef TIMLCY_SIMD_H
#define TIMLCY_SIMD_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "real.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define WHOLLY_UNROLLED _Pragma("GCC unroll 128")

#if defined(TIMLCY_AVX512)
#define LANES 16
#elif defined(TIMLCY_AVX2) || defined(TIMLCY_FLOAT16_LANES)
#define LANES 8
#else
#define LANES 4
#endif

#if defined(TIMLCY_NEON)
#include <arm_neon.h>
#endif

/* A vec is LANES scalars. An ivec is as many integers of the same width, as comparisons give. */
#if defined(TIMLCY_FLOAT16_LANES)
typedef real scalar;
typedef float16x8_t vec;
typedef int16_t ivec __attribute__((vector_size(sizeof(vec))));
#else
typedef float scalar;
#if defined(TIMLCY_NEON)
typedef float32x4_t vec;
#else
typedef float vec __attribute__((vector_size(4 * LANES)));
#endif
typedef int32_t ivec __attribute__((vector_size(sizeof(vec))));
#endif
typedef uint8_t bvec __attribute__((vector_size(LANES)));

#if defined(TIMLCY_NEON) && !defined(__aarch64__)
/* GCC turns vector operators into scalar code on ARMv7, so each needs its intrinsic. */
#define TIMLCY_ARMV7
INLINE vec vsplat(float x) { return vdupq_n_f32(x); }
INLINE vec vload(const float* p) { return vld1q_f32(p); }
INLINE void vstore(float* p, vec x) { vst1q_f32(p, x); }
INLINE vec vadd(vec a, vec b) { return vaddq_f32(a, b); }
INLINE vec vsub(vec a, vec b) { return vsubq_f32(a, b); }
INLINE vec vmul(vec a, vec b) { return vmulq_f32(a, b); }
/* GCC 12 does so even to the intrinsics that compare. */
INLINE ivec vgreater(vec a, vec b) {
    ivec mask;
    __asm__("vcgt.f32 %q0, %q1, %q2" : "=w"(mask) : "w"(a), "w"(b));
    return mask;
}
INLINE ivec vequal(vec a, vec b) {
    ivec mask;
    __asm__("vceq.f32 %q0, %q1, %q2" : "=w"(mask) : "w"(a), "w"(b));
    return mask;
}
INLINE vec vselect(ivec mask, vec a, vec b) { return vbslq_f32((uint32x4_t)mask, a, b); }
INLINE vec vfloats(ivec x) { return vcvtq_f32_s32((int32x4_t)x); }
INLINE ivec vintegers(vec x) { return (ivec)vcvtq_s32_f32(x); }
#else
typedef scalar unaligned_vec __attribute__((vector_size(sizeof(vec)), aligned(sizeof(scalar))));
#if defined(TIMLCY_FLOAT16_LANES)
INLINE vec vsplat(scalar x) { return vdupq_n_f16(x); }
#else
INLINE vec vsplat(scalar x) { return x - (vec){0}; }
#endif
INLINE vec vload(const scalar* p) { return *(const unaligned_vec*)p; }
INLINE void vstore(scalar* p, vec x) { *(unaligned_vec*)p = x; }
INLINE vec vadd(vec a, vec b) { return a + b; }
INLINE vec vsub(vec a, vec b) { return a - b; }
INLINE vec vmul(vec a, vec b) { return a * b; }
INLINE ivec vgreater(vec a, vec b) { return (ivec)(a > b); }
INLINE ivec vequal(vec a, vec b) { return (ivec)(a == b); }
INLINE vec vselect(ivec mask, vec a, vec b) { return (vec)((mask & (ivec)a) | (~mask & (ivec)b)); }
INLINE vec vfloats(ivec x) { return __builtin_convertvector(x, vec); }
INLINE ivec vintegers(vec x) { return __builtin_convertvector(x, ivec); }
#endif

/* vfma is a * b + c. vlarger is x where that is greater than `best`, so that NaN never wins. */
#if defined(TIMLCY_AVX512)
#if defined(TIMLCY_EMULATE_AVX512)
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#else
#include <immintrin.h>
#endif
INLINE vec vfma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec vmax(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec vmin(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec vlarger(vec x, vec best) { return vmax(x, best); }

#elif defined(TIMLCY_AVX2)
#include <immintrin.h>
INLINE vec vfma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec vmax(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec vmin(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec vlarger(vec x, vec best) { return vmax(x, best); }

#elif defined(TIMLCY_ARMV7)
INLINE vec vmax(vec a, vec b) { return vmaxq_f32(a, b); }
INLINE vec vmin(vec a, vec b) { return vminq_f32(a, b); }
INLINE vec vlarger(vec x, vec best) { return vselect(vgreater(x, best), x, best); }
/* Not fused, so that a Cortex-A9 can run it. */
INLINE vec vfma(vec a, vec b, vec c) { return vmlaq_f32(c, a, b); }
INLINE vec vfma_lane(vec a, vec b, int lane, vec c) {
    const float32x2_t half = lane < 2 ? vget_low_f32(b) : vget_high_f32(b);
    return lane % 2 ? vmlaq_lane_f32(c, a, half, 1) : vmlaq_lane_f32(c, a, half, 0);
}
INLINE vec vload_four(const float* p) { return vload(p); }

#elif defined(TIMLCY_NEON)
/* FACTOR is the class of the registers from which a multiply can take one lane. */
#if defined(TIMLCY_FLOAT16_LANES)
#define TYPED(intrinsic) intrinsic##_f16
#define FMLA_BY_LANE "fmla %0.8h, %1.8h, %2.h"
#define FACTOR "x"
#else
#define TYPED(intrinsic) intrinsic##_f32
#define FMLA_BY_LANE "fmla %0.4s, %1.4s, %2.s"
#define FACTOR "w"
#endif
INLINE vec vmax(vec a, vec b) { return TYPED(vmaxq)(a, b); }
INLINE vec vmin(vec a, vec b) { return TYPED(vminq)(a, b); }
INLINE vec vlarger(vec x, vec best) { return TYPED(vmaxnmq)(x, best); }
INLINE vec vfma(vec a, vec b, vec c) { return TYPED(vfmaq)(c, a, b); }
/* With the intrinsic, GCC copies a tile's sums from register to register. */
#define FMLA_LANE(n) \
    if (lane == n) __asm__ volatile(FMLA_BY_LANE "[" #n "]" : "+w"(c) : "w"(a), FACTOR(b));
INLINE vec vfma_lane(vec a, vec b, int lane, vec c) {
    FMLA_LANE(0) FMLA_LANE(1) FMLA_LANE(2) FMLA_LANE(3)
    return c;
}
/* Loads the first four lanes, for vfma_lane. */
INLINE vec vload_four(const scalar* p) {
    if (LANES == 4) return vload(p);
    vec x;
    __asm__("ldr %d0, %1" : "=" FACTOR(x) : "m"(*(const uint64_t*)p));
    return x;
}

#else
INLINE vec vfma(vec a, vec b, vec c) { return a * b + c; }
INLINE vec vmax(vec a, vec b) { return vselect(vgreater(a, b), a, b); }
INLINE vec vmin(vec a, vec b) { return vselect(vgreater(b, a), a, b); }
INLINE vec vlarger(vec x, vec best) { return vmax(x, best); }
#endif

/* Load or store, then move the pointer on. On ARMv7 that is one instruction, which GCC misses. */
#if defined(TIMLCY_ARMV7)
INLINE vec vload_next(const float** p, ptrdiff_t stride) {
    vec x;
    __asm__ volatile("vld1.32 {%q0}, [%1], %2" : "=w"(x), "+r"(*p) : "r"(4 * stride));
    return x;
}
INLINE void vstore_next(float** p, ptrdiff_t stride, vec x) {
    __asm__ volatile("vst1.32 {%q1}, [%0], %2" : "+r"(*p) : "w"(x), "r"(4 * stride));
}
#else
INLINE vec vload_next(const scalar** p, ptrdiff_t stride) {
    const vec x = vload(*p);
    *p += stride;
    return x;
}
INLINE void vstore_next(scalar** p, ptrdiff_t stride, vec x) {
    vstore(*p, x);
    *p += stride;
}
#endif

/* The compiler cannot see what those two touch: this parts them from other uses of that memory. */
INLINE void vfence(void) { __asm__ volatile("" ::: "memory"); }

INLINE vec vzero(void) { return vsplat(0); }
INLINE vec vdiv(vec a, vec b) { return a / b; }
INLINE vec vkeep(ivec mask, vec x) { return (vec)(mask & (ivec)x); }
INLINE vec vabs(vec x) { return (vec)((ivec)x & ~(ivec)vsplat(-0.0f)); }
INLINE vec vclamp(vec x, vec low, vec high) { return vmin(high, vmax(low, x)); }

/* The maximum with zero, of an x that arithmetic has made. ARMv7 compares the bits as integers, in
   half the time. That keeps a NaN, since every one that its arithmetic makes is positive. */
INLINE vec vrectify(vec x) {
#if defined(TIMLCY_ARMV7)
    return (vec)vmaxq_s32((int32x4_t)x, vdupq_n_s32(0));
#else
    return vmax(vzero(), x);
#endif
}

enum { UNCLAMPED, ABOVE_ZERO, ZERO_TO_HIGH, LOW_TO_HIGH };

/* The kind of {low, high}. It reads their bits, since ARMv7 is slow to branch on floats. */
INLINE int clamp_kind(const real* given) {
    const float bounds[2] = {given[0], given[1]};
    const uint32_t infinity = 0x7f800000, sign = 0x80000000;
    uint32_t low, high;
    memcpy(&low, bounds, 4), memcpy(&high, bounds + 1, 4);
    if (low == 0 && high <= infinity) return high == infinity ? ABOVE_ZERO : ZERO_TO_HIGH;
    return low == (sign | infinity) && high == infinity ? UNCLAMPED : LOW_TO_HIGH;
}

/* vclamp, for bounds of this kind and an x that arithmetic has made. */
INLINE vec vclamp_as(int kind, vec x, vec low, vec high) {
    if (kind == UNCLAMPED) return x;
    if (kind == LOW_TO_HIGH) return vclamp(x, low, high);
    return vrectify(kind == ZERO_TO_HIGH ? vmin(high, x) : x);
}

/* x where y lies strictly between bounds of this kind, and 0 elsewhere. ARMv7 compares the bits as
   integers, in half the time: less 1, those of 0 and of negative values are the largest. */
INLINE vec vkeep_between(int kind, vec y, vec low, vec high, vec x) {
    if (kind == UNCLAMPED) return x;
#if defined(TIMLCY_ARMV7)
    if (kind != LOW_TO_HIGH) {
        uint32x4_t mask = vcgtq_u32((uint32x4_t)high - 1, (uint32x4_t)y - 1);
        __asm__("" : "+w"(mask)); /* Or GCC selects from a register of zeros, and has too few. */
        return vkeep((ivec)mask, x);
    }
#endif
    return vkeep(vgreater(y, low), vkeep(vgreater(high, y), x));
}

/* 1 / x, to the last bit or two. ARMv7 can only divide one lane at a time. */
INLINE vec vreciprocal(vec x) {
#if defined(TIMLCY_ARMV7)
    vec guess = vrecpeq_f32(x);
    guess = vmul(guess, vrecpsq_f32(x, guess));
    return vselect(vequal(x, vsplat(1)), x, vmul(guess, vrecpsq_f32(x, guess)));
#else
    return vsplat(1) / x;
#endif
}

INLINE vec vsqrt(vec x) {
    UNROLLED for (int lane = 0; lane < LANES; lane++) x[lane] = sqrtf(x[lane]);
    return x;
}

/* A square root to the last bit or two, for x that is finite and not negative. */
INLINE vec vrough_sqrt(vec x) {
#if defined(TIMLCY_ARMV7)
    vec guess = vrsqrteq_f32(vmax(vsplat(1e-37f), x));
    guess = vmul(guess, vrsqrtsq_f32(vmul(x, guess), guess));
    const vec root = vmul(x, guess);
    return vmul(root, vrsqrtsq_f32(root, guess));
#else
    return vsqrt(x);
#endif
}

#if !defined(TIMLCY_FLOAT16_LANES)
/* 2 to the power n, for whole n from -126 to 128, which gives infinity. */
INLINE vec vtwo_to(vec n) {
    typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
    return (vec)(((uvec)vintegers(n) + 127) << 23);
}
#endif

INLINE float vlane(vec x, int lane) { return x[lane]; }

INLINE float vsum(vec x) {
    UNROLLED for (int half = LANES / 2; half; half /= 2)
        UNROLLED for (int lane = 0; lane < half; lane++) x[lane] += x[lane + half];
    return x[0];
}

/* x in the first `count` lanes, and `rest` in the others. */
INLINE vec vfirst(vec x, ptrdiff_t count, vec rest) {
    static const scalar lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return count >= LANES ? x : vselect(vgreater(vsplat(count), vload(lanes)), x, rest);
}

/* Stores the first `count` lanes, or all if there are fewer. */
INLINE void vstore_first(scalar* p, vec x, ptrdiff_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        vstore(p, x);
        return;
    }
    scalar lanes[LANES];
    const scalar* from = lanes;
    vstore(lanes, x);
    UNROLLED for (int piece = LANES / 2; piece; piece /= 2) {
        if (count & piece) {
            memcpy(p, from, sizeof(scalar) * piece);
            p += piece, from += piece;
        }
    }
}

/* Whole numbers up to 2 ** 24, kept as int32. */
typedef int32_t words __attribute__((vector_size(4 * LANES)));
INLINE vec vload_integers(const int32_t* p) {
    words x;
    memcpy(&x, p, sizeof x);
    return vfloats(__builtin_convertvector(x, ivec));
}
INLINE void vstore_integers(int32_t* p, vec x, ptrdiff_t count) {
    const words integers = __builtin_convertvector(vintegers(x), words);
    memcpy(p, &integers, 4 * (count < LANES ? count : LANES));
}

/* Whole numbers from 0 to 255, kept as a byte each. */
#if defined(TIMLCY_NEON) && LANES == 4
INLINE vec vload_bytes(const uint8_t* p) {
    return vfloats((ivec)vmovl_u16(vget_low_u16(vmovl_u8(vld1_u8(p)))));
}
INLINE bvec vbytes(vec x) {
    const uint16x4_t half = vmovn_u32((uint32x4_t)vintegers(x));
    return (bvec)vget_lane_u32((uint32x2_t)vmovn_u16(vcombine_u16(half, half)), 0);
}
#else
INLINE vec vload_bytes(const uint8_t* p) {
    ivec x;
    UNROLLED for (int lane = 0; lane < LANES; lane++) x[lane] = p[lane];
    return vfloats(x);
}
INLINE bvec vbytes(vec x) { return __builtin_convertvector(vintegers(x), bvec); }
#endif
INLINE void vstore_bytes(uint8_t* p, vec x, ptrdiff_t count) {
    const bvec bytes = vbytes(x);
    if (count >= LANES) memcpy(p, &bytes, LANES);
    else for (int lane = 0; lane < count; lane++) p[lane] = bytes[lane];
}

/* x, with zeros past the first `count` lanes where what lies there could overflow float16. */
INLINE vec vharmless(vec x, ptrdiff_t count) { return IS_FLOAT16 ? vfirst(x, count, vzero()) : x; }

/* Where float16 is stored and float32 computed, loads and stores of `real` convert. */
#if defined(TIMLCY_FLOAT16) && !defined(TIMLCY_FLOAT16_LANES)
INLINE vec vload_real(const real* p) { return vcvt_f32_f16(vld1_f16(p)); }
INLINE void vstore_real(real* p, vec x) { vst1_f16(p, vcvt_f16_f32(x)); }
INLINE vec vload_next_real(const real** p, ptrdiff_t stride) {
    const vec x = vload_real(*p);
    *p += stride;
    return x;
}
INLINE void vstore_first_real(real* p, vec x, ptrdiff_t count) {
    if (__builtin_expect(count >= LANES, 1)) vstore_real(p, x);
    else for (int lane = 0; lane < count; lane++) p[lane] = x[lane];
}
#define FOR_TYPE_AT(p, name) _Generic((p), real*: name##_real, const real*: name##_real, default: name)
#define vload(p) FOR_TYPE_AT(p, vload)(p)
#define vstore(p, x) FOR_TYPE_AT(p, vstore)(p, x)
#define vload_next(p, stride) FOR_TYPE_AT(*(p), vload_next)(p, stride)
#define vstore_first(p, x, count) FOR_TYPE_AT(p, vstore_first)(p, x, count)
#endif

#endif

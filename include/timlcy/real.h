/* The element type of maps and weights, `real`, and how a kernel learns that it overflowed.

   The build defines TIMLCY_FLOAT16 for kernels that store float16. Those that sum or call functions
   still compute in float32. The rest also get TIMLCY_FLOAT16_LANES, and compute in float16. */
#ifndef TIMLCY_REAL_H
#define TIMLCY_REAL_H

#include <float.h>

#if defined(TIMLCY_FLOAT16)
typedef __fp16 real;
#define IS_FLOAT16 1
#define REAL_MAX 65504.0f

/* The CPU sets this bit of the thread's status register whenever a result is too large. So even an
   infinity that a clamp then hides is noticed, at no cost. Lanes that hold no wanted value must
   be kept from overflowing. */
#define OVERFLOW_BIT 4
static inline void clear_overflow(void) { __asm__ volatile("msr fpsr, xzr" ::: "memory"); }
static inline int has_overflowed(void) {
    unsigned long status;
    __asm__ volatile("mrs %0, fpsr" : "=r"(status) : : "memory");
    return (status & OVERFLOW_BIT) != 0;
}

#else
typedef float real;
#define IS_FLOAT16 0
#define REAL_MAX FLT_MAX

static inline void clear_overflow(void) {}
static inline int has_overflowed(void) { return 0; }
#endif

#endif

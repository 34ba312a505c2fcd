/* What the CPU can run, and its floating-point mode. Compiled for the oldest CPU of each family. */
#ifndef TIMLCY_CPU_H
#define TIMLCY_CPU_H

#if defined(__x86_64__)
#include <xmmintrin.h>
static inline int has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
static inline int has_avx512(void) {
    return has_avx2() && (TIMLCY_EMULATES_AVX512 || __builtin_cpu_supports("avx512f"));
}
static inline int has_avx512_bytes(void) {
    return has_avx2() && (TIMLCY_EMULATES_AVX512 || __builtin_cpu_supports("avx512bw"));
}
static inline int has_dot_product(void) {
    return has_avx512_bytes() && (TIMLCY_EMULATES_AVX512 || __builtin_cpu_supports("avx512vnni"));
}
static inline int has_neon(void) { return 0; }
#define KERNEL_MODE 0x9fc0ul
static inline unsigned long read_mode(void) { return _mm_getcsr(); }
static inline void write_mode(unsigned long mode) { _mm_setcsr(mode); }

#else
static inline int has_avx2(void) { return 0; }
static inline int has_avx512(void) { return 0; }
static inline int has_avx512_bytes(void) { return 0; }
#define KERNEL_MODE (1ul << 24)

#if defined(__aarch64__)
#include <sys/auxv.h>
static inline int has_dot_product(void) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
static inline int has_float16(void) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDHP) != 0; }
static inline int has_neon(void) { return 1; }
static inline unsigned long read_mode(void) {
    unsigned long mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void write_mode(unsigned long mode) { __asm__ volatile("msr fpcr, %0" ::"r"(mode)); }

#elif defined(__arm__)
#include <sys/auxv.h>
static inline int has_dot_product(void) { return 0; }
static inline int has_neon(void) { return (getauxval(AT_HWCAP) & HWCAP_ARM_NEON) != 0; }
static inline unsigned long read_mode(void) {
    unsigned long mode;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(mode));
    return mode;
}
static inline void write_mode(unsigned long mode) {
    __asm__ volatile("vmsr fpscr, %0" ::"r"(mode));
}

#else
static inline int has_dot_product(void) { return 0; }
static inline int has_neon(void) { return 0; }
static inline unsigned long read_mode(void) { return 0; }
static inline void write_mode(unsigned long mode) { (void)mode; }
#endif
#endif

#if !defined(__aarch64__)
static inline int has_float16(void) { return 0; }
#endif

/* Kernels round to nearest and flush denormals, as NEON does. Each thread has its own mode. */
static __thread unsigned long callers_mode;

static inline void enter_kernel_mode(void) {
    callers_mode = read_mode();
    write_mode(KERNEL_MODE);
}
static inline void leave_kernel_mode(void) { write_mode(callers_mode); }

#endif

/* Prints one core's GFLOP/s in multiply-adds on registers. BYTES is the width of a vector. */
#include <stdio.h>
#include <time.h>

typedef float vec __attribute__((vector_size(BYTES)));

/* Enough independent sums to hide the latency, and few enough for 16 registers. */
enum { SUMS = 12, REPEATS = 20000000, LANES = BYTES / sizeof(float) };

static volatile float source = 1e-3f, sink;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(void)
{
    double start = now();
    vec sums[SUMS], factor = (vec){0} - source * source;
    for (int i = 0; i < SUMS; i++)
        sums[i] = (vec){0} + source;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
#pragma GCC unroll 12
        for (int i = 0; i < SUMS; i++)
            sums[i] += sums[i] * factor;
    }
    for (int i = 1; i < SUMS; i++)
        sums[0] += sums[i];
    for (int lane = 0; lane < LANES; lane++)
        sink = sums[0][lane];
    printf("%f\n", 2e-9 * REPEATS * SUMS * LANES / (now() - start));
}

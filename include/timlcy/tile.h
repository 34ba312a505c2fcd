/* The GEMM register tile: up to TILE_ROWS rows of A times one packed panel of B. */
#ifndef TIMLCY_TILE_H
#define TIMLCY_TILE_H

#include "simd.h"

/* timlcy/_kernels/__init__.py repeats these sizes for the planner. */
#define PANEL (2 * LANES)
#if defined(TIMLCY_AVX512)
#define TILE_ROWS 7
#elif defined(TIMLCY_AVX2)
#define TILE_ROWS 6
#elif defined(TIMLCY_NEON) && !defined(TIMLCY_ARMV7)
#define TILE_ROWS 8
#else
#define TILE_ROWS 4
#endif

/* C = clamp(start + bias + A B). Every sum runs in that order, whichever tile computes it. */
typedef struct {
    const float* a;
    const float* b;     /* depth x PANEL */
    const float* bias;  /* or NULL */
    const float* start; /* or NULL; may be c */
    float* c;
    ptrdiff_t a_stride, start_stride, c_stride;
    ptrdiff_t rows, columns, depth; /* columns is at most PANEL */
    const float* limits;            /* {low, high}, or NULL */
    const float* ahead;             /* the next panel, which is fetched meanwhile */
} Product;

/* One step of the sum. Rows of A are a_stride apart or, if it is transposed, adjacent. */
INLINE void tile_step(vec sums[][2], int rows, int vectors, const float* a, ptrdiff_t row,
                      const float* b) {
    const vec left = vload(b), right = vectors > 1 ? vload(b + LANES) : left;
    UNROLLED for (int r = 0; r < rows; r++) {
        const vec factor = vsplat(a[r * row]);
        sums[r][0] = vfma(factor, left, sums[r][0]);
        if (vectors > 1) sums[r][1] = vfma(factor, right, sums[r][1]);
    }
}

#if defined(TIMLCY_NEON)
/* Four steps, with A loaded a vector at a time and multiplied by lane. */
INLINE void tile_four_steps(vec sums[][2], int rows, int vectors, int transposed, const float* a,
                            ptrdiff_t stride, const float* b) {
    vec factors[TILE_ROWS];
    if (!transposed) UNROLLED for (int r = 0; r < rows; r++) factors[r] = vload(a + r * stride);
    UNROLLED for (int k = 0; k < 4; k++) {
        if (transposed) UNROLLED for (int r = 0; r < rows; r += 4)
            factors[r] = vload(a + k * stride + r);
        UNROLLED for (int v = 0; v < vectors; v++) {
            const vec weights = vload(b + k * PANEL + v * LANES);
            UNROLLED for (int r = 0; r < rows; r++)
                sums[r][v] = transposed ? vfma_lane(weights, factors[r & ~3], r & 3, sums[r][v])
                                        : vfma_lane(weights, factors[r], k, sums[r][v]);
        }
    }
}
#else
INLINE void tile_four_steps(vec sums[][2], int rows, int vectors, int transposed, const float* a,
                            ptrdiff_t stride, const float* b) {
    UNROLLED for (int k = 0; k < 4; k++)
        tile_step(sums, rows, vectors, a + k * (transposed ? stride : 1), transposed ? 1 : stride,
                  b + k * PANEL);
}
#endif

INLINE void tile(const Product* p, ptrdiff_t first, int rows, int vectors, int transposed,
                 const char* ahead) {
    const ptrdiff_t stride = p->a_stride, step = transposed ? stride : 1;
    const float *a = p->a + first * (transposed ? 1 : stride), *b = p->b;
    vec sums[TILE_ROWS][2];
    UNROLLED for (int v = 0; v < vectors; v++) {
        const vec bias = p->bias ? vload(p->bias + v * LANES) : vzero();
        UNROLLED for (int r = 0; r < rows; r++) sums[r][v] = bias;
    }
    if (p->start) UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
        sums[r][v] = vadd(vload(p->start + (first + r) * p->start_stride + v * LANES), sums[r][v]);

    for (const float* end = b + (p->depth & ~3) * PANEL; b != end; a += 4 * step, b += 4 * PANEL) {
        UNROLLED for (int byte = 0; byte < 8 * PANEL; byte += 64)
            __builtin_prefetch(ahead + byte, 0, 2);
        ahead += 8 * PANEL;
        tile_four_steps(sums, rows, vectors, transposed, a, stride, b);
    }
    _Pragma("GCC unroll 1") for (ptrdiff_t left = p->depth & 3; left; left--, a += step, b += PANEL)
        tile_step(sums, rows, vectors, a, transposed ? 1 : stride, b);

    if (p->limits) {
        const vec low = vsplat(p->limits[0]), high = vsplat(p->limits[1]);
        UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
            sums[r][v] = vclamp(sums[r][v], low, high);
    }
    const ptrdiff_t c_stride = p->c_stride, last = p->columns - (vectors - 1) * LANES;
    float* c = p->c + first * c_stride;
    if (last == LANES) {
        UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
            vstore(c + r * c_stride + v * LANES, sums[r][v]);
    } else {
        UNROLLED for (int r = 0; r < rows; r++) {
            if (vectors > 1) vstore(c + r * c_stride, sums[r][0]);
            vstore_first(c + r * c_stride + (vectors - 1) * LANES, sums[r][vectors - 1], last);
        }
    }
}

#define TILE_CASE(count)                                                  \
    case count:                                                           \
        if (count < TILE_ROWS) tile(p, first, count < TILE_ROWS ? count : 1, vectors, transposed, ahead); \
        break;

INLINE void tiles(const Product* p, ptrdiff_t first, int vectors, int transposed) {
    /* The first two tiles fetch half of the next panel each; the others find it in the cache. */
    const char* halves[2] = {(const char*)p->ahead, (const char*)p->ahead + 2 * PANEL * p->depth};
    for (int index = 0; first < p->rows; index++) {
        const char* ahead = index < 2 ? halves[index] : (const char*)p->b;
        const ptrdiff_t left = p->rows - first;
        if (left == TILE_ROWS || left > TILE_ROWS + TILE_ROWS / 2) {
            tile(p, first, TILE_ROWS, vectors, transposed, ahead);
            first += TILE_ROWS;
            continue;
        }
        /* Two tiles of middling height, since a flat one has too few sums to hide latency. */
        const int rows = left > TILE_ROWS ? (left + 1) / 2 : left;
        switch (rows) {
            TILE_CASE(1) TILE_CASE(2) TILE_CASE(3) TILE_CASE(4) TILE_CASE(5) TILE_CASE(6) TILE_CASE(7)
        }
        first += rows;
    }
}

#if defined(TIMLCY_ARMV7)
#include "tile_armv7.h"
#else
INLINE ptrdiff_t whole_tiles(const Product* p) { return (void)p, 0; }
#endif

static __attribute__((noinline, unused)) void multiply_rest(const Product* p, ptrdiff_t first) {
    if (p->columns > LANES) tiles(p, first, 2, 0);
    else tiles(p, first, 1, 0);
}

INLINE void multiply(const Product* p) {
    const ptrdiff_t done = whole_tiles(p);
    if (done < p->rows) multiply_rest(p, done);
}

/* The same, where element (row, k) of A lies at a[k * a_stride + row]. */
static __attribute__((noinline, unused)) void multiply_transposed(const Product* p) {
    if (p->columns > LANES) tiles(p, 0, 2, 1);
    else tiles(p, 0, 1, 1);
}

#endif

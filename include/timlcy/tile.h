/* The GEMM register tile: a few rows of A times one packed panel of B. */
#ifndef TIMLCY_TILE_H
#define TIMLCY_TILE_H

#include "simd.h"

/* timlcy/_kernels/cores.py has these sizes for the planner, and a test compares the two. */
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

/* How a tile orders its loads among its multiplies. timlcy/_kernels/cores.py has the same numbers. */
enum { USUAL_SCHEDULE, A7_SCHEDULE, A53_SCHEDULE, A55_SCHEDULE };

/* C = clamp(start + bias + A B). Every sum runs in that order, whichever tile computes it. In
   float16 the start comes last, so that a long sum taken in blocks keeps its digits. */
typedef struct {
    const scalar* a;
    const scalar* b;     /* panels of depth x PANEL, b_stride apart */
    const scalar* bias;  /* or NULL */
    const scalar* start; /* or NULL; may be c */
    scalar* c;
    ptrdiff_t a_stride, b_stride, start_stride, c_stride;
    ptrdiff_t rows, columns, depth;
    const scalar* clamp; /* {low, high}, or NULL */
    /* What is fetched during each panel: so many values past its start, and during the last. */
    ptrdiff_t ahead, last_ahead;
    int schedule;
    int has_ceiling; /* Whether the clamp's high is finite. Callers need not set it. */
} Product;

/* Hides a value from GCC, which otherwise keeps an address for each row and step, and spills. */
#define OPAQUE(value) __asm__("" : "+r"(value))

#if defined(TIMLCY_AVX2) || (defined(TIMLCY_AVX512) && !defined(TIMLCY_EMULATE_AVX512))
/* Left to choose among the three forms, GCC copies the sums from register to register. */
INLINE vec accumulate(vec a, vec b, vec sum) {
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#elif defined(TIMLCY_ARMV7)
/* So it does here. This also keeps its place among the loads, as an in-order core needs. */
INLINE vec accumulate(vec a, vec b, vec sum) {
    __asm__ volatile("vmla.f32 %q0, %q1, %q2" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}
#else
#define accumulate vfma
#endif

/* One step of the sum, whose factor for row r is lines[r][k + skip]. */
INLINE void tile_step(vec sums[][2], int rows, int vectors, const scalar* lines[], ptrdiff_t k,
                      ptrdiff_t skip, const scalar* b) {
    const vec left = vload(b), right = vectors > 1 ? vload(b + LANES) : left;
    UNROLLED for (int r = 0; r < rows; r++) {
        const vec factor = vsplat((lines[r] + k)[skip]);
        sums[r][0] = accumulate(factor, left, sums[r][0]);
        if (vectors > 1) sums[r][1] = accumulate(factor, right, sums[r][1]);
    }
}

#if defined(TIMLCY_NEON)
/* Four steps, with A loaded a vector at a time and multiplied by lane. */
INLINE void tile_four_steps(vec sums[][2], int rows, int vectors, int transposed,
                            const scalar* lines[], ptrdiff_t k, ptrdiff_t step, const scalar* b) {
    vec factors[4][TILE_ROWS], weights[4][2];
    /* Each step is loaded a turn early, so that an in-order core never waits for it. */
    UNROLLED for (int i = 0; i <= 4; i++) {
        if (i < 4) UNROLLED for (int v = 0; v < vectors; v++)
            weights[i][v] = vload(b + i * PANEL + v * LANES);
        if (i < (transposed ? 4 : 1)) UNROLLED for (int r = 0; r < rows; r += 1 + 3 * transposed)
            factors[i][r] = vload_four(lines[r] + k + i * step);
        vfence();
        if (i) UNROLLED for (int v = 0; v < vectors; v++) UNROLLED for (int r = 0; r < rows; r++) {
            const vec factor = transposed ? factors[i - 1][r & ~3] : factors[0][r];
            const int lane = transposed ? r & 3 : i - 1;
            sums[r][v] = vfma_lane(weights[i - 1][v], factor, lane, sums[r][v]);
        }
    }
}
#else
INLINE void tile_four_steps(vec sums[][2], int rows, int vectors, int transposed,
                            const scalar* lines[], ptrdiff_t k, ptrdiff_t step, const scalar* b) {
    UNROLLED for (int i = 0; i < 4; i++) {
        tile_step(sums, rows, vectors, lines, k, transposed ? 0 : i, b + i * PANEL);
        if (transposed) {
            k += step;
            OPAQUE(k);
        }
    }
}
#endif

#if defined(TIMLCY_NEON) && !defined(TIMLCY_ARMV7)
/* Keeps the sums in the upper registers. GCC otherwise moves them between the parts of a tile,
   most of all in float16, whose factors need the lower ones. */
#define PIN(number)                                                  \
    if (number - 16 < rows * vectors) {                              \
        vec* sum = &sums[(number - 16) / vectors][number % vectors]; \
        register vec pinned __asm__("v" #number) = *sum;             \
        __asm__ volatile("" : "+w"(pinned));                         \
        *sum = pinned;                                               \
    }
INLINE void pin_sums(vec sums[][2], int rows, int vectors) {
    PIN(16) PIN(17) PIN(18) PIN(19) PIN(20) PIN(21) PIN(22) PIN(23)
    PIN(24) PIN(25) PIN(26) PIN(27) PIN(28) PIN(29) PIN(30) PIN(31)
}

#include "tile_in_order.h"
#else
#define pin_sums(...) ((void)0)
#define steps_in_order(...) ((void)0)
#endif

INLINE void add_start(Product* p, vec sums[][2], int rows, int vectors) {
    const ptrdiff_t last = p->columns - (vectors - 1) * LANES;
    if (!IS_FLOAT16 || last == LANES) UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[r][v] = vadd(vload(p->start + v * LANES), sums[r][v]);
        p->start += p->start_stride;
        OPAQUE(p->start);
    } else UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[r][v] = vadd(vfirst(vload(p->start + v * LANES), v + 1 < vectors ? LANES : last,
                                     vzero()), sums[r][v]);
        p->start += p->start_stride;
    }
}

INLINE void start_from_bias(const Product* p, vec sums[][2], int rows, int vectors, int schedule) {
#if defined(TIMLCY_TILE_IN_ORDER_H)
    /* An out-of-order core loads beside its multiplies, but a copy takes the place of one. */
    if (schedule == USUAL_SCHEDULE) {
        static const scalar zeros[PANEL];
        const scalar* bias = p->bias ? p->bias : zeros;
        UNROLLED for (int r = 0; r < rows; r++) {
            __asm__ volatile("" : "+r"(bias));
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = vload(bias + v * LANES);
        }
        return;
    }
#endif
    UNROLLED for (int v = 0; v < vectors; v++) {
        const vec bias = p->bias ? vload(p->bias + v * LANES) : vzero();
        UNROLLED for (int r = 0; r < rows; r++) sums[r][v] = bias;
    }
}

/* Computes the product's first rows, and moves it on past them. */
INLINE void tile(Product* p, int rows, int vectors, int transposed, int schedule, const char* ahead) {
    const int starts_last = transposed || IS_FLOAT16, half_group = 2 * PANEL * sizeof(scalar);
    const ptrdiff_t step = transposed ? p->a_stride : 1, down = transposed ? 1 : p->a_stride;
    const scalar *lines[TILE_ROWS], *b = p->b;
    vec sums[TILE_ROWS][2];
    UNROLLED for (int r = 0; r < rows; r++) {
        lines[r] = p->a;
        p->a += down;
        if (!transposed) OPAQUE(p->a);
    }
    start_from_bias(p, sums, rows, vectors, schedule);
    if (p->start && !starts_last) add_start(p, sums, rows, vectors);

    pin_sums(sums, rows, vectors);
    ptrdiff_t k = 0;
    const scalar* end = b + (p->depth & ~3) * PANEL;
    /* A flat tile has too few multiplies between which to spread its loads. */
    if (schedule != USUAL_SCHEDULE && rows >= 4) {
        steps_in_order(sums, rows, vectors, schedule, lines, b, p->depth >> 2, ahead);
        k = p->depth & ~3, b = end;
    } else for (; b != end; k += 4 * step, b += 4 * PANEL) {
        OPAQUE(k);
        UNROLLED for (int byte = 0; byte < half_group; byte += 64)
            __builtin_prefetch(ahead + byte, 0, 2);
        ahead += half_group;
        tile_four_steps(sums, rows, vectors, transposed, lines, k, step, b);
    }
    pin_sums(sums, rows, vectors);
    _Pragma("GCC unroll 1") for (ptrdiff_t left = p->depth & 3; left; left--, k += step, b += PANEL) {
        OPAQUE(k);
        tile_step(sums, rows, vectors, lines, k, 0, b);
    }

    if (p->start && starts_last) add_start(p, sums, rows, vectors);
    if (p->clamp && !transposed) {
        const vec low = vsplat(p->clamp[0]);
        UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
            sums[r][v] = vmax(low, sums[r][v]);
        if (p->has_ceiling) {
            const vec high = vsplat(p->clamp[1]);
            UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < vectors; v++)
                sums[r][v] = vmin(high, sums[r][v]);
        }
    }
    const ptrdiff_t last = p->columns - (vectors - 1) * LANES;
    if (last == LANES) UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) vstore(p->c + v * LANES, sums[r][v]);
        p->c += p->c_stride;
        OPAQUE(p->c);
    } else UNROLLED for (int r = 0; r < rows; r++) {
        if (vectors > 1) vstore(p->c, sums[r][0]);
        vstore_first(p->c + (vectors - 1) * LANES, sums[r][vectors - 1], last);
        p->c += p->c_stride;
    }
    p->rows -= rows;
}

#define TILE_CASE(count)                                                                          \
    case count:                                                                                   \
        if (count < TILE_ROWS) tile(&p, count % TILE_ROWS, vectors, transposed, schedule, ahead); \
        break;

INLINE void tiles(Product p, int vectors, int transposed, int schedule) {
    /* The first two tiles fetch half of the next panel each; the others find it in the cache. */
    const char* ahead = (const char*)(p.b + p.ahead);
    const char* next = ahead + PANEL * sizeof(scalar) / 2 * p.depth;
    while (p.rows == TILE_ROWS || p.rows > TILE_ROWS + TILE_ROWS / 2) {
        tile(&p, TILE_ROWS, vectors, transposed, schedule, ahead);
        ahead = next, next = (const char*)p.b;
    }
    /* Two tiles of middling height, since a flat one has too few sums to hide latency. */
    for (; p.rows; ahead = next) {
        switch (p.rows > TILE_ROWS ? (p.rows + 1) / 2 : p.rows) {
            TILE_CASE(1) TILE_CASE(2) TILE_CASE(3) TILE_CASE(4)
            TILE_CASE(5) TILE_CASE(6) TILE_CASE(7)
        }
    }
}

/* The panel that begins at this column, from row `first` on. */
INLINE void panel_from(const Product* whole, ptrdiff_t column, ptrdiff_t first, int transposed,
                       int schedule) {
    Product p = *whole;
    p.a += first * (transposed ? 1 : p.a_stride), p.rows -= first;
    p.b += (size_t)column / PANEL * p.b_stride, p.c += first * p.c_stride + column;
    if (p.bias) p.bias += column;
    if (p.start) p.start += first * p.start_stride + column;
    p.has_ceiling = p.clamp && p.clamp[1] != INFINITY;
    p.columns -= column;
    if (p.columns > PANEL) p.columns = PANEL;
    else p.ahead = p.last_ahead;
    if (p.columns > LANES) tiles(p, 2, transposed, schedule);
    else tiles(p, 1, transposed, IS_FLOAT16 ? schedule : USUAL_SCHEDULE);
}

#define OUTLINED static __attribute__((noinline, unused))
#define PANEL_FUNCTION(name, transposed, schedule)                            \
    OUTLINED void name(const Product* p, ptrdiff_t column, ptrdiff_t first) { \
        panel_from(p, column, first, transposed, schedule);                   \
    }
PANEL_FUNCTION(panel_of_rows, 0, USUAL_SCHEDULE)
PANEL_FUNCTION(panel_across, 1, USUAL_SCHEDULE)
PANEL_FUNCTION(panel_on_a53, 0, A53_SCHEDULE)
PANEL_FUNCTION(panel_on_a55, 0, A55_SCHEDULE)

INLINE void one_panel(const Product* p, ptrdiff_t column, ptrdiff_t first, int transposed) {
#if defined(TIMLCY_TILE_IN_ORDER_H)
    if (!transposed && p->schedule >= A53_SCHEDULE && p->depth >= 4) {
        const int on_a53 = !IS_FLOAT16 && p->schedule == A53_SCHEDULE;
        (on_a53 ? panel_on_a53 : panel_on_a55)(p, column, first);
        return;
    }
#endif
    (transposed ? panel_across : panel_of_rows)(p, column, first);
}

#if defined(TIMLCY_ARMV7)
#include "tile_armv7.h"
#else
#define in_assembly(p, plain, transposed) ((void)(plain), 0)
#endif

INLINE void all_panels(const Product* p, int plain, int transposed) {
    for (ptrdiff_t column = in_assembly(p, plain, transposed); column < p->columns; column += PANEL)
        one_panel(p, column, 0, transposed);
}

INLINE void multiply(const Product* p) { all_panels(p, 0, 0); }

/* C = A B: the same, with no bias, start or clamp, and so with less code. */
INLINE void multiply_plain(const Product* p) { all_panels(p, 1, 0); }

/* C = A B + start, where element (row, k) of A lies at a[k * a_stride + row]. The start comes
   last, so that a long sum taken in blocks stays accurate. */
INLINE void multiply_transposed(const Product* p) { all_panels(p, 0, 1); }

#endif

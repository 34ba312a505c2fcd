/* The steps of an AArch64 tile for the Cortex-A53 and A55, where a 128-bit load stops the
   multiplier for two cycles.

   Vectors are loaded in three pieces instead: the low half, the high half into an integer
   register, and a move from there. An A55 issues each piece beside a multiply. An A53 can only do
   that with the integer load. It pairs the other two in a cycle of their own, which must not come
   four cycles after a multiply, so three multiplies lie between two such cycles.

   One turn of the loop is the last two steps of a group of four, and the first two of the next.
   Each register is loaded again soon after its last use, so none has to be kept twice:

       multiplies   step 2        step 3        step 0        step 1
       loads        B's 0 and 1      A's rows            B's 2 and 3

   Every instruction is a volatile asm, since GCC keeps those in order. */
#ifndef TIMLCY_TILE_IN_ORDER_H
#define TIMLCY_TILE_IN_ORDER_H

typedef struct {
    vec factors[TILE_ROWS]; /* Four steps of each row of A. */
    vec weights[4 * 2];     /* Four steps of B. */
    /* Halves on their way into those. */
    uint64_t factor_halves[TILE_ROWS], weight_halves[4 * 2];
} Operands;

/* Which of `count` events, `gap` multiplies apart, is due at `time`; or -1. */
INLINE int due(int time, int gap, int count) {
    return time >= 0 && time % gap == 0 && time / gap < count ? time / gap : -1;
}

enum { LOW_HALF, HIGH_HALF, JOIN };

/* The multiplies between the load of a vector's low half and each piece. */
INLINE int delay(int piece, int schedule, int rows) {
    if (piece == LOW_HALF) return 0;
    if (schedule == A53_SCHEDULE) return piece == HIGH_HALF ? 1 : 3;
    return piece == HIGH_HALF ? -1 : rows > 4 || IS_FLOAT16 ? 4 : 3;
}

INLINE void join_halves(vec* x, uint64_t high) {
    __asm__ volatile("ins %0.d[1], %1" : "+w"(*x) : "r"(high));
}

/* One piece of vector `index` of the four steps of B that begin at b. */
INLINE void load_weights(Operands* o, int piece, int index, int vectors, const scalar* b) {
    const scalar* from = b + index / vectors * PANEL + index % vectors * LANES;
    const uint64_t* halves = (const uint64_t*)from;
    if (piece == LOW_HALF) __asm__ volatile("ldr %d0, %1" : "=w"(o->weights[index]) : "m"(halves[0]));
    if (piece == HIGH_HALF)
        __asm__ volatile("ldr %0, %1" : "=r"(o->weight_halves[index]) : "m"(halves[1]));
    if (piece == JOIN) join_halves(&o->weights[index], o->weight_halves[index]);
}

/* One piece of four steps of a row of A. The halves lie so many bytes into the row. */
INLINE void load_factors(Operands* o, int piece, int row, const scalar* line, const ptrdiff_t at[2]) {
    if (piece == LOW_HALF)
        __asm__ volatile("ldr %d0, [%1, %2]" : "=" FACTOR(o->factors[row]) : "r"(line), "r"(at[0]));
    if (IS_FLOAT16) return; /* Its four steps fit in the low half. */
    if (piece == HIGH_HALF)
        __asm__ volatile("ldr %0, [%1, %2]" : "=r"(o->factor_halves[row]) : "r"(line), "r"(at[1]));
    if (piece == JOIN) join_halves(&o->factors[row], o->factor_halves[row]);
}

/* Multiply number n of a group of four steps. */
INLINE void multiply_once(vec sums[][2], const Operands* o, int n, int rows, int vectors) {
    const int step = n / (rows * vectors), r = n / vectors % rows, v = n % vectors;
    sums[r][v] = vfma_lane(o->weights[step * vectors + v], o->factors[r], step, sums[r][v]);
}

#define ADVANCE(value, bytes) __asm__ volatile("add %0, %0, %1" : "+r"(value) : "I"(bytes))

/* Runs `groups` groups of four steps, at least one. */
INLINE void steps_in_order(vec sums[][2], int rows, int vectors, int schedule, const scalar* lines[],
                           const scalar* b, ptrdiff_t groups, const char* ahead) {
    const int step = rows * vectors, early = 2 * vectors, bytes = 4 * PANEL * sizeof(scalar);
    /* When the first vector of each kind is loaded. The last is needed soonest after that. */
    const int factors_at = step + vectors, factor_gap = IS_FLOAT16 ? vectors : 3;
    const int early_at = IS_FLOAT16 ? 2 : factors_at - 3 * early;
    const int late_at = IS_FLOAT16 ? 2 * step + 2 : factors_at + 3 * rows;
    const scalar* last = b + (groups - 1) * 4 * PANEL;
    ptrdiff_t at[2] = {4 * sizeof(scalar), 4 * sizeof(scalar) + 8};
    Operands o;

    OPAQUE(b);
    UNROLLED for (int i = 0; i < early; i++)
        o.weights[i] = vload(b + i / vectors * PANEL + i % vectors * LANES);
    UNROLLED for (int r = 0; r < rows; r++) o.factors[r] = vload_four(lines[r]);
    vfence();
    WHOLLY_UNROLLED for (int n = 0; n <= 2 * step + 8; n++) {
        UNROLLED for (int piece = 0; piece < 3; piece++) {
            const int i = due(n - 1 - delay(piece, schedule, rows), 3, early);
            if (i >= 0) load_weights(&o, piece, early + i, vectors, b);
        }
        if (n < 2 * step) multiply_once(sums, &o, n, rows, vectors);
    }

    while (b != last) {
        pin_sums(sums, rows, vectors);
        WHOLLY_UNROLLED for (int n = -4; n <= 4 * step + 4; n++) {
            UNROLLED for (int piece = 0; piece < 3; piece++) {
                const int time = n - delay(piece, schedule, rows);
                const int i = due(time - early_at, 3, early), j = due(time - late_at, 3, early);
                const int r = due(time - factors_at, factor_gap, rows);
                if (i >= 0) load_weights(&o, piece, i, vectors, b + 4 * PANEL);
                if (r >= 0) load_factors(&o, piece, r, lines[r], at);
                if (j >= 0) load_weights(&o, piece, early + j, vectors, b + 4 * PANEL);
            }
            /* The loop's own work takes places beside multiplies that no piece uses. */
            if (n == 4 * step - 1) ADVANCE(at[0], 4 * sizeof(scalar));
            if (n == 4 * step - 2 && !IS_FLOAT16) ADVANCE(at[1], 4 * sizeof(scalar));
            if (n == 4 * step - 3) ADVANCE(ahead, 64);
            if (n == 4 * step - 4) __asm__ volatile("prfm pldl2keep, [%0]" ::"r"(ahead));
            if (n >= 0 && n < 4 * step)
                multiply_once(sums, &o, (n + 2 * step) % (4 * step), rows, vectors);
        }
        ADVANCE(b, bytes);
    }
    pin_sums(sums, rows, vectors);
    WHOLLY_UNROLLED for (int n = 2 * step; n < 4 * step; n++)
        multiply_once(sums, &o, n, rows, vectors);
}

#endif

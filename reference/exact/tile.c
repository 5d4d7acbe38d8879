#include "reference/exact/tile.h"

void ac_tile_clear(ac_tile *t) {
    if (t->drop)
        g_free(t->pd);
    if (t->slope)
        g_free(t->dr);
    double *arrays[] = {t->s,     t->p,    t->dp,       t->ds,       t->raw2,
                        t->slope, t->drop, t->products, t->quantized};
    for (size_t n = 0; n < G_N_ELEMENTS(arrays); n++)
        g_free(arrays[n]);
    *t = (ac_tile){0};
}

#define FOUR(...) __VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__

const double *ac_tile_factors(const ac_tile *t, const double *array, int64_t r) {
    static const double ones[] = {FOUR(FOUR(FOUR(FOUR(1))))};
    _Static_assert(G_N_ELEMENTS(ones) == AC_TILE_COLS, "a one for each column");
    return array ? array + r * t->cols : ones;
}

void ac_sum_init(ac_sum *sum, size_t count) {
    *sum = (ac_sum){ac_zeros(count), ac_zeros(count), ac_zeros(count)};
}

void ac_sum_clear(ac_sum *sum) {
    g_free(sum->total);
    g_free(sum->low);
    g_free(sum->high);
    *sum = (ac_sum){0};
}

AC_VECTORISED void ac_sum_checkpoint(const ac_sum *sum, int64_t first, int64_t count) {
    const double *total = sum->total;
    double *low = sum->low, *high = sum->high;
#pragma omp simd
    for (int64_t at = first; at < first + count; at++) {
        low[at] = MIN(low[at], total[at]);
        high[at] = MAX(high[at], total[at]);
    }
}

void ac_tile_reduce(const ac_tile *t, ac_shape shape, double factor, const double *w, double *out) {
    const int64_t step = shape.n[3] > 1;
    for (int64_t r = 0; r < t->rows; r++) {
        double *row = out + ac_shape_broadcast_row(shape, t->b, t->h, t->i + r) + t->j * step;
        for (int64_t x = 0; x < t->cols; x++)
            row[x * step] += factor * w[r * t->cols + x];
    }
}

#include "reference/tile.h"

#include <cblas.h>
#include <glib.h>

void ac_sum_init(ac_sum *sum, size_t count) {
    *sum = (ac_sum){g_new0(double, count), g_new0(double, count), g_new0(double, count)};
}

void ac_sum_clear(ac_sum *sum) {
    g_free(sum->total);
    g_free(sum->low);
    g_free(sum->high);
    *sum = (ac_sum){0};
}

double *ac_tile_outer(const ac_tile *t, double factor, const double *queries, const double *keys,
                      int64_t width) {
    double *out = g_new(double, ac_tile_size(t));
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)t->rows, (int)t->cols, (int)width,
                factor, queries + t->query * width, (int)width, keys + t->key * width, (int)width,
                0, out, (int)t->cols);
    return out;
}

/* Adds terms [first, first + count) of the product. */
static void apply_part(const ac_tile *t, ac_side side, double factor, const double *w,
                       const double *x, int64_t width, double *out, int64_t first, int64_t count) {
    const int n = (int)width, cols = (int)t->cols;
    if (side == AC_PER_QUERY)
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)t->rows, n, (int)count, factor,
                    w + first, cols, x + (t->key + first) * n, n, 1, out + t->query * n, n);
    else
        cblas_dgemm(CblasRowMajor, CblasTrans, CblasNoTrans, cols, n, (int)count, factor,
                    w + first * cols, cols, x + (t->query + first) * n, n, 1, out + t->key * n, n);
}

void ac_tile_apply(const ac_tile *t, ac_side side, double factor, const double *w, const double *x,
                   int64_t width, double *out) {
    apply_part(t, side, factor, w, x, width, out, 0, side == AC_PER_QUERY ? t->cols : t->rows);
}

void ac_tile_accumulate(const ac_tile *t, ac_side side, double factor, const double *w,
                        const double *x, int64_t width, const ac_sum *sum) {
    const int64_t terms = side == AC_PER_QUERY ? t->cols : t->rows;
    const int64_t begin = (side == AC_PER_QUERY ? t->query : t->key) * width;
    const int64_t end = begin + (side == AC_PER_QUERY ? t->rows : t->cols) * width;
    for (int64_t first = 0; first < terms; first += t->stride) {
        apply_part(t, side, factor, w, x, width, sum->total, first, MIN(t->stride, terms - first));
        for (int64_t at = begin; at < end; at++) {
            sum->low[at] = MIN(sum->low[at], sum->total[at]);
            sum->high[at] = MAX(sum->high[at], sum->total[at]);
        }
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

#include "reference/exact/tile.h"

#include "base/dtype.h"

#include <cblas.h>
#include <glib.h>

void ac_tile_clear(ac_tile *t) {
    if (t->drop)
        g_free(t->pd);
    if (t->slope)
        g_free(t->dr);
    double *arrays[] = {t->s, t->p, t->dp, t->ds, t->raw2, t->slope, t->drop, t->products};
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

/* A matrix as BLAS is given it, in one precision or the other. Its values are `factor` times that.
 */
typedef struct {
    const double *wide;
    const float *narrow;
    double factor;
    void *own;
} matrix;

static void matrix_clear(matrix *m) {
    g_free(m->own);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(matrix, matrix_clear)

AC_VECTORISED static matrix of_operand(const ac_operand *o, int64_t rows, bool narrow) {
    const int64_t count = rows * o->width;
    const double factor = o->squared ? o->factor * o->factor : o->factor;
    const float *x = o->x;
    if (o->exact)
        return (matrix){.wide = o->exact, .factor = 1};
    if (narrow && !o->squared)
        return (matrix){.narrow = x, .factor = factor};
    if (narrow) {
        float *squares = ac_floats(count);
        for (int64_t at = 0; at < count; at++)
            squares[at] = x[at] * x[at];
        return (matrix){.narrow = squares, .factor = factor, .own = squares};
    }
    double *wide = ac_doubles(count);
    const bool squared = o->squared;
    for (int64_t at = 0; at < count; at++)
        wide[at] = squared ? (double)x[at] * x[at] : x[at];
    return (matrix){.wide = wide, .factor = factor, .own = wide};
}

/* Scaled to reach 2^64, weights that span 2^108 keep every product with the square of an operand
 * normal. */
AC_VECTORISED static matrix of_weights(const double *w, int64_t count, bool narrow) {
    /* Magnitudes order as their bits do, and one less than zero's is the largest of all. */
    uint64_t top = 0, bottom = UINT64_MAX;
    for (int64_t at = 0; narrow && at < count; at++) {
        const uint64_t size = ac_bits_of(w[at]) & INT64_MAX;
        top = MAX(top, size);
        bottom = MIN(bottom, size - 1);
    }
    const double largest = ac_double_of(top), smallest = top ? ac_double_of(bottom + 1) : 1;
    if (!narrow || smallest < 0x1p-900 || smallest < 0x1p-108 * largest)
        return (matrix){.wide = w, .factor = 1};
    const double up = largest > 0 ? ldexp(1, 63 - ilogb(largest)) : 1;
    float *scaled = ac_floats(count);
    for (int64_t at = 0; at < count; at++)
        scaled[at] = (float)(w[at] * up);
    return (matrix){.narrow = scaled, .factor = 1 / up, .own = scaled};
}

AC_VECTORISED static void add_scaled(double *restrict out, double factor, const float *x,
                                     int64_t count) {
    for (int64_t at = 0; at < count; at++)
        out[at] += factor * x[at];
}

double *ac_tile_outer(const ac_tile *t, double factor, ac_operand queries, ac_operand keys) {
    /* Two small squares could underflow together, and would then not be missed. */
    const bool narrow = queries.fits_fp32 && keys.fits_fp32;
    g_auto(matrix) a = of_operand(&queries, t->rows, narrow);
    g_auto(matrix) b = of_operand(&keys, t->cols, narrow);
    const int m = (int)t->rows, n = (int)t->cols, k = (int)keys.width;
    factor *= a.factor * b.factor;
    if (!narrow) {
        double *out = ac_doubles(ac_tile_size(t));
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, factor, a.wide, k, b.wide, k,
                    0, out, n);
        return out;
    }
    g_autofree float *product = ac_floats(ac_tile_size(t));
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, 1, a.narrow, k, b.narrow, k, 0,
                product, n);
    double *out = ac_zeros(ac_tile_size(t));
    add_scaled(out, factor, product, t->rows * t->cols);
    return out;
}

/* Adds terms [first, first + count) of the product. */
static void apply_part(const ac_tile *t, ac_side side, double factor, const matrix *w,
                       const matrix *x, int64_t width, double *out, int64_t first, int64_t count) {
    const bool per_query = side == AC_PER_QUERY;
    const int m = (int)(per_query ? t->rows : t->cols), n = (int)width, cols = (int)t->cols;
    const enum CBLAS_TRANSPOSE flip = per_query ? CblasNoTrans : CblasTrans;
    const int64_t skipped = per_query ? first : first * cols;
    factor *= w->factor * x->factor;
    if (w->wide) {
        cblas_dgemm(CblasRowMajor, flip, CblasNoTrans, m, n, (int)count, factor, w->wide + skipped,
                    cols, x->wide + first * n, n, 1, out, n);
        return;
    }
    g_autofree float *product = ac_floats(m * width);
    cblas_sgemm(CblasRowMajor, flip, CblasNoTrans, m, n, (int)count, 1, w->narrow + skipped, cols,
                x->narrow + first * n, n, 0, product, n);
    add_scaled(out, factor, product, m * width);
}

AC_VECTORISED static void checkpoint(const ac_sum *sum, int64_t count) {
    const double *total = sum->total;
    double *low = sum->low, *high = sum->high;
#pragma omp simd
    for (int64_t at = 0; at < count; at++) {
        low[at] = MIN(low[at], total[at]);
        high[at] = MAX(high[at], total[at]);
    }
}

void ac_tile_accumulate(const ac_tile *t, ac_side side, double factor, const double *w,
                        ac_operand x, const ac_sum *sum) {
    const int64_t terms = side == AC_PER_QUERY ? t->cols : t->rows;
    g_auto(matrix) weights = of_weights(w, t->rows * t->cols, x.fits_fp32);
    g_auto(matrix) operand = of_operand(&x, terms, weights.narrow);
    for (int64_t first = 0, count = 0; first < terms; first += count) {
        const int64_t due = sum->low ? t->stride - (t->done + first) % t->stride : terms;
        count = MIN(due, terms - first);
        apply_part(t, side, factor, &weights, &operand, x.width, sum->total, first, count);
        if (sum->low && (count == due || t->last))
            checkpoint(sum, (side == AC_PER_QUERY ? t->rows : t->cols) * x.width);
    }
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it is written by way of the sum */
void ac_tile_apply(const ac_tile *t, ac_side side, double factor, const double *w, ac_operand x,
                   double *out) {
    ac_tile_accumulate(t, side, factor, w, x, &(ac_sum){.total = out});
}

void ac_tile_reduce(const ac_tile *t, ac_shape shape, double factor, const double *w, double *out) {
    const int64_t step = shape.n[3] > 1;
    for (int64_t r = 0; r < t->rows; r++) {
        double *row = out + ac_shape_broadcast_row(shape, t->b, t->h, t->i + r) + t->j * step;
        for (int64_t x = 0; x < t->cols; x++)
            row[x * step] += factor * w[r * t->cols + x];
    }
}

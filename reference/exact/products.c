#include "reference/exact/products.h"

#include "base/dtype.h"

#include <cblas.h>

/* Weights in this range keep every product with the square of an operand normal in fp32, and every
 * sum finite. */
#define LEAST_WEIGHT 0x1p-44
#define MOST_WEIGHT 0x1p76

/* The least and the greatest magnitude that is not zero. */
typedef struct {
    double least, most;
} extremes;

/* out = up * x in fp32. Returns the extremes of x, to 20 bits. */
AC_VECTORISED static extremes narrowed(const double *x, int64_t count, double up, float *out) {
    /* Magnitudes order as their high words do, and one less than zero's is the largest of all. */
    uint32_t top = 0, bottom = UINT32_MAX;
#pragma omp simd reduction(min : bottom) reduction(max : top)
    for (int64_t at = 0; at < count; at++) {
        const uint32_t size = (uint32_t)(ac_bits_of(x[at]) >> 32) & INT32_MAX;
        top = MAX(top, size);
        bottom = MIN(bottom, size - 1);
        out[at] = (float)(x[at] * up);
    }
    return (extremes){top ? ac_double_of((uint64_t)(bottom + 1) << 32) : INFINITY,
                      ac_double_of((uint64_t)top << 32)};
}

static bool fits(extremes e, double up) {
    return e.least * up >= LEAST_WEIGHT && e.most * up <= MOST_WEIGHT;
}

/* The power of two that puts the extremes in the middle of the range. */
static double centring(extremes e) {
    const bool usable = e.most > 0 && e.most < INFINITY && e.least > 0x1p-900;
    return usable ? ldexp(1, 16 - (ilogb(e.least) + ilogb(e.most)) / 2) : 1;
}

ac_weights ac_weights_new(const ac_tile *t, bool narrow) {
    ac_weights w = {t->rows, t->cols, .up = 1};
    if (narrow)
        w.narrow = ac_floats(ac_tile_size(t));
    else
        w.wide = w.own = ac_doubles(ac_tile_size(t));
    return w;
}

/* Tries to fit row r and those before it in fp32, with another scale. */
static bool rescale(ac_weights *w, int64_t r, const double *row, extremes e) {
    const int64_t before = r * w->cols;
    for (int64_t at = 0; at < before; at++) {
        const double size = fabs(w->narrow[at] / w->up);
        e = (extremes){size > 0 ? MIN(size, e.least) : e.least, MAX(size, e.most)};
    }
    const double up = centring(e);
    if (!fits(e, up))
        return false;
    for (int64_t at = 0; at < before; at++)
        w->narrow[at] = (float)(w->narrow[at] / w->up * up);
    narrowed(row, w->cols, w->up = up, w->narrow + before);
    return true;
}

void ac_weights_put(ac_weights *w, int64_t r, const double *row) {
    if (w->narrow) {
        /* The first row chooses the scale. */
        const extremes e = narrowed(row, w->cols, w->up, w->narrow + r * w->cols);
        if ((r && fits(e, w->up)) || rescale(w, r, row, e))
            return;
        w->wide = w->own = ac_doubles(w->rows * w->cols);
        for (int64_t at = 0; at < r * w->cols; at++)
            w->own[at] = w->narrow[at] / w->up;
        g_clear_pointer(&w->narrow, g_free);
        w->up = 1;
    }
    memcpy(w->own + r * w->cols, row, (size_t)w->cols * sizeof *row);
}

ac_weights ac_weights_of(const ac_tile *t, const double *w, bool narrow) {
    if (!narrow)
        return (ac_weights){t->rows, t->cols, .wide = w, .up = 1};
    ac_weights copy = ac_weights_new(t, true);
    for (int64_t r = 0; r < t->rows; r++)
        ac_weights_put(&copy, r, w + r * t->cols);
    return copy;
}

void ac_weights_clear(ac_weights *w) {
    g_free(w->narrow);
    g_free(w->own);
}

/* An operand as BLAS is given it, in one precision or the other. Its values are `factor` times
 * that. */
typedef struct {
    const double *wide;
    const float *narrow;
    double factor;
    int width;
    void *own;
} matrix;

static void matrix_clear(matrix *m) {
    g_free(m->own);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(matrix, matrix_clear)

AC_VECTORISED static matrix of_operand(const ac_operand *o, int64_t rows, bool narrow) {
    const int64_t count = rows * o->width;
    const double *exact = o->exact;
    const float *x = o->x;
    const bool squared = o->squared;
    matrix m = {exact, x,
                exact     ? 1
                : squared ? o->factor * o->factor
                          : o->factor,
                (int)o->width, NULL};
    if (narrow && (exact || squared)) {
        float *copy = ac_floats(count);
        for (int64_t at = 0; at < count; at++)
            copy[at] = exact ? (float)exact[at] : x[at] * x[at];
        m.narrow = m.own = copy;
    } else if (!narrow && !exact) {
        double *copy = ac_doubles(count);
        for (int64_t at = 0; at < count; at++)
            copy[at] = squared ? (double)x[at] * x[at] : x[at];
        m.wide = m.own = copy;
    }
    return m;
}

AC_VECTORISED static void widen(double *restrict out, double factor, const float *x,
                                int64_t count) {
    for (int64_t at = 0; at < count; at++)
        out[at] = factor * x[at];
}

AC_VECTORISED static void add_scaled(double *restrict out, double factor, const float *x,
                                     int64_t count) {
    for (int64_t at = 0; at < count; at++)
        out[at] += factor * x[at];
}

/* For a product to add to. OpenBLAS would clear it more slowly. */
static float *zero_floats(size_t count) {
    return memset(ac_floats(count), 0, count * sizeof(float));
}

double *ac_tile_outer(const ac_tile *t, double factor, ac_operand queries, ac_operand keys) {
    /* Two small squares could underflow together, and would then not be missed. */
    const bool narrow = queries.fits_fp32 && keys.fits_fp32;
    g_auto(matrix) a = of_operand(&queries, t->rows, narrow);
    g_auto(matrix) b = of_operand(&keys, t->cols, narrow);
    const int m = (int)t->rows, n = (int)t->cols, k = b.width;
    factor *= a.factor * b.factor;
    if (!narrow) {
        double *out = ac_zeros(ac_tile_size(t));
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, factor, a.wide, k, b.wide, k,
                    1, out, n);
        return out;
    }
    g_autofree float *product = zero_floats(ac_tile_size(t));
    double *out = ac_doubles(ac_tile_size(t));
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, m, n, k, 1, a.narrow, k, b.narrow, k, 1,
                product, n);
    widen(out, factor, product, t->rows * t->cols);
    return out;
}

typedef struct {
    ac_side side;
    double factor;
    const ac_weights *w;
    const matrix *x;
    ac_sum sum; /* from the tile's first query, or key */
} product;

/* Adds some terms of the product to some rows of its result. */
static void add_part(const product *p, ac_range rows, ac_range terms) {
    const bool per_query = p->side == AC_PER_QUERY;
    const int m = (int)ac_range_size(rows), n = p->x->width, k = (int)ac_range_size(terms);
    const int cols = (int)p->w->cols;
    const enum CBLAS_TRANSPOSE flip = per_query ? CblasNoTrans : CblasTrans;
    const int64_t corner =
        per_query ? rows.begin * cols + terms.begin : terms.begin * cols + rows.begin;
    double *out = p->sum.total + rows.begin * n;
    if (p->w->wide) {
        cblas_dgemm(CblasRowMajor, flip, CblasNoTrans, m, n, k, p->factor, p->w->wide + corner,
                    cols, p->x->wide + terms.begin * n, n, 1, out, n);
        return;
    }
    g_autofree float *part = zero_floats((size_t)m * (size_t)n);
    cblas_sgemm(CblasRowMajor, flip, CblasNoTrans, m, n, k, 1, p->w->narrow + corner, cols,
                p->x->narrow + terms.begin * n, n, 1, part, n);
    add_scaled(out, p->factor, part, (int64_t)m * n);
}

static void checkpoint(const product *p, ac_range rows) {
    ac_sum_checkpoint(&p->sum, rows.begin * p->x->width, ac_range_size(rows) * p->x->width);
}

/* The same, to sums that have `done` terms, with a checkpoint after every `stride` of them. */
static void add_in_strides(const product *p, ac_range rows, ac_range terms, int64_t done,
                           int64_t stride) {
    for (int64_t first = terms.begin, due = 0; first < terms.end; first += due) {
        due = stride - (done + first - terms.begin) % stride;
        add_part(p, rows, (ac_range){first, MIN(first + due, terms.end)});
        if (first + due <= terms.end)
            checkpoint(p, rows);
    }
}

void ac_tile_accumulate(const ac_tile *t, ac_side side, double factor, const ac_weights *w,
                        ac_operand x, const ac_sum *sum) {
    const bool per_query = side == AC_PER_QUERY;
    const ac_range rows = {0, per_query ? t->rows : t->cols},
                   terms = {0, per_query ? t->cols : t->rows};
    g_auto(matrix) operand = of_operand(&x, terms.end, !w->wide);
    const int64_t first = per_query ? 0 : t->place * x.width;
    product p = {side, factor * operand.factor / w->up, w, &operand, {.total = sum->total + first}};
    if (!sum->low) {
        add_part(&p, rows, terms);
        return;
    }
    p.sum.low = sum->low + first;
    p.sum.high = sum->high + first;
    if (per_query)
        add_in_strides(&p, rows, terms, t->done, t->stride);
    for (const ac_key_run *run = t->runs; !per_query && run < t->runs + t->run_count; run++) {
        const ac_range seen = {run->queries.begin - t->i, run->queries.end - t->i};
        add_in_strides(&p, run->cols, ac_range_overlap(terms, seen), MAX(-seen.begin, 0),
                       run->stride);
    }
    checkpoint(&p, !per_query ? t->closing : t->last ? rows : (ac_range){0});
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it is written by way of the sum */
void ac_tile_apply(const ac_tile *t, ac_side side, double factor, const ac_weights *w, ac_operand x,
                   double *out) {
    ac_tile_accumulate(t, side, factor, w, x, &(ac_sum){.total = out});
}

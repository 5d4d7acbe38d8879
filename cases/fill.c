#include "cases/fill.h"

#include "cases/random.h"
#include "cases/tensors.h"

typedef const ac_fill_point *point;

/* A tensor has several independent streams; stream 0 is its plain noise. */
static ac_random stream(point at, int tensor, int number) {
    const int own = ac_tensor_info_of((ac_tensor_id)tensor)->random_stream;
    return (ac_random){at->seed, (uint32_t)(at->fill << 16 | own << 8 | number)};
}

/* Each fill sets x, a row of `width` elements. Another such row follows it, for scratch. */

static void normal(point at, double *x) {
    ac_random_normals(stream(at, at->tensor, 0), at->b, at->h, at->s, (int)at->width, x);
}

static void uniform(point at, double *x) {
    ac_random_uniforms(stream(at, at->tensor, 0), at->b, at->h, at->s, (int)at->width, x);
}

/* A row of a table of normal rows that each head has for itself. */
static void table_row(point at, int64_t row, double *x) {
    ac_random_normals(stream(at, at->tensor, 1), at->b, at->h, row, (int)at->width, x);
}

static void scaled_normal(point at, double mean, double deviation, double *x) {
    normal(at, x);
    for (int64_t e = 0; e < at->width; e++)
        x[e] = mean + deviation * x[e];
}

/* x += factor * a row of the table */
static void add_table_row(point at, int64_t row, double factor, double times, double *x) {
    table_row(at, row, x + at->width);
    for (int64_t e = 0; e < at->width; e++)
        x[e] += factor * x[at->width + e] * times;
}

/* One uniform number for each position, the same for K and V, and the same for Q and dO. */
static double per_token(point at, int64_t position) {
    const int side = at->tensor == AC_K || at->tensor == AC_V ? AC_K : AC_Q;
    return ac_random_uniform(stream(at, side, 2), at->b, at->h, position, 0);
}

/* Channel 0 adds `score` to each score of this key, at the default scale. */
static void steer(point at, double score, double *x) {
    if (at->tensor == AC_Q || at->tensor == AC_K)
        x[0] = at->tensor == AC_Q ? 16 : score * sqrt((double)at->width) / 16;
}

static void steered(point at, double score, double *x) {
    normal(at, x);
    steer(at, score, x);
}

static void outliers(point at, double *x) {
    double *chance = x + at->width;
    normal(at, x);
    ac_random_uniforms(stream(at, at->tensor, 1), at->b, at->h, at->s, (int)at->width, chance);
    for (int64_t e = 0; e < at->width; e++)
        x[e] *= chance[e] < 1.0 / 512 ? 12 : 1;
}

static void offset(point at, double *x) {
    scaled_normal(at, at->tensor == AC_K ? 2 : at->tensor == AC_V ? 4 : 0, 1, x);
}

static void negative(point at, double *x) {
    steered(at, -120, x);
}

/* Rows take turns at four levels. Those near -1e4 fall below the usual stand-ins for -inf. */
static void overflow(point at, double *x) {
    static const double levels[] = {1.0 / 64, -1, 1, -1.0 / 64};
    steered(at, 11000.0 / 16, x);
    if (at->tensor == AC_Q)
        x[0] = 256 * levels[at->s % 4];
}

static void rising(point at, double *x) {
    steered(at, 24.0 * (double)at->s / (double)at->length, x);
}

/* The first key takes nearly all of the weight, and the rest make a long tail of small P. */
static void dominant(point at, double *x) {
    steered(at, at->s == 0 ? 12 : 0, x);
}

/* Every 37th key is the same, and far above the others. */
static void tied(point at, double *x) {
    const bool top = at->tensor == AC_K && at->s % 37 == 0;
    if (top)
        table_row(at, 0, x);
    else
        normal(at, x);
    steer(at, top ? 40 : 0, x);
}

static void repeated(point at, double *x) {
    table_row(at, (int64_t)(5 * per_token(at, at->s)), x);
}

/* As activations are: a mean, four directions shared by all tokens, and a little noise. */
static void lowrank(point at, double *x) {
    const int side = at->tensor == AC_V ? AC_K : at->tensor;
    scaled_normal(at, 0, 0.1, x);
    add_table_row(at, 4, 0.5, 1, x);
    for (int rank = 0; rank < 4; rank++)
        add_table_row(at, rank, 0.6,
                      ac_random_normal(stream(at, side, 3), at->b, at->h, at->s, rank), x);
}

/* All kept keys weigh the same, and each adds +1 or -1 to one channel of O, whose sums therefore
 * stay within 1. One key more or less stands out at any length. */
static void probe(point at, double *x) {
    if (at->tensor == AC_Q || at->tensor == AC_V)
        memset(x, 0, (size_t)at->width * sizeof *x);
    else
        normal(at, x);
    if (at->tensor == AC_V)
        x[at->s % at->width] = at->s / at->width % 2 ? -1 : 1;
}

/* V and dO change sign halfway, so partial sums are far larger than the total. */
static void halves(point at, double *x) {
    const double sign = at->s < at->length / 2 ? 1 : -1;
    if (at->tensor == AC_Q || at->tensor == AC_K)
        scaled_normal(at, 0, 0.5, x);
    else
        scaled_normal(at, sign, sign * 0.25, x);
}

static void smallgrad(point at, double *x) {
    scaled_normal(at, 0, at->tensor == AC_DO ? 0x1p-10 : 1, x);
}

/* Runs of 96 keys and values that are nearly, but not exactly, equal. */
static void runs(point at, double *x) {
    const bool of_keys = at->tensor == AC_K || at->tensor == AC_V;
    scaled_normal(at, 0, of_keys ? 0x1p-11 : 1, x);
    if (of_keys)
        add_table_row(at, at->s / 96, 1, 1, x);
}

/* The keys after the first are each under 2^-10 of it, but together they matter. */
static void longtail(point at, double *x) {
    scaled_normal(at, at->tensor == AC_V && at->s > 0 ? 2 : 0, 1, x);
    steer(at, at->s == 0 ? 8.5 : 0, x);
}

/* The loss is the sum of O, as in most tests, and the first key acts as a sink. */
static void sumloss(point at, double *x) {
    scaled_normal(at, at->tensor == AC_DO, at->tensor != AC_DO, x);
    steer(at, at->s == 0 ? 6 : 0, x);
}

static const struct {
    const char *name;
    void (*row)(point at, double *x);
} fills[] = {
    {"normal", normal},     {"uniform", uniform},     {"outliers", outliers},
    {"offset", offset},     {"negative", negative},   {"overflow", overflow},
    {"rising", rising},     {"dominant", dominant},   {"tied", tied},
    {"repeated", repeated}, {"lowrank", lowrank},     {"probe", probe},
    {"halves", halves},     {"smallgrad", smallgrad}, {"runs", runs},
    {"longtail", longtail}, {"sumloss", sumloss},     {NULL, NULL},
};

const char *ac_fill_name(int fill) {
    return fills[fill].name;
}

void ac_fill_row(const ac_fill_point *at, double *x) {
    fills[at->fill].row(at, x);
}

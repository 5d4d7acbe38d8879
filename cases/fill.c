#include "cases/fill.h"

#include "cases/random.h"
#include "cases/slot.h"

typedef const ac_fill_point *point;

/* A tensor has several independent streams; stream 0 is its plain noise. */
static ac_random stream(point at, int slot, int number) {
    return (ac_random){at->seed, (uint32_t)(at->fill << 16 | slot << 8 | number)};
}

static double normal(point at) {
    return ac_random_normal(stream(at, at->slot, 0), at->b, at->h, at->s, at->e);
}

static double uniform(point at) {
    return ac_random_uniform(stream(at, at->slot, 0), at->b, at->h, at->s, at->e);
}

/* An entry of a table of normal rows that each head has for itself. */
static double table_entry(point at, int64_t row) {
    return ac_random_normal(stream(at, at->slot, 1), at->b, at->h, row, at->e);
}

/* One uniform number for each position, the same for K and V, and the same for Q and dO. */
static double per_token(point at, int64_t position) {
    const int side = at->slot == AC_K || at->slot == AC_V ? AC_K : AC_Q;
    return ac_random_uniform(stream(at, side, 2), at->b, at->h, position, 0);
}

/* Normal inputs whose channel 0 adds `score` to each score of this key, at the default scale. */
static double steered(point at, double score) {
    if (at->e > 0 || (at->slot != AC_Q && at->slot != AC_K))
        return normal(at);
    return at->slot == AC_Q ? 16 : score * sqrt((double)at->width) / 16;
}

static double outliers(point at) {
    const double chance = ac_random_uniform(stream(at, at->slot, 1), at->b, at->h, at->s, at->e);
    return normal(at) * (chance < 1.0 / 512 ? 12 : 1);
}

static double offset(point at) {
    return normal(at) + (at->slot == AC_K ? 2 : at->slot == AC_V ? 4 : 0);
}

static double negative(point at) {
    return steered(at, -120);
}

/* Rows take turns at four levels. Those near -1e4 fall below the usual stand-ins for -inf. */
static double overflow(point at) {
    static const double levels[] = {1.0 / 64, -1, 1, -1.0 / 64};
    const bool level = at->slot == AC_Q && at->e == 0;
    return level ? 256 * levels[at->s % 4] : steered(at, 11000.0 / 16);
}

static double rising(point at) {
    return steered(at, 24.0 * (double)at->s / (double)at->length);
}

/* The first key takes nearly all of the weight, and the rest make a long tail of small P. */
static double dominant(point at) {
    return steered(at, at->s == 0 ? 12 : 0);
}

/* Every 37th key is the same, and far above the others. */
static double tied(point at) {
    const bool top = at->slot == AC_K && at->s % 37 == 0;
    return top && at->e > 0 ? table_entry(at, 0) : steered(at, top ? 40 : 0);
}

static double repeated(point at) {
    return table_entry(at, (int64_t)(5 * per_token(at, at->s)));
}

/* As activations are: a mean, four directions shared by all tokens, and a little noise. */
static double lowrank(point at) {
    double x = 0.5 * table_entry(at, 4) + 0.1 * normal(at);
    const int side = at->slot == AC_V ? AC_K : at->slot;
    for (int rank = 0; rank < 4; rank++)
        x += 0.6 * table_entry(at, rank) *
             ac_random_normal(stream(at, side, 3), at->b, at->h, at->s, rank);
    return x;
}

/* All kept keys weigh the same, and each adds +1 or -1 to one channel of O, whose sums therefore
 * stay within 1. One key more or less stands out at any length. */
static double probe(point at) {
    if (at->slot != AC_V)
        return at->slot == AC_Q ? 0 : normal(at);
    return at->s % at->width != at->e ? 0 : at->s / at->width % 2 ? -1 : 1;
}

/* V and dO change sign halfway, so partial sums are far larger than the total. */
static double halves(point at) {
    if (at->slot == AC_Q || at->slot == AC_K)
        return 0.5 * normal(at);
    return (at->s < at->length / 2 ? 1 : -1) * (1 + 0.25 * normal(at));
}

static double smallgrad(point at) {
    return normal(at) * (at->slot == AC_DO ? 0x1p-10 : 1);
}

/* Runs of 96 keys and values that are nearly, but not exactly, equal. */
static double runs(point at) {
    if (at->slot != AC_K && at->slot != AC_V)
        return normal(at);
    return table_entry(at, at->s / 96) + 0x1p-11 * normal(at);
}

/* The keys after the first are each under 2^-10 of it, but together they matter. */
static double longtail(point at) {
    return at->slot == AC_V && at->s > 0 ? 2 + normal(at) : steered(at, at->s == 0 ? 8.5 : 0);
}

/* The loss is the sum of O, as in most tests, and the first key acts as a sink. */
static double sumloss(point at) {
    return at->slot == AC_DO ? 1 : steered(at, at->s == 0 ? 6 : 0);
}

static const struct {
    const char *name;
    double (*value)(point at);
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

double ac_fill_value(const ac_fill_point *at) {
    return fills[at->fill].value(at);
}

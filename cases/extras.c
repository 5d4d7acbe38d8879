#include "cases/extras.h"

#include "cases/lists.h"
#include "cases/random.h"
#include "cases/tensors.h"

typedef const ac_fill_point *point;

static ac_random stream(point at, int tensor) {
    return (ac_random){at->seed,
                       (uint32_t)ac_tensor_info_of((ac_tensor_id)tensor)->random_stream << 8};
}

static double uniform(point at) {
    return ac_random_uniform(stream(at, at->tensor), at->b, at->h, at->s, at->e);
}

static double normal(point at) {
    return ac_random_normal(stream(at, at->tensor), at->b, at->h, at->s, at->e);
}

/* The mask hides it if there is one, and otherwise the bias does. */
static bool is_left_padding(const ac_case *c, point at) {
    return c->leftpad.count && (at->tensor == AC_MASK || !c->mask) && at->e < c->leftpad.of[at->b];
}

/* Three keys in four are kept, at random. Of every 16 queries, one keeps only the last key and,
 * with `empty_rows`, one keeps none. Under maskfill=nonempty every query keeps its own key, and
 * one in 16 keeps no other. */
static bool pattern_keeps(const ac_case *c, point at, int broadcast, bool empty_rows) {
    if (c->leftpad.count)
        return !is_left_padding(c, at);
    if (c->maskfill == AC_MASK_NONEMPTY)
        return at->width == 1 || at->e == ac_case_own_key(c, at->b, at->s) ||
               ((!ac_axis_is_full(broadcast, 2) || (at->s + at->h) % 16 != 1) &&
                uniform(at) < 0.75);
    if (ac_axis_is_full(broadcast, 2) && at->s % 16 == 0)
        return at->e == at->width - 1;
    if (empty_rows && at->s % 16 == 3)
        return false;
    /* A broadcast tensor's first entry may be its only one. */
    return uniform(at) < 0.75 || at->b + at->h + at->s + at->e == 0;
}

static double mask(const ac_case *c, point at) {
    return pattern_keeps(c, at, c->mask, true);
}

/* The LSE of one part of a merge. Of every 16 rows, two have an empty part and one has two, in some
 * the parts are equal or far apart, and in some both are past the range of fp32's exp. */
static double lse_of_part(const ac_case *c, point at) {
    static const double centres[16][2] = {
        {5, 5},     {-INFINITY, 5}, {5, -INFINITY},    {-INFINITY, -INFINITY},
        {200, 200}, {-200, -200},   {0, 12},           {120, 0},
        {0, 120},   {3000, 3000},   {-INFINITY, -200}, {7, 7}};
    const int64_t kind = (at->b + 5 * at->h) % 16;
    if (kind == 3 && c->maskfill == AC_MASK_NONEMPTY)
        return normal(at);
    return centres[kind][at->e] + (kind == 11 ? 0 : 2 * normal(at));
}

static double bias(const ac_case *c, point at) {
    if (c->merge)
        return lse_of_part(c, at);
    if (c->biasfill == AC_BIAS_NORMAL)
        return is_left_padding(c, at) ? -INFINITY : normal(at);
    /* No fp32 kernel can resolve a row that is all at the lowest float, so one head has them. */
    if (pattern_keeps(c, at, c->bias, c->biasfill != AC_BIAS_LOWEST || at->b + at->h == 0))
        return 0;
    if (c->biasfill == AC_BIAS_LOWEST)
        return -ac_dtype_format((ac_dtype)c->biasdtype)->max;
    return c->biasfill == AC_BIAS_INF ? -INFINITY : -10000;
}

static double prebias(const ac_case *c, point at) {
    return normal(at) * sqrt((double)c->d);
}

/* ALiBi's own: 2^(-8(h+1)/n), where n is the largest power of two within hq; past n, the odd steps
 * of the series for 2n. Square roots are correctly rounded everywhere, unlike pow. */
static double slope(const ac_case *c, point at) {
    int64_t n = 1;
    double half_step = 0x1p-4;
    for (; 2 * n <= c->hq; n *= 2)
        half_step = sqrt(half_step);
    double value = 1;
    for (int64_t steps = at->h < n ? 2 * (at->h + 1) : 2 * (at->h - n) + 1; steps; steps /= 2) {
        value *= steps % 2 ? half_step : 1;
        half_step *= half_step;
    }
    return value;
}

/* Large enough to take a good share of the weight from a few hundred keys. */
static double sink(const ac_case *c G_GNUC_UNUSED, point at) {
    return 4 + normal(at);
}

static double keep(const ac_case *c, point at) {
    return uniform(at) >= c->dropout;
}

/* About half as large as dP, so that neither hides the other in dS. */
static double dlse(const ac_case *c, point at) {
    return ldexp(normal(at) * sqrt((double)c->dv), (int)(c->doexp + c->vexp) - 1);
}

/* Queries and keys are cut at the same random fractions of their lengths. */
static double segment(const ac_case *c, point at) {
    int64_t id = 0;
    for (int64_t cut = 1; cut < c->segments; cut++)
        id += ac_random_uniform(stream(at, AC_Q_SEGMENTS), at->b, 0, cut, 0) * (double)at->length <=
              (double)at->s;
    return (double)id;
}

double ac_extra_value(const ac_case *c, const ac_fill_point *at) {
    static double (*const makers[AC_TENSOR_COUNT])(const ac_case *, point) = {
#define TENSOR(...)
#define EXTRA(id, field, shape, feature, maker, ...) [id] = (maker),
#include "cases/tensors.def"
    };
    return makers[at->tensor](c, at);
}

#include "harness/judge/gates.h"

#include "base/vector.h"
#include "cases/nan.h"
#include "harness/judge/blind_spot.h"

const char *ac_gate_name(ac_gate gate) {
    static const char *const names[] = {NULL, "non-finite", "max", "rms", "gain"};
    return names[gate];
}

/* NaN stands for an element that fails the non-finite gate. */
static double z_of(double got, double expected, double sigma, double largest) {
    if (got == expected)
        return 0;
    if (isnan(expected)) /* a NaN in an input should have reached it */
        return NAN;
    if (isinf(expected)) /* the LSE of an empty row */
        return isnan(got) ? NAN : copysign(INFINITY, -expected);
    /* Where the truth is within rounding of the dtype's limit, or past it, overflow is right. */
    if (fabs(got) >= largest && copysign(1, got) * expected + AC_MAX_Z * sigma > largest)
        return 0;
    return isfinite(got) ? (got - expected) / sigma : NAN;
}

/* Sums over rows, where a row has a = sum of z x and w = sum of x^2, with x = expected / sigma. */
typedef struct {
    double a, w, aa, aw, ww;
} slope_sums;

/* gain = sum of a / sum of w: the slope of z on x. Errors within a row are correlated, so its
 * standard error comes from the spread of the rows about that slope. With under 12 effective rows
 * that spread says little, and their spread about zero is taken. That keeps t under the root of the
 * rows, so where they are few, as in decoding, the budget's own standard error counts too. */
static void measure_gain(ac_spread *m, const slope_sums *s, const ac_truth *truth,
                         ac_tensor_id tensor, double unit, double elements) {
    const double slack = truth->slack[tensor], shared = truth->gain_sigma[tensor];
    m->gain_limit = AC_GAIN_LIMIT + slack / unit;
    if (s->w == 0)
        return;
    const double slope = s->a / s->w, fitted = s->w * s->w >= 12 * s->ww ? slope : 0;
    const double spread = s->aa - 2 * fitted * s->aw + fitted * fitted * s->ww;
    m->gain = slope / unit;
    /* A truth far below its sigma may underflow, which is a gain of -1 and means nothing. */
    if (fabs(slope) * sqrt(s->w / elements) < 0.01)
        return;
    const double by_rows = fabs(s->a) / sqrt(MAX(spread, 1e-12 * s->aa + DBL_MIN));
    const double by_budget = shared ? (fabs(slope) - slack) / sqrt(1 / s->w + shared * shared) : 0;
    m->gain_t = copysign(MAX(by_rows, by_budget), slope);
}

bool ac_spread_fails_gain(const ac_spread *s) {
    return fabs(s->gain) > s->gain_limit && fabs(s->gain_t) > AC_GAIN_T;
}

static ac_gate first_failure(const ac_measure *m) {
    if (m->nonfinite)
        return AC_GATE_NONFINITE;
    if (m->max_z > AC_MAX_Z)
        return AC_GATE_MAX;
    if (m->spread.rms > m->spread.rms_limit)
        return AC_GATE_RMS;
    return ac_spread_fails_gain(&m->spread) ? AC_GATE_GAIN : AC_GATE_NONE;
}

static void note_element(ac_measure *m, const ac_element *element) {
    const double size = fabs(element->z);
    m->nonfinite += isnan(size) != 0;
    m->max_z = size > m->max_z ? size : m->max_z;
    m->over += size > AC_MAX_Z;
    if (ac_heat_map_wants(&m->heat_map, size))
        ac_heat_map_add_worst(&m->heat_map, element);
}

static void note_rank(ac_measure *m, const ac_case *c, ac_tensor_id tensor, size_t at) {
    const int rank = ac_mesh_ranks(c) > 1 ? ac_mesh_owner(c, tensor, at, &(ac_shape){{0}}) : -1;
    if (rank >= 0)
        m->bad_ranks[rank / 8] |= (uint8_t)(1 << rank % 8);
}

/* One tensor, which is the whole case's unless there is a sample. With `got` NULL it is the truth
 * times `factor`, and the question is only whether that would fail. */
typedef struct {
    const ac_case *c, *whole;
    const ac_sample *sample;
    const ac_truth *truth;
    ac_tensor_id tensor;
    const float *got;
    double factor;
} tested;

typedef struct {
    double squares, live;
    slope_sums slope;
    double head_truths, head_variances;
    ac_sigma_histogram sigmas;
} totals;

/* Sums over the elements of a row that rounding reaches. */
typedef struct {
    double live, squares, errors, truths, variances, a, w;
} row_sums;

static inline void add_element(row_sums *sums, double z, double expected, double sigma) {
    const double x = expected / sigma;
    *sums = (row_sums){sums->live + 1,
                       sums->squares + z * z,
                       sums->errors + z * sigma * z * sigma,
                       sums->truths + expected * expected,
                       sums->variances + sigma * sigma,
                       sums->a + z * x,
                       sums->w + x * x};
}

typedef struct {
    const float *got, *sigma;
    const double *expected;
    int64_t width;
    double largest; /* of the dtype */
    double *z;      /* the result */
} row_view;

/* Most rows have nothing to note: every element is finite and reached by rounding, and every |z|
 * is under `notable`. Returns whether this is such a row, and only then are the sums right. */
AC_VECTORISED static bool sum_plain_row(row_view y, double notable, row_sums *sums) {
    double odd = 0, squares = 0, errors = 0, truths = 0, variances = 0, a = 0, w = 0;
#pragma omp simd reduction(+ : odd, squares, errors, truths, variances, a, w)
    for (int64_t e = 0; e < y.width; e++) {
        const double got = y.got[e], expected = y.expected[e], sigma = y.sigma[e];
        const double z = y.z[e] = (got - expected) / sigma, x = expected / sigma;
        odd += (fabs(z) < notable ? 0.0 : 1.0) + (fabs(got) < y.largest ? 0.0 : 1.0) +
               (sigma > AC_SIGMA_EXACT ? 0.0 : 1.0);
        squares += z * z;
        errors += z * sigma * z * sigma;
        truths += expected * expected;
        variances += sigma * sigma;
        a += z * x;
        w += x * x;
    }
    *sums = (row_sums){(double)y.width, squares, errors, truths, variances, a, w};
    return !odd;
}

static row_sums sum_row(ac_measure *m, const tested *s, row_view y, int64_t row, size_t first,
                        ac_sigma_histogram *sigmas) {
    const bool near_nan = ac_nan_may_reach(s->c, s->tensor, row);
    row_sums sums = {0};
    for (int64_t e = 0; e < y.width; e++) {
        const double expected = y.expected[e];
        const double got = s->got ? y.got[e] : s->factor ? s->factor * expected : 0;
        /* An infinity gives a NaN away as well as a NaN does. */
        const bool spoilt = near_nan && !isfinite(got);
        const double z = y.z[e] = spoilt ? 0 : z_of(got, expected, y.sigma[e], y.largest);
        if (spoilt)
            continue;
        /* Zeros say nothing by failing on an empty row, whose LSE is -inf. */
        if (s->got || !isinf(expected))
            note_element(m, &(ac_element){first + (size_t)e, z, got, expected, y.sigma[e]});
        if (s->got && !(fabs(z) <= AC_MAX_Z))
            note_rank(m, s->whole, s->tensor, first + (size_t)e);
        /* Elements that must be exact would only dilute the rest. */
        if (isnan(z) || y.sigma[e] == AC_SIGMA_EXACT)
            continue;
        add_element(&sums, z, expected, y.sigma[e]);
        ac_sigma_histogram_add(sigmas, y.sigma[e]);
    }
    return sums;
}

static void measure_row(ac_measure *m, const tested *s, int64_t row, int64_t width, totals *all,
                        double *zs) {
    const row_view y = {s->got ? s->got + row * width : NULL,
                        s->truth->sigma[s->tensor] + row * width,
                        s->truth->value[s->tensor] + row * width,
                        width,
                        ac_dtype_format(s->truth->precision.stored[s->tensor])->max,
                        zs};
    const size_t first =
        (size_t)((s->sample ? ac_sample_row(s->sample, s->tensor, row) : row) * width);
    row_sums sums;
    if (s->got && sum_plain_row(y, fmin(ac_heat_map_threshold(&m->heat_map), AC_MAX_Z), &sums)) {
        for (int64_t e = 0; e < width; e++)
            ac_sigma_histogram_add(&all->sigmas, y.sigma[e]);
    } else {
        sums = sum_row(m, s, y, row, first, &all->sigmas);
    }
    ac_heat_map_add(&m->heat_map, ac_tensor_shape(s->whole, s->tensor), first, zs, width);
    m->errors += sums.errors;
    m->truths += sums.truths;
    all->squares += sums.squares;
    all->live += sums.live;
    all->head_truths += sums.truths;
    all->head_variances += sums.variances;
    const double a = sums.a, w = sums.w;
    const slope_sums t = all->slope;
    all->slope = (slope_sums){t.a + a, t.w + w, t.aa + a * a, t.aw + a * w, t.ww + w * w};
}

/* The least limit of the rms gate. */
#define RMS_LIMIT 1.5

static void finish_head(ac_measure *m, ac_tensor_id tensor, totals *sums) {
    if (sums->head_truths > 0 && (tensor == AC_DQ || tensor == AC_DK || tensor == AC_DV)) {
        m->heads++;
        m->waived_heads +=
            RMS_LIMIT * sqrt(sums->head_variances) > AC_GROSS_ERROR * sqrt(sums->head_truths);
    }
    sums->head_truths = sums->head_variances = 0;
}

/* Products of fp8 or of quantized operands round far more coarsely than a 16-bit output does, but
 * without bias. */
static double gain_unit(const ac_precision *precision, ac_tensor_id tensor) {
    const ac_dtype stored = precision->stored[tensor];
    if (precision->quantizes && stored == AC_FP32)
        return ac_dtype_unit(AC_BF16);
    if (ac_dtype_is_fp8(precision->compute))
        return ac_dtype_unit(stored == AC_FP32 ? precision->partial_sums : stored);
    return MAX(ac_dtype_unit(stored), ac_dtype_unit(precision->compute));
}

/* Adds the elements to m's, and returns the figures of this tensor alone for the other gates. */
static ac_spread measure(ac_measure *m, const tested *s) {
    const ac_shape shape = ac_tensor_shape(s->c, s->tensor);
    const double unit = gain_unit(&s->truth->precision, s->tensor);
    m->has_gain = (s->tensor == AC_O || s->tensor == AC_DV) && unit > 0x1p-24;
    totals sums = {0};
    g_autofree double *zs = g_new(double, (size_t)shape.n[3]);
    const bool of_queries = ac_tensor_tokens(s->tensor) == AC_QUERY_TOKENS;
    for (int64_t row = 0; row < ac_shape_rows(shape) && (s->got || !m->over); row++) {
        if (!of_queries ||
            !ac_case_query_is_unread(s->c, row / shape.n[2] / shape.n[1], row % shape.n[2]))
            measure_row(m, s, row, shape.n[3], &sums, zs);
        if ((row + 1) % shape.n[2] == 0)
            finish_head(m, s->tensor, &sums);
    }
    ac_spread spread = {
        .rms = sqrt(sums.squares / MAX(sums.live, 1)),
        .rms_limit =
            MAX(RMS_LIMIT, 1 + 3 / sqrt(MAX(MIN(sums.live, s->truth->live_rows[s->tensor]), 1)))};
    m->live += sums.live;
    m->unseen +=
        ac_blind_spot(&sums.sigmas, AC_MAX_Z, spread.rms_limit * spread.rms_limit * sums.live);
    if (m->has_gain)
        measure_gain(&spread, &sums.slope, s->truth, s->tensor, unit, sums.live);
    return spread;
}

/* Keeps, for each gate, the figures that come nearer to failing it. */
static void keep_worse(ac_spread *all, const ac_spread *one) {
    if (!all->rms_limit || one->rms / one->rms_limit > all->rms / all->rms_limit) {
        all->rms = one->rms;
        all->rms_limit = one->rms_limit;
    }
    if (!ac_spread_fails_gain(all) &&
        (ac_spread_fails_gain(one) ||
         fabs(one->gain) * all->gain_limit >= fabs(all->gain) * one->gain_limit)) {
        all->gain = one->gain;
        all->gain_limit = one->gain_limit;
        all->gain_t = one->gain_t;
    }
}

/* Whether the truth times a factor would fail; and whether it would pass, though it is wrong. One
 * KV head of a sampled case in which it would fail is enough. */
static void try_factor(const tested *s, double factor, bool *fails, bool *passes) {
    tested shrunk = *s;
    shrunk.got = NULL;
    shrunk.factor = factor;
    ac_measure wrong = {0};
    wrong.spread = measure(&wrong, &shrunk);
    *fails |= first_failure(&wrong) != AC_GATE_NONE;
    *passes = !*fails && (*passes || wrong.max_z > 0);
}

static void add(ac_measure *m, const tested *s) {
    try_factor(s, 0, &m->conclusive, &m->inconclusive);
    if (s->tensor == AC_O)
        try_factor(s, 1 - AC_GROSS_ERROR, &m->resolved, &m->blurred);

    const ac_spread spread = measure(m, s);
    keep_worse(&m->spread, &spread);
    m->failed = first_failure(m);
}

void ac_gates_measure(ac_measure *m, const ac_case *c, const ac_truth *truth, ac_tensor_id tensor,
                      const float *got) {
    *m = (ac_measure){0};
    add(m, &(tested){c, c, NULL, truth, tensor, got, 0});
}

void ac_gates_add_sample(ac_measure *m, const ac_sample *sample, const ac_truth *truth,
                         ac_tensor_id tensor, const float *got) {
    add(m, &(tested){&sample->inputs.c, sample->inputs.whole, sample, truth, tensor, got, 0});
}

void ac_gates_add_stray(ac_measure *m, const ac_case *c, ac_tensor_id tensor, size_t at, float got,
                        bool must_be_zero) {
    const double z = isfinite(got) ? (double)got / AC_SIGMA_EXACT : NAN;
    note_element(
        m, &(ac_element){at, z, got, must_be_zero ? 0 : NAN, must_be_zero ? AC_SIGMA_EXACT : NAN});
    ac_heat_map_add(&m->heat_map, ac_tensor_shape(c, tensor), at, &z, 1);
    note_rank(m, c, tensor, at);
    m->failed = first_failure(m);
}

bool ac_gates_reject(const ac_element *element, double sigma, ac_dtype stored) {
    return !(fabs(z_of(element->got, element->expected, sigma, ac_dtype_format(stored)->max)) <=
             AC_MAX_Z);
}

bool ac_measures_fail(const ac_measure *measures, ac_pass pass) {
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (ac_tensor_pass(tensor) == pass && measures[tensor].failed)
            return true;
    return false;
}

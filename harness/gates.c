#include "harness/gates.h"

const char *ac_gate_name(ac_gate gate) {
    static const char *const names[] = {NULL, "non-finite", "max", "rms", "gain"};
    return names[gate];
}

/* NaN stands for an element that fails the non-finite gate. */
static double z_of(double got, double expected, double sigma, double largest) {
    if (got == expected)
        return 0;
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
 * that spread says little, and their spread about zero is taken. */
static void measure_gain(ac_measure *m, const slope_sums *s, double slack, double unit,
                         double elements) {
    m->gain_limit = AC_GAIN_LIMIT + slack / unit;
    if (s->w == 0)
        return;
    const double slope = s->a / s->w, fitted = s->w * s->w >= 12 * s->ww ? slope : 0;
    const double spread = s->aa - 2 * fitted * s->aw + fitted * fitted * s->ww;
    m->gain = slope / unit;
    /* A truth far below its sigma may underflow, which is a gain of -1 and means nothing. */
    if (fabs(slope) * sqrt(s->w / elements) < 0.01)
        return;
    m->gain_t = s->a / sqrt(MAX(spread, 1e-12 * s->aa + DBL_MIN));
}

static ac_gate first_failure(const ac_measure *m) {
    if (m->nonfinite)
        return AC_GATE_NONFINITE;
    if (m->max_z > AC_MAX_Z)
        return AC_GATE_MAX;
    if (m->rms > m->rms_limit)
        return AC_GATE_RMS;
    return fabs(m->gain) > m->gain_limit && fabs(m->gain_t) > AC_GAIN_T ? AC_GATE_GAIN
                                                                        : AC_GATE_NONE;
}

static void note_element(ac_measure *m, size_t at, double z) {
    if (isnan(z)) {
        m->worst = m->nonfinite++ ? m->worst : at;
    } else if (fabs(z) > m->max_z) {
        m->max_z = fabs(z);
        m->worst = m->nonfinite ? m->worst : at;
    }
    m->over += fabs(z) > AC_MAX_Z;
}

static void note_rank(ac_measure *m, int rank) {
    if (rank >= 0)
        m->bad_ranks[rank / 8] |= (uint8_t)(1 << rank % 8);
}

/* With `got` NULL, measures all zeros. */
static void measure(ac_measure *m, const ac_case *c, const ac_truth *truth, ac_slot slot,
                    const float *got) {
    const ac_shape shape = ac_slot_shape(c, slot);
    const ac_dtype dtype = ac_slot_dtype(c, slot);
    const double largest = ac_dtype_format(dtype)->max;
    const double unit = MAX(ac_dtype_unit(dtype), ac_dtype_unit((ac_dtype)c->dtype));
    const double *expected = truth->value[slot];
    const float *sigma = truth->sigma[slot];
    *m = (ac_measure){.has_gain = (slot == AC_O || slot == AC_DV) && unit > 0x1p-24};
    double squares = 0, live = 0, errors = 0, truths = 0;
    slope_sums sums = {0};
    for (size_t at = 0, count = ac_shape_count(shape); at < count;) {
        double a = 0, w = 0;
        for (int64_t e = 0; e < shape.n[3]; e++, at++) {
            const double z = z_of(got ? got[at] : 0, expected[at], sigma[at], largest);
            /* Zeros say nothing by failing on an empty row, whose LSE is -inf. */
            if (got || isfinite(expected[at]))
                note_element(m, at, z);
            if (got && !(fabs(z) <= AC_MAX_Z) && ac_mesh_ranks(c) > 1)
                note_rank(m, ac_mesh_owner(c, slot, at, &(ac_shape){{0}}));
            /* Elements that must be exact would only dilute the rest. */
            if (isnan(z) || sigma[at] == AC_SIGMA_EXACT)
                continue;
            const double x = expected[at] / sigma[at];
            squares += z * z;
            errors += z * sigma[at] * z * sigma[at];
            truths += expected[at] * expected[at];
            live++;
            a += z * x;
            w += x * x;
        }
        sums =
            (slope_sums){sums.a + a, sums.w + w, sums.aa + a * a, sums.aw + a * w, sums.ww + w * w};
    }
    m->rms = sqrt(squares / MAX(live, 1));
    m->relative_error = errors ? sqrt(errors / truths) : 0;
    m->rms_limit = MAX(1.5, 1 + 3 / sqrt(MAX(MIN(live, truth->live_rows[slot]), 1)));
    if (m->has_gain)
        measure_gain(m, &sums, truth->slack[slot], unit, live);
    m->got = got ? got[m->worst] : 0;
    m->expected = expected[m->worst];
    m->sigma = sigma[m->worst];
    m->failed = first_failure(m);
}

void ac_gates_measure(ac_measure *m, const ac_case *c, const ac_truth *truth, ac_slot slot,
                      const float *got) {
    ac_measure zeros;
    measure(&zeros, c, truth, slot, NULL);
    measure(m, c, truth, slot, got);
    m->inconclusive = !zeros.failed && zeros.max_z > 0;
}

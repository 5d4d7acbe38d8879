#include "harness/rivals.h"

/* One tensor under test. */
typedef struct {
    const ac_case *c;
    ac_slot slot;
    size_t count;
    const double *expected;
    const float *got, *eager;
} sample;

static double largest_error(const sample *s, const float *x) {
    double largest = 0;
    for (size_t at = 0; at < s->count; at++)
        largest = isnan(x[at]) ? INFINITY : MAX(largest, fabs(x[at] - s->expected[at]));
    return largest;
}

static bool within_eager_error(const sample *s) {
    const double error = largest_error(s, s->got);
    return isfinite(error) && error <= (s->slot == AC_O ? 2 : 3) * largest_error(s, s->eager);
}

static bool all_close(const sample *s) {
    const double tolerance = s->c->dtype == AC_BF16 ? 1.5e-2 : 1e-3;
    for (size_t at = 0; at < s->count; at++)
        if (!(fabs(s->got[at] - s->expected[at]) <= tolerance * (1 + fabs(s->expected[at]))))
            return false;
    return true;
}

static bool small_squared_error(const sample *s) {
    double error = 0, size = 0;
    for (size_t at = 0; s->slot == AC_O && at < s->count; at++) {
        error += pow(s->got[at] - s->expected[at], 2);
        size += pow(s->expected[at], 2);
    }
    return error <= 5e-4 * size;
}

static const struct {
    const char *name;
    bool (*passes)(const sample *s);
} rivals[AC_RIVAL_COUNT] = {
    {"at most 2x (O) or 3x (gradients) the error of an eager run", within_eager_error},
    {"allclose at 1.5e-2 (bf16) or 1e-3 (fp16)", all_close},
    {"normalised squared error of O at most 5e-4", small_squared_error},
};

const char *ac_rival_name(int rival) {
    return rivals[rival].name;
}

bool ac_rivals_apply(const ac_case *c) {
    return c->dtype == AC_FP16 || c->dtype == AC_BF16;
}

bool ac_rival_rejects(int rival, const ac_case *c, const ac_truth *truth, const ac_tensors *got,
                      const ac_tensors *eager) {
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++) {
        const sample s = {
            c, slot, ac_slot_count(c, slot), truth->value[slot], got->at[slot], eager->at[slot]};
        if (slot != AC_LSE && s.got && s.eager && !rivals[rival].passes(&s))
            return true;
    }
    return false;
}

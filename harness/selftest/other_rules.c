#include "harness/selftest/other_rules.h"

/* One tensor under test. */
typedef struct {
    const ac_case *c;
    ac_tensor_id tensor;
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
    return isfinite(error) && error <= (s->tensor == AC_O ? 2 : 3) * largest_error(s, s->eager);
}

static bool all_close(const sample *s) {
    const double tolerance = ac_tensor_dtype(s->c, AC_Q) == AC_BF16 ? 1.5e-2 : 1e-3;
    for (size_t at = 0; at < s->count; at++)
        if (!(fabs(s->got[at] - s->expected[at]) <= tolerance * (1 + fabs(s->expected[at]))))
            return false;
    return true;
}

static bool small_squared_error(const sample *s) {
    double error = 0, size = 0;
    for (size_t at = 0; s->tensor == AC_O && at < s->count; at++) {
        error += pow(s->got[at] - s->expected[at], 2);
        size += pow(s->expected[at], 2);
    }
    return error <= 5e-4 * size;
}

static const struct {
    const char *name;
    bool (*passes)(const sample *s);
} rules[AC_OTHER_RULE_COUNT] = {
    {"at most 2x (O) or 3x (gradients) the error of an eager run", within_eager_error},
    {"allclose at 1.5e-2 (bf16) or 1e-3 (fp16)", all_close},
    {"normalised squared error of O at most 5e-4", small_squared_error},
};

const char *ac_other_rule_name(int rule) {
    return rules[rule].name;
}

bool ac_other_rules_apply(const ac_case *c) {
    const ac_dtype dtype = ac_tensor_dtype(c, AC_Q);
    return dtype == AC_FP16 || dtype == AC_BF16;
}

bool ac_other_rule_rejects(int rule, const ac_case *c, const ac_truth *truth, const ac_tensors *got,
                           const ac_tensors *eager) {
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        const sample s = {c,
                          tensor,
                          ac_tensor_elements(c, tensor),
                          truth->value[tensor],
                          got->at[tensor],
                          eager->at[tensor]};
        if (tensor != AC_LSE && s.got && s.eager && !rules[rule].passes(&s))
            return true;
    }
    return false;
}

#include "harness/judge/gates.h"
#include "support.h"

enum { ROWS = 200, WIDTH = 32, COUNT = ROWS * WIDTH };

/* An O of +-1 with sigma at the size of one bf16 rounding, and a kernel that returns it exactly. */
typedef struct {
    ac_case c;
    double value[COUNT];
    float sigma[COUNT], got[COUNT];
    ac_truth truth;
} fixture;

static fixture *fresh(const char *id) {
    fixture *f = g_new0(fixture, 1);
    f->c = parsed(id);
    for (int at = 0; at < COUNT; at++) {
        f->value[at] = f->got[at] = at % 2 ? -1.0F : 1.0F;
        f->sigma[at] = 0x1p-9F;
    }
    f->truth.precision = ac_precision_of(&f->c, &AC_DEFAULT_ACCURACY);
    f->truth.value[AC_O] = f->value;
    f->truth.sigma[AC_O] = f->sigma;
    f->truth.live_rows[AC_O] = ROWS;
    return f;
}

#define BF16 "dtype=bf16,sq=200,d=32"

static ac_measure measured(const fixture *f) {
    ac_measure m;
    ac_gates_measure(&m, &f->c, &f->truth, AC_O, f->got);
    return m;
}

/* Errors of the given size, whose signs have nothing to do with the values'. */
static void add_noise(fixture *f, float sigmas) {
    for (int at = 0; at < COUNT; at++)
        f->got[at] += (at / 2 % 2 ? -sigmas : sigmas) * f->sigma[at];
}

Test(gates, one_element_fails_just_past_eight_sigma) {
    g_autofree fixture *f = fresh(BF16);
    f->got[77] += 7.9F * f->sigma[77];
    cr_expect_eq(measured(f).failed, AC_GATE_NONE);
    f->got[77] += 0.2F * f->sigma[77];
    const ac_measure m = measured(f);
    cr_expect(m.failed == AC_GATE_MAX && m.heat_map.worst->at == 77 && m.over == 1);
}

Test(gates, non_finite_comes_first) {
    g_autofree fixture *f = fresh(BF16);
    f->got[3] = f->got[500] = 1000;
    f->got[9] = NAN;
    f->got[11] = INFINITY;
    const ac_measure m = measured(f);
    cr_expect(m.failed == AC_GATE_NONFINITE && m.heat_map.worst->at == 9 && m.nonfinite == 2);
}

Test(gates, overflow_is_right_only_where_the_truth_overflows_that_way) {
    g_autofree fixture *f = fresh("dtype=fp16,sq=200,d=32");
    f->value[0] = 70000;
    f->got[0] = INFINITY;
    cr_expect_eq(measured(f).failed, AC_GATE_NONE);
    f->got[0] = -INFINITY;
    cr_expect_eq(measured(f).failed, AC_GATE_NONFINITE);
    f->value[0] = -60000;
    cr_expect_eq(measured(f).failed, AC_GATE_NONFINITE);
}

Test(gates, rms_fails_past_its_limit_which_is_wider_for_few_rows) {
    g_autofree fixture *f = fresh(BF16);
    add_noise(f, 1.45F);
    cr_expect_eq(measured(f).failed, AC_GATE_NONE);
    add_noise(f, 0.1F);
    cr_expect_eq(measured(f).failed, AC_GATE_RMS);
    f->truth.live_rows[AC_O] = 9;
    cr_expect_eq(measured(f).spread.rms_limit, 2);
    cr_expect_eq(measured(f).failed, AC_GATE_NONE);
}

Test(gates, exact_elements_do_not_dilute_rms) {
    g_autofree fixture *f = fresh(BF16);
    add_noise(f, 1.6F);
    for (int at = COUNT / 2; at < COUNT; at++) {
        f->value[at] = f->got[at] = 0;
        f->sigma[at] = AC_SIGMA_EXACT;
    }
    cr_expect_eq(measured(f).failed, AC_GATE_RMS);
}

Test(gates, gain_fails_beyond_a_quarter_u_and_the_slack) {
    g_autofree fixture *f = fresh(BF16);
    for (int at = 0; at < COUNT; at++)
        f->got[at] *= 1 - 0.3F * 0x1p-8F;
    add_noise(f, 0.5F);
    cr_expect_eq(measured(f).failed, AC_GATE_GAIN);
    cr_expect_float_eq(measured(f).spread.gain, -0.3, 0.001);
    f->truth.slack[AC_O] = 0.1 * 0x1p-8;
    cr_expect_eq(measured(f).failed, AC_GATE_NONE);
}

Test(gates, gain_that_a_few_rows_make_is_not_significant) {
    g_autofree fixture *f = fresh(BF16);
    for (int at = 0; at < 16 * WIDTH; at++)
        f->got[at] *= 1 + 2.6F * 0x1p-8F;
    f->truth.live_rows[AC_O] = 1;
    for (int at = 16 * WIDTH; at < 20 * WIDTH; at++)
        f->got[at] *= 1 + 3.5F * 0x1p-8F;
    const ac_measure m = measured(f);
    cr_expect(m.spread.gain > AC_GAIN_LIMIT && m.failed == AC_GATE_NONE, "gain %g, t %g",
              m.spread.gain, m.spread.gain_t);
}

Test(gates, inconclusive_when_zeros_would_pass_and_the_truth_is_not_zero) {
    g_autofree fixture *f = fresh("dtype=fp32,sq=200,d=32");
    cr_expect_not(measured(f).inconclusive);
    for (int at = 0; at < COUNT; at++)
        f->sigma[at] = 1;
    cr_expect(measured(f).inconclusive);
    f->got[0] = 10;
    cr_expect_eq(measured(f).failed, AC_GATE_MAX);
    memset(f->value, 0, sizeof f->value);
    cr_expect_not(measured(f).inconclusive);
}

Test(gates, a_truth_that_underflows_is_no_gain) {
    g_autofree fixture *f = fresh(BF16);
    for (int at = 0; at < COUNT; at++) {
        f->value[at] *= 1e-50;
        f->got[at] = 0;
    }
    cr_expect_eq(measured(f).failed, AC_GATE_NONE);
}

Test(gates, o_is_inconclusive_when_a_quarter_of_it_could_be_lost) {
    g_autofree fixture *f = fresh("dtype=fp32,sq=200,d=32");
    for (int at = 0; at < COUNT; at++)
        f->sigma[at] = 0.16F;
    cr_expect_not(measured(f).blurred);
    for (int at = 0; at < COUNT; at++)
        f->sigma[at] = 0.17F;
    cr_expect(measured(f).blurred && measured(f).conclusive);
}

Test(gates, the_blind_spot_is_the_largest_error_that_passes) {
    g_autofree fixture *f = fresh("dtype=fp32,sq=200,d=32");
    /* The rms gate leaves room for 225 elements at 8 sigma. */
    for (int at = 0; at < 300; at++)
        f->sigma[at] *= 16;
    for (int at = 0; at < 225; at++)
        f->got[at] += 8 * f->sigma[at];
    const ac_measure m = measured(f);
    cr_expect_eq(m.failed, AC_GATE_NONE);
    cr_expect_float_eq(m.errors, m.unseen, 1e-9);
    f->got[COUNT - 1] += f->sigma[COUNT - 1];
    cr_expect_eq(measured(f).failed, AC_GATE_RMS);
}

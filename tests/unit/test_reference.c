#include "cases/suite.h"
#include "golden/golden.h"
#include "reference/exact/multiprecision.h"
#include "support.h"

/* Sigma for fp32 inputs and the exact class is 2^29 times what float64 should leave, so this bound
 * follows the conditioning of each element, with a factor of 50 to spare. */
#define FLOAT64_BOUND 1e-7

static void expect_agreement(const ac_case *c, const ac_truth *fast, const ac_truth *slow,
                             const ac_truth *yardstick) {
    g_autofree char *id = ac_case_id(c);
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        size_t wrong = 0;
        for (size_t at = 0; fast->value[tensor] && at < ac_tensor_elements(c, tensor); at++) {
            const double a = fast->value[tensor][at], b = slow->value[tensor][at];
            wrong += !(a == b || fabs(a - b) <= FLOAT64_BOUND * yardstick->sigma[tensor][at]);
        }
        cr_expect_eq(wrong, 0, "%s: %zu elements of %s", id, wrong, ac_tensor_name(tensor));
    }
}

static void expect_float64_near(const ac_inputs *inputs, const ac_truth *slow) {
    g_auto(ac_truth) fast, yardstick;
    ac_truth_compute(&fast, inputs, &AC_DEFAULT_ACCURACY);
    ac_inputs as_fp32 = *inputs;
    as_fp32.c.dtype = as_fp32.c.odtype = as_fp32.c.biasdtype = AC_FP32;
    ac_truth_compute(&yardstick, &as_fp32, &(ac_accuracy){0});
    expect_agreement(&inputs->c, &fast, slow, &yardstick);
}

static void hold_to_mpfr(const char *id) {
    g_auto(ac_inputs) inputs;
    generate(&inputs, id);
    g_auto(ac_golden) slow;
    cr_assert(ac_golden_make(&slow, &inputs, &AC_DEFAULT_ACCURACY, AC_BY_MPFR, NULL, NULL));
    expect_float64_near(&inputs, &slow.truth);
}

Test(reference, float64_is_held_to_mpfr_on_random_cases) {
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    for (int n = 0; n < 600; n++) {
        g_autofree char *id = random_id(random, n < 30 ? 150 : 20, 9);
        hold_to_mpfr(id);
    }
}

Test(reference, float64_is_held_to_mpfr_on_each_case_of_serving_cut_down) {
    g_autoptr(GArray) cases = ac_suite_load(SUITES_FOLDER "/serving.yaml", &(GError *){NULL});
    cr_assert(cases && cases->len);
    for (guint n = 0; n < cases->len; n++) {
        ac_case c = ac_case_unstored(&g_array_index(cases, ac_suite_entry, n).c);
        c.page = c.prefix ? 1 : 0;
        c.hq = c.hkv = MIN(c.hkv, 2);
        c.kvblock = MIN(c.kvblock, 2);
        c.d = c.vfromk ? 6 : 4;
        c.dv = 4;
        c.scale = c.merge ? 0 : c.scale;
        g_autofree char *id = ac_case_id(&c);
        hold_to_mpfr(id);
    }
}

Test(reference, float64_is_held_to_mpfr_across_its_largest_tiles) {
    hold_to_mpfr("dtype=fp32,hq=2,hkv=1,sq=1100,skv=70,d=2,causal=1");
    hold_to_mpfr("dtype=fp32,sq=9,skv=40000,d=1,causal=1,align=br");
}

static void hold_to_differences(const ac_inputs *inputs, ac_tensor_id tensor,
                                const double *gradient) {
    g_autofree char *id = ac_case_id(&inputs->c);
    for (size_t at = 0; gradient && at < ac_tensor_elements(&inputs->c, tensor); at++)
        cr_assert_float_eq(ac_mpfr_finite_difference(inputs, tensor, at), gradient[at],
                           1e-15 * fabs(gradient[at]) + 1e-18, "%s: %s[%zu]", id,
                           ac_tensor_name(tensor), at);
}

Test(reference, mpfr_gradients_are_held_to_its_finite_differences) {
    static const ac_tensor_id pairs[][2] = {{AC_Q, AC_DQ},
                                            {AC_K, AC_DK},
                                            {AC_V, AC_DV},
                                            {AC_BIAS, AC_DBIAS},
                                            {AC_PREBIAS, AC_DPREBIAS},
                                            {AC_SINK, AC_DSINK}};
    int checked[G_N_ELEMENTS(pairs)] = {0};
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    for (int n = 0; n < 150; n++) {
        g_autofree char *id = random_id(random, 5, 3);
        ac_case c = parsed(id);
        c.dlse = c.grad && n % 3 == 0;
        g_auto(ac_inputs) inputs;
        ac_inputs_generate(&inputs, &c);
        /* Beside the lowest float, 128 bits have no room for the step. */
        if (inputs.c.biasfill == AC_BIAS_LOWEST)
            continue;
        g_auto(ac_golden) golden;
        cr_assert(ac_golden_make(&golden, &inputs, &AC_DEFAULT_ACCURACY, AC_BY_MPFR, NULL, NULL));
        for (size_t p = 0; p < G_N_ELEMENTS(pairs); p++) {
            hold_to_differences(&inputs, pairs[p][0], golden.truth.value[pairs[p][1]]);
            checked[p] += golden.truth.value[pairs[p][1]] != NULL;
        }
    }
    for (size_t p = 0; p < G_N_ELEMENTS(pairs); p++)
        cr_expect_geq(checked[p], 5);
}

Test(reference, an_example_worked_by_hand) {
    /* Query 0 has no key. Query 2 weighs two keys 1 : 3. */
    float q[] = {5, 7, 1}, k[] = {0, 1}, v[] = {4, 8};
    ac_inputs inputs = {parsed("dtype=fp32,sq=3,skv=2,d=1,causal=1,align=br,grad=0"),
                        .tensors = {{q, k, v}}};
    inputs.c.scale = log(3);
    g_auto(ac_truth) truth;
    ac_truth_compute(&truth, &inputs, &AC_DEFAULT_ACCURACY);
    cr_expect(truth.value[AC_O][0] == 0 && truth.value[AC_LSE][0] == -INFINITY);
    cr_expect_eq(truth.sigma[AC_O][0], AC_SIGMA_EXACT);
    cr_expect(truth.value[AC_O][1] == 4 && truth.value[AC_LSE][1] == 0);
    cr_expect_float_eq(truth.value[AC_O][2], 7, 1e-14);
    cr_expect_float_eq(truth.value[AC_LSE][2], log(4), 1e-14);
}

Test(reference, float64_matches_the_frozen_mpfr_goldens) {
    g_autoptr(GDir) dir = g_dir_open(FROZEN_FOLDER, 0, NULL);
    int count = 0;
    for (const char *name; (name = g_dir_read_name(dir));) {
        if (!g_str_has_suffix(name, ".h5"))
            continue;
        g_autofree char *path = g_build_filename(FROZEN_FOLDER, name, NULL);
        g_auto(ac_h5) file = ac_h5_open(path, NULL);
        g_auto(ac_golden) frozen;
        cr_assert(ac_golden_read(&frozen, file, NULL), "%s", name);
        cr_expect_eq(frozen.maker, AC_BY_MPFR);
        g_auto(ac_inputs) inputs;
        ac_inputs_generate(&inputs, &frozen.c);
        const ac_digest digest = ac_inputs_digest(&inputs);
        cr_expect_str_eq(digest.hex, frozen.input_digest.hex);
        expect_float64_near(&inputs, &frozen.truth);
        count++;
    }
    cr_expect_geq(count, 18);
}

Test(reference, spot_check_catches_a_wrong_row_in_each_tensor) {
    static const ac_tensor_id tensors[] = {AC_O, AC_LSE, AC_DQ};
    g_auto(ac_inputs) inputs;
    generate(&inputs, "dtype=bf16,hq=2,sq=50,d=16,causal=1");
    for (size_t n = 0; n < G_N_ELEMENTS(tensors); n++) {
        g_auto(ac_golden) golden;
        cr_assert(
            ac_golden_make(&golden, &inputs, &AC_DEFAULT_ACCURACY, AC_BY_FLOAT64, NULL, NULL));
        cr_assert_eq(golden.spot.count, AC_SPOT_ROWS);
        const int64_t at = golden.spot.rows[2] * ac_tensor_shape(&inputs.c, tensors[n]).n[3];
        golden.truth.value[tensors[n]][at] += n ? 1e-6 : NAN;
        GError *error = NULL;
        cr_expect_not(ac_spot_check_run(&golden.spot, &inputs, &golden.truth, &error));
        expect_error(&error, "differs from MPFR");
    }
}

Test(reference, spot_check_takes_fewer_rows_as_they_cost_more) {
    g_auto(ac_inputs) inputs;
    generate(&inputs, "dtype=bf16,sq=8,skv=3000,d=64");
    g_auto(ac_golden) golden;
    cr_assert(ac_golden_make(&golden, &inputs, &AC_DEFAULT_ACCURACY, AC_BY_FLOAT64, NULL, NULL));
    cr_expect_eq(golden.spot.count, 1);
}

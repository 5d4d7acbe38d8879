#include "harness/judge/compare.h"
#include "harness/judge/normalise.h"
#include "support.h"

static float *filled(const ac_case *c, ac_tensor_id tensor, float value) {
    float *x = g_new(float, ac_tensor_elements(c, tensor));
    for (size_t at = 0; at < ac_tensor_elements(c, tensor); at++)
        x[at] = value;
    return x;
}

/* A kernel may mark an empty row with a number that another row's LSE could be. */
Test(normalise, a_mark_becomes_minus_infinity_only_where_the_reference_has_no_key) {
    g_autoptr(GRand) random = g_rand_new_with_seed(13);
    size_t empty = 0;
    for (int n = 0; n < 60; n++) {
        g_autofree char *id = random_id(random, 300, 2);
        g_auto(ac_inputs) inputs;
        generate(&inputs, id);
        inputs.c.grad = 0;
        g_auto(ac_truth) truth;
        ac_truth_compute(&truth, &inputs, &AC_DEFAULT_ACCURACY);
        g_auto(ac_tensors) outputs = {.at[AC_LSE] = filled(&inputs.c, AC_LSE, 2)};
        ac_normalise_outputs(&inputs, (ac_lse_style){.base2 = true, .empty = 2}, &outputs);
        size_t wrong = 0;
        for (size_t row = 0; row < ac_tensor_elements(&inputs.c, AC_LSE); row++) {
            const bool none = truth.value[AC_LSE][row] == -INFINITY;
            empty += none;
            wrong += outputs.at[AC_LSE][row] != (none ? -INFINITY : (float)(2 * M_LN2));
        }
        cr_expect_eq(wrong, 0, "%s", id);
    }
    cr_expect_gt(empty, 0);
}

Test(normalise, comparing_leaves_the_outputs_as_they_are) {
    g_auto(ac_inputs) inputs;
    generate(&inputs, "dtype=fp32,sq=9,skv=4,d=2,causal=1,align=br,qlens=7");
    g_auto(ac_tensors) outputs = {0};
    AC_FOR_LISTED (tensor, AC_O, AC_LSE)
        outputs.at[tensor] = filled(&inputs.c, tensor, 2);
    g_autofree ac_measure *measures = g_new0(ac_measure, AC_TENSOR_COUNT);
    cr_assert(ac_compare_outputs(measures, &(ac_cache){0}, &inputs, &outputs, &AC_DEFAULT_ACCURACY,
                                 2, true, NULL));
    AC_FOR_LISTED (tensor, AC_O, AC_LSE) {
        g_autofree float *given = filled(&inputs.c, tensor, 2);
        cr_expect_arr_eq(outputs.at[tensor], given,
                         ac_tensor_elements(&inputs.c, tensor) * sizeof *given);
    }
}

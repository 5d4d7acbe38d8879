/* What must hold for every row of the tensor and feature tables. These are the tests that fail when
 * a step of docs/development.md's recipe for a new tensor is left out. */
#include "cases/suite.h"
#include "harness/exec/problem.h"
#include "harness/fit/axes.h"
#include "harness/worker/mirror.h"
#include "reference/exact/multiprecision.h"
#include "reference/truth.h"
#include "support.h"

static GArray *suite(const char *path) {
    GError *error = NULL;
    GArray *cases = ac_suite_load(path, &error);
    cr_assert_not_null(cases, "%s", error ? error->message : "");
    return cases;
}

static GArray *smoke(void) {
    return suite(SUITES_FOLDER "/smoke.yaml");
}

static uint64_t all_features(void) {
    return 0
#define FEATURE(bit, name) | (bit)
#include "features.def"
        ;
}

Test(tables, no_two_tensors_share_a_name_a_field_or_a_random_stream) {
    for (ac_tensor_id one = 0; one < AC_TENSOR_COUNT; one++) {
        for (ac_tensor_id other = 0; other < one; other++) {
            const ac_tensor_info *a = ac_tensor_info_of(one), *b = ac_tensor_info_of(other);
            const bool drawn = ac_tensor_is(one, AC_INPUTS) && ac_tensor_is(other, AC_INPUTS);
            cr_expect(strcmp(a->name, b->name) != 0 && a->offset != b->offset &&
                          !(drawn && a->random_stream == b->random_stream),
                      "%s and %s", a->name, b->name);
        }
    }
}

static ac_case case_with(ac_tensor_id tensor) {
    g_autoptr(GArray) cases = smoke(), serving = suite(SUITES_FOLDER "/serving.yaml");
    g_array_append_vals(cases, serving->data, serving->len);
    guint n = 0;
    while (n < cases->len && !ac_tensor_present(&g_array_index(cases, ac_suite_entry, n).c, tensor))
        n++;
    cr_assert_lt(n, cases->len, "no case of smoke or serving has %s", ac_tensor_name(tensor));
    return g_array_index(cases, ac_suite_entry, n).c;
}

Test(tables, a_kernel_that_lacks_an_extras_feature_is_not_given_its_case) {
    AC_FOR_TENSORS (tensor, AC_EXTRAS) {
        const ac_case c = case_with(tensor);
        g_autofree ac_problem_spec *spec = g_new(ac_problem_spec, 1);
        ac_problem_spec_init(spec, &c, AC_WHOLE, &(ac_wire_hello){.has_backward = true});
        cr_expect(spec->wire.problem.features & ac_tensor_info_of(tensor)->feature, "%s",
                  ac_tensor_name(tensor));
    }
}

static size_t count_apart(const ac_case *c, const ac_truth *truth, double *const *values) {
    size_t apart = 0;
    AC_FOR_LISTED (tensor, AC_O, AC_LSE, AC_DQ) {
        for (size_t at = 0; values[tensor] && at < ac_tensor_elements(c, tensor); at++) {
            const double a = truth->value[tensor][at], b = values[tensor][at];
            apart += !(a == b || fabs(a - b) <= 1e-3 * truth->sigma[tensor][at]);
        }
    }
    return apart;
}

/* If the references and the cpu kernel all ignored a tensor, they would still agree. */
Test(tables, each_extra_changes_the_output_alike_in_both_references) {
    AC_FOR_TENSORS (tensor, AC_EXTRAS) {
        ac_case c = case_with(tensor);
        c.d = c.dv = 2;
        c.grad = ac_tensor_pass(tensor) == AC_BACKWARD;
        g_auto(ac_inputs) inputs;
        ac_inputs_generate(&inputs, &c);
        g_auto(ac_truth) before, after;
        ac_truth_compute(&before, &inputs, &AC_DEFAULT_ACCURACY);
        for (size_t at = 0; at < ac_tensor_elements(&c, tensor); at += 2)
            inputs.tensors.at[tensor][at] =
                inputs.tensors.at[tensor][at] == 0 || tensor == AC_O_DESCALE;
        ac_truth_compute(&after, &inputs, &AC_DEFAULT_ACCURACY);
        cr_expect_gt(count_apart(&c, &after, before.value), 0, "the float64 reference ignores %s",
                     ac_tensor_name(tensor));
        ac_mpfr_attend(&inputs, before.value);
        cr_expect_eq(count_apart(&c, &after, before.value), 0, "the references differ on %s",
                     ac_tensor_name(tensor));
    }
}

Test(tables, a_case_of_smoke_or_an_axis_of_auto_needs_each_feature) {
    g_autoptr(GArray) cases = smoke();
    g_autofree ac_problem_spec *spec = g_new(ac_problem_spec, 1);
    const ac_wire_hello kernel = {.features = all_features(), .has_backward = true};
    /* Only the sharded strategy asks these of a kernel. */
    uint64_t needed = AC_FEATURE_POSITIONS | AC_FEATURE_SUPPLIED;
    for (guint n = 0; n < cases->len; n++) {
        ac_problem_spec_init(spec, &g_array_index(cases, ac_suite_entry, n).c, n ? AC_WHOLE : 0,
                             &kernel);
        needed |= spec->wire.problem.features;
    }
    /* A released suite does not change, so later features are only in the fitted ones. */
    for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++) {
        g_autoptr(GArray) values = ac_axis_values(axis, &(ac_limits){0});
        for (guint n = 0; n < values->len; n++)
            needed |= g_array_index(values, ac_axis_value, n).needs;
    }
    g_auto(GStrv) unused = ac_feature_names(all_features() & ~needed);
    cr_expect_null(*unused, "no case needs %s", *unused);
}

Test(tables, the_device_layer_drops_a_feature_that_it_does_not_know) {
    ac_kernel table = {.features = UINT64_MAX};
    ac_mirror_wrap(&table, &(ac_mirror){0});
    cr_expect_eq(table.features, all_features());
}

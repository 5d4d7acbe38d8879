#include "attncheck/attncheck.h"
#include "golden/capture.h"
#include "support.h"

#include <fenv.h>
#include <glib/gstdio.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(attncheck_call, attncheck_call_free)

static const int64_t one_row[] = {1, 1, 1, 2}, two_rows[] = {1, 1, 2, 2};

/* With Q = 0, O is the mean of V: {2, 3}. */
static attncheck_call *mean_of_two(const char *id, float first) {
    attncheck_call *call = attncheck_call_new(id);
    attncheck_call_set_input(call, "q", (float[]){0, 0}, 4, one_row);
    attncheck_call_set_input(call, "k", (float[]){1, 2, 3, 4}, 4, two_rows);
    attncheck_call_set_input(call, "v", (float[]){1, 2, 3, 4}, 4, two_rows);
    attncheck_call_set_output(call, "o", (float[]){first, 3}, 4, one_row);
    return call;
}

static void expect(attncheck_call *call, attncheck_status status, const char *text) {
    cr_expect_eq(attncheck_call_judge(call), status, "%s", attncheck_call_text(call));
    cr_expect(strstr(attncheck_call_text(call), text), "%s", attncheck_call_text(call));
}

Test(library, judges_given_inputs_under_a_declaration) {
    g_autoptr(attncheck_call) call = mean_of_two("dtype=fp32", 2);
    expect(call, ATTNCHECK_PASSED, "dtype=fp32,sq=1,skv=2,d=2,grad=0");
    attncheck_call_set_output(call, "o", (float[]){2.001F, 3}, 4, one_row);
    expect(call, ATTNCHECK_FAILED, "o[0, 0, 0, 0]");
    cr_expect(strstr(attncheck_call_record(call), "\"status\":\"failed\""));
    attncheck_call_declare(call, "habits", "bf16-products");
    expect(call, ATTNCHECK_PASSED, "bf16-products");
}

Test(library, a_mistake_is_reported_and_is_no_verdict) {
    g_autoptr(attncheck_call) unknown = mean_of_two("dtype=fp32", 2);
    attncheck_call_declare(unknown, "atol", "1");
    expect(unknown, ATTNCHECK_BAD_INPUT, "'atol' is not one of");
    cr_expect_str_empty(attncheck_call_record(unknown));
    g_autoptr(attncheck_call) empty = mean_of_two("dtype=fp32", 2);
    attncheck_call_set_output(empty, "lse", NULL, 3, one_row);
    expect(empty, ATTNCHECK_BAD_INPUT, "/outputs/lse needs values");
    g_autoptr(attncheck_call) unset = mean_of_two("dtype=fp32", 2);
    attncheck_call_declare(unset, "accuracy", NULL);
    expect(unset, ATTNCHECK_BAD_INPUT, "accuracy: '' is not one of");
    g_autoptr(attncheck_call) inexact = mean_of_two("dtype=bf16", 2.001F);
    expect(inexact, ATTNCHECK_BAD_INPUT, "which bf16 cannot hold");
}

Test(library, makes_the_cases_inputs_whatever_the_rounding_mode) {
    const char *id = "dtype=bf16,hq=2,sq=30,d=8";
    g_auto(ac_inputs) inputs;
    generate(&inputs, id);
    g_autoptr(attncheck_call) call = attncheck_call_new(id);
    int64_t shape[4];
    fesetround(FE_UPWARD);
    const float *k = attncheck_call_make_input(call, "k", shape);
    cr_expect_eq(fegetround(), FE_UPWARD);
    cr_expect_arr_eq(shape, ((int64_t[]){1, 2, 30, 8}), sizeof shape);
    cr_expect_arr_eq(k, inputs.tensors.at[AC_K], ac_tensor_elements(&inputs.c, AC_K) * sizeof *k);
    cr_expect_null(attncheck_call_make_input(call, "bias", shape));
    cr_expect(strstr(attncheck_call_text(call), "no input called 'bias'"));
}

Test(library, saves_a_capture) {
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    g_autofree char *path = g_build_filename(folder, "call.h5", NULL);
    g_autoptr(attncheck_call) call = mean_of_two("dtype=fp16", 2.5F);
    cr_expect_eq(attncheck_call_save(call, path), 0);
    g_auto(ac_capture) capture;
    cr_assert(ac_capture_read(&capture, path, AC_TO_JUDGE, NULL));
    cr_expect_eq(capture.outputs.at[AC_O][0], 2.5F);
    g_unlink(path);
    g_rmdir(folder);
    cr_expect_eq(attncheck_call_save(call, "/dev/null/call.h5"), ATTNCHECK_BAD_INPUT);
}

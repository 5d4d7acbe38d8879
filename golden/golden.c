#include "golden/golden.h"

#include "base/text.h"
#include "cases/sample.h"
#include "golden/layout.h"
#include "golden/sampled.h"
#include "reference/exact/multiprecision.h"
#include "reference/nan_reach.h"
#include "source_digest.h"

const char *const ac_maker_names[] = {"float64", "mpfr", NULL};

bool ac_golden_make(ac_golden *golden, const ac_inputs *inputs, const ac_accuracy *accuracy,
                    ac_maker maker, const ac_truth_request *request, GError **error) {
    const ac_truth_request how = request ? *request : (ac_truth_request){0};
    *golden = (ac_golden){.c = inputs->c,
                          .held = inputs->c,
                          .accuracy = *accuracy,
                          .maker = maker,
                          .input_digest = ac_inputs_digest(inputs)};
    if (inputs->c.rows)
        return maker == AC_BY_FLOAT64
                   ? ac_sampled_golden_make(golden, inputs, error)
                   : ac_fail(error, AC_EXIT_USAGE, "--reference mpfr cannot go with rows");
    ac_truth_compute_as(&golden->truth, inputs, accuracy, &how);
    if (maker == AC_BY_MPFR)
        ac_mpfr_attend(inputs, golden->truth.value);
    else if (!ac_spot_check_run(&golden->spot, inputs, &golden->truth, error))
        return false;
    ac_nan_reach_mark(inputs, golden->truth.value);
    return true;
}

void ac_golden_clear(ac_golden *golden) {
    ac_truth_clear(&golden->truth);
}

double ac_golden_bytes(const ac_case *c) {
    /* The cache makes two copies of a golden as it reads one. */
    if (!c->rows)
        return ac_truth_bytes(c) + 6 * ac_tensors_bytes(c, AC_OUTPUTS);
    const ac_case sample = ac_sample_case(c);
    return ac_truth_bytes(&sample) + ac_tensors_bytes(&sample, AC_CASE_TENSORS);
}

static void put_golden(ac_h5_writer *w, const ac_golden *golden, const ac_inputs *inputs) {
    const ac_case *c = &golden->c;
    const ac_truth *truth = &golden->truth;
    ac_layout_put_case(w, c);
    ac_h5_set_text(w, "/", "reference", ac_maker_names[golden->maker]);
    ac_h5_set_text(w, "/", "source_digest", AC_SOURCE_DIGEST);
    ac_h5_set_text(w, "/", "input_digest", golden->input_digest.hex);
    if (inputs)
        ac_layout_put_tensors(w, "/inputs", c, &inputs->tensors);
    if (c->rows)
        ac_sampled_golden_put_index(w, golden);
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        if (!truth->value[tensor])
            continue;
        const ac_dataset_path value = ac_layout_path("/expected", tensor);
        const ac_dataset_path sigma = ac_layout_path("/budget", tensor);
        const ac_shape shape = ac_tensor_file_shape(&golden->held, tensor);
        ac_h5_put_doubles(w, value.text, shape, ac_tensor_rank(tensor), truth->value[tensor]);
        ac_h5_put_floats(w, sigma.text, shape, ac_tensor_rank(tensor), AC_FP32,
                         truth->sigma[tensor]);
        ac_h5_set_real(w, sigma.text, "gain_slack", truth->slack[tensor]);
        ac_h5_set_real(w, sigma.text, "live_rows", truth->live_rows[tensor]);
        if (truth->gain_sigma[tensor])
            ac_h5_set_real(w, sigma.text, "gain_sigma", truth->gain_sigma[tensor]);
    }
    ac_layout_put_accuracy(w, "/budget", &golden->accuracy);
    if (golden->maker == AC_BY_FLOAT64) {
        const ac_spot_check *spot = &golden->spot;
        ac_h5_set_integers(w, "/", "spot_check_rows", spot->rows, spot->count);
        ac_h5_set_text(w, "/", "spot_check_tensors", c->grad ? "o lse dq" : "o lse");
        ac_h5_set_real(w, "/", "spot_check_difference", spot->difference);
        ac_h5_set_real(w, "/", "spot_check_sigmas", spot->sigmas);
    }
}

bool ac_golden_save(const ac_golden *golden, const ac_inputs *inputs, const char *path,
                    GError **error) {
    ac_h5_writer w;
    if (!ac_h5_begin_file(&w, path, error))
        return false;
    put_golden(&w, golden, inputs);
    return ac_h5_finish_file(&w, path, error);
}

GBytes *ac_golden_image(const ac_golden *golden, GError **error) {
    ac_h5_writer w;
    ac_h5_begin(&w);
    put_golden(&w, golden, NULL);
    return ac_h5_finish(&w, error);
}

static bool get_real(ac_h5 file, const char *path, const char *name, double *x, GError **error) {
    return ac_h5_get_numbers(file, path, name, H5T_NATIVE_DOUBLE, x, 1) == 1 ||
           ac_fail(error, AC_EXIT_USAGE, "%s has no attribute %s", path, name);
}

static bool read_output(ac_truth *truth, const ac_case *c, ac_h5 file, ac_tensor_id tensor,
                        GError **error) {
    const ac_dataset_path value = ac_layout_path("/expected", tensor);
    const ac_dataset_path sigma = ac_layout_path("/budget", tensor);
    const size_t count = ac_tensor_elements(c, tensor);
    truth->value[tensor] = ac_h5_read(file, value.text, H5T_NATIVE_DOUBLE, count, error);
    if (truth->value[tensor])
        truth->sigma[tensor] = ac_h5_read(file, sigma.text, H5T_NATIVE_FLOAT, count, error);
    if (truth->sigma[tensor])
        ac_h5_get_numbers(file, sigma.text, "gain_sigma", H5T_NATIVE_DOUBLE,
                          &truth->gain_sigma[tensor], 1);
    return truth->sigma[tensor] &&
           get_real(file, sigma.text, "gain_slack", &truth->slack[tensor], error) &&
           get_real(file, sigma.text, "live_rows", &truth->live_rows[tensor], error);
}

static bool read_origin(ac_golden *golden, ac_h5 file, GError **error) {
    g_autofree char *maker = ac_h5_get_text(file, "/", "reference");
    g_autofree char *digest = ac_h5_get_text(file, "/", "input_digest");
    int index = 0;
    if (!maker || !digest)
        return ac_fail(error, AC_EXIT_USAGE, "it is not a golden");
    if (!ac_parse_choice(maker, ac_maker_names, &index, error))
        return false;
    golden->maker = (ac_maker)index;
    g_strlcpy(golden->input_digest.hex, digest, sizeof golden->input_digest.hex);
    if (golden->maker == AC_BY_MPFR)
        return true;
    ac_spot_check *spot = &golden->spot;
    spot->count =
        ac_h5_get_numbers(file, "/", "spot_check_rows", H5T_NATIVE_INT64, spot->rows, AC_SPOT_ROWS);
    spot->count = MAX(spot->count, 0);
    return get_real(file, "/", "spot_check_difference", &spot->difference, error) &&
           get_real(file, "/", "spot_check_sigmas", &spot->sigmas, error);
}

bool ac_golden_read(ac_golden *golden, ac_h5 file, GError **error) {
    *golden = (ac_golden){.accuracy = AC_DEFAULT_ACCURACY};
    const ac_source source = {.file = file};
    ac_keys keys;
    if (!ac_layout_get_keys(&source, &keys, error) ||
        !ac_case_from_keys(&golden->c, &keys, error) || !read_origin(golden, file, error) ||
        !ac_layout_get_accuracy(&source, "/budget", &golden->accuracy, error))
        return false;
    golden->held = golden->c;
    golden->truth.precision = ac_precision_of(&golden->c, &golden->accuracy);
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (ac_tensor_present(&golden->c, tensor) &&
            !read_output(&golden->truth, &golden->c, file, tensor, error))
            return false;
    return true;
}

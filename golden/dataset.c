#include "golden/dataset.h"

#include "base/vector.h"
#include "cases/nan.h"

#include <inttypes.h>

char *ac_shape_text(ac_shape shape, int rank) {
    GString *text = g_string_new("[");
    for (int axis = 0; axis < rank; axis++)
        g_string_append_printf(text, "%s%" PRId64, axis ? ", " : "", shape.n[axis]);
    return g_string_free(g_string_append_c(text, ']'), FALSE);
}

/* NULL if the value is fine. */
static const char *complaint(ac_tensor_id tensor, ac_dtype dtype, double x, double rounded) {
    if (dtype == AC_BOOL && x != 0 && x != 1)
        return "it must be true or false, or 1 or 0. Give an additive mask as bias";
    if (!isfinite(x))
        return ac_tensor_is(tensor, AC_OUTPUTS) || (tensor == AC_BIAS && x == -INFINITY)
                   ? NULL
                   : "inputs must be finite, except for -inf in bias and anything in padding";
    /* These are often worked out in float64. */
    const bool loose =
        dtype == AC_FP32 && (tensor == AC_LSE || tensor == AC_DLSE || tensor == AC_SLOPES ||
                             tensor == AC_DSINK || ac_tensor_info_of(tensor)->scaling);
    if (tensor == AC_O_DESCALE && !(rounded > 0))
        return "it must be positive";
    if (rounded == x || (isfinite(rounded) && loose))
        return NULL;
    if (ac_dtype_format(dtype)->kind == AC_CODE)
        return "give each element its own value, unpacked and before any scale, or correct the "
               "case's kvdtype";
    if (tensor == AC_Q_SEGMENTS || tensor == AC_KV_SEGMENTS)
        return "number the segments with integers of up to 2^24";
    if (dtype == AC_INT32)
        return "it must be a whole number of up to 2^24";
    return tensor == AC_O ? "save it as the kernel rounded it, or check the case's dtype and odtype"
                          : "save it as the kernel had it, or correct the case's dtype";
}

/* Whether all are finite values of the format. As rounding does, it turns -0 into 0. */
AC_VECTORISED static bool holds_all(ac_format format, float *x, int64_t count) {
    double wrong = 0;
#pragma omp simd reduction(+ : wrong)
    for (int64_t at = 0; at < count; at++) {
        const double value = x[at], rounded = ac_format_quantise(&format, value);
        const double bounded = value >= format.min && value <= format.max ? rounded : NAN;
        wrong += bounded == value ? 0.0 : 1.0;
        x[at] += 0.0F;
    }
    return !wrong;
}

/* A tensor as the source has it: in `wide` if that is set, and otherwise in `values` already. */
typedef struct {
    double *wide;
    float *values;
} elements;

static bool check_elements(const ac_dataset *d, const ac_case *c, ac_tensor_id tensor, elements x,
                           int64_t first, int64_t end, GError **error) {
    const ac_dtype dtype = ac_tensor_dtype(c, tensor);
    const ac_format *format = ac_dtype_format(dtype);
    if (!x.wide && format->exponent_bits && tensor != AC_O_DESCALE &&
        holds_all(*format, x.values + first, end - first))
        return true;
    for (int64_t at = first; at < end; at++) {
        const double given = x.wide ? x.wide[at] : x.values[at];
        const double rounded = ac_dtype_round(dtype, given);
        x.values[at] = (float)rounded;
        const char *advice = complaint(tensor, dtype, given, rounded);
        if (!advice)
            continue;
        g_autofree char *where = ac_shape_text(
            ac_shape_index(ac_tensor_file_shape(c, tensor), (size_t)at), ac_tensor_rank(tensor));
        return ac_fail(error, AC_EXIT_USAGE, "%s%s is %.17g, which %s cannot hold here: %s",
                       d->title.text, where, given, format->name, advice);
    }
    return true;
}

/* The element that the case's key `nan` names must be NaN, and is held as zero. */
static bool take_nan(const ac_dataset *d, const ac_case *c, ac_tensor_id tensor, elements x,
                     GError **error) {
    const int64_t at = ac_nan_element(c, tensor);
    if (at < 0)
        return true;
    const double given = x.wide ? x.wide[at] : x.values[at];
    x.values[at] = 0;
    if (x.wide)
        x.wide[at] = 0;
    g_autofree char *where =
        ac_shape_text(ac_shape_index(ac_tensor_shape(c, tensor), (size_t)at), 4);
    return isnan(given) ||
           ac_fail(error, AC_EXIT_USAGE, "%s%s is %.17g, but the case key nan says that it is NaN",
                   d->title.text, where, given);
}

float *ac_dataset_read(const ac_dataset *d, const ac_case *c, ac_tensor_id tensor, GError **error) {
    const ac_shape shape = ac_tensor_shape(c, tensor);
    const ac_h5_info *info = &d->info;
    const size_t count = ac_shape_count(shape);
    const bool narrow =
        info->exponent_bits && info->exponent_bits <= 8 && info->fraction_bits <= 23;
    g_autofree double *wide = narrow ? NULL : ac_source_read(d->source, d->path.text, count, error);
    g_autofree float *values = narrow ? ac_source_read_floats(d->source, d->path.text, count, error)
                               : wide ? ac_floats(count)
                                      : NULL;
    const elements x = {wide, values};
    if (!values || !take_nan(d, c, tensor, x, error))
        return NULL;
    for (int64_t head = 0; head < shape.n[0] * shape.n[1]; head++) {
        const int64_t first = head * shape.n[2] * shape.n[3];
        const int64_t end = first + ac_tensor_length(c, tensor, head / shape.n[1]) * shape.n[3];
        if (!check_elements(d, c, tensor, x, first, end, error))
            return NULL;
    }
    ac_tensor_fill_padding(c, tensor, values, 0);
    return g_steal_pointer(&values);
}

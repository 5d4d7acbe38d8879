#include "reference/spot_check.h"

#include "reference/exact/multiprecision.h"

/* In multiply-adds. Rows are added while the total is within the first; a single row may take up to
 * the second, which is 128k keys at d = 128. */
enum { USUAL_WORK = 1 << 18, MOST_WORK = 1 << 26, CANDIDATES = 16 };

/* The last row, then others spread evenly by the golden ratio. */
static void choose_rows(ac_spot_check *check, const ac_inputs *inputs) {
    const int64_t rows = ac_shape_rows(ac_tensor_shape(&inputs->c, AC_Q));
    int64_t work = 0;
    for (int n = 0; n < CANDIDATES && check->count < AC_SPOT_ROWS; n++) {
        const int64_t row = rows - 1 - (int64_t)(fmod(n * 0.6180339887498949, 1) * (double)rows);
        const int64_t cost = ac_mpfr_row_cost(inputs, row);
        bool wanted = work + cost <= (check->count ? USUAL_WORK : MOST_WORK);
        wanted &= cost > 0 || (n == CANDIDATES - 1 && !check->count);
        for (int64_t i = 0; i < check->count; i++)
            wanted &= check->rows[i] != row;
        if (wanted) {
            check->rows[check->count++] = row;
            work += cost;
        }
    }
}

static void check_row(ac_spot_check *check, const ac_inputs *inputs, const ac_truth *truth,
                      int64_t row) {
    const ac_case *c = &inputs->c;
    g_autofree double *o = g_new(double, (size_t)c->dv);
    g_autofree double *dq = g_new(double, (size_t)c->d);
    double lse = 0;
    ac_mpfr_attend_row(inputs, row, o, &lse, dq);
    const double *precise[AC_TENSOR_COUNT] = {[AC_O] = o, [AC_LSE] = &lse, [AC_DQ] = dq};
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        if (!precise[tensor] || !truth->value[tensor])
            continue;
        const int64_t width = ac_tensor_shape(c, tensor).n[3];
        for (int64_t e = 0, at = row * width; e < width; e++, at++) {
            const double fast = truth->value[tensor][at], slow = precise[tensor][e];
            const double difference = fast == slow         ? 0
                                      : isnan(fast - slow) ? INFINITY
                                                           : fabs(fast - slow);
            check->difference = MAX(check->difference, difference);
            check->sigmas = MAX(check->sigmas, difference / truth->sigma[tensor][at]);
        }
    }
}

bool ac_spot_check_run(ac_spot_check *check, const ac_inputs *inputs, const ac_truth *truth,
                       GError **error) {
    *check = (ac_spot_check){0};
    choose_rows(check, inputs);
    for (int64_t n = 0; n < check->count; n++)
        check_row(check, inputs, truth, check->rows[n]);
    return check->sigmas <= AC_SPOT_LIMIT ||
           ac_fail(
               error, AC_EXIT_INTERNAL,
               "the float64 reference differs from MPFR by %.3g, or %.3g sigma. OpenBLAS may be "
               "wrong on this processor: try OPENBLAS_CORETYPE=Haswell, or ARMV8",
               check->difference, check->sigmas);
}

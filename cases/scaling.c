#include "cases/scaling.h"

#include "base/vector.h"
#include "cases/random.h"

/* A scale for a whole head is calibrated on this many of its first keys. Later ones may saturate.
 */
enum { CALIBRATION_KEYS = 64 };

/* Under a descale, a block's scale times its elements stays within this, and so within any fp8. */
#define SCALED_RANGE 224.0

ac_scaling_ids ac_scaling_ids_of(ac_tensor_id operand) {
    if (operand == AC_K)
        return (ac_scaling_ids){AC_K_DESCALE, AC_K_SCALE, AC_K_ZERO, AC_K_HEAD_ZERO};
    if (operand == AC_V)
        return (ac_scaling_ids){AC_V_DESCALE, AC_V_SCALE, AC_V_ZERO, AC_V_HEAD_ZERO};
    return (ac_scaling_ids){operand == AC_Q ? AC_Q_DESCALE : AC_NO_TENSOR, AC_NO_TENSOR,
                            AC_NO_TENSOR, AC_NO_TENSOR};
}

static const float *held(const ac_tensors *tensors, ac_tensor_id tensor) {
    return tensor == AC_NO_TENSOR ? NULL : tensors->at[tensor];
}

static double of_head(const ac_case *c, const ac_tensors *tensors, ac_tensor_id tensor,
                      int64_t head, double otherwise) {
    const float *x = held(tensors, tensor);
    return x ? x[ac_shape_broadcast_row(ac_tensor_shape(c, tensor), head / c->hkv, head % c->hkv,
                                        0)]
             : otherwise;
}

ac_row_scaling ac_scaling_of_row(const ac_case *c, const ac_tensors *tensors, ac_tensor_id operand,
                                 int64_t row) {
    const ac_scaling_ids ids = ac_scaling_ids_of(operand);
    const ac_shape shape = ac_tensor_shape(c, operand);
    const int64_t head = row / shape.n[2] / (shape.n[1] / c->hkv);
    const float *scale = held(tensors, ids.scale), *zero = held(tensors, ids.zero);
    const int64_t blocks = scale ? ac_tensor_shape(c, ids.scale).n[3] : 1;
    return (ac_row_scaling){of_head(c, tensors, ids.descale, head, 1),
                            of_head(c, tensors, ids.head_zero, head, 0),
                            scale ? scale + row * blocks : NULL, zero ? zero + row * blocks : NULL,
                            shape.n[3] / blocks};
}

bool ac_scaling_is_fine(const ac_tensors *tensors, ac_tensor_id operand) {
    const ac_scaling_ids ids = ac_scaling_ids_of(operand);
    return held(tensors, ids.scale) || held(tensors, ids.head_zero);
}

double ac_scaling_gain(const ac_case *c, ac_tensor_id operand) {
    const int64_t exponents[AC_TENSOR_COUNT] = {
        [AC_Q] = c->qexp, [AC_K] = c->kexp, [AC_V] = c->vexp, [AC_DO] = c->doexp};
    return ldexp(1, (int)exponents[operand]);
}

static double uniform(const ac_fill_point *at) {
    const uint32_t stream = ac_tensor_info_of((ac_tensor_id)at->tensor)->random_stream;
    return ac_random_uniform((ac_random){at->seed, stream << 8}, at->b, at->h, at->s, 0);
}

/* The real values that key s of K or V is to have, in the point's head, in a new array. */
static double *filled(const ac_case *c, ac_tensor_id operand, const ac_fill_point *at, int64_t s) {
    const int64_t width = ac_tensor_shape(c, operand).n[3];
    double *x = ac_doubles(2 * width);
    ac_fill_row(
        &(ac_fill_point){at->fill, at->seed, (int)operand, at->b, at->h, s, 0, width, c->skv}, x);
    for (int64_t e = 0; e < width; e++)
        x[e] *= ac_scaling_gain(c, operand);
    return x;
}

/* The largest magnitude among the first keys, with room to spare. */
static double calibrated(const ac_case *c, ac_tensor_id operand, const ac_fill_point *at) {
    double largest = 0;
    for (int64_t s = 0; s < MIN(c->skv, CALIBRATION_KEYS); s++) {
        g_autofree double *x = filled(c, operand, at, s);
        for (int64_t e = 0, width = ac_tensor_shape(c, operand).n[3]; e < width; e++)
            largest = fmax(largest, fabs(x[e]));
    }
    return (largest > 0 ? largest : 1) * (1 + uniform(at));
}

static double descale(const ac_case *c, ac_tensor_id operand, const ac_fill_point *at) {
    if (operand == AC_Q || !ac_case_has_coded_cache(c))
        return 0.2 + 0.5 * uniform(at);
    const ac_format *format = ac_dtype_format(ac_tensor_dtype(c, operand));
    return calibrated(c, operand, at) /
           (c->kvscale ? SCALED_RANGE : (format->max - format->min) / 2);
}

/* Near the middle of the range, and never there. */
static double head_zero(const ac_format *format, const ac_fill_point *at) {
    const double reach = (format->max - format->min + 1) / 8, place = 2 * uniform(at) - 1;
    return ceil((format->min + format->max) / 2) + copysign(1 + floor(fabs(place) * reach), place);
}

/* The least value of the dtype that is not under x, so that no element saturates. */
static double round_up(ac_dtype dtype, double x) {
    const ac_format *format = ac_dtype_format(dtype);
    const double within = CLAMP(x, ac_dtype_min_normal(dtype), format->max);
    const double step = ldexp(ac_format_binade(format, within), -format->fraction_bits);
    return ceil(within / step) * step;
}

/* Sets a token's scales or its zero points, whichever the point is in. */
static void fit_blocks(const ac_case *c, const ac_tensors *tensors, ac_tensor_id operand,
                       const ac_fill_point *at, float *out) {
    const ac_scaling_ids ids = ac_scaling_ids_of(operand);
    const ac_format *format = ac_dtype_format(ac_tensor_dtype(c, operand));
    const double outer = of_head(c, tensors, ids.descale, at->b * c->hkv + at->h, 1);
    const int64_t block = ac_tensor_shape(c, operand).n[3] / at->width;
    g_autofree double *x = filled(c, operand, at, at->s);
    for (int64_t n = 0; n < at->width; n++) {
        double low = 0, high = 0;
        for (int64_t e = n * block; e < (n + 1) * block; e++) {
            low = fmin(low, x[e] / outer);
            high = fmax(high, x[e] / outer);
        }
        const double least = ac_tensor_present(c, ids.zero)
                                 ? (high - low) / (format->max - format->min)
                                 : fmax(high / format->max, low / format->min);
        const double scale = round_up((ac_dtype)c->scaledtype, least > 0 ? least : 1);
        out[n] = (float)(at->tensor == (int)ids.scale
                             ? scale
                             : ac_format_saturate(format, format->min - low / scale));
    }
}

void ac_scaling_generate_row(const ac_case *c, const ac_tensors *tensors, const ac_fill_point *at,
                             float *out) {
    const ac_tensor_id tensor = (ac_tensor_id)at->tensor;
    /* O is a mean of rows of V, so it has room for a head whose V is larger than the first's. */
    if (tensor == AC_O_DESCALE)
        *out = (float)(2 * calibrated(c, c->vfromk ? AC_K : AC_V, at) /
                       ac_dtype_format((ac_dtype)c->odtype)->max);
    AC_FOR_LISTED (operand, AC_Q, AC_K, AC_V) {
        const ac_scaling_ids ids = ac_scaling_ids_of(operand);
        if (tensor == ids.descale)
            *out = (float)descale(c, operand, at);
        else if (tensor == ids.head_zero)
            *out = (float)head_zero(ac_dtype_format(ac_tensor_dtype(c, operand)), at);
        else if (tensor == ids.scale || tensor == ids.zero)
            fit_blocks(c, tensors, operand, at, out);
    }
}

#include "base/dtype.h"

#include "base/vector.h"

#include <float.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are copied as low bytes first");

static const ac_format formats[AC_DTYPE_COUNT] = {
#define DTYPE(id, ...) [id] = {__VA_ARGS__},
#include "base/dtypes.def"
};

const ac_format *ac_dtype_format(ac_dtype dtype) {
    return &formats[dtype];
}

double ac_dtype_unit(ac_dtype dtype) {
    return ldexp(1, -formats[dtype].fraction_bits - 1);
}

double ac_dtype_min_normal(ac_dtype dtype) {
    return ldexp(1, 1 - formats[dtype].bias);
}

double ac_dtype_round(ac_dtype dtype, double x) {
    const double rounded = dtype == AC_BOOL    ? x != 0
                           : dtype == AC_INT32 ? rint(x)
                                               : ac_format_quantise(&formats[dtype], x);
    return rounded > formats[dtype].max || rounded < formats[dtype].min ? copysign(INFINITY, x)
                                                                        : rounded;
}

bool ac_dtype_holds(ac_dtype wide, ac_dtype narrow) {
    const ac_format *f = &formats[narrow];
    /* The largest value, the one that has the most digits, and the smallest. */
    const double step = ldexp(1, 1 - f->bias - f->fraction_bits);
    const double full = f->exponent_bits ? 2 - ldexp(1, -f->fraction_bits) : f->max;
    return ac_dtype_round(wide, f->max) == f->max && ac_dtype_round(wide, full) == full &&
           ac_dtype_round(wide, step) == step;
}

/* Times 2^(bias - 1023), a value of any format is a double with that format's own exponent and
 * fraction fields, subnormals included. Both directions rest on this. */

static inline uint64_t code_of(const ac_format *f, double rebias, float value) {
    const int width = f->exponent_bits + f->fraction_bits;
    /* In the fnuz forms of fp8, -0 is NaN. */
    const uint64_t wide = ac_bits_of(value * rebias + (f->kind == AC_WIDE ? -0.0 : 0.0));
    return wide >> 63 << width | (wide >> (52 - f->fraction_bits) & ((UINT64_C(1) << width) - 1));
}

static inline float value_of(const ac_format *f, double rebias, uint64_t code) {
    const int width = f->exponent_bits + f->fraction_bits;
    const double x =
        ac_double_of((code & ((UINT64_C(1) << width) - 1)) << (52 - f->fraction_bits)) * rebias;
    const double beyond = code & ((UINT64_C(1) << f->fraction_bits) - 1) ? NAN : INFINITY;
    const double size = x > f->max ? beyond : x;
    return (float)(code >> width ? -size : size);
}

AC_VECTORISED void ac_dtype_encode(ac_dtype dtype, const float *values, size_t count, void *bits) {
    const ac_format f = formats[dtype];
    const double rebias = ac_double_of((uint64_t)f.bias << 52);
    if (f.bytes == 2)
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)bits)[i] = (uint16_t)code_of(&f, rebias, values[i]);
    for (size_t i = 0; f.bytes != 2 && i < count; i++) {
        const uint64_t code =
            f.exponent_bits ? code_of(&f, rebias, values[i]) : (uint64_t)(int64_t)values[i];
        /* Most fp8 forms have numbers where a wider one has its NaNs. */
        if (f.bytes == 1)
            ((uint8_t *)bits)[i] = (uint8_t)(isnan(values[i]) ? f.poison : code);
        else
            ((uint32_t *)bits)[i] = (uint32_t)code;
    }
    for (size_t i = 0; f.kind == AC_WIDE && i < count; i++)
        if (ac_is_unwritten(values[i]))
            memcpy((char *)bits + i * (size_t)f.bytes, &f.poison, (size_t)f.bytes);
}

AC_VECTORISED void ac_dtype_decode(ac_dtype dtype, const void *bits, size_t count, float *values) {
    const ac_format f = formats[dtype];
    const double rebias = ac_double_of((uint64_t)(2046 - f.bias) << 52);
    if (f.bytes == 2)
        for (size_t i = 0; i < count; i++)
            values[i] = value_of(&f, rebias, ((const uint16_t *)bits)[i]);
    for (size_t i = 0; f.bytes != 2 && i < count; i++) {
        const uint32_t code =
            f.bytes == 1 ? ((const uint8_t *)bits)[i] : ((const uint32_t *)bits)[i];
        const int32_t whole = f.bytes == 1 && f.min < 0 ? (int8_t)code : (int32_t)code;
        /* The fnuz forms of fp8 have their one NaN in the place of -0. */
        values[i] = !f.exponent_bits   ? (float)whole
                    : code == f.poison ? NAN
                                       : value_of(&f, rebias, code);
    }
    for (size_t i = 0; f.kind == AC_WIDE && i < count; i++)
        if ((f.bytes == 2 ? ((const uint16_t *)bits)[i] : ((const uint32_t *)bits)[i]) == f.poison)
            memcpy(values + i, &formats[AC_FP32].poison, sizeof *values);
}

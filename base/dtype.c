#include "base/dtype.h"

#include "base/vector.h"

#include <float.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are copied as low bytes first");

static const ac_format formats[AC_DTYPE_COUNT] = {
    [AC_FP32] = {"fp32", 4, 8, 23, 127, FLT_MAX, 0x7FA5A5A5},
    [AC_FP16] = {"fp16", 2, 5, 10, 15, 65504, 0x7DA5},
    [AC_BF16] = {"bf16", 2, 8, 7, 127, 0x1.FEp127, 0x7FA5},
    [AC_E4M3] = {"e4m3", 1, 4, 3, 7, 448, 0x7F},
    [AC_E5M2] = {"e5m2", 1, 5, 2, 15, 57344, 0x7D},
    [AC_E4M3FNUZ] = {"e4m3fnuz", 1, 4, 3, 8, 240, 0x80},
    [AC_E5M2FNUZ] = {"e5m2fnuz", 1, 5, 2, 16, 57344, 0x80},
    [AC_BOOL] = {"bool", 1, 0, 0, 0, 1, 0xA5},
    [AC_INT32] = {"int32", 4, 0, 0, 0, 0x1p24, 0x7FA5A5A5},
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
    return fabs(rounded) > formats[dtype].max ? copysign(INFINITY, x) : rounded;
}

/* Times 2^(bias - 1023), a value of any format is a double with that format's own exponent and
 * fraction fields, subnormals included. Both directions rest on this. */

static inline uint64_t code_of(const ac_format *f, double rebias, float value) {
    const int width = f->exponent_bits + f->fraction_bits;
    const uint64_t wide = ac_bits_of(value * rebias + 0.0); /* in the fnuz forms, -0 is NaN */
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
        if (f.bytes == 1)
            ((uint8_t *)bits)[i] = (uint8_t)code;
        else
            ((uint32_t *)bits)[i] = (uint32_t)code;
    }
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
        values[i] = f.exponent_bits ? value_of(&f, rebias, code) : (float)(int32_t)code;
    }
}

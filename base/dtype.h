/* Number formats, from dtypes.def. Values travel as floats, which hold them all (integers to 2^24).
 * These conversions are written apart from those in kernel.h, which are under test. */
#pragma once

#include "attncheck/kernel.h"

#include <stdbool.h>

enum {
#define DTYPE(id, ...) id##_ROW,
#include "base/dtypes.def"
    AC_DTYPE_COUNT
};

/* A wide dtype is a float of 16 bits or more. Only those are gradients and biases. A code is an
 * element of a cache that means nothing without a scale, and a power of two is only a scale. */
typedef enum { AC_WIDE, AC_FP8, AC_INTEGER, AC_CODE, AC_POWER } ac_dtype_kind;

typedef struct {
    const char *name, *framework_name;
    ac_dtype_kind kind;
    int bytes, exponent_bits, fraction_bits, bias; /* an integer has no exponent bits */
    /* A NaN, signalling if it can be. Arithmetic makes it quiet, so even a stray `+=` changes its
     * bits. */
    uint32_t poison;
    double max, min;
} ac_format;

const ac_format *ac_dtype_format(ac_dtype dtype);

static inline bool ac_dtype_is_fp8(ac_dtype dtype) {
    return ac_dtype_format(dtype)->kind == AC_FP8;
}

/* Whether it has 8 bits or fewer, and so may have scales. */
static inline bool ac_dtype_is_narrow(ac_dtype dtype) {
    return ac_dtype_format(dtype)->kind != AC_WIDE;
}

static inline bool ac_dtype_is_integer(ac_dtype dtype) {
    return !ac_dtype_format(dtype)->exponent_bits;
}

/* Whether `wide` has each value of `narrow`. */
bool ac_dtype_holds(ac_dtype wide, ac_dtype narrow);

/* The unit roundoff: the largest relative error of one rounding. */
double ac_dtype_unit(ac_dtype dtype);

/* The smallest normal number, below which the spacing stops shrinking. */
double ac_dtype_min_normal(ac_dtype dtype);

static inline uint64_t ac_bits_of(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline double ac_double_of(uint64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* The power of two that the format's exponent field stands for at x. */
static inline double ac_format_binade(const ac_format *format, double x) {
    const uint64_t exponent_field = UINT64_C(0x7FF) << 52;
    const double lowest = ac_double_of((uint64_t)(1024 - format->bias) << 52);
    const double own = ac_double_of(ac_bits_of(x) & exponent_field);
    return own < lowest ? lowest : own > 0x1p877 ? 0x1p877 : own;
}

/* Rounds toward zero. */
static inline double ac_format_truncate(const ac_format *format, double x) {
    const double step = ac_format_binade(format, x) / (double)(1 << format->fraction_bits);
    return trunc(x / step) * step;
}

/* Rounds to nearest, ties to even, with subnormals, and with no largest value. */
static inline double ac_format_quantise(const ac_format *format, double x) {
    const double binade = ac_format_binade(format, x);
    /* Doubles near `magic` are spaced as the format is near x. */
    const double magic = binade * (double)(INT64_C(3) << (51 - format->fraction_bits));
    return x + magic - magic;
}

/* As above, but within the format's range. */
static inline double ac_format_saturate(const ac_format *format, double x) {
    return ac_format_quantise(format, x < format->min   ? format->min
                                      : x > format->max ? format->max
                                                        : x);
}

/* As ac_format_quantise, but what overflows becomes infinite. An integer dtype rounds to a whole
 * number. */
double ac_dtype_round(ac_dtype dtype, double x);

/* An output of a wide dtype holds its poison until it is written. That is decoded as fp32's poison,
 * and encoded back. */
static inline bool ac_is_unwritten(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits == ac_dtype_format(AC_FP32)->poison;
}

/* To and from the dtype's own bits. `values` must be ones that the dtype holds. Decoding is for
 * the dtypes of outputs. */
void ac_dtype_encode(ac_dtype dtype, const float *values, size_t count, void *bits);
void ac_dtype_decode(ac_dtype dtype, const void *bits, size_t count, float *values);

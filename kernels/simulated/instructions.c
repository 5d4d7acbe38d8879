/* A GPU's scalar instructions, and the ways in which its threads add up a row. */
#include "sim.h"

/* From 0 to 1, as a fixed function of the bits. */
static double scatter(uint32_t bits) {
    bits = (bits ^ bits >> 16) * 0x9E3779B1U;
    bits = (bits ^ bits >> 15) * 0x9E3779B1U;
    return (bits >> 8) * 0x1p-24;
}

/* ex2.approx.ftz is within 2.06 ulp, of which the last rounding takes a half. */
float sim_ex2_approx(float x) {
    if (x < -126)
        return 0;
    const double exact = exp2((double)x);
    if (!(x < 128) || x == (float)(int)x)
        return (float)exact;
    const double ulp = ac_from_bits(ac_to_bits((float)exact) & 0x7F800000U) * 0x1p-23;
    return (float)(exact + 1.56 * ulp * (2 * scatter(ac_to_bits(x)) - 1));
}

/* tanh.approx has a relative error of at most 2^-16.5, and 2^-18.2 rms. It interpolates in a table,
 * so the error here is smooth within each 64th of a binade, and near inputs share it. */
float sim_tanh_approx(float x) {
    const uint32_t magnitude = ac_to_bits(fabsf(x)), piece = magnitude >> 17;
    const double peak = M_SQRT2 * 0x1p-17 * pow(scatter(piece), 2.15);
    const double along = (magnitude & 0x1FFFFU) * 0x1p-17 + scatter(~piece);
    const double t = tanh((double)x) * (1 + peak * sin(2 * M_PI * along));
    return fabs(t) > 1 ? copysignf(1, x) : (float)t;
}

float sim_convert(ac_dtype dtype, float x, bool toward_zero) {
    const float nearest = ac_round(dtype, x);
    if (!toward_zero || !(fabsf(nearest) > fabsf(x)))
        return nearest;
    return dtype == AC_FP16 ? ac_from_fp16((uint16_t)(ac_to_fp16(x) - 1))
                            : ac_from_bits(ac_to_bits(x) & 0xFFFF0000U);
}

void sim_add_to_lanes(const float *x, int64_t count, int run, int lanes, float *sums) {
    for (int n = 0; n < count; n++)
        sums[n / run % lanes] += x[n];
}

float sim_butterfly(const float *sums, int lanes) {
    float x[SIM_MOST_LANES] = {0};
    memcpy(x, sums, (size_t)lanes * sizeof *x);
    for (int half = lanes / 2; half; half /= 2)
        for (int n = 0; n < half; n++)
            x[n] += x[n + half];
    return *x;
}

float sim_max(float top, const float *s, int64_t count) {
    for (int64_t n = 0; n < count; n++)
        top = s[n] > top ? s[n] : top;
    return top;
}

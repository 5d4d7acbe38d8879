#include "cases/random.h"

#include "base/vector.h"

#include <Random123/philox.h>

static inline philox4x32_ctr_t draw(ac_random key, int64_t b, int64_t h, int64_t s, int64_t e) {
    const philox4x32_ctr_t counter = {{(uint32_t)e, (uint32_t)s, (uint32_t)h, (uint32_t)b}};
    return philox4x32(counter, ((philox4x32_key_t){{key.seed, key.stream}}));
}

static inline double uniform_of(philox4x32_ctr_t bits) {
    return bits.v[0] * 0x1p-32;
}

static inline double normal_of(philox4x32_ctr_t bits) {
    int32_t sum = 0;
    for (int i = 0; i < 4; i++)
        sum += (int32_t)((bits.v[i] & 0xFFFF) + (bits.v[i] >> 16));
    const double sqrt_12_over_8 = 1.224744871391589;
    return (sum - 4 * 65535.0) * 0x1p-16 * sqrt_12_over_8;
}

double ac_random_uniform(ac_random key, int64_t b, int64_t h, int64_t s, int64_t e) {
    return uniform_of(draw(key, b, h, s, e));
}

double ac_random_normal(ac_random key, int64_t b, int64_t h, int64_t s, int64_t e) {
    return normal_of(draw(key, b, h, s, e));
}

AC_VECTORISED void ac_random_uniforms(ac_random key, int64_t b, int64_t h, int64_t s, int count,
                                      double *x) {
    for (int e = 0; e < count; e++)
        x[e] = uniform_of(draw(key, b, h, s, e));
}

AC_VECTORISED void ac_random_normals(ac_random key, int64_t b, int64_t h, int64_t s, int count,
                                     double *x) {
    for (int e = 0; e < count; e++)
        x[e] = normal_of(draw(key, b, h, s, e));
}

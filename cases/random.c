#include "cases/random.h"

#include <Random123/philox.h>

static philox4x32_ctr_t draw(ac_random key, int64_t b, int64_t h, int64_t s, int64_t e) {
    const philox4x32_ctr_t counter = {{(uint32_t)e, (uint32_t)s, (uint32_t)h, (uint32_t)b}};
    return philox4x32(counter, ((philox4x32_key_t){{key.seed, key.stream}}));
}

double ac_random_uniform(ac_random key, int64_t b, int64_t h, int64_t s, int64_t e) {
    return draw(key, b, h, s, e).v[0] * 0x1p-32;
}

double ac_random_normal(ac_random key, int64_t b, int64_t h, int64_t s, int64_t e) {
    const philox4x32_ctr_t bits = draw(key, b, h, s, e);
    uint32_t sum = 0;
    for (int i = 0; i < 4; i++)
        sum += (bits.v[i] & 0xFFFF) + (bits.v[i] >> 16);
    const double sqrt_12_over_8 = 1.224744871391589;
    return (sum - 4 * 65535.0) * 0x1p-16 * sqrt_12_over_8;
}

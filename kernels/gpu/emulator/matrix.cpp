/* The matrix instruction. Its fragments are laid out as the PTX manual has them, in "Matrix
 * Fragments for mma.m16n8k16 with floating point type". With group = lane / 4 and member = lane %
 * 4:
 *
 *   a[i], i < 8:  row group + 8 * (i / 2 % 2),   column 2 * member + i % 2 + 8 * (i / 4)
 *   b[i], i < 4:  row 2 * member + i % 2 + 8 * (i / 2),   column group
 *   c[i], i < 4:  row group + 8 * (i / 2),   column 2 * member + i % 2
 */
#include "emulator.h"

namespace emulator {
namespace {

float element(ac_dtype dtype, const uint32_t *registers, int i) {
    const uint16_t bits = (uint16_t)(registers[i / 2] >> 16 * (i % 2));
    return dtype == AC_FP16 ? ac_from_fp16(bits) : ac_from_bits((uint32_t)bits << 16);
}

float towards_zero(double x) {
    const float nearest = (float)x;
    return fabs(nearest) > fabs(x) ? ac_from_bits(ac_to_bits(nearest) - 1) : nearest;
}

} // namespace

void mma(ac_dtype dtype, float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
    enum { b_first = 8 };
    lane_values own;
    for (int i = 0; i < exchange_width; i++)
        own[i] = i < b_first ? element(dtype, a, i) : element(dtype, b, i - b_first);
    const lane_values *lanes = exchange(own, exchange_width, __LINE__);
    for (unsigned i = 0; i < 4; i++) {
        const unsigned row = lane() / 4 + 8 * (i / 2), column = 2 * (lane() % 4) + i % 2;
        double sum = c[i];
        for (unsigned k = 0; k < 16; k++) {
            const unsigned member = k % 8 / 2;
            sum += (double)lanes[row % 8 * 4 + member][k / 8 * 4 + row / 8 * 2 + k % 2] *
                   lanes[column * 4 + member][b_first + k / 8 * 2 + k % 2];
        }
        c[i] = towards_zero(sum);
    }
}

} // namespace emulator

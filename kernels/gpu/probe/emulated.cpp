/* The device library on the emulator, for tests, with instructions that a chosen model computes.
 *
 * The kernels say which words a lane holds. Here each element is looked up the other way, from its
 * place in the matrix to its lane and register, so that the two can check each other. */
#include "probe.h"
#include "unit.h"

#include <attncheck/device.h>
#include <string>

namespace {

struct {
    std::string gpu = warpSize == 32 ? "a100" : "mi200";
    /* Ways to differ from every model, and from the layout that the kernels expect. */
    int more_kept_bits, halved_block, flushed_operands, swapped_lanes;
} chosen;

const char *configure(ac_kernel *self, const ac_option *option) {
    const std::string key = option->key;
    int *number = key == "more_kept_bits"     ? &chosen.more_kept_bits
                  : key == "halved_block"     ? &chosen.halved_block
                  : key == "flushed_operands" ? &chosen.flushed_operands
                  : key == "swapped_lanes"    ? &chosen.swapped_lanes
                                              : nullptr;
    if (number)
        *number = atoi(option->value);
    else if (key == "gpu")
        chosen.gpu = option->value;
    else
        return ac_device_configure(self, option);
    return nullptr;
}

/* The registers of every lane of a warp. */
struct warp_registers {
    const probe_format *format;
    const emulator::lane_values *lanes;

    warp_registers(probe_operands operands, const uint32_t *words, int count, int line)
        : format(&probe_formats[operands]) {
        emulator::lane_values own;
        memcpy(own, words, count * sizeof *words);
        lanes = emulator::exchange(own, count, line);
    }

    int per_word() const {
        return 4 / format->bytes;
    }

    float element(int lane, int word, int k) const {
        uint32_t bits;
        memcpy(&bits, &lanes[lane][word], sizeof bits);
        return probe_element(format, &bits, k % per_word());
    }
};

/* A lane's own part of C: a(i, k) and b(k, j) give the operands of its few rows and columns. */
template <int ROWS, int COLUMNS, typename A, typename B>
bool accumulate(probe_operands operands, int depth, A a, B b, float (&c)[ROWS * COLUMNS]) {
    const matrix_unit *model = unit_find(chosen.gpu.c_str(), probe_formats[operands].name);
    if (!model)
        return false;
    matrix_unit unit = *model;
    unit.kept_bits += chosen.more_kept_bits;
    unit.block = chosen.halved_block ? (unit.block + 1) / 2 : unit.block;
    const auto read = [&](float x) {
        return chosen.flushed_operands && fabs(x) < unit.least_normal ? 0 : x;
    };
    float rows[ROWS * PROBE_DEPTH], columns[COLUMNS * PROBE_DEPTH];
    for (int k = 0; k < depth; k++) {
        for (int i = 0; i < ROWS; i++)
            rows[i * depth + k] = read(a(i, k));
        for (int j = 0; j < COLUMNS; j++)
            columns[k * COLUMNS + j] = read(b(k, j));
    }
    unit_multiply(&unit, ROWS, COLUMNS, depth, {rows, depth, 1}, {columns, COLUMNS, 1}, c);
    return true;
}

int own_lane() {
    return (int)emulator::lane() ^ (chosen.swapped_lanes != 0);
}

#ifdef AC_HIP

template <probe_operands OPERANDS>
bool mfma(float (&c)[4], const uint32_t (&a)[2], const uint32_t (&b)[2]) {
    const uint32_t words[] = {a[0], a[1], b[0], b[1]};
    const warp_registers all(OPERANDS, words, 4, __LINE__);
    const int depth = OPERANDS == PROBE_FP32                                   ? 4
                      : OPERANDS == PROBE_TF32 || OPERANDS == PROBE_BF16_PAIRS ? 8
                      : OPERANDS == PROBE_FP16 || OPERANDS == PROBE_BF16       ? 16
                                                                               : 32;
    const int per_lane = depth / 4, lane = own_lane();
    const auto element = [&](int first_word, int index, int k) {
        return all.element(16 * (k / per_lane) + index, first_word + k % per_lane / all.per_word(),
                           k);
    };
    return accumulate<4, 1>(
        OPERANDS, depth, [&](int i, int k) { return element(0, lane / 16 * 4 + i, k); },
        [&](int k, int) { return element(2, lane % 16, k); }, c);
}

#else

/* b(k, column) gives B, which the two instructions take differently. */
template <typename B>
bool accumulate_fragment(probe_operands operands, const warp_registers &all, B b, float (&c)[4]) {
    const int half = 4 * all.per_word(), lane = own_lane();
    const auto a = [&](int i, int k) {
        return all.element(lane / 4 * 4 + k % half / all.per_word(), k / half * 2 + i, k);
    };
    return accumulate<2, 2>(
        operands, 2 * half, a, [&](int k, int j) { return b(k, lane % 4 * 2 + j); }, c);
}

template <probe_operands OPERANDS>
bool mma_sync(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
    const uint32_t words[] = {a[0], a[1], a[2], a[3], b[0], b[1]};
    const warp_registers all(OPERANDS, words, 6, __LINE__);
    const int half = 4 * all.per_word();
    const auto from_registers = [&](int k, int column) {
        return all.element(4 * column + k % half / all.per_word(), 4 + k / half, k);
    };
    return accumulate_fragment(OPERANDS, all, from_registers, c);
}

uint32_t *shared_words() {
    return static_cast<uint32_t *>(emulator::shared_memory());
}

/* Not 0, so that a descriptor which leaves it out is wrong. */
uint64_t shared_address() {
    return 1024;
}

void fence_async_proxy() {
}

/* A real B200 lacks it, but here it takes any model of fp8. With 8 columns, the descriptor's stride
 * is not used. */
template <probe_operands OPERANDS> bool wgmma(float (&c)[4], const uint32_t (&a)[4], uint64_t b) {
    const warp_registers all(OPERANDS, a, 4, __LINE__);
    const int start = (int)((b & 0x3FFF) * 16 - shared_address());
    const int leading = (int)(b >> 16 & 0x3FFF) * 16;
    const auto from_memory = [&](int k, int column) {
        const int byte = start + k / 16 * leading + 16 * column + k % 16;
        return probe_element(all.format, shared_words(), byte);
    };
    return accumulate_fragment(OPERANDS, all, from_memory, c);
}

#endif

} // namespace

#include "device.cu"

/* What the probe's program and its device libraries share. docs/gpu.md says what the probe is for.
 *
 * The program makes the inputs and judges the results. A library only runs instructions, so it is
 * all that needs a device's compiler. */
#pragma once

#include <attncheck/kernel.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    PROBE_FP32,
    PROBE_TF32,
    PROBE_FP16,
    PROBE_BF16,
    PROBE_BF16_PAIRS,
    PROBE_E4M3,
    PROBE_E5M2,
    PROBE_E4M3FNUZ,
    PROBE_E5M2FNUZ,
} probe_operands;

typedef struct {
    const char *name; /* as a matrix_unit's `operands` */
    ac_dtype dtype;
    int bytes, fraction_bits, bias;
    int ignored_bits; /* the last of the fraction, which the instruction does not read */
} probe_format;

/* In the order of probe_operands. */
static const probe_format probe_formats[] = {
    {"fp32", AC_FP32, 4, 23, 127, 0},       {"tf32", AC_FP32, 4, 23, 127, 13},
    {"fp16", AC_FP16, 2, 10, 15, 0},        {"bf16", AC_BF16, 2, 7, 127, 0},
    {"bf16-pairs", AC_BF16, 2, 7, 127, 0},  {"e4m3", AC_E4M3, 1, 3, 7, 0},
    {"e5m2", AC_E5M2, 1, 2, 15, 0},         {"e4m3fnuz", AC_E4M3FNUZ, 1, 3, 8, 0},
    {"e5m2fnuz", AC_E5M2FNUZ, 1, 2, 16, 0},
};

/* Element k of operands that are packed into words from the low bits up, as in a register. */
static inline float probe_element(const probe_format *format, const uint32_t *words, int k) {
    const uint32_t bits = words[k * format->bytes / 4] >> k * format->bytes % 4 * 8;
    if (format->bytes == 1)
        return ac_from_fp8(format->dtype, (uint8_t)bits);
    if (format->dtype == AC_FP16)
        return ac_from_fp16((uint16_t)bits);
    return ac_from_bits(format->dtype == AC_BF16 ? bits << 16 : bits);
}

enum { PROBE_ROWS = 64, PROBE_COLUMNS = 16, PROBE_DEPTH = 32 };

/* The work of one block of threads: c[i][j] += a[i] . b[j], over PROBE_DEPTH packed operands, with
 * as many instructions in a chain as that takes. */
typedef struct {
    uint32_t a[PROBE_ROWS][PROBE_DEPTH], b[PROBE_COLUMNS][PROBE_DEPTH];
    float c[PROBE_ROWS][PROBE_COLUMNS];
    int32_t ran; /* left 0 if the code that the device loaded lacks the instruction */
} probe_tile;

typedef struct {
    probe_operands operands;
    const char *name;
    const char *targets;                          /* the architectures that have it */
    void (*launch)(probe_tile *tiles, int count); /* on tiles in device memory */
} probe_instruction;

typedef struct {
    /* As in a kernel's table. `open` sets the runtime, and the name of the device. */
    const char *(*configure)(ac_kernel *self, const ac_option *option);
    const char *(*open)(ac_kernel *self);
    const probe_instruction *instructions;
    int count;
} probe_library;

/* A library's one exported symbol. */
__attribute__((visibility("default"))) const probe_library *attncheck_probe(void);

#ifdef __cplusplus
}
#endif

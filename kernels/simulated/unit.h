/* The matrix units of GPUs, bit for bit. docs/hardware.md says what each computes, and how that was
 * checked.
 *
 * A unit adds a block of products to an fp32 accumulator at a time. The products are exact; units
 * differ in the size of the block and in what they lose as they add it up. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    UNIT_FUSED,      /* NVIDIA: the products and the accumulator are truncated to one grid */
    UNIT_TWO_STAGE,  /* MI300: the products are, and the accumulator is added afterwards */
    UNIT_TWO_HALVES, /* MI300's fp8: so too, but the even and the odd products are summed apart */
    UNIT_PAIRWISE,   /* MI200: a tree of fp32 sums, with subnormals flushed */
    UNIT_FMA,        /* AMD's fp32: one fused multiply-add for each product */
} unit_adder;

typedef struct {
    const char *gpu;
    /* A dtype's name; or tf32, for fp32 operands that the unit cuts to 10 fraction bits; or
     * bf16-pairs, for MI200's older bf16 instructions. */
    const char *operands;
    unit_adder adder;
    int block;           /* how many products are added at a time */
    int kept_bits;       /* how far below the block's largest exponent a term is truncated */
    int result_bits;     /* the fraction bits of the accumulator */
    double least_normal; /* of the operands */
} matrix_unit;

/* It ends with a NULL gpu. */
extern const matrix_unit matrix_units[];

/* NULL if that GPU has no such instruction. */
const matrix_unit *unit_find(const char *gpu, const char *operands);

/* Element (i, j) is at[i * down + j * across]. */
typedef struct {
    const float *at;
    int64_t down, across;
} unit_matrix;

/* c += a @ b, for a of m x k, b of k x n and a dense c. The blocks start at the first product, and
 * zeros fill out the last. The operands must be values that the unit's format holds. */
void unit_multiply(const matrix_unit *unit, int64_t m, int64_t n, int64_t k, unit_matrix a,
                   unit_matrix b, float *c);

#ifdef __cplusplus
}
#endif

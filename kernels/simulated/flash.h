/* What FlashAttention 2, 3 and 4 have in common. They take the max of the unscaled scores, and
 * scale them inside exp2's argument, by one fused multiply-add. */
#pragma once

#include "sim.h"

/* fp8 P is multiplied by 2^8, which is added to exp2's argument. */
static inline float flash_offset(const sim_head *head) {
    return cpu_is_fp8(head->at.problem) ? 8 : 0;
}

/* The online softmax of versions 2 and 3, in which four threads share a row. */
float flash_fold(const sim_head *head, sim_row *row, float *s, int64_t cols);

/* dS = P (dP - delta), from the unrounded P. */
void flash_rebuild(const sim_head *head, float lse, float delta, float *s, float *dp, int64_t cols);
void flash_differentiate(const sim_head *head, int64_t i, float *s, float *dp, int64_t cols);

/* Replaces each score x by after * tanh(x * before). Its slope is taken as 1 - tanh^2. */
void flash_cap(cpu_tile *tile, float before, float after);

/* The scale comes last, on the sums. */
sim_factors flash_factors(const sim_head *head);

/* What versions 3 and 4 refuse. */
const char *flash_decline(const ac_problem *problem);

/* Mistakes in merging two states, and in the gradient through LSE that a merge in autograd needs.
 */
#include "fault.h"

#include <float.h>

static float no_max(const float lse[2], float weights[2]) {
    const float a = expf(lse[0]), b = expf(lse[1]);
    for (int n = 0; n < 2; n++)
        weights[n] = a + b ? expf(lse[n]) / (a + b) : 0;
    return logf(a + b);
}

static float in_base_2(const float lse[2], float weights[2]) {
    return cpu_weigh((float[]){lse[0] * (float)M_LN2, lse[1] * (float)M_LN2}, weights) *
           (float)M_LOG2E;
}

static float lse_is_max(const float lse[2], float weights[2]) {
    cpu_weigh(lse, weights);
    return fmaxf(lse[0], lse[1]);
}

static float both_empty(const float lse[2], float weights[2]) {
    const float merged = cpu_weigh(lse, weights);
    weights[0] = merged == -INFINITY ? NAN : weights[0];
    return merged;
}

static float reads_empty_state(const float lse[2], float weights[2]) {
    const float merged = cpu_weigh(lse, weights);
    for (int n = 0; n < 2 && merged != -INFINITY; n++)
        weights[n] = fmaxf(weights[n], FLT_TRUE_MIN);
    return merged;
}

static float lse_in_16_bits(const float lse[2], float weights[2]) {
    cpu_weigh((float[]){ac_round(AC_FP16, lse[0]), ac_round(AC_FP16, lse[1])}, weights);
    return cpu_weigh(lse, (float[2]){0});
}

static void scale_dlse(const cpu_head *head, float factor) {
    for (int64_t i = 0; head->problem->dlse && i < head->sq; i++)
        head->delta[i] /= factor;
    cpu_dlse(head);
    for (int64_t i = 0; head->problem->dlse && i < head->sq; i++)
        head->delta[i] *= factor;
}

static void dlse_ignored(const cpu_head *head) {
    (void)head;
}

static void dlse_added(const cpu_head *head) {
    scale_dlse(head, -1);
}

static void dlse_in_base_2(const cpu_head *head) {
    scale_dlse(head, (float)M_LOG2E);
}

static void dlse_of_first_head(const cpu_head *head) {
    cpu_head first = *head;
    first.h = 0;
    cpu_dlse(&first);
}

const fault state_faults[] = {
    {"states-no-max", "merge", "the larger LSE is not subtracted before exp",
     "merge=", .stages.weigh = no_max},
    {"states-base-2", "merge", "natural LSEs are merged as if they were in base 2",
     "merge=", .stages.weigh = in_base_2},
    {"states-lse-max", "merge", "the merged LSE is the larger of the two",
     "merge=", .stages.weigh = lse_is_max},
    {"states-lse-16-bit", "merge", "the weights come from LSEs in fp16",
     "merge=", .stages.weigh = lse_in_16_bits},
    {"states-both-empty", "merge", "two empty states give NaN",
     "merge=", .stages.weigh = both_empty},
    {"states-empty-read", "merge",
     "an empty state's O is multiplied by its weight of 0, though it may be NaN",
     "merge=", .stages.weigh = reads_empty_state},
    {"dlse-ignored", "dlse", "the backward pass leaves out dLSE", "dlse",
     .stages.dlse = dlse_ignored},
    {"dlse-sign", "dlse", "dLSE is added to delta, not subtracted", "dlse",
     .stages.dlse = dlse_added},
    {"dlse-base-2", "dlse", "dLSE is taken for the gradient of an LSE in base 2", "dlse",
     .stages.dlse = dlse_in_base_2},
    {"dlse-first-head", "dlse", "every head takes the first head's dLSE", "dlse",
     .stages.dlse = dlse_of_first_head},
    {0},
};

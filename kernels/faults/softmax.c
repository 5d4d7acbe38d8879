/* Faults in the online softmax, LSE and sinks. */
#include "fault.h"

static void fill_empty_rows(const cpu_head *head, bool with_mean) {
    cpu_sink(head);
    const int64_t dv = head->problem->dv;
    for (int64_t n = 0; n < head->sq * dv; n++) {
        if (head->lse[n / dv] != -INFINITY)
            continue;
        float sum = 0;
        for (int64_t j = 0; j < head->skv; j++)
            sum += head->v[j * dv + n % dv];
        head->o[n] = with_mean ? sum / (float)cpu_max(head->skv, 1) : NAN;
    }
}

static void empty_is_nan(const cpu_head *head) {
    fill_empty_rows(head, false);
}

static void empty_is_mean(const cpu_head *head) {
    fill_empty_rows(head, true);
}

static void empty_lse_is_zero(const cpu_head *head) {
    cpu_sink(head);
    for (int64_t i = 0; i < head->sq; i++)
        head->lse[i] = head->lse[i] == -INFINITY ? 0 : head->lse[i];
}

/* -inf - -inf is NaN, and stays in the sum. A row that is empty to its end is handled apart. */
static void masked_first_tile(const cpu_head *head, const cpu_tile *tile, cpu_running *running) {
    for (int64_t r = 0; r < tile->rows; r++) {
        const bool was_empty = running->top[r] == -INFINITY && tile->j > 0;
        fault_raise_max(head, running, r, tile->s + r * tile->cols, tile->cols);
        if (was_empty && tile->j >= 512 && running->top[r] > -INFINITY && head->problem->mask)
            running->total[r] = NAN;
    }
}

static void empty_backward_nan(const cpu_head *head, cpu_tile *tile) {
    cpu_differentiate(head, tile);
    for (int64_t n = 0; n < fault_entries(tile); n++)
        if (head->lse[tile->i + n / tile->cols] == -INFINITY)
            tile->s[n] = NAN;
}

/* An empty row is handled apart, so only scores near the stand-in show it. */
static void mask_with(const cpu_head *head, cpu_tile *tile, float stand_in) {
    cpu_mask(head, tile);
    for (int64_t n = 0; n < fault_entries(tile); n++) {
        const cpu_span keys = cpu_keys(head, tile->i + n / tile->cols);
        if (tile->s[n] == -INFINITY && keys.begin < keys.end && !head->problem->mask)
            tile->s[n] = stand_in;
    }
}

static void minus_1e4(const cpu_head *head, cpu_tile *tile) {
    mask_with(head, tile, -1e4F);
}

static void minus_5e4(const cpu_head *head, cpu_tile *tile) {
    mask_with(head, tile, -5e4F);
}

static void max_from_zero(const cpu_head *head, const cpu_tile *tile, cpu_running *running) {
    for (int64_t r = 0; r < tile->rows; r++)
        running->top[r] = fmaxf(running->top[r], 0);
    cpu_rescale(head, tile, running);
}

static void no_max(const cpu_head *head, const cpu_tile *tile, cpu_running *running) {
    (void)head;
    memset(running->top, 0, (size_t)tile->rows * sizeof(float));
}

static void max_of_first_tile(const cpu_head *head, const cpu_tile *tile, cpu_running *running) {
    for (int64_t r = 0; r < tile->rows; r++)
        if (running->top[r] == -INFINITY)
            fault_raise_max(head, running, r, tile->s + r * tile->cols, tile->cols);
}

static void sum_not_rescaled(const cpu_head *head, const cpu_tile *tile, cpu_running *running) {
    cpu_rescale(head, tile, &(cpu_running){running->top, running->total, head->spare});
}

static void epsilon_in_total(const cpu_head *head, const cpu_tile *tile, cpu_running *running) {
    for (int64_t r = 0; r < tile->rows; r++)
        running->total[r] += running->total[r] > 0 ? 1e-4F : 0;
    cpu_merge(head, tile, running);
}

static void lse_in_base_2(const cpu_head *head) {
    cpu_sink(head);
    for (int64_t i = 0; i < head->sq; i++)
        head->lse[i] *= (float)M_LOG2E;
}

static void lse_from_base_2(const cpu_head *head) {
    for (int64_t i = 0; i < head->sq; i++)
        head->lse[i] *= (float)M_LN2;
    cpu_delta(head);
}

static void lse_in_16_bits(const cpu_head *head) {
    cpu_sink(head);
    if (!cpu_is_fp8(head->problem))
        cpu_round_to_input(head, head->lse, head->sq);
}

static void merge_empty_parts(const cpu_head *head, const cpu_tile *tile, cpu_running *running) {
    for (int64_t r = 0; r < tile->rows; r++) {
        /* The marker says that an empty part has gone before. */
        float *o = head->o + (tile->i + r) * head->problem->dv;
        if (running->total[r] == 0 && head->lse[tile->i + r] == -INFINITY)
            *o = signbit(*o) || isnan(*o) ? NAN : -0.0F;
    }
    cpu_merge(head, tile, running);
}

static void merge_as_equals(const cpu_head *head, const cpu_tile *tile, cpu_running *running) {
    const int64_t dv = head->problem->dv;
    for (int64_t r = 0; r < tile->rows; r++) {
        const float before = head->lse[tile->i + r],
                    part = running->top[r] + logf(running->total[r]);
        if (!isfinite(before) || !isfinite(part))
            continue;
        const float weight = 1 / (1 + expf(before - part));
        for (int64_t e = 0; e < dv; e++) {
            head->o[(tile->i + r) * dv + e] *= 0.5F / fmaxf(1 - weight, 1e-6F);
            running->sum[r * dv + e] *= 0.5F / fmaxf(weight, 1e-6F);
        }
    }
    cpu_merge(head, tile, running);
}

static void sink_per_split(const cpu_head *head) {
    for (int64_t n = 0; n < head->cpu->options.splits; n++)
        cpu_sink(head);
}

static void sink_never(const cpu_head *head) {
    (void)head;
}

static void dsink_of_last_sequence(const cpu_head *head) {
    cpu_delta(head);
    head->dsink[head->h] = 0;
}

const fault softmax_faults[] = {
    {"empty-nan", "empty", "a row with no keys gives NaN", "causal=1,align=br",
     .stages.sink = empty_is_nan},
    {"empty-mean", "empty", "a row with no keys gives the mean of V", "causal=1,align=br",
     .stages.sink = empty_is_mean},
    {"empty-lse-zero", "empty", "a row with no keys has an LSE of 0, though -inf is declared",
     "causal=1,align=br", .stages.sink = empty_lse_is_zero},
    {"empty-first-tiles", "empty", "a row whose first 512 keys are all masked gives NaN",
     "513 mask=", .stages.rescale = masked_first_tile},
    {"empty-backward", "empty", "a row with no keys puts NaN into dV", "causal=1,align=br",
     .stages.differentiate = empty_backward_nan},
    {"sentinel-1e4", "sentinel", "-1e4 stands for -inf", "causal=1 overflow",
     .stages.mask = minus_1e4},
    {"sentinel-5e4", "sentinel", "-5e4 stands for -inf", "scale= causal=1 overflow",
     .stages.mask = minus_5e4},
    {"sentinel-max-zero", "sentinel", "the running max starts at 0", "negative",
     .stages.rescale = max_from_zero},
    {"softmax-no-max", "softmax", "the max is not subtracted", "overflow",
     .stages.rescale = no_max},
    {"softmax-first-max", "softmax", "the max is taken from the first tile alone", "rising",
     .stages.rescale = max_of_first_tile},
    {"softmax-no-rescale", "softmax", "the accumulator is not rescaled when the max rises",
     "rising", .stages.rescale = sum_not_rescaled},
    {"softmax-epsilon", "softmax", "1e-4 is added to the denominator", "fp32",
     .stages.merge = epsilon_in_total},
    {"lse-base-2", "lse", "LSE is in base 2, though natural is declared", "",
     .stages = {.sink = lse_in_base_2, .delta = lse_from_base_2}, .needs_lse = true},
    {"lse-16-bit", "lse", "LSE is rounded to the input dtype", "16", .stages.sink = lse_in_16_bits},
    {"lse-merge-empty", "lse", "merging two empty splits gives NaN",
     "window=", .stages.merge = merge_empty_parts, .splits = 4},
    {"lse-merge-unweighted", "lse", "two splits are averaged without their LSE weights", "",
     .stages.merge = merge_as_equals, .splits = 2},
    {"sink-per-split", "sink", "the sink is counted once for each split", "sinks=1",
     .stages.sink = sink_per_split, .splits = 2},
    {"sink-never", "sink", "the sink is never counted", "sinks=1", .stages.sink = sink_never},
    {"sink-not-summed", "sink", "dSink is not summed over the batch", "b= sinks=1",
     .stages.delta = dsink_of_last_sequence},
    {0},
};

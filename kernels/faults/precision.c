/* Faults that only lose precision. */
#include "fault.h"

static void round_all(ac_dtype dtype, float *x, int64_t count) {
    for (int64_t n = 0; n < count; n++)
        x[n] = ac_round(dtype, x[n]);
}

static void truncate_all(ac_dtype dtype, float *x, int64_t count) {
    const uint32_t kept = dtype == AC_FP16 ? 0xFFFFE000U : dtype == AC_BF16 ? 0xFFFF0000U : ~0U;
    for (int64_t n = 0; n < count; n++)
        x[n] = ac_from_bits(ac_to_bits(x[n]) & kept);
}

static void output_truncated(const cpu_head *head) {
    cpu_sink(head);
    truncate_all(head->problem->o->dtype, head->o, head->sq * head->problem->dv);
}

static void dv_truncated(const cpu_head *head, const float *from, int64_t h, int64_t rows,
                         const ac_tensor *to) {
    if (to == head->problem->dvalue)
        truncate_all(to->dtype, head->dv, rows * to->shape[3]);
    cpu_store(head, from, h, rows, to);
}

static void output_through_input_dtype(const cpu_head *head) {
    cpu_sink(head);
    round_all(cpu_held_dtype(head->problem), head->o, head->sq * head->problem->dv);
}

static void p_truncated(const cpu_head *head, float *x, int64_t count) {
    if (!head->backward)
        truncate_all(head->problem->q->dtype, x, count);
    cpu_round(head, x, count);
}

static void p_in_fp8(const cpu_head *head, float *x, int64_t count) {
    if (!head->backward && !cpu_is_fp8(head->problem))
        round_all(AC_E4M3, x, count);
    cpu_round(head, x, count);
}

static void p_in_bf16(const cpu_head *head, float *x, int64_t count) {
    round_all(AC_BF16, x, count);
    cpu_round(head, x, count);
}

static void p_in_tf32(const cpu_head *head, float *x, int64_t count) {
    if (head->problem->q->dtype == AC_FP32)
        truncate_all(AC_FP16, x, count);
    cpu_round(head, x, count);
}

static void subnormals_flushed(const cpu_head *head, float *x, int64_t count) {
    cpu_round(head, x, count);
    for (int64_t n = 0; head->problem->q->dtype == AC_FP16 && n < count; n++)
        x[n] = fabsf(x[n]) < 0x1p-14F ? 0 : x[n];
}

static void sum_in_16_bits(const cpu_head *head, cpu_tile *tile, cpu_running *running) {
    cpu_accumulate(head, tile, running);
    round_all(cpu_held_dtype(head->problem), running->sum, tile->rows * head->problem->dv);
}

static void total_in_16_bits(const cpu_head *head, cpu_tile *tile, cpu_running *running) {
    cpu_exponentiate(head, tile, running);
    round_all(cpu_held_dtype(head->problem), running->total, tile->rows);
}

static void scores_in_16_bits(const cpu_head *head, cpu_tile *tile) {
    cpu_score(head, tile);
    round_all(cpu_held_dtype(head->problem), tile->s, tile->rows * tile->cols);
}

static void delta_in_16_bits(const cpu_head *head) {
    cpu_delta(head);
    round_all(cpu_held_dtype(head->problem), head->delta, head->sq);
}

static void dq_in_16_bits(const cpu_head *head, cpu_tile *tile) {
    cpu_distribute(head, tile);
    round_all(cpu_held_dtype(head->problem), head->dq + tile->i * head->problem->d,
              tile->rows * head->problem->d);
}

static void dv_in_16_bits(const cpu_head *head, cpu_tile *tile) {
    cpu_distribute(head, tile);
    round_all(cpu_held_dtype(head->problem), head->dv + tile->j * head->problem->dv,
              tile->cols * head->problem->dv);
}

static void p_unscaled(cpu_head *head) {
    cpu_locate(head);
    head->p_scale = 1;
}

const fault precision_faults[] = {
    {"output-truncated", "precision", "O is truncated to its dtype, not rounded", "16",
     .stages.sink = output_truncated},
    {"dv-truncated", "precision", "dV is truncated to its dtype, not rounded", "16",
     .stages.store = dv_truncated},
    {"output-narrowed", "precision", "a wider O passes through the input dtype",
     "odtype=fp32 uniform", .stages.sink = output_through_input_dtype},
    {"p-truncated", "precision", "P is truncated to the dtype, not rounded", "uniform",
     .stages.round = p_truncated},
    {"p-fp8", "precision", "P is rounded to e4m3", "", .stages.round = p_in_fp8},
    {"p-bf16", "precision", "P and dS are rounded to bf16 whatever the dtype", "fp16",
     .stages.round = p_in_bf16},
    {"p-tf32", "precision", "fp32 P and dS are cut to tf32, which is not declared", "fp32",
     .stages.round = p_in_tf32},
    {"subnormals-flushed", "precision",
     "fp16 subnormals of P and dS are flushed, which is not declared", "fp16 smallgrad",
     .stages.round = subnormals_flushed},
    {"accumulator-16-bit", "precision", "O is accumulated in the input dtype", "skv=4",
     .stages.accumulate = sum_in_16_bits},
    {"total-16-bit", "precision", "the running sum is kept in the input dtype", "skv=4",
     .stages.exponentiate = total_in_16_bits},
    {"scores-16-bit", "precision", "scores are rounded to the input dtype", "negative",
     .stages.score = scores_in_16_bits},
    {"delta-16-bit", "precision", "delta is rounded to the input dtype", "uniform",
     .stages.delta = delta_in_16_bits},
    {"dq-16-bit", "precision", "dQ is accumulated in the input dtype", "skv=4",
     .stages.distribute = dq_in_16_bits},
    {"dv-16-bit", "precision", "dV is accumulated in the input dtype", "skv=64, uniform",
     .stages.distribute = dv_in_16_bits},
    {"fp8-p-underflow", "fp8", "small P underflows in fp8, but still counts in the sum",
     "e4m3 longtail", .stages.locate = p_unscaled},
    {0},
};

/* The backward pass's loops: each tile of keys meets each tile of queries. Atomics add to dQ in no
 * fixed order, and here they add in the order of the keys. */
#include "sim.h"

static void scale_all(float *x, int64_t count, float factor) {
    for (int64_t n = 0; n < count; n++)
        x[n] *= factor;
}

static void convert_all(const sim_head *head, float *x, int64_t count) {
    const ac_dtype dtype = head->at.problem->q->dtype;
    for (int64_t n = 0; n < count; n++)
        x[n] = sim_convert(dtype, x[n], head->design->truncates && dtype == AC_BF16);
}

static void make_delta(const sim_head *head) {
    const cpu_head *at = &head->at;
    const int64_t dv = at->problem->dv;
    const int lanes = head->design->delta_lanes;
    for (int64_t i = 0; i < at->sq; i++) {
        float sums[SIM_MOST_LANES] = {0};
        for (int64_t e = 0; e < dv; e++)
            sums[e / 8 % lanes] =
                fmaf(at->dout[i * dv + e], at->o[i * dv + e], sums[e / 8 % lanes]);
        at->delta[i] = sim_butterfly(sums, lanes);
        if (at->problem->sink)
            at->dsink[at->h] -=
                at->delta[i] *
                sim_ex2_approx((ac_load(at->problem->sink, 0, at->h, 0, 0) - at->lse[i]) *
                               SIM_LOG2E);
    }
}

/* The kernel stores dS whole, and the framework sums it over the axes that the bias shares. */
static void add_to_dbias(const sim_head *head, const cpu_tile *tile, float factor) {
    const cpu_head *at = &head->at;
    for (int64_t n = 0; n < tile->rows * tile->cols; n++) {
        float stored = tile->ds[n] * factor;
        convert_all(head, &stored, 1);
        at->dbias[ac_offset(at->problem->dbias, at->b, at->h, tile->i + n / tile->cols,
                            tile->j + n % tile->cols)] += stored;
    }
}

static void add_to_dq(const sim_head *head, const cpu_tile *tile, float factor) {
    const int64_t d = head->at.problem->d, count = tile->rows * d;
    float *dq = head->at.dq + tile->i * d, *part = head->design->chains_dq ? dq : head->at.spare;
    if (part != dq)
        memset(part, 0, (size_t)count * sizeof *part);
    sim_multiply(head, CPU_PLAIN, tile->rows, d, tile->cols, tile->ds, head->at.k + tile->j * d,
                 part);
    for (int64_t n = 0; part != dq && n < count; n++)
        dq[n] += part[n] * factor;
}

static void differentiate_tile(const sim_head *head, cpu_tile *tile, sim_factors factors) {
    const cpu_head *at = &head->at;
    const int64_t d = at->problem->d, dv = at->problem->dv, rows = tile->rows, cols = tile->cols;
    sim_scores(head, tile);
    memset(tile->ds, 0, (size_t)(rows * cols) * sizeof *tile->ds);
    sim_multiply(head, CPU_TRANSPOSE_B, rows, cols, dv, at->dout + tile->i * dv,
                 at->v + tile->j * dv, tile->ds);
    cpu_drop(at, tile, tile->ds);
    for (int64_t r = 0; r < rows; r++)
        head->design->differentiate(head, tile->i + r, tile->s + r * cols, tile->ds + r * cols,
                                    cols);
    /* dV's factor is whatever of dropout's the design has left until the end. */
    if (at->problem->dbias)
        add_to_dbias(head, tile, factors.dv);
    for (int64_t n = 0; n < rows * cols; n++)
        tile->ds[n] *= at->problem->softcap > 0 ? tile->slope[n] * factors.ds : factors.ds;
    convert_all(head, tile->ds, rows * cols);
    sim_convert_p(head, tile);
    sim_multiply(head, CPU_TRANSPOSE_A, cols, dv, rows, tile->s, at->dout + tile->i * dv,
                 at->dv + tile->j * dv);
    sim_multiply(head, CPU_TRANSPOSE_A, cols, d, rows, tile->ds, at->q + tile->i * d,
                 at->dk + tile->j * d);
    add_to_dq(head, tile, factors.dq_part);
}

static void visit_tiles(const sim_head *head, cpu_tile *tile, sim_factors factors) {
    const sim_tiles sizes = head->design->tiles(head->at.problem);
    const int64_t count = (head->at.sq + sizes.backward_queries - 1) / sizes.backward_queries;
    for (int64_t n = 0; n < count; n++) {
        tile->i = (head->design->queries_descend ? count - 1 - n : n) * sizes.backward_queries;
        tile->rows = cpu_min(sizes.backward_queries, head->at.sq - tile->i);
        const cpu_span keys = cpu_tile_keys(&head->at, tile);
        for (tile->j = keys.begin - keys.begin % sizes.backward_keys;
             keys.begin < keys.end && tile->j < keys.end; tile->j += sizes.backward_keys) {
            tile->cols = cpu_min(sizes.backward_keys, head->at.skv - tile->j);
            differentiate_tile(head, tile, factors);
        }
    }
}

static void add_to_group(const sim_head *head, float *x, int64_t count, float factor, float *sum) {
    scale_all(x, count, factor);
    if (head->design->rounds_each_head)
        convert_all(head, x, count);
    for (int64_t n = 0; n < count; n++)
        sum[n] += x[n];
}

static void differentiate_head(const sim_head *head, cpu_tile *tile) {
    const cpu_head *at = &head->at;
    const ac_problem *p = at->problem;
    cpu_load(at, p->o, at->h, at->sq, at->o);
    cpu_load(at, p->dout, at->h, at->sq, at->dout);
    cpu_load(at, p->lse, at->h, at->sq, at->lse);
    make_delta(head);
    memset(at->dq, 0, (size_t)(at->sq * p->d) * sizeof(float));
    memset(at->dk, 0, (size_t)(at->skv * p->d) * sizeof(float));
    memset(at->dv, 0, (size_t)(at->skv * p->dv) * sizeof(float));
    const sim_factors factors = head->design->factors(head);
    visit_tiles(head, tile, factors);
    scale_all(at->dq, at->sq * p->d, factors.dq);
    sim_store(head, at->dq, at->h, at->sq, p->dq);
    add_to_group(head, at->dk, at->skv * p->d, factors.dk, head->dk_sum);
    add_to_group(head, at->dv, at->skv * p->dv, factors.dv, head->dv_sum);
}

const char *sim_backward(void *state, const ac_problem *problem) {
    sim_head head;
    cpu_tile tile = {0};
    sim_lay_out(&head, &tile, &(cpu_running){0}, state, problem);
    head.at.backward = true;
    memset(head.at.dbias, 0, (size_t)cpu_count(problem->dbias) * sizeof(float));
    memset(head.at.dsink, 0, (size_t)problem->hq * sizeof(float));
    const int64_t group = problem->hq / problem->hkv;
    for (int64_t n = 0; n < problem->b * problem->hkv; n++) {
        const int64_t kv_head = n % problem->hkv;
        memset(head.dk_sum, 0, (size_t)(problem->skv * problem->d) * sizeof(float));
        memset(head.dv_sum, 0, (size_t)(problem->skv * problem->dv) * sizeof(float));
        for (int64_t h = kv_head * group; h < (kv_head + 1) * group; h++) {
            sim_begin_head(&head, n / problem->hkv, h);
            differentiate_head(&head, &tile);
        }
        cpu_store(&head.at, head.dk_sum, kv_head, head.at.skv, problem->dk);
        cpu_store(&head.at, head.dv_sum, kv_head, head.at.skv, problem->dvalue);
    }
    cpu_store_whole(head.at.dbias, problem->dbias);
    cpu_store_whole(head.at.dsink, problem->dsink);
    return NULL;
}

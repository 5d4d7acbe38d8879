/* Decode context parallelism, as an engine does it. The local kernel attends from every query to
 * this rank's own pages, where they lie. Then the ranks gather one another's O and LSE, and merge
 * them. */
#include "sharded.h"

#include <limits.h>
#include <stdlib.h>

static bool hides_a_key(const ac_problem *p) {
    bool hides = false;
    for (int64_t b = 0; p->causal && b < p->b; b++) {
        const int64_t keys = ac_load_int(p->kv_lengths, b, 0, 0, 0);
        hides |= keys && ac_load_int(p->kv_positions, b, 0, keys - 1, 0) >
                             ac_load_int(p->diagonals, b, 0, 0, 0);
    }
    return hides;
}

/* Most steps have one query, which sees every key. The local kernel then needs no positions. */
static ac_problem local_problem(const ac_problem *whole) {
    ac_problem p = *whole;
    p.features &= ~(AC_FEATURE_PER_RANK | AC_FEATURE_DCP | AC_FEATURE_SINKS);
    p.mesh = NULL;
    p.sink = NULL;
    if (p.features & (AC_FEATURE_WINDOW | AC_FEATURE_CHUNK | AC_FEATURE_ALIBI) || hides_a_key(&p)) {
        p.features |= AC_FEATURE_POSITIONS;
        return p;
    }
    p.features &= ~(AC_FEATURE_CAUSAL | AC_FEATURE_DIAGONAL);
    p.causal = 0;
    p.q_positions = p.kv_positions = NULL;
    return p;
}

const char *sh_dcp_query(const sh_strategy *strategy, const ac_problem *problem, ac_plan *plan) {
    const ac_kernel *kernel = &strategy->local;
    const ac_problem local = local_problem(problem);
    const uint64_t missing = local.features & ~kernel->features;
    const ac_dtype o = problem->o->dtype,
                   held = problem->features & AC_FEATURE_FP8 ? AC_BF16 : problem->q->dtype;
    if (!kernel->lse_base || !isinf(kernel->empty_lse))
        return "dcp needs a local kernel that returns LSE, and an infinite one for a row with no "
               "keys";
    if (problem->mask || problem->bias || problem->prebias || problem->keep)
        return "the strategy takes no mask, bias or dropout under dcp";
    if (missing & AC_FEATURE_POSITIONS)
        return "under dcp, a mask that hides some keys needs a local kernel that declares "
               "positions";
    if (missing)
        return "under dcp the local kernel gets the tensors as they are, and it does not declare "
               "their layout";
    if (o != AC_FP32 && o != held)
        return "under dcp each rank's part is held in the dtype of O, which must be that of Q or "
               "fp32";
    if (problem->b * problem->hq * problem->sq * problem->dv > INT_MAX)
        return "O would not fit in one MPI message";
    const char *refusal = kernel->query ? kernel->query(kernel->state, &local, plan) : NULL;
    const int32_t ranks = (int32_t)problem->mesh->dcp;
    if (o != AC_FP32 || strategy->merge_16)
        plan->forward_partials += strategy->merge_16 || o == AC_FP16 ? ranks : 2;
    plan->path = "dcp";
    return refusal;
}

void sh_decode(sh_work *work, const ac_problem *local) {
    const ac_kernel *kernel = &work->strategy->local;
    work->error = kernel->forward(kernel->state, local);
    sh_load_one(work, SH_O);
    sh_load_one(work, SH_LSE);
    const sh_array *lse = &work->at[SH_LSE];
    const float base = kernel->lse_base == AC_LSE_BASE2 ? (float)M_LN2 : 1;
    for (int64_t row = 0; row < sh_count(lse); row++)
        lse->x[row] = lse->x[row] == kernel->empty_lse ? -INFINITY : lse->x[row] * base;
}

static float *gathered(const sh_work *work, sh_role role) {
    const sh_array *a = &work->at[role];
    float *all = sh_allocate(sh_count(a) * work->problem->mesh->dcp, sizeof(float));
    MPI_Allgather(a->x, (int)sh_count(a), MPI_FLOAT, all, (int)sh_count(a), MPI_FLOAT, work->ring);
    return all;
}

static void merge_ranks(sh_work *work) {
    float *parts = gathered(work, SH_O), *part_lse = gathered(work, SH_LSE);
    float *o = work->at[SH_O].x, *lse = work->at[SH_LSE].x;
    const int64_t rows = sh_count(&work->at[SH_LSE]), dv = work->problem->dv;
    memset(o, 0, (size_t)(rows * dv) * sizeof *o);
    for (int64_t row = 0; row < rows; row++) {
        lse[row] = -INFINITY;
        for (int64_t n = row; n < rows * work->problem->mesh->dcp; n += rows)
            if (part_lse[n] != -INFINITY)
                work->strategy->stages.merge(work, o + row * dv, lse + row, parts + n * dv,
                                             part_lse[n]);
    }
    free(parts);
    free(part_lse);
}

const char *sh_dcp_forward(const sh_strategy *strategy, const ac_problem *problem) {
    sh_work work = {.strategy = strategy, .problem = problem, .pass = SH_FORWARD};
    const ac_mesh *mesh = problem->mesh;
    const ac_problem local = local_problem(problem);
    MPI_Comm_split(MPI_COMM_WORLD, mesh->rank / (int)mesh->dcp, mesh->rank, &work.ring);
    sh_load_one(&work, SH_Q_POSITIONS);
    sh_load_one(&work, SH_SINK);
    strategy->stages.decode(&work, &local);
    merge_ranks(&work);
    strategy->stages.sink(&work);
    sh_store(&work);
    for (sh_role role = 0; role < SH_ROLE_COUNT; role++)
        free(work.at[role].x);
    MPI_Comm_free(&work.ring);
    return work.error;
}

/* How the keys come to the queries: round a ring, or all at once. */
#include "sharded.h"

#include <stdlib.h>

void sh_rotate(sh_work *work, sh_role role, int step) {
    const ac_mesh *mesh = work->problem->mesh;
    const int index = mesh->rank / mesh->ulysses % mesh->ring;
    /* dK and dV follow their keys, and then take one more step to get home. */
    if (step < mesh->ring - 1 || role >= SH_DK)
        MPI_Sendrecv_replace(work->at[role].x, (int)sh_count(&work->at[role]), MPI_FLOAT,
                             (index + 1) % mesh->ring, (int)role,
                             (index + mesh->ring - 1) % mesh->ring, (int)role, work->ring,
                             MPI_STATUS_IGNORE);
}

static void go_round(sh_work *work) {
    const sh_stages *stages = &work->strategy->stages;
    for (int step = 0; step < work->problem->mesh->ring; step++) {
        stages->attend(work, step);
        for (sh_role role = SH_K; role < SH_ROLE_COUNT; role++)
            if (work->at[role].x)
                stages->rotate(work, role, step);
    }
}

/* For each head, puts every rank's tokens end to end. */
static void all_gather(sh_work *work, sh_role role) {
    sh_array *a = &work->at[role];
    const sh_array own = *a;
    const int run = (int)(own.n[2] * own.n[3]), ranks = work->problem->mesh->ring;
    a->n[2] *= ranks;
    if (!own.x)
        return;
    a->x = sh_allocate(sh_count(a), sizeof(float));
    for (int64_t head = 0; role < SH_DK && head < own.n[0] * own.n[1]; head++)
        MPI_Allgather(own.x + head * run, run, MPI_FLOAT, a->x + head * run * ranks, run, MPI_FLOAT,
                      work->ring);
    free(own.x);
}

/* It adds in the order of the ranks, which MPI's own reduction would not promise. */
static void reduce_scatter(sh_work *work, sh_role role) {
    sh_array *a = &work->at[role];
    const int ranks = work->problem->mesh->ring;
    float *all = a->x;
    a->n[2] /= ranks;
    a->x = sh_allocate(sh_count(a), sizeof(float));
    const int run = (int)(a->n[2] * a->n[3]);
    for (int64_t head = 0; head < a->n[0] * a->n[1]; head++) {
        float *parts = all + head * run * ranks, *sum = a->x + head * run;
        MPI_Alltoall(MPI_IN_PLACE, 0, MPI_FLOAT, parts, run, MPI_FLOAT, work->ring);
        for (int64_t at = 0; at < (int64_t)run * ranks; at++)
            sum[at % run] = sh_hold(work, sum[at % run] + parts[at]);
    }
    free(all);
}

void sh_circulate(sh_work *work) {
    const ac_mesh *mesh = work->problem->mesh;
    const bool shared = mesh->ring > 1 && !mesh->replicated_kv;
    if (shared && !work->strategy->all_gather) {
        go_round(work);
        return;
    }
    for (sh_role role = SH_K; shared && role < SH_ROLE_COUNT; role++)
        all_gather(work, role);
    work->strategy->stages.attend(work, 0);
    for (sh_role role = SH_DK; shared && work->pass == SH_BACKWARD && role <= SH_DV; role++)
        reduce_scatter(work, role);
}

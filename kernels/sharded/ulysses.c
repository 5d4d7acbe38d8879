/* The all-to-all between a shard of the tokens with all heads, and all tokens with some heads. */
#include "sharded.h"

#include <stdlib.h>

static int64_t gcd(int64_t a, int64_t b) {
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* A tensor with fewer heads than Q, as K is under GQA, has heads that several ranks need. Each of
 * those gets a copy, and so many that its query heads still make equal groups. */
int64_t sh_share(const sh_work *work, sh_role role) {
    const ac_problem *p = work->problem;
    const int64_t each = p->hq / p->mesh->ulysses;
    return each / gcd(p->hq / sh_tensor(p, role)->shape[1], each);
}

int64_t sh_head(const sh_work *work, sh_role role, int64_t u, int64_t n) {
    const ac_problem *p = work->problem;
    const int64_t each = p->hq / p->mesh->ulysses;
    return (u * each + n * each / sh_share(work, role)) / (p->hq / sh_tensor(p, role)->shape[1]);
}

/* Otherwise each rank has all of it already, and only picks its heads. */
static bool is_exchanged(const sh_work *work, sh_role role) {
    return work->at[role].per_token && !(sh_of_keys(role) && work->problem->mesh->replicated_kv);
}

/* The messages are [rank, sequence, head of that rank's share, one shard of tokens, width]. */
typedef struct {
    int64_t ranks, first_rank, sequences, heads, run;
    float *x;
} messages;

static messages messages_of(const sh_work *work, sh_role role, int64_t shard_tokens) {
    const sh_array *a = &work->at[role];
    const ac_mesh *mesh = work->problem->mesh;
    const bool exchanged = is_exchanged(work, role);
    messages m = {exchanged ? mesh->ulysses : 1,
                  exchanged ? 0 : mesh->rank % mesh->ulysses,
                  a->n[0],
                  sh_share(work, role),
                  shard_tokens * a->n[3],
                  NULL};
    m.x = sh_allocate(m.ranks * m.sequences * m.heads * m.run, sizeof(float));
    return m;
}

static void exchange(const sh_work *work, const messages *m) {
    if (m->ranks > 1)
        MPI_Alltoall(MPI_IN_PLACE, 0, MPI_FLOAT, m->x, (int)(m->sequences * m->heads * m->run),
                     MPI_FLOAT, work->ulysses);
}

/* Copies between the messages and an array, whose rows are found by head or else by token. What
 * reaches the array is added, so that the gradients of a head's copies are summed. */
static void copy(const sh_work *work, sh_role role, const messages *m, bool by_head, bool packing) {
    const sh_array *a = &work->at[role];
    float *run = m->x;
    for (int64_t u = 0; u < m->ranks; u++) {
        for (int64_t b = 0; b < m->sequences; b++) {
            for (int64_t n = 0; n < m->heads; n++, run += m->run) {
                float *x =
                    by_head
                        ? sh_row(a, b,
                                 work->strategy->stages.head(work, role, m->first_rank + u, n), 0)
                        : sh_row(a, b, n, 0) + u * m->run;
                if (packing)
                    memcpy(run, x, (size_t)m->run * sizeof(float));
                for (int64_t at = 0; !packing && at < m->run; at++)
                    x[at] += run[at];
            }
        }
    }
}

static void reshape(sh_array *a, int64_t heads, int64_t tokens) {
    a->n[1] = heads;
    a->n[2] = tokens;
    if (!a->x)
        return;
    free(a->x);
    a->x = sh_allocate(sh_count(a), sizeof(float));
}

void sh_scatter_heads(sh_work *work, sh_role role) {
    sh_array *a = &work->at[role];
    const int64_t tokens = a->n[2] * (is_exchanged(work, role) ? work->problem->mesh->ulysses : 1);
    if (!a->x || sh_is_output(role, work->pass)) {
        reshape(a, sh_share(work, role), tokens);
        return;
    }
    const messages m = messages_of(work, role, a->n[2]);
    copy(work, role, &m, true, true);
    exchange(work, &m);
    reshape(a, m.heads, tokens);
    copy(work, role, &m, false, false);
    free(m.x);
}

void sh_gather_heads(sh_work *work, sh_role role) {
    sh_array *a = &work->at[role];
    const int64_t tokens = a->n[2] / (is_exchanged(work, role) ? work->problem->mesh->ulysses : 1);
    const messages m = messages_of(work, role, tokens);
    copy(work, role, &m, false, true);
    exchange(work, &m);
    reshape(a, sh_tensor(work->problem, role)->shape[1], tokens);
    copy(work, role, &m, true, false);
    free(m.x);
}

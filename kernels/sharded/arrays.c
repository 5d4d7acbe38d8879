/* Between the problem's tensors and the pass's arrays. */
#include "sharded.h"

#include <stdio.h>
#include <stdlib.h>

#define FIELD(name) offsetof(ac_problem, name)

static const size_t fields[SH_ROLE_COUNT] = {
    [SH_Q] = FIELD(q),
    [SH_O] = FIELD(o),
    [SH_LSE] = FIELD(lse),
    [SH_DO] = FIELD(dout),
    [SH_DLSE] = FIELD(dlse),
    [SH_DQ] = FIELD(dq),
    [SH_Q_POSITIONS] = FIELD(q_positions),
    [SH_Q_SEGMENTS] = FIELD(q_segments),
    [SH_MASK] = FIELD(mask),
    [SH_BIAS] = FIELD(bias),
    [SH_PREBIAS] = FIELD(prebias),
    [SH_KEEP] = FIELD(keep),
    [SH_DBIAS] = FIELD(dbias),
    [SH_DPREBIAS] = FIELD(dprebias),
    [SH_SLOPES] = FIELD(slopes),
    [SH_SINK] = FIELD(sink),
    [SH_DSINK] = FIELD(dsink),
    [SH_K] = FIELD(k),
    [SH_V] = FIELD(v),
    [SH_KV_POSITIONS] = FIELD(kv_positions),
    [SH_KV_SEGMENTS] = FIELD(kv_segments),
    [SH_DK] = FIELD(dk),
    [SH_DV] = FIELD(dvalue),
};

const ac_tensor **sh_field(ac_problem *problem, sh_role role) {
    return (const ac_tensor **)((char *)problem + fields[role]);
}

const ac_tensor *sh_tensor(const ac_problem *problem, sh_role role) {
    return *sh_field((ac_problem *)problem, role);
}

bool sh_is_output(sh_role role, sh_pass pass) {
    if (pass != SH_BACKWARD)
        return pass == SH_FORWARD && (role == SH_O || role == SH_LSE);
    return role == SH_DQ || role == SH_DBIAS || role == SH_DPREBIAS || role == SH_DSINK ||
           role >= SH_DK;
}

void *sh_allocate(int64_t count, size_t size) {
    void *memory = calloc((size_t)count + 1, size);
    if (!memory) {
        fputs("the sharded strategy is out of memory\n", stderr);
        abort();
    }
    return memory;
}

static bool is_positions(sh_role role) {
    return role == SH_Q_POSITIONS || role == SH_KV_POSITIONS;
}

/* Whether it has padding, and is packed when the batch is. */
static bool has_lengths(sh_role role) {
    return role <= SH_DQ || role == SH_K || role == SH_V || role >= SH_DK;
}

static void transfer_row(const ac_tensor *t, int64_t b, int64_t h, int64_t s, float *row,
                         bool storing) {
    for (int64_t e = 0; e < t->shape[3]; e++) {
        if (storing)
            ac_store(t, b, h, s, e, row[e]);
        else
            row[e] = t->dtype == AC_BOOL || t->dtype == AC_INT32 ? (float)ac_load_int(t, b, h, s, e)
                                                                 : ac_load(t, b, h, s, e);
    }
}

static void transfer(const ac_problem *p, sh_role role, const sh_array *a, bool storing) {
    const ac_tensor *t = sh_tensor(p, role);
    const ac_tensor *lengths = sh_of_keys(role) ? p->kv_lengths : p->q_lengths;
    const ac_tensor *starts = sh_of_keys(role) ? p->kv_starts : p->q_starts;
    const bool packed = starts && has_lengths(role);
    for (int64_t b = 0; b < a->n[0]; b++) {
        const int64_t rows =
            lengths && has_lengths(role) ? ac_load_int(lengths, b, 0, 0, 0) : a->n[2];
        const int64_t entry = packed ? 0 : b, first = packed ? ac_load_int(starts, b, 0, 0, 0) : 0;
        for (int64_t h = 0; h < a->n[1]; h++)
            for (int64_t s = 0; s < rows; s++)
                transfer_row(t, entry, h, first + s, sh_row(a, b, h, s), storing);
    }
}

static void load(sh_work *work, sh_role role, bool reads) {
    const ac_problem *p = work->problem;
    const ac_tensor *t = sh_tensor(p, role);
    sh_array *a = &work->at[role];
    if (!t)
        return;
    memcpy(a->n, t->shape, sizeof a->n);
    const int64_t tokens = sh_of_keys(role) ? p->skv : p->sq;
    if (has_lengths(role)) {
        a->n[0] = p->b;
        a->n[2] = tokens;
    }
    a->per_token = a->n[2] == tokens && (role < SH_SLOPES || role > SH_DSINK);
    if (work->pass == SH_QUERY ? !is_positions(role) : !t->data)
        return;
    a->x = sh_allocate(sh_count(a), sizeof(float));
    if (reads)
        transfer(p, role, a, false);
}

void sh_load_one(sh_work *work, sh_role role) {
    load(work, role, true);
}

void sh_load(sh_work *work) {
    for (sh_role role = 0; role < SH_ROLE_COUNT; role++)
        load(work, role, !sh_is_output(role, work->pass));
}

void sh_store(const sh_work *work) {
    for (sh_role role = 0; role < SH_ROLE_COUNT; role++)
        if (work->at[role].x && sh_is_output(role, work->pass))
            transfer(work->problem, role, &work->at[role], true);
}

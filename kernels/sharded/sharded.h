/* Context-parallel attention over MPI, around any local kernel. On each rank, a pass is:
 *
 *   1. Ulysses: an all-to-all trades a shard of the tokens for a share of the heads.
 *   2. The ring, or an all-gather: the queries meet each rank's keys, in calls to the local kernel.
 *   3. The all-to-all again, the other way.
 *
 * Under decode context parallelism nothing moves but the results, as decode.c describes.
 *
 * Tokens' positions travel with them, so nothing here knows how they were dealt. The steps are
 * called through a table, so that one can be swapped for another. */
#pragma once

#include <attncheck/kernel.h>
#include <mpi.h>
#include <stdbool.h>

/* The features that go to the local kernel as they are. */
#define SH_FORWARDED                                                                    \
    (AC_FEATURE_DV | AC_FEATURE_OUTPUT_DTYPE | AC_FEATURE_SEGMENTS | AC_FEATURE_CHUNK | \
     AC_FEATURE_MASK | AC_FEATURE_BIAS | AC_FEATURE_PREBIAS | AC_FEATURE_DBIAS |        \
     AC_FEATURE_ALIBI | AC_FEATURE_SOFTCAP | AC_FEATURE_DROPOUT | AC_FEATURE_DLSE)

/* Those that go to it only under decode context parallelism. */
#define SH_OF_CACHES                                                                \
    (AC_FEATURE_PAGED | AC_FEATURE_FP8 | AC_FEATURE_KV_DTYPE | AC_FEATURE_DESCALE | \
     AC_FEATURE_KV_SCALE | AC_FEATURE_KV_ZERO | AC_FEATURE_V_FROM_K)

typedef enum {
    SH_Q,
    SH_O,
    SH_LSE,
    SH_DO,
    SH_DLSE,
    SH_DQ,
    SH_Q_POSITIONS,
    SH_Q_SEGMENTS,
    SH_MASK,
    SH_BIAS,
    SH_PREBIAS,
    SH_KEEP,
    SH_DBIAS,
    SH_DPREBIAS,
    SH_SLOPES,
    SH_SINK,
    SH_DSINK,
    /* These have a row for each key, and go round the ring. */
    SH_K,
    SH_V,
    SH_KV_POSITIONS,
    SH_KV_SEGMENTS,
    SH_DK,
    SH_DV,
    SH_ROLE_COUNT
} sh_role;

/* `query` goes through the steps of the passes with nothing but the positions. */
typedef enum { SH_FORWARD, SH_BACKWARD, SH_QUERY } sh_pass;

/* A tensor, dense and in fp32, which holds every dtype exactly. Padding is 0, or position -1. */
typedef struct {
    int64_t n[4];   /* [sequence, head, token, width]; all 0 if the problem has no such tensor */
    bool per_token; /* otherwise its one row serves all tokens */
    float *x;       /* NULL if this pass does not use it */
} sh_array;

/* Some tokens of one sequence, as rows of the arrays, in order of position. */
typedef struct {
    const int64_t *rows;
    int64_t count, first_position;
} sh_piece;

/* One call to the local kernel. */
typedef struct {
    int64_t b, diagonal; /* the sequence, and its own diagonal */
    sh_piece queries, keys;
} sh_call;

typedef struct {
    const struct sh_strategy *strategy;
    const ac_problem *problem;
    sh_pass pass;
    MPI_Comm ulysses, ring;
    sh_array at[SH_ROLE_COUNT];
    ac_plan plan;      /* the loosest of the local kernel's plans */
    const char *error; /* the first; no local call is made after it */
} sh_work;

typedef struct {
    /* Unpacks the problem's tensors. */
    void (*load)(sh_work *work);
    /* The head of the whole tensor that is head n of Ulysses rank u's share. */
    int64_t (*head)(const sh_work *work, sh_role role, int64_t u, int64_t n);
    /* Passes an array to the next rank of the ring, after step `step`. */
    void (*rotate)(sh_work *work, sh_role role, int step);
    /* Attends from this rank's queries to the keys that it now holds. */
    void (*attend)(sh_work *work, int step);
    /* Folds a row of a partial result, which has kept some key, into its O and LSE. */
    void (*merge)(const sh_work *work, float *o, float *lse, const float *part, float part_lse);
    /* Counts the sinks: in O and LSE, or in dSink. */
    void (*sink)(sh_work *work);
    /* Under dcp: runs the local kernel on this rank's pages, and loads its O and its natural LSE.
     */
    void (*decode)(sh_work *work, const ac_problem *local);
} sh_stages;

typedef struct sh_strategy {
    ac_kernel local;
    bool all_gather, merge_16;
    sh_stages stages;
    char text[512]; /* the last path or message */
} sh_strategy;

/* What the worker calls, in place of attncheck_kernel(). */
__attribute__((visibility("default"))) void attncheck_wrap(ac_kernel *table);

/* Makes a local kernel's table, which is open, into the strategy's, whose state is `strategy`. */
void sh_wrap(ac_kernel *table, sh_strategy *strategy);
const char *sh_configure(ac_kernel *table, const ac_option *option);

/* The stages, as the table has them by default. */
void sh_load(sh_work *work);
int64_t sh_head(const sh_work *work, sh_role role, int64_t u, int64_t n);
void sh_rotate(sh_work *work, sh_role role, int step);
void sh_attend(sh_work *work, int step);
void sh_merge(const sh_work *work, float *o, float *lse, const float *part, float part_lse);
void sh_sink(sh_work *work);

void sh_decode(sh_work *work, const ac_problem *local);

/* The query and the forward pass of a problem whose mesh has a dcp. */
const char *sh_dcp_query(const sh_strategy *strategy, const ac_problem *problem, ac_plan *plan);
const char *sh_dcp_forward(const sh_strategy *strategy, const ac_problem *problem);

/* Unpacks one of the problem's tensors as it is now, be it an output. */
void sh_load_one(sh_work *work, sh_role role);
void sh_store(const sh_work *work);

/* The all-to-all, and the way back. */
void sh_scatter_heads(sh_work *work, sh_role role);
void sh_gather_heads(sh_work *work, sh_role role);
/* How many heads of the tensor each Ulysses rank gets. */
int64_t sh_share(const sh_work *work, sh_role role);

/* Brings this rank's queries together with every key. */
void sh_circulate(sh_work *work);

/* Runs the local kernel, and adds its results to the pass's. */
void sh_call_local(sh_work *work, const sh_call *call);

/* Where ac_problem points to the tensor. */
const ac_tensor **sh_field(ac_problem *problem, sh_role role);
const ac_tensor *sh_tensor(const ac_problem *problem, sh_role role);
bool sh_is_output(sh_role role, sh_pass pass);

/* Zeroed. With no memory it ends the process, since the other ranks could not go on either. */
void *sh_allocate(int64_t count, size_t size);

/* Whether a query's row is put together from several calls, or has a sink added. */
static inline bool sh_merges(const sh_work *work) {
    const ac_mesh *mesh = work->problem->mesh;
    return work->problem->sink ||
           (mesh->ring > 1 && !mesh->replicated_kv && !work->strategy->all_gather);
}

/* Whether the partial Os come in fp32. */
static inline bool sh_merges_wide(const sh_work *work) {
    return sh_merges(work) && !work->strategy->merge_16 &&
           work->strategy->local.features & AC_FEATURE_OUTPUT_DTYPE;
}

/* Whether the local kernel is told positions. Otherwise it gets each run of tokens by itself. */
static inline bool sh_gives_positions(const ac_problem *p) {
    const uint64_t by_position = AC_FEATURE_CAUSAL | AC_FEATURE_WINDOW | AC_FEATURE_ALIBI;
    return p->chunk ||
           (p->features & by_position && p->mesh->order == AC_ORDER_STRIPED && p->mesh->ring > 1);
}

/* What a running sum is held in. */
static inline float sh_hold(const sh_work *work, float x) {
    return work->strategy->merge_16 ? ac_round(work->problem->q->dtype, x) : x;
}

static inline bool sh_of_keys(sh_role role) {
    return role >= SH_K;
}

/* Whether its last axis is the keys of the whole sequence. */
static inline bool sh_score_shaped(sh_role role) {
    return role >= SH_MASK && role <= SH_DPREBIAS;
}

static inline int64_t sh_count(const sh_array *a) {
    return a->n[0] * a->n[1] * a->n[2] * a->n[3];
}

/* An axis of size 1 is broadcast. */
static inline float *sh_row(const sh_array *a, int64_t b, int64_t h, int64_t s) {
    const int64_t head = (a->n[0] > 1 ? b : 0) * a->n[1] + (a->n[1] > 1 ? h : 0);
    return a->x + (head * a->n[2] + (a->n[2] > 1 ? s : 0)) * a->n[3];
}

static inline int64_t sh_position(const sh_work *work, sh_role positions, int64_t b, int64_t s) {
    return (int64_t)*sh_row(&work->at[positions], b, 0, s);
}

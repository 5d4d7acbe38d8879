/* The strategy as a kernel: its table, its plan, and a pass from end to end. */
#include "sharded.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static void run(sh_work *work) {
    const ac_mesh *mesh = work->problem->mesh;
    const sh_stages *stages = &work->strategy->stages;
    const int group = mesh->rank / mesh->ulysses;
    MPI_Comm_split(MPI_COMM_WORLD, group, mesh->rank, &work->ulysses);
    MPI_Comm_split(MPI_COMM_WORLD, group / mesh->ring * mesh->ulysses + mesh->rank % mesh->ulysses,
                   mesh->rank, &work->ring);
    stages->load(work);
    for (sh_role role = 0; role < SH_ROLE_COUNT; role++)
        if (sh_tensor(work->problem, role))
            sh_scatter_heads(work, role);
    for (int64_t row = 0; work->pass == SH_FORWARD && row < sh_count(&work->at[SH_LSE]); row++)
        work->at[SH_LSE].x[row] = -INFINITY;
    sh_circulate(work);
    stages->sink(work);
    for (sh_role role = 0; role < SH_ROLE_COUNT; role++)
        if (work->at[role].x && sh_is_output(role, work->pass))
            sh_gather_heads(work, role);
    sh_store(work);
    for (sh_role role = 0; role < SH_ROLE_COUNT; role++)
        free(work->at[role].x);
    MPI_Comm_free(&work->ulysses);
    MPI_Comm_free(&work->ring);
}

static const char *forward(void *state, const ac_problem *problem) {
    if (problem->features & AC_FEATURE_DCP)
        return sh_dcp_forward(state, problem);
    sh_work work = {.strategy = state, .problem = problem, .pass = SH_FORWARD};
    run(&work);
    return work.error;
}

static const char *backward(void *state, const ac_problem *problem) {
    sh_work work = {.strategy = state, .problem = problem, .pass = SH_BACKWARD};
    run(&work);
    return work.error;
}

/* Parts that are each rounded once and then added in fp32 err as much as two partial sums do,
 * however many they are. In 16 bits, every call that adds to an element is a partial sum. So it is
 * for fp16's subnormals, whose errors do not shrink with the parts. */
static void add_partials(const sh_work *work, ac_plan *plan) {
    const ac_problem *p = work->problem;
    const ac_mesh *mesh = p->mesh;
    const int32_t runs = mesh->order == AC_ORDER_ZIGZAG && mesh->ring > 1 ? 2 : 1;
    const int32_t calls = (mesh->replicated_kv ? 1 : mesh->ring) * runs;
    const bool copies = sh_share(work, SH_K) * mesh->ulysses != p->hkv;
    const bool each = work->strategy->merge_16 || p->q->dtype == AC_FP16;
    const int32_t partials = each && calls > 2 ? calls : 2;
    if (p->q->dtype == AC_FP32 && !p->dbias && !p->dprebias)
        return;
    if (sh_merges(work) && !sh_merges_wide(work))
        plan->forward_partials += partials;
    if (mesh->ring > 1 || copies || p->dbias || p->dprebias)
        plan->backward_partials +=
            partials + (copies && p->q->dtype == AC_FP16 ? mesh->ulysses : 0);
}

static const char *query(void *state, const ac_problem *problem, ac_plan *plan) {
    sh_strategy *strategy = state;
    sh_work work = {.strategy = strategy, .problem = problem, .pass = SH_QUERY};
    const ac_mesh *mesh = problem->mesh;
    if (problem->features & AC_FEATURE_DCP)
        return sh_dcp_query(strategy, problem, plan);
    /* Every rank declines these alike, so none is left waiting. */
    if (problem->features & SH_OF_CACHES)
        return "the strategy takes fp8, a quantized cache and vfromk only under dcp";
    if (sh_merges(&work) && !strategy->local.lse_base)
        return "a ring or a sink needs a local kernel that returns LSE";
    const int64_t widest = problem->bias || problem->prebias || problem->mask || problem->keep
                               ? mesh->skv + problem->d + problem->dv
                               : problem->d + problem->dv;
    if ((double)(problem->b * problem->hq * (problem->sq + problem->skv)) * (double)widest >
        INT_MAX)
        return "a shard would not fit in one MPI message";
    run(&work);
    *plan = work.plan;
    plan->size = sizeof *plan;
    add_partials(&work, plan);
    snprintf(strategy->text, sizeof strategy->text, "%s, merged in %s",
             mesh->replicated_kv    ? "replicated KV"
             : mesh->ring == 1      ? "no ring"
             : strategy->all_gather ? "all-gather"
                                    : "ring",
             strategy->merge_16 ? "16 bits" : "fp32");
    plan->path = strategy->text;
    return work.error;
}

const char *sh_configure(ac_kernel *table, const ac_option *option) {
    sh_strategy *strategy = table->state;
    if (!strcmp(option->key, "strategy"))
        strategy->all_gather = !strcmp(option->value, "all-gather");
    else if (!strcmp(option->key, "merge"))
        strategy->merge_16 = !strcmp(option->value, "16");
    else
        return "the options are strategy and merge";
    return NULL;
}

/* The local kernel may have started MPI itself. */
static const char *start(ac_kernel *table) {
    (void)table;
    int started = 0, granted = 0;
    MPI_Initialized(&started);
    if (!started)
        MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &granted);
    int rank = 0, ranks = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const char *given = getenv("RANK"), *count = getenv("WORLD_SIZE");
    return given && count && strtol(given, NULL, 10) == rank && strtol(count, NULL, 10) == ranks
               ? NULL
               : "MPI does not see the ranks that the launcher started. Give --launcher the mpirun "
                 "of the MPI that attncheck was built with, or srun with the --mpi that it needs";
}

static void finish(void *state) {
    const ac_kernel *local = &((const sh_strategy *)state)->local;
    if (local->close)
        local->close(local->state);
    int finished = 0;
    MPI_Finalized(&finished);
    if (!finished)
        MPI_Finalize();
}

void sh_wrap(ac_kernel *table, sh_strategy *strategy) {
    *strategy = (sh_strategy){
        .local = *table,
        .stages = {sh_load, sh_head, sh_rotate, sh_attend, sh_merge, sh_sink, sh_decode}};
    /* The strategy has a feature of its local kernel's only if it knows how to shard it. */
    const bool own_dropout = table->features & AC_FEATURE_OWN_DROPOUT;
    table->features &=
        SH_FORWARDED | SH_OF_CACHES | AC_FEATURE_CAUSAL | AC_FEATURE_WINDOW | AC_FEATURE_GQA;
    table->features &= ~(own_dropout ? AC_FEATURE_DROPOUT : 0);
    /* The local kernel gets one sequence at a time, contiguous and with no sink. */
    table->features |= AC_FEATURE_PER_RANK | AC_FEATURE_DIAGONAL | AC_FEATURE_STRIDES |
                       AC_FEATURE_INNER_STRIDE | AC_FEATURE_LENGTHS | AC_FEATURE_PACKED |
                       AC_FEATURE_SINKS | AC_FEATURE_DCP;
    table->lse_base = table->lse_base ? AC_LSE_NATURAL : AC_LSE_NONE;
    table->empty_lse = -INFINITY;
    table->state = strategy;
    table->configure = sh_configure;
    table->open = start;
    table->close = finish;
    table->query = query;
    table->forward = forward;
    table->backward = table->backward ? backward : NULL;
}

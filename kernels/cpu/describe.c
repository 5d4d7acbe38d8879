/* What the kernel says of itself: its table, its options and its plan for a problem. */
#include "cpu.h"

#include <cblas.h>
#include <dlfcn.h>
#include <stdlib.h>

#define FEATURES                                                                                  \
    (cpu_score_features | AC_FEATURE_GQA | AC_FEATURE_DV | AC_FEATURE_STRIDES |                   \
     AC_FEATURE_INNER_STRIDE | AC_FEATURE_FP8 | AC_FEATURE_OUTPUT_DTYPE | AC_FEATURE_LENGTHS |    \
     AC_FEATURE_PACKED | AC_FEATURE_PAGED | AC_FEATURE_DBIAS | AC_FEATURE_SINKS |                 \
     AC_FEATURE_DROPOUT | AC_FEATURE_DESCALE | AC_FEATURE_SUPPLIED |                              \
     AC_FEATURE_SINGLETON_STRIDES | AC_FEATURE_KV_DTYPE | AC_FEATURE_KV_SCALE |                   \
     AC_FEATURE_KV_ZERO | AC_FEATURE_FP8_OUTPUT | AC_FEATURE_PREFIX | AC_FEATURE_V_FROM_K |       \
     AC_FEATURE_TOPK | AC_FEATURE_BLOCKS | AC_FEATURE_TREE | AC_FEATURE_SPANS | AC_FEATURE_DLSE | \
     AC_FEATURE_APPEND | AC_FEATURE_REPLAY | AC_FEATURE_MERGE)

const char *cpu_configure(ac_kernel *table, const ac_option *option) {
    cpu_options *o = &((cpu_kernel *)table->state)->options;
    const struct {
        const char *key;
        int64_t *value;
        bool flag;
    } known[] = {
        {"tile_q", &o->tile_q, false},
        {"tile_k", &o->tile_k, false},
        {"splits", &o->splits, false},
        {"exp2", &o->exp2, true},
        {"prescale", &o->prescale, true},
        {"round_partials", &o->round_partials, true},
        {"eager", &o->eager, true},
        {"own_dropout", &o->own_dropout, true},
        {"fold_scales", &o->fold_scales, true},
        {"flush16", &o->flush16, true},
        {"tf32", &o->tf32, true},
        {"bf16_products", &o->bf16_products, true},
        {"truncate", &o->truncate, true},
        {"defer", &o->defer, true},
        {"scale16", &o->scale16, true},
        {"sinks16", &o->sinks16, true},
    };
    for (size_t n = 0; n < sizeof known / sizeof *known; n++) {
        if (strcmp(option->key, known[n].key) != 0)
            continue;
        char *end = NULL;
        const int64_t value = *known[n].value = strtoll(option->value, &end, 10);
        const bool number = end != option->value && !*end;
        table->features = FEATURES | (o->own_dropout ? AC_FEATURE_OWN_DROPOUT : 0);
        if (known[n].flag)
            return number && (value == 0 || value == 1) ? NULL : "it must be 0 or 1";
        return number && value >= 1 && value <= 65536 ? NULL : "it must be from 1 to 65536";
    }
    return "the options are tile_q, tile_k, splits, exp2, prescale, eager, round_partials, "
           "own_dropout, fold_scales, flush16, tf32, bf16_products, truncate, defer, scale16 and "
           "sinks16";
}

static const char *cpu_open(ac_kernel *table) {
    (void)table;
    /* Threads would change the order of sums from one machine to the next. */
    openblas_set_num_threads(1);
    /* An OpenMP build of OpenBLAS heeds only OpenMP's own setting. */
    void (*set_team_size)(int) = NULL;
    *(void **)&set_team_size = dlsym(RTLD_DEFAULT, "omp_set_num_threads");
    if (set_team_size)
        set_team_size(1);
    return NULL;
}

const char *cpu_query(void *state, const ac_problem *problem, ac_plan *plan) {
    if (problem->o_a) {
        plan->forward_class = AC_CLASS_EXACT;
        plan->path = "merge";
        return NULL;
    }
    cpu_head head = {.cpu = state, .problem = problem};
    const cpu_options *options = &head.cpu->options;
    plan->workspace_bytes = cpu_lay_out(&head, &(cpu_tile){0}, &(cpu_running){0});
    plan->forward_class = plan->backward_class = cpu_is_eager(&head)    ? AC_CLASS_EAGER
                                                 : cpu_prescales(&head) ? AC_CLASS_PRESCALED
                                                                        : AC_CLASS_FLASH;
    plan->habits = cpu_habits(options, problem);
    if (options->round_partials) {
        plan->forward_partials = (int32_t)options->splits;
        plan->backward_partials = (int32_t)(problem->hq / problem->hkv);
    }
    /* In fp32 every split is held in the input dtype. The budget has room for a few undeclared. */
    if (problem->q->dtype == AC_FP32 && options->splits > 16)
        plan->forward_partials = (int32_t)options->splits;
    plan->path = options->splits > 1 ? "split KV" : "one pass";
    return NULL;
}

void cpu_describe(ac_kernel *table, cpu_kernel *cpu) {
    *cpu = (cpu_kernel){
        .options = {.tile_q = 64, .tile_k = 64, .splits = 1},
        .stages = {.locate = cpu_locate,
                   .place = cpu_find,
                   .load = cpu_load,
                   .store = cpu_store,
                   .append = cpu_append,
                   .decode = cpu_decode,
                   .keys = cpu_keys,
                   .score = cpu_score,
                   .cap = cpu_cap,
                   .bias = cpu_bias,
                   .mask = cpu_mask,
                   .select = cpu_select,
                   .drop = cpu_drop,
                   .round = cpu_round,
                   .rescale = cpu_rescale,
                   .exponentiate = cpu_exponentiate,
                   .accumulate = cpu_accumulate,
                   .merge = cpu_merge,
                   .weigh = cpu_weigh,
                   .sink = cpu_sink,
                   .delta = cpu_delta,
                   .dlse = cpu_dlse,
                   .differentiate = cpu_differentiate,
                   .unwind = cpu_unwind,
                   .distribute = cpu_distribute},
    };
    *table = (ac_kernel){
        .size = sizeof *table,
        .name = "cpu",
        .version = AC_VERSION,
        .device = "CPU",
        .features = FEATURES,
        .deterministic = 1,
        .batch_invariant = 1,
        .lse_base = AC_LSE_NATURAL,
        .empty_lse = -INFINITY,
        .state = cpu,
        .configure = cpu_configure,
        .open = cpu_open,
        .query = cpu_query,
        .forward = cpu_forward,
        .backward = cpu_backward,
    };
}

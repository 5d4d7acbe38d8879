/* One call to the local kernel: some queries and some keys of one sequence, as a problem of their
 * own with contiguous tensors. */
#include "sharded.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    sh_work *work;
    const sh_call *call;
    ac_problem problem;
    ac_tensor tensors[SH_ROLE_COUNT];
    char *memory, *shadow; /* of the tensors with their guards; and what that should be */
    size_t bytes;
} local;

static int64_t position_of(const local *l, sh_role positions, int64_t n) {
    const sh_piece *piece = positions == SH_Q_POSITIONS ? &l->call->queries : &l->call->keys;
    return sh_position(l->work, positions, l->call->b, piece->rows[n]);
}

/* Keeps of the causal mask and the window only what cuts these tokens, so that a basic kernel can
 * take them. Returns false if they leave nothing. */
static bool set_masks(local *l) {
    ac_problem *p = &l->problem;
    const sh_call *call = l->call;
    /* The least and the most that a key is ahead of a query. */
    const int64_t least =
        call->keys.first_position - position_of(l, SH_Q_POSITIONS, p->sq - 1) - call->diagonal;
    const int64_t most =
        position_of(l, SH_KV_POSITIONS, p->skv - 1) - call->queries.first_position - call->diagonal;
    if ((p->causal && least > 0) || (p->window_right >= 0 && least > p->window_right) ||
        (p->window_left >= 0 && most < -p->window_left))
        return false;
    p->causal = p->causal && most > 0;
    p->window_right = most > p->window_right ? p->window_right : -1;
    p->window_left = least < -p->window_left ? p->window_left : -1;
    const bool window = p->window_left >= 0 || p->window_right >= 0;
    const bool by_position = p->causal || window || p->chunk || p->slopes;
    const bool positions = by_position && sh_gives_positions(l->work->problem);
    p->diagonal = !by_position ? 0
                  : positions
                      ? call->diagonal
                      : call->diagonal + call->queries.first_position - call->keys.first_position;
    p->features |= (p->causal ? AC_FEATURE_CAUSAL : 0) | (window ? AC_FEATURE_WINDOW : 0) |
                   (p->diagonal ? AC_FEATURE_DIAGONAL : 0) | (positions ? AC_FEATURE_POSITIONS : 0);
    return true;
}

static void describe_tensor(local *l, sh_role role) {
    const sh_array *a = &l->work->at[role];
    const int64_t tokens = sh_of_keys(role) ? l->problem.skv : l->problem.sq;
    ac_tensor *t = &l->tensors[role];
    *t = (ac_tensor){.size = sizeof *t,
                     .dtype = sh_tensor(l->work->problem, role)->dtype,
                     .shape = {1, a->n[1], a->per_token ? tokens : 1,
                               sh_score_shaped(role) && a->n[3] > 1 ? l->problem.skv : a->n[3]}};
    for (int64_t axis = 3, stride = 1; axis >= 0; stride *= t->shape[axis--])
        t->strides[axis] = sh_score_shaped(role) && t->shape[axis] == 1 ? 0 : stride;
    *sh_field(&l->problem, role) = t;
}

static bool describe(local *l) {
    const sh_work *work = l->work;
    const ac_problem *whole = work->problem;

    ac_problem *p = &l->problem;
    *p = *whole;
    p->features &= SH_FORWARDED;
    p->b = 1;
    p->hq = work->at[SH_Q].n[1];
    p->hkv = work->at[SH_K].n[1];
    p->sq = l->call->queries.count;
    p->skv = l->call->keys.count;
    p->features |= (p->hq != p->hkv ? AC_FEATURE_GQA : 0) |
                   (sh_merges(work) && p->grad ? AC_FEATURE_SUPPLIED : 0);
    if (!set_masks(l))
        return false;
    for (sh_role role = 0; role < SH_ROLE_COUNT; role++)
        if (sh_tensor(whole, role))
            describe_tensor(l, role);
    p->q_lengths = p->kv_lengths = p->diagonals = p->q_starts = p->kv_starts = NULL;
    p->sink = p->dsink = NULL;
    p->mesh = NULL;
    p->workspace = NULL;
    if (!(p->features & AC_FEATURE_POSITIONS))
        p->q_positions = p->kv_positions = NULL;
    return true;
}

/* With the guard that follows it. */
static size_t room_for(size_t bytes) {
    return (bytes + 255) / 256 * 256 + AC_GUARD_BYTES;
}

static size_t bytes_of(const ac_tensor *t) {
    const size_t width = t->dtype == AC_BOOL                          ? 1
                         : t->dtype == AC_FP16 || t->dtype == AC_BF16 ? 2
                                                                      : 4;
    return width * (size_t)(t->shape[1] * t->shape[2] * t->shape[3]);
}

/* The array's element behind an element of the call's tensor. */
static float *source(const local *l, sh_role role, int64_t h, int64_t s, int64_t e) {
    const sh_array *a = &l->work->at[role];
    const sh_piece *tokens = sh_of_keys(role) ? &l->call->keys : &l->call->queries;
    return sh_row(a, l->call->b, h, a->per_token ? tokens->rows[s] : 0) +
           (sh_score_shaped(role) && a->n[3] > 1 ? position_of(l, SH_KV_POSITIONS, e) : e);
}

static void fill(const local *l, sh_role role) {
    const ac_kernel *kernel = &l->work->strategy->local;
    const ac_tensor *t = &l->tensors[role];
    const float base = kernel->lse_base == AC_LSE_BASE2 ? (float)M_LOG2E : 1;
    for (int64_t h = 0; h < t->shape[1]; h++) {
        for (int64_t s = 0; s < t->shape[2]; s++) {
            for (int64_t e = 0; e < t->shape[3]; e++) {
                float x = *source(l, role, h, s, e);
                if (role == SH_LSE)
                    x = x == -INFINITY ? kernel->empty_lse : x * base;
                if (t->dtype == AC_INT32)
                    ((int32_t *)t->data)[ac_offset(t, 0, h, s, e)] = (int32_t)x;
                else
                    ac_store(t, 0, h, s, e, x);
            }
        }
    }
}

/* Outputs start as NaN. */
static void allocate(local *l, size_t workspace_bytes) {
    size_t bytes = AC_GUARD_BYTES + room_for(workspace_bytes);
    for (sh_role role = 0; role < SH_ROLE_COUNT; role++)
        bytes += room_for(bytes_of(&l->tensors[role]));
    l->bytes = bytes + 256;
    l->memory = memset(sh_allocate((int64_t)l->bytes, 1), 0xFF, l->bytes);
    char *next = l->memory + AC_GUARD_BYTES + (256 - (uintptr_t)l->memory % 256);
    for (sh_role role = 0; role < SH_ROLE_COUNT; role++) {
        if (!sh_tensor(&l->problem, role) || !l->work->at[role].x)
            continue;
        l->tensors[role].data = next;
        next += room_for(bytes_of(&l->tensors[role]));
        if (!sh_is_output(role, l->work->pass))
            fill(l, role);
    }
    l->problem.workspace = workspace_bytes ? next : NULL;
    l->shadow = memcpy(sh_allocate((int64_t)l->bytes, 1), l->memory, l->bytes);
}

static void allow(const local *l, const void *data, size_t bytes) {
    if (data)
        memcpy(l->shadow + ((const char *)data - l->memory), data, bytes);
}

/* The worker cannot see these buffers, so its checks are made here. */
static const char *inspect(const local *l, sh_pass pass, size_t workspace_bytes) {
    allow(l, l->problem.workspace, workspace_bytes);
    for (sh_role role = 0; role < SH_ROLE_COUNT; role++)
        if (sh_is_output(role, pass))
            allow(l, l->tensors[role].data, bytes_of(&l->tensors[role]));
    return memcmp(l->memory, l->shadow, l->bytes) != 0
               ? "the local kernel wrote out of bounds, or changed its input"
               : NULL;
}

/* Only for a kernel whose LSE of an empty row is one that another row could have. */
static bool keeps(const local *l, int64_t h, int64_t i, int64_t j) {
    const ac_problem *p = &l->problem;
    const int64_t query = position_of(l, SH_Q_POSITIONS, i) + l->call->diagonal,
                  key = position_of(l, SH_KV_POSITIONS, j);
    return !(p->causal && key > query) && !(p->window_left >= 0 && key < query - p->window_left) &&
           !(p->window_right >= 0 && key > query + p->window_right) &&
           !(p->chunk && (query < 0 || key / p->chunk != query / p->chunk)) &&
           !(p->q_segments &&
             ac_load_int(p->q_segments, 0, 0, i, 0) != ac_load_int(p->kv_segments, 0, 0, j, 0)) &&
           !(p->mask && !ac_load_int(p->mask, 0, h, i, j)) &&
           !(p->bias && ac_load(p->bias, 0, h, i, j) == -INFINITY);
}

static float natural_lse(const local *l, int64_t h, int64_t i) {
    const ac_kernel *kernel = &l->work->strategy->local;
    const float lse = kernel->lse_base ? ac_load(l->problem.lse, 0, h, i, 0) : 0;
    bool empty = kernel->lse_base && lse == kernel->empty_lse;
    for (int64_t j = 0; empty && isfinite(lse) && j < l->problem.skv; j++)
        empty = !keeps(l, h, i, j);
    return empty ? -INFINITY : kernel->lse_base == AC_LSE_BASE2 ? lse * (float)M_LN2 : lse;
}

static void take_forward(const local *l) {
    const ac_problem *p = &l->problem;
    float *part = sh_allocate(p->dv, sizeof(float));
    for (int64_t h = 0; h < p->hq; h++) {
        for (int64_t i = 0; i < p->sq; i++) {
            float *o = source(l, SH_O, h, i, 0), *lse = source(l, SH_LSE, h, i, 0);
            const bool merging = sh_merges(l->work);
            for (int64_t e = 0; e < p->dv; e++)
                (merging ? part : o)[e] = ac_load(p->o, 0, h, i, e);
            const float part_lse = natural_lse(l, h, i);
            if (!merging)
                *lse = part_lse;
            else if (part_lse != -INFINITY)
                l->work->strategy->stages.merge(l->work, o, lse, part, part_lse);
        }
    }
    free(part);
}

static void take_gradient(const local *l, sh_role role) {
    const ac_tensor *t = &l->tensors[role];
    for (int64_t h = 0; h < t->shape[1]; h++) {
        for (int64_t s = 0; s < t->shape[2]; s++) {
            for (int64_t e = 0; e < t->shape[3]; e++) {
                float *sum = source(l, role, h, s, e);
                *sum += ac_load(t, 0, h, s, e);
                *sum = sh_score_shaped(role) ? *sum : sh_hold(l->work, *sum);
            }
        }
    }
}

/* A kernel that cannot be given O and LSE has seen whole rows, and makes them again. */
static const char *recompute(const local *l) {
    const ac_kernel *kernel = &l->work->strategy->local;
    local forward = *l;
    for (sh_role role = 0; role < SH_ROLE_COUNT; role++) {
        if (sh_tensor(&l->problem, role))
            *sh_field(&forward.problem, role) = &forward.tensors[role];
        if (role == SH_DO || role == SH_DLSE || sh_is_output(role, SH_BACKWARD))
            forward.tensors[role].data = NULL;
    }
    return kernel->forward(kernel->state, &forward.problem);
}

static const char *run_backward(const local *l, size_t workspace_bytes) {
    const ac_kernel *kernel = &l->work->strategy->local;
    const char *error = NULL;
    if (!(kernel->features & AC_FEATURE_SUPPLIED && kernel->lse_base) && !(error = recompute(l)))
        error = inspect(l, SH_FORWARD, workspace_bytes);
    return error ? error : kernel->backward(kernel->state, &l->problem);
}

static const char *execute(local *l, size_t workspace_bytes) {
    const ac_kernel *kernel = &l->work->strategy->local;
    const sh_pass pass = l->work->pass;
    allocate(l, workspace_bytes);
    const char *error = pass == SH_FORWARD ? kernel->forward(kernel->state, &l->problem)
                                           : run_backward(l, workspace_bytes);
    error = error ? error : inspect(l, pass, workspace_bytes);
    if (!error && pass == SH_FORWARD)
        take_forward(l);
    for (sh_role role = 0; !error && pass == SH_BACKWARD && role < SH_ROLE_COUNT; role++)
        if (sh_tensor(&l->problem, role) && sh_is_output(role, pass))
            take_gradient(l, role);
    free(l->memory);
    free(l->shadow);
    return error;
}

/* Of the tensors, `query` sees only the positions. */
static const char *ask(local *l, ac_plan *plan) {
    const ac_kernel *kernel = &l->work->strategy->local;
    const sh_role tables[] = {SH_Q_POSITIONS, SH_KV_POSITIONS};
    for (int n = 0; n < 2; n++) {
        l->tensors[tables[n]].data = sh_allocate(l->tensors[tables[n]].shape[2], sizeof(int32_t));
        fill(l, tables[n]);
    }
    const char *refusal = kernel->query ? kernel->query(kernel->state, &l->problem, plan) : NULL;
    for (int n = 0; n < 2; n++) {
        free(l->tensors[tables[n]].data);
        l->tensors[tables[n]].data = NULL;
    }
    return refusal;
}

static int32_t larger(int32_t a, int32_t b) {
    return a > b ? a : b;
}

static void loosen(sh_work *work, const ac_plan *plan) {
    ac_plan *all = &work->plan;
    all->forward_class = (ac_class)larger(all->forward_class, plan->forward_class);
    all->backward_class = (ac_class)larger(all->backward_class, plan->backward_class);
    all->forward_partials = larger(all->forward_partials, plan->forward_partials);
    all->backward_partials = larger(all->backward_partials, plan->backward_partials);
    all->habits |= plan->habits;
    /* The local kernel's text lasts only until its next call. */
    if (plan->quantized && *plan->quantized) {
        static char quantized[256];
        snprintf(quantized, sizeof quantized, "%s", plan->quantized);
        all->quantized = quantized;
    }
}

static const char *lacking(const ac_kernel *kernel, uint64_t needed) {
    const uint64_t missing = needed & ~kernel->features;
    if (missing & AC_FEATURE_POSITIONS)
        return "a striped ring or a chunked mask needs a local kernel that declares positions";
    if (missing & AC_FEATURE_DIAGONAL)
        return "these shards need a local kernel that declares diagonal";
    return missing ? "merging needs a local kernel that declares supplied" : NULL;
}

void sh_call_local(sh_work *work, const sh_call *call) {
    const ac_kernel *kernel = &work->strategy->local;
    local l = {.work = work, .call = call};
    if (!describe(&l))
        return;
    /* A partial O is not yet in the case's own output dtype. */
    if (work->pass != SH_BACKWARD && sh_merges(work)) {
        const ac_dtype input = work->problem->q->dtype;
        l.tensors[SH_O].dtype = sh_merges_wide(work) ? AC_FP32 : input;
        l.problem.features &= ~AC_FEATURE_OUTPUT_DTYPE;
        l.problem.features |= l.tensors[SH_O].dtype != input ? AC_FEATURE_OUTPUT_DTYPE : 0;
    }
    ac_plan plan = {
        .size = sizeof plan, .forward_class = AC_CLASS_FLASH, .backward_class = AC_CLASS_FLASH};
    const char *error = lacking(kernel, l.problem.features);
    error = error ? error : ask(&l, &plan);
    loosen(work, &plan);
    work->error = error || work->pass == SH_QUERY ? error : execute(&l, plan.workspace_bytes);
}

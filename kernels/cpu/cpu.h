/* A tiled online-softmax kernel that rounds as FlashAttention does: products and sums in fp32, with
 * P and dS rounded to the input dtype before they are multiplied.
 *
 * Its loops call their stages through a table, so that one stage can be swapped for another. */
#pragma once

#include <attncheck/kernel.h>
#include <stdbool.h>

/* docs/kernels.md describes each. */
typedef struct {
    int64_t tile_q, tile_k, splits;
    int64_t exp2, prescale, eager, round_partials, own_dropout, fold_scales;
    int64_t flush16, tf32, bf16_products, truncate, defer, scale16, sinks16;
} cpu_options;

typedef struct {
    int64_t begin, end;
} cpu_span;

typedef struct {
    int64_t b, s;
} cpu_place;

/* One query head of one sequence, with its tensors unpacked to dense fp32. */
typedef struct {
    const struct cpu_kernel *cpu;
    const ac_problem *problem;
    bool backward;
    int64_t b, h, kv_head, sq, skv, diagonal;
    float scale; /* from a dot product to a score */
    float base;  /* from a score to what the exponential takes: 1, or log2(e) */
    float qk_descale, v_descale;
    float p_scale;    /* fp8 P is multiplied by this before it is rounded */
    float keep_scale; /* 1 / (1 - dropout) */
    float *q, *k, *v;
    float *scaled_q; /* what the scores are made from: q, unless it is pre-scaled */
    float *o, *dout, *lse, *delta, *dq, *dk, *dv;
    float *dbias, *dprebias, *dsink; /* whole tensors, summed over all heads */
    float *spare;                    /* for one product */
} cpu_head;

typedef struct {
    int64_t i, j, rows, cols;
    float *s;     /* logits times `base`, then P */
    float *ds;    /* dP, then dS */
    float *slope; /* of the softcap */
} cpu_tile;

/* K or V, with its scales and zero points, each of which may be NULL. */
typedef struct {
    const ac_tensor *stored, *scale, *zero, *head_zero;
    float *x;     /* the head's own copy */
    float factor; /* what is left of its descale to apply as it is decoded */
} cpu_cache;

/* The online softmax of a tile's rows, part of the way along the keys. */
typedef struct {
    float *top, *total, *sum;
} cpu_running;

typedef struct {
    /* Fills in kv_head, the lengths, the diagonal and the scales. */
    void (*locate)(cpu_head *head);
    /* Finds token s of a tensor: its index on the batch and sequence axes. */
    cpu_place (*place)(const cpu_head *head, const ac_tensor *tensor, int64_t s);
    void (*load)(const cpu_head *head, const ac_tensor *from, int64_t h, int64_t rows, float *to);
    void (*store)(const cpu_head *head, const float *from, int64_t h, int64_t rows,
                  const ac_tensor *to);
    /* Writes the head's new tokens of K or V to the cache. */
    void (*append)(const cpu_head *head, const cpu_cache *cache, const ac_tensor *tokens);
    /* Turns the head's K or V, as it was loaded, into real values, but for any descale. */
    void (*decode)(const cpu_head *head, const cpu_cache *cache);
    /* The keys that query i may keep. */
    cpu_span (*keys)(const cpu_head *head, int64_t i);
    void (*score)(const cpu_head *head, cpu_tile *tile);
    void (*cap)(const cpu_head *head, cpu_tile *tile);
    void (*bias)(const cpu_head *head, cpu_tile *tile);
    void (*mask)(const cpu_head *head, cpu_tile *tile);
    /* Masks by any lists and tree. */
    void (*select)(const cpu_head *head, cpu_tile *tile);
    /* Applies dropout to P or dP. */
    void (*drop)(const cpu_head *head, const cpu_tile *tile, float *x);
    /* Rounds P or dS for its product. */
    void (*round)(const cpu_head *head, float *x, int64_t count);

    /* Raises each row's max to cover the tile, and rescales what has been summed. */
    void (*rescale)(const cpu_head *head, const cpu_tile *tile, cpu_running *running);
    /* Turns logits into unnormalised P, and adds it to the total. */
    void (*exponentiate)(const cpu_head *head, cpu_tile *tile, cpu_running *running);
    void (*accumulate)(const cpu_head *head, cpu_tile *tile, cpu_running *running);
    /* Folds one split of the keys into the rows' O and LSE. */
    void (*merge)(const cpu_head *head, const cpu_tile *tile, cpu_running *running);

    /* For a problem that is a merge: weighs two states by their LSEs, and returns the LSE of both.
     */
    float (*weigh)(const float lse[2], float weights[2]);

    /* Folds the sink into the head's O and LSE. */
    void (*sink)(const cpu_head *head);

    void (*delta)(const cpu_head *head);
    /* Takes any dLSE out of delta. */
    void (*dlse)(const cpu_head *head);
    /* Rebuilds P from LSE, and forms dS. */
    void (*differentiate)(const cpu_head *head, cpu_tile *tile);
    /* Takes dS back through the biases and the cap, to the gradient of the scaled products. */
    void (*unwind)(const cpu_head *head, cpu_tile *tile);
    /* Adds the tile to dQ, dK and dV. */
    void (*distribute)(const cpu_head *head, cpu_tile *tile);
} cpu_stages;

typedef struct cpu_kernel {
    cpu_options options;
    cpu_stages stages;
} cpu_kernel;

/* Fills in a plugin's table, whose state is `cpu`, set to its defaults. */
void cpu_describe(ac_kernel *table, cpu_kernel *cpu);

const char *cpu_configure(ac_kernel *table, const ac_option *option);
const char *cpu_query(void *state, const ac_problem *problem, ac_plan *plan);
const char *cpu_forward(void *state, const ac_problem *problem);
const char *cpu_backward(void *state, const ac_problem *problem);

/* The stages, as the table has them by default. */
void cpu_locate(cpu_head *head);
cpu_place cpu_find(const cpu_head *head, const ac_tensor *tensor, int64_t s);
void cpu_load(const cpu_head *head, const ac_tensor *from, int64_t h, int64_t rows, float *to);
void cpu_store(const cpu_head *head, const float *from, int64_t h, int64_t rows,
               const ac_tensor *to);
void cpu_append(const cpu_head *head, const cpu_cache *cache, const ac_tensor *tokens);
void cpu_decode(const cpu_head *head, const cpu_cache *cache);
cpu_span cpu_keys(const cpu_head *head, int64_t i);
void cpu_score(const cpu_head *head, cpu_tile *tile);
void cpu_cap(const cpu_head *head, cpu_tile *tile);
void cpu_bias(const cpu_head *head, cpu_tile *tile);
void cpu_drop(const cpu_head *head, const cpu_tile *tile, float *x);
void cpu_mask(const cpu_head *head, cpu_tile *tile);
void cpu_select(const cpu_head *head, cpu_tile *tile);
void cpu_round(const cpu_head *head, float *x, int64_t count);
void cpu_rescale(const cpu_head *head, const cpu_tile *tile, cpu_running *running);
void cpu_exponentiate(const cpu_head *head, cpu_tile *tile, cpu_running *running);
void cpu_accumulate(const cpu_head *head, cpu_tile *tile, cpu_running *running);
void cpu_merge(const cpu_head *head, const cpu_tile *tile, cpu_running *running);
float cpu_weigh(const float lse[2], float weights[2]);
void cpu_sink(const cpu_head *head);
void cpu_delta(const cpu_head *head);
void cpu_dlse(const cpu_head *head);
void cpu_differentiate(const cpu_head *head, cpu_tile *tile);
void cpu_unwind(const cpu_head *head, cpu_tile *tile);
void cpu_distribute(const cpu_head *head, cpu_tile *tile);

/* The problem as the stages see it, in which an axis that is broadcast always has stride 0. */
typedef struct {
    ac_problem problem;
    ac_tensor broadcast[5];
} cpu_view;

const ac_problem *cpu_view_of(cpu_view *view, const ac_problem *problem);

/* Carves the workspace into a head's arrays, and returns the bytes that they take. */
size_t cpu_lay_out(cpu_head *head, cpu_tile *tile, cpu_running *running);

/* Locates head h of batch entry b, and loads its Q, K and V. */
void cpu_begin_head(cpu_head *head, int64_t b, int64_t h);

/* Loads and decodes the head's K and V. */
void cpu_load_cache(const cpu_head *head);

/* Appends every head's new tokens, if the problem has any. */
void cpu_append_all(cpu_head head);

/* Encodes new token i of the head, and stores it at a place in the cache. */
void cpu_write_token(const cpu_head *head, const cpu_cache *cache, const ac_tensor *tokens,
                     int64_t i, cpu_place to);

/* The forward pass of a problem that is a merge. */
void cpu_merge_states(const cpu_kernel *cpu, const ac_problem *problem);

/* Whether the descales are applied as the cache is decoded, and not to the scores and O. */
static inline bool cpu_decodes_descales(const cpu_head *head) {
    return !head->cpu->options.fold_scales && !(head->problem->features & AC_FEATURE_FP8);
}

/* Runs the stages from Q and K to masked logits. */
void cpu_logits(const cpu_head *head, cpu_tile *tile);
/* Widens the keys of a query at this position by the spans that it is in. */
cpu_span cpu_open_spans(const cpu_head *head, int64_t position, cpu_span keys);
/* The masks and the changes to a score that those steps apply. */
extern const uint64_t cpu_score_features;

/* Stores the gradient of a bias or of the sinks, if the problem has it. */
void cpu_store_whole(const float *sums, const ac_tensor *to);

/* With own_dropout, draws the mask and writes it to `keep`. */
void cpu_draw_mask(const ac_problem *problem);

/* Rounds to the input dtype, as the hardware would. */
void cpu_round_to_input(const cpu_head *head, float *x, int64_t count);

/* What the hardware does to an input of a product. */
void cpu_narrow(const cpu_head *head, float *x, int64_t count);

/* The habits that the options call for on this problem. */
uint32_t cpu_habits(const cpu_options *options, const ac_problem *problem);
float cpu_sink_logit(const cpu_head *head);

static inline bool cpu_is_fp8(const ac_problem *problem) {
    return problem->features & AC_FEATURE_FP8;
}

/* What partial sums and rounded constants are held in. Nothing is held in fp8. */
static inline ac_dtype cpu_held_dtype(const ac_problem *problem) {
    return cpu_is_fp8(problem) ? AC_BF16 : problem->q->dtype;
}

/* fp8 has too few bits for either. */
static inline bool cpu_prescales(const cpu_head *head) {
    return head->cpu->options.prescale && !cpu_is_fp8(head->problem);
}

static inline bool cpu_is_eager(const cpu_head *head) {
    return head->cpu->options.eager && !cpu_is_fp8(head->problem);
}

static inline int64_t cpu_count(const ac_tensor *t) {
    return t ? t->shape[0] * t->shape[1] * t->shape[2] * t->shape[3] : 0;
}

/* The keys that any of the tile's rows may keep, from the start of a tile. */
cpu_span cpu_tile_keys(const cpu_head *head, const cpu_tile *tile);

/* c = a @ b + beta c, for dense a of m x k and b of k x n; either may be stored transposed. */
typedef enum { CPU_PLAIN, CPU_TRANSPOSE_A, CPU_TRANSPOSE_B } cpu_order;
void cpu_multiply(const cpu_head *head, cpu_order order, int64_t m, int64_t n, int64_t k,
                  const float *a, const float *b, float beta, float *c);

static inline float cpu_exp(const cpu_head *head, float x) {
    return head->base == 1 ? expf(x) : exp2f(x);
}

static inline int64_t cpu_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t cpu_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

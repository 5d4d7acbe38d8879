/* Production attention kernels, simulated: each step that rounds, in the order of the kernel's
 * source, on a model of the GPU's matrix unit. docs/hardware.md gives the sources, and what is left
 * out.
 *
 * The loops are shared, and a `sim_design` holds what one kernel does its own way. Memory and masks
 * are the cpu kernel's, so nothing here stands for a real kernel's indexing. */
#pragma once

#include "cpu.h"
#include "unit.h"

#define SIM_LOG2E ((float)M_LOG2E)
#define SIM_LN2 ((float)M_LN2)

enum { SIM_MOST_TILE = 256, SIM_MOST_LANES = 8 };

typedef struct {
    cpu_kernel cpu;
    const struct sim_design *design;
    const char *gpu;
    ac_limits limits;
    bool unstaged; /* the three tf32 products go straight into the accumulator */
    bool mended;   /* the real kernel's fault, in docs/findings.md, is put right */
} sim_kernel;

typedef struct {
    cpu_head at;
    const struct sim_design *design;
    const matrix_unit *unit;
    bool unstaged, mended;
    float to_base2;         /* from what `modify` leaves to the argument of exp2 */
    float *dk_sum, *dv_sum; /* over the query heads of a group */
    float *room;            /* for sim_multiply */
} sim_head;

/* The online softmax of query i. Threads that share a row each keep a part of its sum. */
typedef struct {
    int64_t i;
    float top, sums[SIM_MOST_LANES];
} sim_row;

typedef struct {
    float factor, lse; /* O is the accumulator times the factor */
} sim_result;

typedef struct {
    int64_t forward_keys, backward_queries, backward_keys;
} sim_tiles;

/* Where the backward pass multiplies by the scale. */
typedef struct {
    float ds;      /* before dS is rounded */
    float dq_part; /* each key tile's part of dQ */
    float dq, dk, dv;
} sim_factors;

typedef struct sim_design {
    uint64_t features;
    uint32_t dtypes, undefined; /* as in ac_limits */
    float empty_lse;
    /* Says why the real kernel would refuse the problem. */
    const char *(*decline)(const ac_problem *problem);
    sim_tiles (*tiles)(const ac_problem *problem);

    bool keys_descend, queries_descend; /* in the forward pass, and in the backward */
    bool truncates;                     /* dS and the outputs, in bf16 */
    bool rounds_each_head;              /* dK and dV, before a group's heads are summed */
    bool chains_dq;  /* dQ is one accumulator, and not a sum of each key tile's part */
    int delta_lanes; /* how many threads share the sum of a row of dO O */

    /* Sets to_base2. */
    void (*begin)(sim_head *head);
    /* From Q K' to the scores whose max is taken, before the mask. A softcap sets the slopes. */
    void (*modify)(const sim_head *head, cpu_tile *tile);
    /* Turns one row of a tile into unnormalised P. Returns what rescales the row's accumulator. */
    float (*fold)(const sim_head *head, sim_row *row, float *s, int64_t cols);
    sim_result (*finish)(const sim_head *head, const sim_row *row);
    /* Optional. Converts P for its product, if that is more than rounding it to nearest. */
    float (*convert_p)(const sim_head *head, float p);

    /* Turns one row of a tile into P, and its dP, which is 0 where dropped, into dS. */
    void (*differentiate)(const sim_head *head, int64_t i, float *s, float *dp, int64_t cols);
    sim_factors (*factors)(const sim_head *head);
} sim_design;

extern const sim_design sim_flash2, sim_flash3, sim_flash4, sim_efficient, sim_ck;

const char *sim_forward(void *state, const ac_problem *problem);
const char *sim_backward(void *state, const ac_problem *problem);

/* Starts a pass, and returns the bytes of the workspace that it takes. */
size_t sim_lay_out(sim_head *head, cpu_tile *tile, cpu_running *running, const sim_kernel *kernel,
                   const ac_problem *problem);
void sim_begin_head(sim_head *head, int64_t b, int64_t h);
/* The tile's masked scores. */
void sim_scores(const sim_head *head, cpu_tile *tile);
/* Converts P for its product, and applies the dropout mask. */
void sim_convert_p(const sim_head *head, const cpu_tile *tile);
/* Converts some rows to the tensor's dtype, and stores them. */
void sim_store(const sim_head *head, float *from, int64_t h, int64_t rows, const ac_tensor *to);

/* c += a @ b on the matrix unit, as cpu_multiply takes them. fp32 is three tf32 products. */
void sim_multiply(const sim_head *head, cpu_order order, int64_t m, int64_t n, int64_t k,
                  const float *a, const float *b, float *c);
/* How many floats of `room` that needs, if no side is longer than this. */
int64_t sim_multiply_room(int64_t longest);

/* Instructions. The approximate ones have errors of the size that was measured, not the same bits.
 */
float sim_ex2_approx(float x);
float sim_tanh_approx(float x);
float sim_convert(ac_dtype dtype, float x, bool toward_zero);

/* Adds x[n] to sums[n / run % lanes], in order. */
void sim_add_to_lanes(const float *x, int64_t count, int run, int lanes, float *sums);
/* Their total, as a butterfly of shuffles makes it. */
float sim_butterfly(const float *sums, int lanes);

/* The larger of `top` and some scores. Like the instruction, it passes over a NaN. */
float sim_max(float top, const float *s, int64_t count);

/* A bias at the lowest float overflows when it is multiplied by log2(e). The mend is to hold half
 * of each score, and to double its distance from the max, which changes no other bit. */
static inline float sim_halving(const sim_head *head) {
    return head->mended ? 2 : 1;
}

static inline float sim_finite_top(float top) {
    return top == -INFINITY ? 0 : top;
}

static inline int64_t sim_head_size(const ac_problem *problem) {
    return cpu_max(problem->d, problem->dv);
}

/* Every design takes these. */
#define SIM_FEATURES                                                                \
    (AC_FEATURE_CAUSAL | AC_FEATURE_WINDOW | AC_FEATURE_DIAGONAL | AC_FEATURE_GQA | \
     AC_FEATURE_STRIDES | AC_FEATURE_LENGTHS | AC_FEATURE_PACKED | AC_FEATURE_SUPPLIED)
#define SIM_16_BITS (1U << AC_FP16 | 1U << AC_BF16)

/* The statistical model of rounding: the variance that it leaves in each output element.
 *
 * It follows the float64 reference, a block at a time. docs/budget.md derives the terms. Notation:
 * x^2 is elementwise; r = u^2/3 is the relative variance of one rounding to the compute dtype, and
 * R32 that of one to fp32; t is the variance of rounding a subnormal. */
#pragma once

#include "reference/budget/clusters.h"
#include "reference/budget/precision.h"
#include "reference/exact/float64.h"

#define AC_R32 (0x1p-48 / 3)
/* Hardware flushes what is below 2^-126, in exp as well as in sums. */
#define AC_T32 0x1p-232

/* How a pass rounds, in the model's terms. */
typedef struct {
    double rp, tp;   /* rounding P and dS: relative, and of subnormals */
    double prescale; /* relative variance of each term of a score */
    double eager;    /* relative variance of a whole score or dP */
    double narrow;   /* relative variance of each term of a product of narrowed operands */
    double partials;
    double held; /* relative variance of rounding a partial sum */
} ac_rounding;

/* What the model knows of one query. The forward part is ready before the backward part starts. */
typedef struct {
    double kept;                  /* how many keys */
    double mean_e[AC_PASS_COUNT]; /* variance of a score, averaged with weights P */
    double most_e[AC_PASS_COUNT]; /* the largest */
    double sum_a[AC_PASS_COUNT];  /* what the scores' errors do to the softmax's denominator */
    double own_a;                 /* the same, with each key counted once */
    double sum_bias;              /* relative bias of an fp32 sum over its keys */
    double var_norm; /* relative variance of dividing by the denominator, or by exp(LSE), in fp32 */
    double rebuilt;  /* relative variance of its whole row of P, rebuilt from LSE */
    double merged; /* relative variance that merging partial sums adds when one of them is heavy */
    double light;  /* relative error, the same for all of its O, from merging light parts */
    double grid_step, same_point; /* of scores that are rounded; 0 if they are not */
    double var_delta;
    double lost[AC_PASS_COUNT]; /* weight in partial sums so light that they are lost */
    bool repeats_do;            /* another query has the same dO, and so the same errors in dP */
    double
        reach[2]; /* so far along its keys: how far an error in delta moves dBias, and dPrebias */
    /* The error of delta that other queries share: the part that is known, with its sign, and the
     * deviation of the rest. */
    double shift, shift_sigma;
} ac_model_query;

typedef struct {
    const ac_f64 *f;
    const ac_case *c;
    ac_precision precision;
    double bias; /* relative, of a product whose operands are truncated */
    ac_rounding rounding[AC_PASS_COUNT];
    struct {
        double r, t;
    } store[AC_TENSOR_COUNT];
    bool fits_fp32; /* all of Q, K, V and dO do; see ac_operand */
    /* For each token, the 2-norm of its vector's squares. The product of two bounds the sum of a
     * dot product's squared terms, and stands in for it where fp32 errors count for nothing. */
    double *squared_norm[AC_TENSOR_COUNT];
    bool bounded_scores, bounded_dp;
    double *mean_do;                   /* over the queries of each KV head */
    ac_clusters same_p[2], same_ds[2]; /* by ac_side */
    ac_model_query *queries;

    /* For the gradients of biases and sinks, whole: their variance; what `shift` and `shift_sigma`
     * add up to; and, with partials, how large the parts of a broadcast bias's gradient can be in
     * all. */
    double *variance[AC_TENSOR_COUNT], *shift[AC_TENSOR_COUNT], *shift_sigma[AC_TENSOR_COUNT];
    double *parts[AC_TENSOR_COUNT];
} ac_model;

void ac_model_init(ac_model *m, const ac_f64 *f, const ac_accuracy *accuracy,
                   const ac_precision *precision);
/* After the last block. */
void ac_model_finish(ac_model *m);
void ac_model_clear(ac_model *m);

/* The model's side of one block of the reference. */
typedef struct {
    ac_model *m;
    const ac_block *block;
    double *variance[AC_TENSOR_COUNT]; /* 0 where the result is exactly zero or -inf */
    double *mean_k;                    /* for queries: P @ K, scaled */
    double *shift, *shift_sigma;       /* for keys: what those add up to in dK */
    /* For each key: at most how many terms its sums have, and their relative variance; the queries
     * that keep it; and those of them that are not alone. */
    double terms[AC_KEY_BLOCK], summing[AC_KEY_BLOCK], seen[AC_KEY_BLOCK],
        seen_clustered[AC_KEY_BLOCK];
} ac_model_block;

void ac_model_block_init(ac_model_block *mb, ac_model *m, const ac_block *block);
/* These follow the reference's passes, and the last follows its last tile. */
void ac_model_forward(const ac_model_block *mb);
void ac_model_backward(ac_model_block *mb, ac_tile *t);
void ac_model_finish_gradients(const ac_model_block *mb);
void ac_model_block_clear(ac_model_block *mb);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_model_block, ac_model_block_clear)

/* Sums over the elements of O or dV, of what their running sums did. */
typedef struct {
    double reach, spans, totals, live;
} ac_part_sums;

void ac_model_add_parts(ac_part_sums *sums, const ac_sum *out, int64_t count);

/* Adds, to the slack of O and of dV, the gain that rounding can explain beyond what the emulations
 * show. Both arrays are by tensor id. */
void ac_model_add_slack(const ac_model *m, const ac_part_sums *sums, double *slack);

/* The tile's rows of an input, for an estimate. */
ac_operand ac_model_operand(const ac_model *m, const ac_tile *t, ac_tensor_id tensor, bool squared);

/* The rest is shared by the model's own files. */

/* The errors that one row of a tile's scores bring; 0 where masked. */
typedef struct {
    _Alignas(64) double e32[AC_TILE_COLS]; /* variance of a score from fp32 arithmetic alone */
    double a[AC_TILE_COLS];                /* variance of exp(s - LSE) */
    double vp[AC_TILE_COLS];               /* variance of P, once normalised */
    double vs[AC_TILE_COLS];               /* variance of the softcap's slope, if there is one */
} ac_score_noise;

/* Sets mean_e, most_e and sum_a for a block of queries. The others need those. */
void ac_model_weigh_scores(const ac_model *m, const ac_block *block);
/* Gives a tile its `products`, if they are needed and it has none. */
void ac_model_prepare_tile(const ac_model *m, ac_tile *t);
void ac_score_noise_of(ac_score_noise *noise, const ac_model *m, const ac_tile *t, int64_t r,
                       ac_pass pass);

/* What one row of the backward pass multiplies. */
typedef struct {
    _Alignas(64) double p[AC_TILE_COLS]; /* the variance of P, after dropout */
    double ds[AC_TILE_COLS];             /* of dS, before the error of delta */
    double p2[AC_TILE_COLS];             /* the mean square of P */
    double shift_sigma[AC_TILE_COLS];    /* the deviation of dP - delta that other queries share */
    const double *dr, *r2;               /* as ds and p2, after the softcap's slope */
    double capped[2][AC_TILE_COLS];      /* room for those */
} ac_backward_noise;

void ac_model_bias_row(const ac_model *m, const ac_tile *t, int64_t r, ac_tensor_id tensor,
                       const ac_backward_noise *v);
void ac_model_bias_parts(const ac_model *m, const ac_tile *t, ac_tensor_id tensor);

/* out += factor * w @ (what the tile's tokens share of an input with those like them)^2 */
void ac_model_apply_shared(const ac_model *m, const ac_tile *t, double factor, const double *w,
                           const ac_clusters *clusters, ac_tensor_id tensor, double *out);

/* Whether any of these tokens has others like it. */
bool ac_model_any_clustered(const ac_clusters *clusters, int64_t first, int64_t count);

/* The relative variance that one query's P has in common, because it is rebuilt from LSE. */
double ac_model_rebuilt(const ac_model *m, const ac_model_query *query);

/* The variance of storing x in an output. */
static inline double ac_model_store(const ac_model *m, ac_tensor_id tensor, double x) {
    return m->store[tensor].r * x * x + m->store[tensor].t;
}

/* How many of the tokens in a cluster of this size can be among `terms` terms, one left out. */
static inline double ac_cluster_others(double size, double terms) {
    const double others = MIN(size, terms) - 1;
    return MAX(others, 0);
}

/* Relative variance of a sum of `terms` terms in fp32, with the pass's partials in the dtype. */
static inline double ac_sum_variance(const ac_model *m, ac_pass pass, double terms) {
    /* A short sum truncates by far more than fp32 rounds. */
    const double truncation = m->precision.matmul.sum_step > 0x1p-24
                                  ? m->precision.matmul.sum_step * (1 + terms / 16)
                                  : 0;
    return AC_R32 * terms / 2 + truncation * truncation +
           m->rounding[pass].held * MIN(m->rounding[pass].partials, terms) / 2;
}

/* Relative bias of an fp32 sum: matrix units truncate every 16 products, and a plain loop rounds
 * equal terms the same way again and again. */
static inline double ac_sum_bias(const ac_model *m, double terms, double clustered_terms) {
    return m->precision.matmul.sum_step * terms / 16 + 0x1p-26 * clustered_terms + m->bias;
}

/* Adds, to the variances of one row of a block's output, what they get from their running sums,
 * whose errors scale with the largest part of them, and from being stored. */
void ac_model_sum_and_store(const ac_model_block *mb, ac_tensor_id tensor, int64_t row,
                            double terms, double bias, double *variance);

static inline double ac_square(double x) {
    return x * x;
}

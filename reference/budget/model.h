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
/* The largest relative error that was measured of the tanh.approx instruction: 2^-16.5. */
#define AC_TANH_ERROR (M_SQRT2 * 0x1p-17)

/* How a pass rounds, in the model's terms. */
typedef struct {
    double rp, tp; /* rounding P and dS: relative, and of subnormals */
    double flush;  /* the square of the magnitude under which they are flushed to zero */
    double lean; /* relative error that all of P may share: from truncation, and dropout's factor */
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
    double short_loss;            /* the gain that a short sum can give its O */
    double var_norm; /* relative variance of dividing by the denominator, or by exp(LSE), in fp32 */
    double rebuilt;  /* relative variance of its whole row of P, rebuilt from LSE */
    double merged; /* relative variance that merging partial sums adds when one of them is heavy */
    double light;  /* relative error, the same for all of its O, from merging light parts */
    double unmerged;              /* what its LSE can lose, in fp32, as light parts are merged */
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
    ac_viewable seen; /* the inputs, for estimates */
    ac_precision precision;
    /* Of each element of Q, K or V that the kernel may round before its product; or NULL. */
    float *deviations[AC_V + 1];
    double bias; /* relative, of a product whose operands are truncated */
    ac_rounding rounding[AC_PASS_COUNT];
    struct {
        double r, t, flush; /* as rp, tp and flush, of the conversion to the output's dtype */
        double lean;        /* relative error that its elements share before that conversion */
        double cut;         /* and what the conversion adds to it, if it truncates */
    } store[AC_TENSOR_COUNT];
    bool fits_fp32; /* all of Q, K, V and dO do; see ac_operand */
    /* For each token, the 2-norm of its vector's squares. The product of two bounds the sum of a
     * dot product's squared terms, and stands in for it where fp32 errors count for nothing. */
    double *squared_norm[AC_TENSOR_COUNT];
    bool bounded_scores, bounded_dp;
    double most_fp32; /* by that bound, the most variance that an fp32 sum gives any score */
    double *mean_do;  /* over the queries of each KV head */
    /* For each KV head: half of the squared distance from one key's V to the next one's, as the
     * median over its keys. Only with partials. */
    double *v_steps;
    ac_clusters same_p[2], same_ds[2]; /* by ac_side */
    /* As same_p, but finer. The coarse ones would excuse truncation wherever scores are small. */
    ac_clusters close[2];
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
    /* With gqa16, for dK and dV: the sums as the last query head left them, and the variance of
     * rounding each head's part. */
    double *before[AC_TENSOR_COUNT], *of_heads[AC_TENSOR_COUNT];
    /* For each key: at most how many terms its sums have, and their relative variance; the queries
     * that keep it; and those of them that are not alone. */
    double *terms, *summing, *seen, *seen_clustered;
} ac_model_block;

void ac_model_block_init(ac_model_block *mb, ac_model *m, const ac_block *block);
/* These follow the reference's passes. A tile adds to a block of queries, one of keys, or both; the
 * other is NULL. The last is for some rows of a block, after their last tile. */
void ac_model_forward(const ac_model_block *mb);
void ac_model_backward(const ac_model_block *queries, const ac_model_block *keys, ac_tile *t);
void ac_model_finish_gradients(const ac_model_block *mb, ac_range rows);
void ac_model_block_clear(ac_model_block *mb);

/* Sums over the elements of O or dV. */
typedef struct {
    double reach, spans, totals, live; /* of what their running sums did */
    double weight, copied; /* of (value / sigma)^2; and of that times the other rows like its own */
    double lost;           /* for O: of that weight times its row's `lost` */
} ac_part_sums;

/* Of some rows of a block, given their sigmas. */
ac_part_sums ac_model_parts_of(const ac_model_block *mb, ac_tensor_id tensor, ac_range rows,
                               const float *sigma);
void ac_part_sums_add(ac_part_sums *sums, const ac_part_sums *more);

/* The variance of O's gain, from errors that a row's elements share, is variance / weight^2. */
typedef struct {
    double variance, weight;
} ac_gain_noise;

/* After ac_model_forward. It adds nothing if O has rows enough to show that variance themselves. */
void ac_model_add_gain_noise(const ac_model_block *mb, ac_gain_noise *sums);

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
/* Gives a tile its `products` and `quantized`, if they are needed and it has none. */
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
void ac_model_apply_shared(const ac_model *m, const ac_tile *t, double factor, const ac_weights *w,
                           const ac_clusters *clusters, ac_tensor_id tensor, double *out);

/* Whether any of these tokens has others like it. */
bool ac_model_any_clustered(const ac_clusters *clusters, int64_t first, int64_t count);

/* The relative variance that one query's P has in common, because it is rebuilt from LSE. */
double ac_model_rebuilt(const ac_model *m, const ac_model_query *query);

/* The largest P of one of a block's queries. */
double ac_heaviest_key(const ac_block *block, int64_t r);

/* Sets one query's `lost`, `merged`, `light` and `unmerged`. */
void ac_model_merge(const ac_model_block *mb, int64_t r, bool alike_keys);

/* The variance that a rounded Q and K give each score, in a new array; or NULL if neither is. */
double *ac_model_operand_scores(const ac_model *m, const ac_tile *t);
/* Adds to a block's finished O and LSE what a rounded V does, and a rounded Q beyond that. */
void ac_model_add_operands(const ac_model_block *mb);

/* For a short sum: adds up the signs of V along each query's keys; and then adds to one row of O.
 */
void ac_model_count_signs(const ac_model *m, const ac_tile *t, const ac_sum *signs);
void ac_model_add_short_sum(const ac_model_block *mb, int64_t r, const ac_sum *signs,
                            double mean_score);

/* What flushing does to a value whose square is x2. It is lost if it is under the threshold, whose
 * square is `flush`, and other errors may take it there from up to twice that. */
static inline double ac_flush_variance(double x2, double flush) {
    const double lost = MIN(x2, flush);
    return x2 < 4 * flush ? lost : 0;
}

/* The variance of rounding a P whose square is p2. No rounding moves it by more than itself. */
static inline double ac_rounding_of_p(const ac_rounding *rounding, double p2) {
    return rounding->rp * p2 + MIN(rounding->tp, p2) + ac_flush_variance(p2, rounding->flush) +
           AC_T32;
}

/* Sets `bias`, `rounding` and `store`. */
void ac_model_init_rounding(ac_model *m, const ac_accuracy *accuracy);
/* The relative error of holding dropout's factor in the compute dtype. */
double ac_model_dropout_error(const ac_model *m);
/* What an output loses, relative to itself, if its partial sums are truncated. */
double ac_model_partials_cut(const ac_model *m, ac_tensor_id tensor);

/* How the forward pass rounds one query's P, in the units of the normalised P. */
ac_rounding ac_model_forward_rounding(const ac_model *m, int64_t query);

/* The variance of storing x in an output. */
static inline double ac_model_store(const ac_model *m, ac_tensor_id tensor, double x) {
    return (m->store[tensor].r + m->store[tensor].lean * m->store[tensor].lean) * x * x +
           m->store[tensor].t + ac_flush_variance(x * x, m->store[tensor].flush);
}

/* The relative error of a dot product of `terms` terms that leans one way, where that is more than
 * its rounding: truncated operands, three truncated products for each term, or a short sum. */
static inline double ac_dot_truncation(const ac_model *m, double terms) {
    const ac_matmul_format *matmul = &m->precision.matmul;
    return m->bias + matmul->short_step * (1 + terms / 16) +
           (m->precision.habits & AC_HABIT_3XTF32 ? matmul->sum_loss * terms : 0);
}

/* How many of the tokens in a cluster of this size can be among `terms` terms, one left out. */
static inline double ac_cluster_others(double size, double terms) {
    const double others = MIN(size, terms) - 1;
    return MAX(others, 0);
}

/* Relative variance of a sum of `terms` terms in fp32, with the pass's partials in the dtype. */
static inline double ac_sum_variance(const ac_model *m, ac_pass pass, double terms) {
    /* Each term of a short sum loses from nothing to twice the mean. */
    const double step = m->precision.matmul.short_step;
    return AC_R32 * terms / 2 + step * step * (terms + 4) / 3 +
           m->rounding[pass].held * MIN(m->rounding[pass].partials, terms) / 2;
}

/* Relative bias of an fp32 sum: matrix units truncate, and a plain loop rounds
 * equal terms the same way again and again. */
static inline double ac_sum_bias(const ac_model *m, double terms, double clustered_terms) {
    return m->precision.matmul.sum_loss * terms + 0x1p-26 * clustered_terms + m->bias;
}

/* Adds, to the variances of one row of a block's output, what they get from their running sums,
 * whose errors scale with the largest part of them, and from being stored. */
void ac_model_sum_and_store(const ac_model_block *mb, ac_tensor_id tensor, int64_t row,
                            double terms, double bias, double *variance);

static inline double ac_square(double x) {
    return x * x;
}

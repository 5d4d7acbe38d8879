/* The statistical model of rounding: the variance that it leaves in each output element.
 *
 * It watches the float64 reference's tiles go by. docs/budget.md derives the terms. Notation: x^2
 * is elementwise; r = u^2/3 is the relative variance of one rounding to the dtype, and R32 that of
 * one to fp32; t is the variance of rounding a subnormal. */
#pragma once

#include "reference/accuracy.h"
#include "reference/alike.h"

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
    double shift, drift; /* errors of delta that other queries share: with its sign, and without */
} ac_model_query;

typedef struct {
    const ac_f64 *f;
    const ac_case *c;
    ac_operands operands;
    double bias; /* relative, of a product whose operands are truncated */
    ac_rounding rounding[AC_PASS_COUNT];
    struct {
        double r, t;
    } store[AC_SLOT_COUNT];
    double *square[AC_DO + 1];
    double *mean_do;                /* over the queries of each KV head */
    ac_alike same_p[2], same_ds[2]; /* by ac_side */
    ac_model_query *queries;
    double *seen, *seen_alike; /* for each key: the queries that keep it; those not alone */

    double *variance[AC_SLOT_COUNT]; /* 0 where the result is exactly zero or -inf */
    /* What `shift` and `drift` add up to in each element of dK, and of the gradients after it. */
    double *shift[AC_SLOT_COUNT], *drift[AC_SLOT_COUNT];
    /* With partials, how large the parts of a broadcast bias's gradient can be in all. */
    double *parts[AC_SLOT_COUNT];
} ac_model;

void ac_model_init(ac_model *m, const ac_f64 *f, const ac_accuracy *accuracy);
void ac_model_visit(ac_model *m, const ac_tile *t, ac_side side);
/* After the last tile. */
void ac_model_finish(ac_model *m);
void ac_model_clear(ac_model *m);

/* The gain of O or dV that rounding can explain beyond what the twins show. */
double ac_model_slack(const ac_model *m, ac_slot slot);

/* The rest is shared by the model's own files. */

/* The errors that a tile's scores bring, each rows x cols and 0 where masked. */
typedef struct {
    double *e32; /* variance of a score from fp32 arithmetic alone */
    double *a;   /* variance of exp(s - LSE) */
    double *vp;  /* variance of P, once normalised */
    double *vs;  /* variance of the softcap's slope; NULL if there is none */
} ac_score_noise;

/* `products` is scale^2 Q^2 @ K^2'. In the first sweep this also sets mean_e and sum_a. */
void ac_score_noise_init(ac_score_noise *noise, ac_model *m, const ac_tile *t, ac_side side,
                         ac_pass pass, const double *products);
void ac_score_noise_clear(ac_score_noise *noise);

void ac_model_forward(ac_model *m, const ac_tile *t, const ac_score_noise *noise);
void ac_model_delta(ac_model *m, const ac_tile *t, const ac_score_noise *noise);
void ac_model_backward(ac_model *m, const ac_tile *t, ac_side side, const ac_score_noise *noise);
void ac_model_finish_key(ac_model *m, int64_t key);
/* What the backward pass multiplies, rows x cols each. */
typedef struct {
    double *p;       /* the variance of P, after dropout */
    double *ds, *dr; /* of dS and dR, before the error of delta; the same array without a softcap */
    double *p2, *r2; /* the mean squares of P and of P times the cap's slope, likewise */
    double *drift;   /* the deviation of dP - delta that other queries share */
    double *scratch; /* for one product's weights */
} ac_backward_noise;

void ac_model_bias_gradient(ac_model *m, const ac_tile *t, ac_slot slot,
                            const ac_backward_noise *v);
void ac_model_finish_bias(ac_model *m, ac_slot slot);
void ac_model_finish_sinks(ac_model *m);

/* The relative variance that one query's P has in common, because it is rebuilt from LSE. */
double ac_model_rebuilt(const ac_model *m, const ac_model_query *query);

/* The variance of storing x in an output. */
static inline double ac_model_store(const ac_model *m, ac_slot slot, double x) {
    return m->store[slot].r * x * x + m->store[slot].t;
}

/* How many of the tokens in this one's group can be among `terms` terms, itself left out. */
static inline double ac_peers(const ac_alike *alike, int64_t token, double terms) {
    return MAX(MIN(alike->size[token], terms) - 1, 0);
}

/* Relative variance of a sum of `terms` terms in fp32, with the pass's partials in the dtype. */
static inline double ac_sum_variance(const ac_model *m, ac_pass pass, double terms) {
    /* A short sum truncates by far more than fp32 rounds. */
    const double cut = m->operands.sum_step > 0x1p-24 ? m->operands.sum_step * (1 + terms / 16) : 0;
    return AC_R32 * terms / 2 + cut * cut +
           m->rounding[pass].held * MIN(m->rounding[pass].partials, terms) / 2;
}

/* Relative bias of an fp32 sum: matrix units truncate every 16 products, and a plain loop rounds
 * equal terms the same way again and again. */
static inline double ac_sum_bias(const ac_model *m, double terms, double alike_terms) {
    return m->operands.sum_step * terms / 16 + 0x1p-26 * alike_terms + m->bias;
}

/* What element `at` of an output gets from its running sum, whose errors scale with the largest
 * part of it, and from being stored. */
double ac_model_sum_and_store(const ac_model *m, ac_slot slot, int64_t at, double terms,
                              double bias);

static inline double ac_square(double x) {
    return x * x;
}

/* Emulations: plain attention in float64 with only the roundings that a class allows.
 *
 * A statistical model cannot foresee every way in which errors line up. An emulation simply commits
 * them, and an element's sigma is never less than any emulation's error there. */
#pragma once

#include "reference/budget/model.h"
#include "reference/budget/operands.h"

/* Each of these is a run of its own: a way of scaling Q or K, which may round or truncate; eager
 * scores; a way of narrowing the inputs, or of quantizing them; and a constant that is wrong. An
 * output has the errors of those runs, and of the two ways of rounding P or dS, alone and with each
 * narrowing. */
enum {
    AC_SCALINGS = 8,
    AC_SHORT_SCALINGS = 8, /* more of them, by constants that are rounded */
    AC_NARROWINGS = 2,
    AC_WRONG_CONSTANTS = 5,
    AC_USUAL_EMULATIONS = AC_SCALINGS + 1 + AC_NARROWINGS, /* at most, with no habit of 16 bits */
    AC_MOST_EMULATIONS = AC_USUAL_EMULATIONS + AC_SCALINGS + 2 * AC_SHORT_SCALINGS +
                         AC_WRONG_CONSTANTS + AC_OPERAND_WAYS,
    AC_MOST_EMULATION_ERRORS = AC_MOST_EMULATIONS + 2 * (1 + AC_NARROWINGS + AC_OPERAND_WAYS)
};

/* A kernel rounds in one of several ways, so the largest of those errors counts. Its constants can
 * all be wrong at once, and on top of that, so their errors add up. */
typedef enum { AC_ROUNDINGS, AC_CONSTANTS, AC_EMULATION_KINDS } ac_emulation_kind;

/* One that changes its inputs or scores, and so is a run of the reference by itself. */
typedef struct {
    ac_f64 f; /* first, so that `alter` can find the rest */
    ac_emulation_kind kind;
    ac_inputs inputs;    /* the case's own, but for a constant or some operands */
    ac_tensors replaced; /* those of its tensors that it owns */
    const ac_precision *precision;
    double q_factors[2], k_factors[2]; /* Q and K are rounded after each that is not 0 */
    bool habit;                        /* or all inputs are narrowed, as the hardware would */
    bool truncates;                    /* either is toward zero */
    bool quantizes;                    /* or `replaced` has operands that are rounded already */
    bool counts[AC_PASS_COUNT];
} ac_emulation;

typedef struct {
    const ac_model *m;
    ac_accuracy accuracy;
    ac_emulation own[AC_MOST_EMULATIONS];
    int count;
} ac_emulations;

/* Without `reruns` there are only the emulations that share the reference's pass. */
void ac_emulations_init(ac_emulations *emulations, const ac_model *m, const ac_accuracy *accuracy,
                        bool reruns);
void ac_emulations_clear(ac_emulations *emulations);

/* Each emulation's errors in some elements of an output; the largest of the roundings'; and the
 * sum of the constants' magnitudes, which is NULL if there are none. */
typedef struct {
    double *of[AC_MOST_EMULATION_ERRORS];
    ac_emulation_kind kind[AC_MOST_EMULATION_ERRORS];
    int count;
    int64_t elements;
    double *worst, *added;
} ac_emulation_errors;

void ac_emulation_errors_clear(ac_emulation_errors *errors);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_emulation_errors, ac_emulation_errors_clear)

/* The emulations' side of one block of the reference. */
typedef struct {
    const ac_emulations *emulations;
    const ac_block *block;
    /* The emulations that round P and dS share the reference's own pass. Two for each output: P
     * before and after it is normalised or dropped (for fp8, at two scales, with and without the
     * sink in the max); dS before and after it is scaled. */
    ac_sum shared_pass[AC_TENSOR_COUNT][2];
    ac_block *own; /* the same block in each of the others */
} ac_emulation_block;

void ac_emulation_block_init(ac_emulation_block *eb, const ac_emulations *emulations,
                             const ac_block *block);
void ac_emulation_block_clear(ac_emulation_block *eb);

/* These follow the reference's passes, as the model's do. */
void ac_emulations_forward(const ac_emulation_block *eb);
void ac_emulations_backward(const ac_emulation_block *queries, const ac_emulation_block *keys,
                            const ac_tile *t);

/* Then this runs the other emulations, with a lap of the turn for each. Without `gradients` it runs
 * only their forward passes. */
void ac_emulations_run(const ac_emulation_block *queries, const ac_emulation_block *keys,
                       ac_turn *turn, bool gradients);

/* At the end: the errors in some rows of a block's output. */
void ac_emulation_errors_init(ac_emulation_errors *errors, const ac_emulation_block *eb,
                              ac_tensor_id tensor, ac_range rows);

/* After the last block: the errors, by tensor id, in the gradients of biases and sinks. */
void ac_emulations_finish(ac_emulations *emulations, ac_emulation_errors *errors);

/* The gain of emulation n in O or dV is zx[kind][n] / xx. A rounding's is that once stored. */
typedef struct {
    double zx[AC_EMULATION_KINDS][AC_MOST_EMULATION_ERRORS], xx;
} ac_gain_sums;

/* Adds the elements that the errors are of, given their values and sigmas. */
void ac_emulations_add_gains(const ac_emulations *emulations, ac_tensor_id tensor,
                             const ac_emulation_errors *all, const double *truth,
                             const float *sigma, ac_gain_sums *sums);
double ac_emulations_largest_gain(const ac_gain_sums *sums);

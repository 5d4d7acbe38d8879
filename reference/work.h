/* Takes the reference, the model and the emulations through one block together. */
#pragma once

#include "reference/budget/emulation.h"
#include "reference/truth.h"

/* What some tokens add to the figures of their whole side: those of O, or of dV. */
typedef struct {
    ac_gain_sums gains;
    ac_gain_noise noise;
    ac_part_sums parts;
    double live;      /* tokens that have any on the other side */
    double unlike[2]; /* the same, with those whose P is alike counted once; and whose dS is */
} ac_tally;

typedef struct {
    ac_f64 f;
    ac_model model;
    ac_emulations emulations;
    int checkpoints;
} ac_sweeper;

/* It must not be moved afterwards. */
void ac_sweeper_init(ac_sweeper *sweeper, const ac_inputs *inputs, const ac_accuracy *accuracy,
                     bool reruns);
void ac_sweeper_clear(ac_sweeper *sweeper);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_sweeper, ac_sweeper_clear)

/* One block, as each of the three sees it. */
typedef struct {
    ac_block block;
    ac_model_block model;
    ac_emulation_block emulations;
} ac_work;

/* It has up to `size` tokens of a head, from `first` on. */
ac_work *ac_work_new(ac_sweeper *s, ac_side side, int64_t head, int64_t first, int64_t size);
void ac_work_free(ac_work *w);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ac_work, ac_work_free)

void ac_work_forward(const ac_sweeper *s, ac_work *queries);

/* The backward pass, if `gradients` are wanted, and then the emulations that are runs of their own.
 * Either block may be NULL. */
void ac_work_rest(const ac_sweeper *s, ac_work *queries, ac_work *keys, ac_turn *turn,
                  bool gradients);

/* Finishes some rows of a block, and puts them in the truth from row `place` on. */
void ac_work_keep(const ac_sweeper *s, const ac_work *w, ac_range rows, int64_t place,
                  const ac_truth *truth, ac_tally *sums);

/* Sets the sigmas of the elements that the errors are of. */
void ac_sigma_set(float *sigma, ac_dtype dtype, const double *value, const double *variance,
                  const ac_emulation_errors *errors);

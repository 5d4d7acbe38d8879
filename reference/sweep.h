/* Takes the reference, the model and the emulations through a case together, a block at a time. */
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

/* Gives the truth the values and sigmas of each output that has a row for each token. `tallies` is
 * by ac_side. */
void ac_sweep_all(ac_sweeper *sweeper, const ac_truth_request *request, ac_truth *truth,
                  ac_tally *tallies);

/* The sigma of one element of such an output, from only the blocks that it depends on. */
double ac_sweep_element(ac_sweeper *sweeper, ac_tensor_id tensor, size_t at);

/* About the most memory that the blocks take. */
double ac_sweep_bytes(const ac_case *c);

/* Sets the sigmas of the elements that the errors are of. */
void ac_sigma_set(float *sigma, ac_dtype dtype, const double *value, const double *variance,
                  const ac_emulation_errors *errors);

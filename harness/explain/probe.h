/* Asks a kernel for its own P. With a slice of the identity matrix for V, O is a slice of P. With
 * one for dO, dV is a slice of the P that the backward pass computes again. And if Q is zero, so
 * that K does not matter to P, then with one for K, dQ is a slice of dS, from which its P follows.
 */
#pragma once

#include "harness/diagnose/scene.h"
#include "harness/explain/trial.h"

/* The output, of O, dV and dQ, whose P could show why these outputs fail; or AC_NO_TENSOR. */
ac_tensor_id ac_probe_answer(const ac_scene *scene, ac_tensor_set failing);

/* Sets *weights to a new array with a row of skv for each row of the scene's O, with NaN for a
 * weight that cannot be told; or to NULL if the kernel cannot be asked, or does not answer.
 * Everything else about the case stays as it is. */
bool ac_probe_weights(ac_trials *trials, const ac_scene *scene, ac_tensor_id answer,
                      float **weights, GError **error);

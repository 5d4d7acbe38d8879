/* Asks a kernel for its own P. With a slice of the identity matrix for V, O is a slice of P; and
 * with one for dO, dV is a slice of the P that the backward pass computes again. */
#pragma once

#include "harness/diagnose/scene.h"
#include "harness/explain/trial.h"

/* Sets *weights to a new array with a row of skv for each row of the scene's O; or to NULL if the
 * kernel cannot be asked, or does not answer. Everything else about the case stays as it is. */
bool ac_probe_weights(ac_trials *trials, const ac_scene *scene, ac_pass pass, float **weights,
                      GError **error);

/* Judges a kernel's outputs against what they would be with some mistake. */
#pragma once

#include "harness/diagnose/mistake.h"

/* Sums over the elements that were compared. Each is in units of the sigma for the mistake. */
typedef struct {
    double before, after; /* squared errors: against the truth, and against the prediction */
    double along, effect; /* error times predicted change, and that change squared */
    double plain;         /* `after`, in units of the truth's own sigma */
    double largest;       /* the largest |z| that is left */
    double unknown;       /* how many elements could not be predicted */
} ac_fit;

/* Compares some rows. `slack` is as in ac_mistake. */
ac_fit ac_verify_rows(const ac_scene *scene, ac_tensor_id tensor, const double *predicted,
                      ac_range rows, double slack);

typedef enum {
    AC_REFUTED,
    AC_IN_PART, /* it holds in each row that fails, and some others are right without it */
    AC_HOLDS,
} ac_holding;

/* Whether the tensor passes every gate with the prediction in the truth's place and, if it had
 * failed, whether the prediction is what removes the error. Adds to *fit. */
ac_holding ac_verify(const ac_scene *scene, ac_tensor_id tensor, const double *predicted,
                     double slack, ac_fit *fit);

/* Whether these values pass against the truth, with more variance in each element and more gain
 * allowed; and with as much more as rounding to a format gives. */
bool ac_verify_widened(const ac_scene *scene, ac_tensor_id tensor, const float *got,
                       const double *variances, double gain);
bool ac_verify_rounded(const ac_scene *scene, ac_tensor_id tensor, const float *got,
                       const ac_format *format);

/* How many times the predicted change best fits the error of some rows. With no prediction, the
 * change is the truth itself. */
double ac_verify_slope(const ac_scene *scene, ac_tensor_id tensor, const double *predicted,
                       ac_range rows);

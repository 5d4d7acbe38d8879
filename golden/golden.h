/* A golden: the truth for one case under one declared accuracy, and where it came from. */
#pragma once

#include "golden/h5.h"
#include "reference/spot_check.h"

typedef enum { AC_BY_FLOAT64, AC_BY_MPFR } ac_maker;

/* By ac_maker, and NULL-terminated. */
extern const char *const ac_maker_names[];

typedef struct {
    ac_case c;
    ac_case held; /* the shape of its tensors, which is smaller if the case is sampled */
    ac_accuracy accuracy;
    ac_maker maker; /* of the values; the budget always comes from float64 */
    ac_digest input_digest;
    ac_truth truth;
    ac_spot_check spot;
} ac_golden;

/* `request` may be NULL, and chooses no keys. Clear the golden whether or not this or
 * ac_golden_read succeeds. */
bool ac_golden_make(ac_golden *golden, const ac_inputs *inputs, const ac_accuracy *accuracy,
                    ac_maker maker, const ac_truth_request *request, GError **error);
void ac_golden_clear(ac_golden *golden);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_golden, ac_golden_clear)

/* About the most memory that the truth for a verdict takes, beside the case's own tensors. */
double ac_golden_bytes(const ac_case *c);

/* With no `inputs`, the file has only their digest. */
bool ac_golden_save(const ac_golden *golden, const ac_inputs *inputs, const char *path,
                    GError **error);

/* The bytes of its HDF5 file, without inputs. */
GBytes *ac_golden_image(const ac_golden *golden, GError **error);

bool ac_golden_read(ac_golden *golden, ac_h5 file, GError **error);

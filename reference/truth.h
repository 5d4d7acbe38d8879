/* What is right: each output's exact value, and how far rounding alone can move it. */
#pragma once

#include "base/progress.h"
#include "cases/inputs.h"
#include "reference/budget/precision.h"

#include <float.h>

/* The sigma of an element that no arithmetic reaches, such as one of a row with no keys. */
#define AC_SIGMA_EXACT FLT_MIN

typedef struct {
    ac_precision precision; /* that the sigmas are for */
                            /* By tensor id; NULL where the case has no such output. */
    double *value[AC_TENSOR_COUNT];
    float *sigma[AC_TENSOR_COUNT];
    double slack[AC_TENSOR_COUNT]; /* the gain that rounding explains, for O and dV */
    /* For an O of few rows: the deviation of its gain, from errors that a row shares. Else 0. */
    double gain_sigma[AC_TENSOR_COUNT];
    double live_rows[AC_TENSOR_COUNT]; /* how many independent rows the tensor's rms rests on */
} ac_truth;

void ac_truth_compute(ac_truth *truth, const ac_inputs *inputs, const ac_accuracy *accuracy);
void ac_truth_clear(ac_truth *truth);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_truth, ac_truth_clear)

/* Some of a case's blocks of AC_KEY_BLOCK keys, by their numbers, rising. */
typedef struct {
    int64_t count;
    const int64_t *numbers;
} ac_key_blocks;

/* How many keys they hold. */
int64_t ac_key_blocks_keys(const ac_key_blocks *keys, const ac_case *c);

/* All zeros asks for what ac_truth_compute gives. */
typedef struct {
    const ac_key_blocks *keys; /* if set, dK and dV have only these keys */
    /* Leaves out the emulations that each run the reference again. They only ever add to a sigma or
     * a slack, and take most of the time. */
    bool without_reruns;
    ac_watcher watcher;
} ac_truth_request;

void ac_truth_compute_as(ac_truth *truth, const ac_inputs *inputs, const ac_accuracy *accuracy,
                         const ac_truth_request *request);

/* The sigma of one element of O, LSE, dQ, dK or dV. It costs a block of queries; or for dK and dV,
 * up to the forward pass of one KV head. */
double ac_truth_sigma_of(const ac_inputs *inputs, const ac_accuracy *accuracy, ac_tensor_id tensor,
                         size_t at);

/* About the most memory that computing it takes, beside the inputs. */
double ac_truth_bytes(const ac_case *c);

/* Finds tokens that are so alike that their rounding errors are shared, not independent.
 *
 * Two keys are alike if a few of the real queries give them nearly the same scores; two queries,
 * if they weigh a few of the real keys nearly alike. That takes in repeated tokens, runs of nearly
 * equal ones, Q = 0, tiny scales and saturated softcaps. Tokens that fall together by chance add
 * next to nothing, because a cluster counts only as far as its vectors add up faster than random
 * ones do. */
#pragma once

#include "cases/inputs.h"
#include "reference/exact/tile.h"

typedef struct {
    /* For each token: the size m of its cluster. */
    double *size;
    /* For each token of the two tensors on its side (K and V, or Q and dO), a vector, or NULL if it
     * is alone. Its square is what the cluster's sum, squared, has beyond the sum of squares, per
     * ordered pair of members: x^2 for equal vectors, and near 0 for random ones. It is in the
     * units of ac_inputs_view. */
    const float **shared[AC_TENSOR_COUNT];
    /* For each token: the share, from 0 to 1, of its V or dO that the cluster has in common. */
    double *correlation;
    GPtrArray **vectors; /* for each KV head, what `shared` points to */
    int64_t heads;
} ac_clusters;

/* Clusters whose P is alike; with `and_dp`, those whose dP is too, and therefore dS.
 * `unit` is the roundoff of the format that they are rounded to. */
void ac_clusters_find(ac_clusters *clusters, const ac_inputs *inputs, ac_side side, bool and_dp,
                      double unit);
void ac_clusters_clear(ac_clusters *clusters);

/* The shared vectors of `count` tokens, in a new array; NULL if all of them are alone. */
float *ac_clusters_gather(const ac_clusters *clusters, ac_tensor_id tensor, int64_t first,
                          int64_t count, int64_t width);

/* A case with its input tensors: all that defines a problem. */
#pragma once

#include "base/digest.h"
#include "cases/tensors.h"

typedef struct ac_inputs {
    ac_case c;
    ac_tensors tensors;
    bool generated; /* made from the case, so that its id alone reproduces them */
    /* Set only in a sample of a larger case: that case, and its row that each row here is. */
    const ac_case *whole;
    const int64_t *rows;
    const struct ac_inputs *source; /* and its inputs, of which this is one KV head */
    int64_t kv_head;
    const int64_t
        *chosen; /* if set, the c.rows rows of a sampled case, in place of its usual ones */
} ac_inputs;

/* The rows of a sampled case, rising, in a new array. */
int64_t *ac_inputs_rows(const ac_inputs *inputs);

/* dO or dLSE, whichever is held and is not zero at this row of Q; or else AC_NO_TENSOR. */
ac_tensor_id ac_inputs_gradient_at(const ac_inputs *inputs, int64_t row);

/* The first row that is not sampled, and yet has such a gradient; or -1. */
int64_t ac_inputs_stray_gradient(const ac_inputs *inputs);

void ac_inputs_generate(ac_inputs *inputs, const ac_case *c);

/* Makes one tensor, after any that it depends on: Q, K and V on their scales. */
void ac_inputs_generate_tensor(ac_inputs *inputs, ac_tensor_id tensor);

/* For a case that is too large to hold: all but Q, K, V and dO; and then any rows of those. */
void ac_inputs_generate_extras(ac_inputs *inputs, const ac_case *c);
void ac_inputs_generate_rows(const ac_inputs *inputs, ac_tensor_id tensor, int64_t first,
                             int64_t count, float *out);

/* One input in a new array, which is generated if it is not held. */
float *ac_inputs_copy(const ac_inputs *inputs, ac_tensor_id tensor);

void ac_inputs_clear(ac_inputs *inputs);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_inputs, ac_inputs_clear)

/* Of all of them, whether or not they are held. */
ac_digest ac_inputs_digest(const ac_inputs *inputs);

/* The loader. The float64 reference and the budget read Q, K, V and dO only through these two. */

/* The real values of some rows, in float64. Rows are counted through the whole tensor. If O is fp8,
 * V is divided by O's descale. */
void ac_inputs_load(const ac_inputs *inputs, ac_tensor_id tensor, int64_t first, int64_t count,
                    double *out);

/* For estimates, which need no copy: the real values are scale * x. */
typedef struct {
    const float *x;
    double scale;
} ac_scaled_rows;

/* The rows from `first` to the last that goes with the same KV head. The inputs must be viewable.
 */
ac_scaled_rows ac_inputs_view(const ac_inputs *inputs, ac_tensor_id tensor, int64_t first);

/* In a shallow copy of some inputs, puts what the loader is to give in the place of an operand and
 * its scales. The caller keeps the array. */
void ac_inputs_substitute(ac_inputs *inputs, ac_tensor_id tensor, float *real);

/* A shallow copy of some inputs, in which an operand whose scales change within a head is decoded.
 */
typedef struct {
    ac_inputs inputs;
    ac_tensors decoded;
} ac_viewable;

void ac_viewable_init(ac_viewable *viewable, const ac_inputs *inputs);
void ac_viewable_clear(ac_viewable *viewable);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_viewable, ac_viewable_clear)

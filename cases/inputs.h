/* A case with its input tensors: all that defines a problem. */
#pragma once

#include "base/digest.h"
#include "cases/tensors.h"

typedef struct {
    ac_case c;
    ac_tensors tensors;
    bool generated; /* made from the case, so that its id alone reproduces them */
    /* Set only in a sample of a larger case: that case, and its row that each row here is. */
    const ac_case *whole;
    const int64_t *rows;
} ac_inputs;

void ac_inputs_generate(ac_inputs *inputs, const ac_case *c);

/* Makes one tensor, after any that it depends on: Q, K and V on their descales. */
void ac_inputs_generate_tensor(ac_inputs *inputs, ac_tensor_id tensor);

/* For a case that is too large to hold: all but Q, K, V and dO; and then any rows of those. */
void ac_inputs_generate_extras(ac_inputs *inputs, const ac_case *c);
void ac_inputs_generate_rows(const ac_inputs *inputs, ac_tensor_id tensor, int64_t first,
                             int64_t count, float *out);

void ac_inputs_clear(ac_inputs *inputs);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_inputs, ac_inputs_clear)

/* Of all of them, whether or not they are held. */
ac_digest ac_inputs_digest(const ac_inputs *inputs);

/* What turns a stored element of this head of Q, K or V into its real value; otherwise 1. */
double ac_inputs_descale(const ac_inputs *inputs, ac_tensor_id tensor, int64_t b, int64_t h);
/* The same, for a row of the whole tensor. */
double ac_inputs_row_descale(const ac_inputs *inputs, ac_tensor_id tensor, int64_t row);

/* A case with its input tensors: all that defines a problem. */
#pragma once

#include "base/digest.h"
#include "cases/slot.h"

typedef struct {
    ac_case c;
    ac_tensors tensors;
    bool generated; /* made from the case, so that its id alone reproduces them */
} ac_inputs;

void ac_inputs_generate(ac_inputs *inputs, const ac_case *c);

void ac_inputs_clear(ac_inputs *inputs);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_inputs, ac_inputs_clear)

ac_digest ac_inputs_digest(const ac_inputs *inputs);

/* Brings a kernel's outputs to the suite's conventions. Nothing else in judge/ writes to them. */
#pragma once

#include "cases/inputs.h"
#include "reference/budget/accuracy.h"

/* Padding becomes 0, or -inf in LSE. LSE goes to base e, and becomes -inf where a row has no key
 * and holds the kernel's own mark for that; rows that a sampled case leaves out keep the mark.
 * Entries of a dropout mask that were never written become 0. */
void ac_normalise_outputs(const ac_inputs *inputs, ac_lse_style style, ac_tensors *outputs);

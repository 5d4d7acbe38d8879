/* The pass rules that other suites use, restated so that selftest can score them beside ours. */
#pragma once

#include "reference/truth.h"

enum { AC_RIVAL_COUNT = 3 };

const char *ac_rival_name(int rival);

/* They are stated for fp16 and bf16 alone. */
bool ac_rivals_apply(const ac_case *c);

/* `eager` holds the outputs of a kernel that keeps its scores in the input dtype. */
bool ac_rival_rejects(int rival, const ac_case *c, const ac_truth *truth, const ac_tensors *got,
                      const ac_tensors *eager);

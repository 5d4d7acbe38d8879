/* The pass rules that other suites use, restated so that selftest can score them beside ours. */
#pragma once

#include "reference/truth.h"

enum { AC_OTHER_RULE_COUNT = 3 };

const char *ac_other_rule_name(int rule);

/* They are stated for fp16 and bf16 alone. */
bool ac_other_rules_apply(const ac_case *c);

/* `eager` holds the outputs of a kernel that keeps its scores in the input dtype. */
bool ac_other_rule_rejects(int rule, const ac_case *c, const ac_truth *truth, const ac_tensors *got,
                           const ac_tensors *eager);

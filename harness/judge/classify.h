/* Finds the tightest accuracy class that each pass of a kernel meets. */
#pragma once

#include "harness/judge/verdict.h"

/* After ac_verdict_judge, with the same tensors: sets verdict->tightest. The declared partials and
 * habits stay as they are. */
bool ac_verdict_classify(ac_verdict *verdict, ac_cache *cache, const ac_inputs *inputs,
                         const ac_tensors *outputs, GError **error);

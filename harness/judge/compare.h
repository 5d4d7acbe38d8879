/* Puts a kernel's outputs through the gates: against a case's golden or, if the case is sampled,
 * against the truth of one KV head after another. */
#pragma once

#include "golden/cache.h"
#include "harness/judge/gates.h"

/* The inputs, with the kernel's own dropout mask if it returned one. The tensors are borrowed. */
ac_inputs ac_inputs_used(const ac_inputs *inputs, const ac_tensors *outputs);

/* Sets the measure, by tensor id, of each output that is there. They must have been through
 * ac_normalise_outputs, with this mark for an empty row's LSE. If they include `keep`, that is the
 * dropout mask. An error is attncheck's own.
 *
 * `hopeful` says that the outputs may well pass. From class prescaled up, a slow case is then first
 * held to a budget without the emulations that rerun the reference. That is smaller than the whole
 * budget, which is made only if it is needed. */
bool ac_compare_outputs(ac_measure *measures, ac_cache *cache, const ac_inputs *inputs,
                        const ac_tensors *outputs, const ac_accuracy *accuracy, float empty_lse,
                        bool hopeful, GError **error);

/* Whether the case has scores enough for that to be worth a second try. */
bool ac_compare_is_slow(const ac_case *c);

/* The size of the work, as the number of scores. */
static inline double ac_scores_of(const ac_case *c) {
    return (double)(c->b * c->hq) * (double)(c->rows ? c->rows : c->sq) * (double)c->skv;
}

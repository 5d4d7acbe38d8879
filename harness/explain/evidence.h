/* A failure, for what `explain` offers beside a diagnosis: looser declarations, and guesses. */
#pragma once

#include "harness/judge/verdict.h"

typedef struct {
    const ac_inputs *inputs;
    const ac_tensors *outputs; /* as they were judged: LSE is in base e */
    const ac_verdict *verdict; /* after ac_verdict_classify */
    GPtrArray *findings;       /* sentences, each of a hypothesis that accounts for the outputs */
    gint64 deadline;           /* by g_get_monotonic_time; nothing is begun after it */
} ac_evidence;

/* Adds a finding for each kind of looser declaration that would pass. An error is attncheck's own.
 */
bool ac_explain_by_declarations(const ac_evidence *e, GError **error);

/* How near another kernel's outputs, once normalised, come to the failing ones. */
typedef struct {
    bool reproduces; /* it makes the same errors, to within rounding */
    bool forward;    /* it does so at least in the forward pass, which fails */
    bool resembles;  /* its errors are of the same size, in the same tensors */
    double distance; /* 0 for the same bits */
} ac_similarity;

ac_similarity ac_evidence_compare(const ac_evidence *e, const ac_truth *truth,
                                  const ac_tensors *other);

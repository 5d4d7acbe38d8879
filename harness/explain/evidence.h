/* A failure to be explained, and the hypotheses that are tried on it. */
#pragma once

#include "harness/judge/verdict.h"

typedef struct {
    const ac_inputs *inputs;
    const ac_tensors *outputs; /* as they were judged: LSE is in base e */
    const ac_verdict *verdict; /* after ac_verdict_classify */
    GPtrArray *findings;       /* sentences, each of a hypothesis that accounts for the outputs */
} ac_evidence;

/* Each adds its findings. An error is attncheck's own. */
bool ac_explain_by_conventions(const ac_evidence *e, GError **error);
bool ac_explain_by_scale(const ac_evidence *e, GError **error);
bool ac_explain_by_declarations(const ac_evidence *e, GError **error);

/* Sets *passes to whether the outputs would pass as those of another case on the same tensors, with
 * that accuracy. Their LSE is first multiplied by `lse_factor`. */
bool ac_evidence_passes_as(const ac_evidence *e, const ac_case *c, const ac_accuracy *accuracy,
                           double lse_factor, bool *passes, GError **error);

/* How near another kernel's outputs, once normalised, come to the failing ones. */
typedef struct {
    bool reproduces; /* it makes the same errors, to within rounding */
    bool forward;    /* it does so at least in the forward pass, which fails */
    bool resembles;  /* its errors are of the same size, in the same tensors */
    double distance; /* 0 for the same bits */
} ac_similarity;

ac_similarity ac_evidence_compare(const ac_evidence *e, const ac_truth *truth,
                                  const ac_tensors *other);

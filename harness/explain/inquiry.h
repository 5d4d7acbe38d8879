/* Finds the cause of a failure with the help of further calls of the kernel. */
#pragma once

#include "harness/diagnose/diagnosis.h"
#include "harness/explain/trial.h"

/* A failure of numerics, and what has been learnt of it. */
typedef struct {
    ac_trials *trials; /* NULL if the outputs came from a file */
    const ac_inputs *inputs;
    const ac_tensors *outputs;
    const ac_verdict *verdict;

    json_t *accounts; /* as in diagnosis.h */
    ac_depth depth;
    bool measured;   /* they describe the kernel's own weights, and so assume nothing */
    char *remark;    /* on what the kernel's own weights show, if they gave no account */
    char *elsewhere; /* lines on another cause, which a larger case has in its place */
} ac_inquiry;

void ac_inquiry_clear(ac_inquiry *q);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_inquiry, ac_inquiry_clear)

/* Reads the outputs and, if they are not enough, asks the kernel for its weights. */
bool ac_inquiry_begin(ac_inquiry *q, GError **error);

/* Unless the cause is known, tries cases of the same shape with other values or storage, and then
 * `simplest`. If several causes are left, it tries other shapes to tell them apart. */
bool ac_inquiry_pursue(ac_inquiry *q, const ac_case *simplest, GError **error);

/* For a case that passes: sets *id to a new id of the same case as a second call, if that fails. */
bool ac_inquiry_second_call(ac_trials *trials, const ac_case *c, char **id, GError **error);

/* libattncheck: judges one attention call from a C or C++ test, with no plugin and no files.
 *
 *     cc test.c $(pkg-config --cflags --libs attncheck)
 *
 * Tensors are dense floats in logical order, [batch, head, sequence, dim], under the names and
 * shapes of docs/files.md. Use the library from one thread at a time; it starts its own. */
#ifndef ATTNCHECK_H
#define ATTNCHECK_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The command's exit statuses. Only the first is a pass. */
typedef enum {
    ATTNCHECK_PASSED = 0,
    ATTNCHECK_FAILED = 1,
    ATTNCHECK_BAD_INPUT = 2,
    ATTNCHECK_INCONCLUSIVE = 3, /* all zeros would have passed too */
    ATTNCHECK_INTERNAL = 4,
} attncheck_status;

/* A problem, a kernel's outputs for it, and what that kernel declares. */
typedef struct attncheck_call attncheck_call;

const char *attncheck_version(void);

/* Never NULL. A mistake in the id, or in what is set below, is reported by judge and save. */
attncheck_call *attncheck_call_new(const char *case_id);
void attncheck_call_free(attncheck_call *call);

/* An input as the case's fill makes it, which lasts as long as the call. Axes past its rank get
 * size 1. NULL if the id is bad or has no such input; attncheck_call_text then says why. */
const float *attncheck_call_make_input(attncheck_call *call, const char *name, int64_t shape[4]);

/* Each copies the values, and replaces any of that name. If no input is set, all are those that the
 * case makes. If some are, they are the problem, and the id may leave out their sizes. */
void attncheck_call_set_input(attncheck_call *call, const char *name, const float *values, int rank,
                              const int64_t *shape);
void attncheck_call_set_output(attncheck_call *call, const char *name, const float *values,
                               int rank, const int64_t *shape);

/* accuracy, partials, habits, quantized, lse_base or empty_lse, with the values that `check` takes.
 */
void attncheck_call_declare(attncheck_call *call, const char *name, const char *value);

/* Judges the outputs that are set. */
attncheck_status attncheck_call_judge(attncheck_call *call);

/* Writes a capture for `attncheck check` and `explain`. Returns 0, or the status of the error. */
attncheck_status attncheck_call_save(attncheck_call *call, const char *path);

/* The last verdict or error in words, and the last verdict as a JSON case record, or "". Each lasts
 * until the next make_input, judge or save. */
const char *attncheck_call_text(const attncheck_call *call);
const char *attncheck_call_record(const attncheck_call *call);

#ifdef __cplusplus
}
#endif

#endif

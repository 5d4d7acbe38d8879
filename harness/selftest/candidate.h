/* A kernel that selftest puts to the suite: a planted fault, or a correct variant. */
#pragma once

#include "base/progress.h"
#include "harness/exec/runner.h"

typedef struct {
    char *name;     /* as --kernel takes it, then any options */
    char *hint;     /* NULL for a correct variant */
    bool conduct;   /* the fault is in how it behaves, which may take a rerun to show */
    bool needs_lse; /* it is a fault only in a kernel that returns LSE */
    bool of_serving;
    ac_runner runner;
} ac_candidate;

/* Arrays of ac_candidate, not yet started. `names` picks some of the faults; NULL takes all that
 * some of the cases concern, or all of them if `cases` is NULL too. */
GPtrArray *ac_candidates_faulty(char **names, const GArray *cases, GError **error);
GPtrArray *ac_candidates_correct(void);

/* Faults of sharding are for sharded cases, and other faults for the others. Those of serving are
 * only for its cases. */
bool ac_candidate_concerns(const ac_candidate *candidate, const ac_case *c);

/* Whether the id has all the words of its hint. */
bool ac_candidate_is_hinted(const ac_candidate *candidate, const char *id);

/* Starts it if need be, and runs and judges one case. Clear both results in any event. */
bool ac_candidate_try(ac_candidate *candidate, ac_cache *cache, const ac_inputs *inputs,
                      ac_tensors *outputs, ac_verdict *verdict, GError **error);

/* What a candidate did with some cases. */
typedef struct {
    int passes;
    char *failure; /* the first case that it failed, and why; the caller frees it */
} ac_examination;

/* What selftest concludes about a candidate. A correct one should pass, and a fault be caught. */
typedef struct {
    int passed, failed, untested, untested_faults;
} ac_selftest_tally;

/* Counts the candidate, and returns the word for its outcome. It is untested if it neither passed
 * nor failed any case. */
const char *ac_selftest_count(ac_selftest_tally *tally, const ac_candidate *candidate, int passes,
                              int failures);

/* Appends the closing line, and returns the exit status. */
ac_exit ac_selftest_conclude(const ac_selftest_tally *tally, GString *report);

/* Runs the cases, those that fit the hint first, until one fails. Then stops the candidate. */
bool ac_candidate_examine(ac_candidate *candidate, ac_cache *cache, const GArray *cases,
                          ac_progress *progress, ac_examination *result, GError **error);

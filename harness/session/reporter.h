/* How a run's records reach its reports. The reporter is made before the command splits, so each
 * process has a copy. In the judge, these functions tell the listener of each step; collector.h is
 * what the listener does about it. */
#pragma once

#include "base/progress.h"
#include "harness/policy/baseline.h"
#include "harness/policy/qualification.h"
#include "harness/session/recording.h"
#include "harness/session/split.h"

/* Finding the class that a failure meets takes several budgets, too many for a kernel that fails
 * everywhere. The line that reproduces a later failure gives its class. */
enum { AC_CLASSIFIED_FAILURES = 20 };

typedef struct ac_reporter {
    char *out, *known_path;
    gboolean verbose, classify, resume;
    gboolean fail_fast, fail_on_warning;
    gboolean streaming; /* only records are shown, with no progress and no summary */
    bool undiagnosed;   /* nobody will read why a case fails */
    bool any_strides;   /* the kernel takes them */
    ac_cache cache;
    json_t *known; /* the failures that `known_path` lists */
    ac_baseline baseline;
    const ac_qualification *qualification; /* if set, `out` becomes a package */

    /* How it reaches the user. */
    ac_progress *progress;
    void (*share)(ac_step *step, int seconds, double share);
    void (*notice)(const char *message);
    void (*show)(const struct ac_reporter *r, json_t *record);

    /* The reporter's own. */
    ac_split split;
    size_t total; /* the cases of a soak are beyond it */
    bool stopped; /* a case has failed, and no more are wanted */
    json_t *kernel;
    json_t *finished; /* by title, how many records the run that is resumed already has */
    json_t *foretold; /* by id, the cases that fail for a lack that the user has been told of */
    int classified_failures;
} ac_reporter;

void ac_reporter_clear(ac_reporter *r);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_reporter, ac_reporter_clear)

/* Starts the results. Until then, an error refuses the command and changes no file. `kernel` may be
 * NULL, and may change later. It takes over `more`, which may be NULL too, as further fields of the
 * run's record. */
void ac_reporter_begin(ac_reporter *r, json_t *kernel, json_t *more, size_t total);

/* Whether the run that is resumed has a record with this title. Each record answers only once. */
bool ac_reporter_has(ac_reporter *r, const char *title);

/* Shows what comes next. */
void ac_reporter_next(const ac_reporter *r, const char *name);

/* Judges the outputs, and finds the class that they meet if that is wanted. */
bool ac_reporter_judge(ac_reporter *r, ac_verdict *verdict, const ac_inputs *inputs,
                       ac_tensors *outputs, GError **error);

/* `record` is NULL for a case that met an error. */
void ac_reporter_report(ac_reporter *r, json_t *record);

/* Shows and clears an error, whose status becomes the run's. */
void ac_reporter_trouble(const ac_reporter *r, GError **error);

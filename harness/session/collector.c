#include "harness/session/collector.h"

#include "harness/policy/known.h"
#include "harness/session/identity.h"
#include "harness/session/kept_outputs.h"
#include "reports/coverage.h"
#include "reports/package.h"
#include "reports/summary.h"

static json_t *cases_of(const json_t *run) {
    return json_object_get(run, "cases");
}

bool ac_collector_open(ac_collector *c, ac_reporter *r, json_t *run, GError **error) {
    *c = (ac_collector){.reporter = r, .run = run, .repeats = json_object()};
    json_object_set_new(run, "policy",
                        ac_identity_of_json(json_pack("[O?O?bb]", r->known, r->baseline.index,
                                                      r->baseline.bits, r->classify)));
    if (r->resume && !r->out)
        return ac_fail(error, AC_EXIT_USAGE,
                       "--resume needs --out, the folder of the run to carry on");
    if (!ac_results_open(&c->results, r->out, error) ||
        (r->resume && !ac_results_resume(&c->results, &c->earlier, error)))
        return false;
    r->finished = json_object();
    size_t index = 0;
    const json_t *record = NULL;
    json_array_foreach (cases_of(c->earlier), index, record)
        ac_record_tally(r->finished, ac_record_title(record));
    return true;
}

void ac_collector_clear(ac_collector *c) {
    g_free(c->step.name);
    json_decref(c->run);
    json_decref(c->earlier);
    json_decref(c->errors);
    json_decref(c->repeats);
    ac_results_clear(&c->results);
}

static size_t done(const ac_collector *c) {
    return json_array_size(cases_of(c->results.all));
}

static void note_trouble(ac_collector *c, GError **error) {
    c->reporter->notice((*error)->message);
    c->errors = c->errors ? c->errors : json_array();
    json_array_append_new(c->errors, ac_json_text((*error)->message));
    c->trouble = MAX(c->trouble, ac_error_status(*error));
    g_clear_error(error);
}

/* A claim that fails for one reason can do so in hundreds of cases. */
static void show(const ac_collector *c, json_t *record) {
    const bool claim = !strcmp(ac_record_text(record, "cause"), ac_cause_name(AC_CAUSE_PROFILE));
    const char *reason = ac_record_text(record, "reason");
    if (claim && json_object_get(c->reporter->foretold, ac_record_text(record, "case")))
        return;
    if (claim && json_object_get(c->repeats, reason)) {
        ac_record_tally(c->repeats, reason);
        return;
    }
    if (claim)
        json_object_set_new(c->repeats, reason, json_integer(0));
    c->reporter->show(c->reporter, record);
}

/* A per-rank kernel says the rest about itself once its ranks have started. */
static void follow_kernel(const ac_collector *c, const json_t *news) {
    if (json_object_get(news, "kernel"))
        json_object_set(c->results.all, "kernel", json_object_get(news, "kernel"));
}

static bool begin_results(ac_collector *c, GError **error) {
    if (!ac_results_begin(&c->results, c->earlier ? c->earlier : c->run, error))
        return false;
    if (c->reporter->qualification)
        ac_package_unseal(c->reporter->out);
    return true;
}

static bool check_unchanged(const ac_collector *c, GError **error) {
    const ac_sameness sameness = c->reporter->qualification ? AC_SAME_QUALIFICATION : AC_SAME_RUN;
    const char *change = ac_identity_difference(c->earlier, c->run, sameness);
    const char *file = change ? NULL : ac_identity_changed_code(c->earlier, c->run, sameness);
    return (!change && !file) ||
           ac_fail(error, AC_EXIT_USAGE,
                   "cannot resume: the results in %s are of another %s%s. Leave out --resume to "
                   "replace them, or give another --out",
                   c->reporter->out, change ? change : "version of ", change ? "" : file);
}

static bool begin(ac_collector *c, json_t *message, GError **error) {
    ac_reporter *r = c->reporter;
    r->total = (size_t)ac_record_real(message, "total");
    r->foretold = json_incref(json_object_get(message, "foretold"));
    json_object_update(c->run, json_object_get(message, "begin"));
    if (json_object_get(message, "kernel"))
        json_object_set(c->run, "kernel", json_object_get(message, "kernel"));
    if ((c->earlier && !check_unchanged(c, error)) || !begin_results(c, error))
        return false;
    json_object_set_new(c->earlier, "resumed", ac_recording_time());
    g_autofree char *progress =
        g_strdup_printf("resuming with %zu of %zu cases already judged in %s", done(c), r->total,
                        r->out ? r->out : "");
    if (r->resume)
        r->notice(progress);
    size_t index = 0;
    json_t *record = NULL;
    json_array_foreach (cases_of(c->earlier), index, record) {
        follow_kernel(c, record);
        show(c, record);
    }
    return true;
}

static bool add(ac_collector *c, json_t *record, GError **error) {
    ac_reporter *r = c->reporter;
    ac_known_apply(r->known, record);
    ac_baseline_apply(&r->baseline, record);
    char *objection = r->qualification && !ac_record_is(record, "failed")
                          ? ac_qualification_objection(r->qualification, record)
                          : NULL;
    if (objection)
        ac_record_rule(record, "failed", ac_cause_name(AC_CAUSE_PROFILE), objection);
    const bool added = ac_results_add(&c->results, record, error);
    show(c, record);
    r->split.enough |= r->fail_fast && ac_record_is(record, "failed");
    return added;
}

/* An error ends the run. */
static bool take(ac_collector *c, json_t *message, GError **error) {
    ac_reporter *r = c->reporter;
    if (json_object_get(message, "begin"))
        return begin(c, message, error);
    if (json_object_get(message, "next")) {
        g_free(c->step.name);
        c->step = (ac_step){done(c), MAX(r->total, done(c) + 1),
                            g_strdup(ac_record_text(message, "next")), 0};
        r->progress(c->step.done, c->step.total, c->step.name);
        return true;
    }
    if (json_object_get(message, "share")) {
        if (c->step.name && !r->streaming)
            r->share(&c->step, (int)ac_record_real(message, "seconds"),
                     ac_record_real(message, "share"));
        return true;
    }
    if (json_object_get(message, "record")) {
        r->total += r->streaming;
        follow_kernel(c, message);
        return add(c, json_object_get(message, "record"), error);
    }
    ac_fail(error, (ac_exit)ac_record_real(message, "status"), "%s",
            ac_record_text(message, "error"));
    if (c->results.all)
        note_trouble(c, error);
    else /* the judge is on its way out, and is left to close its kernel */
        json_decref(ac_split_hear(&r->split));
    return !*error;
}

static size_t held_to_baseline(ac_collector *c) {
    size_t index = 0, held = 0, passed = 0;
    const json_t *record = NULL;
    json_array_foreach (cases_of(c->results.all), index, record) {
        held += ac_baseline_covers(&c->reporter->baseline, record);
        passed += ac_record_is(record, "passed");
    }
    /* Otherwise a bisection with the wrong folder would call every commit good. */
    GError *error = NULL;
    if (!held && passed) {
        ac_fail(&error, AC_EXIT_USAGE, "none of these cases passed in the baseline");
        note_trouble(c, &error);
    }
    return held;
}

static bool refuse_gaps(ac_collector *c) {
    g_autoptr(json_t) coverage = ac_coverage_of(c->results.all);
    json_t *first = json_array_get(json_object_get(coverage, "warnings"), 0);
    return first && !json_object_set(c->results.all, AC_FAILED_ON_WARNING, first);
}

static ac_exit finish(ac_collector *c, GString *summary) {
    const ac_reporter *r = c->reporter;
    const size_t held = r->baseline.folder ? held_to_baseline(c) : 0;
    GError *error = NULL;
    const bool gaps = r->fail_on_warning && refuse_gaps(c);
    json_object_set(c->results.all, "errors", c->errors);
    const bool written =
        ac_results_finish(&c->results, done(c) >= r->total && !c->trouble, &error) &&
        (!r->qualification || ac_package_seal(r->out, c->results.all, &error));
    if (!written)
        note_trouble(c, &error);
    const char *reason = NULL;
    json_t *count = NULL;
    json_object_foreach (c->repeats, reason, count)
        if (json_integer_value(count))
            g_string_append_printf(summary, "failed %.0f more: %s\n", json_number_value(count),
                                   reason);
    if (written && r->out)
        g_string_append_printf(summary, "results in %s: %sreport.html, results.json, junit.xml\n",
                               r->out, r->qualification ? "statement.html, " : "");
    if (r->baseline.folder)
        g_string_append_printf(summary, "held to the baseline: %zu of %zu cases\n", held, done(c));
    ac_package_describe(c->results.all, summary);
    ac_summary_describe(c->results.all, summary);

    const json_t *counts = json_object_get(c->results.all, "summary");
    const bool failed = ac_summary_count(counts, "failed");
    /* A kernel that fails, and then will not load again, has still failed. */
    if (c->trouble && !(failed && c->trouble == AC_EXIT_UNTESTED))
        return c->trouble;
    if (failed || gaps)
        return AC_EXIT_FAILED;
    return ac_summary_tested(counts) ? AC_EXIT_PASSED : AC_EXIT_UNTESTED;
}

ac_exit ac_collector_run(ac_collector *c, GString *summary, GError **error) {
    ac_split *split = &c->reporter->split;
    for (json_t *message; !*error && (message = ac_split_hear(split)); json_decref(message))
        take(c, message, error);
    const bool refused = *error && !c->results.all;
    const ac_exit status = ac_split_end(split, *error ? NULL : error);
    if (refused)
        return AC_EXIT_USAGE;
    if (status && !*error)
        ac_fail(error, AC_EXIT_INTERNAL, "the judge exited with status %d", status);
    if (*error)
        note_trouble(c, error);
    /* Even a run that is stopped as its kernel loads gets a report, in place of an earlier run's.
     * One that resumes has nothing to add to those, and has not been shown to be the same run. */
    if (!c->results.all && c->trouble && c->earlier && ac_results_are_reported(&c->results)) {
        g_string_append_printf(summary, "the results in %s are as they were\n", c->reporter->out);
        ac_split_clear(split);
        return c->trouble;
    }
    if (!c->results.all && !begin_results(c, error))
        return AC_EXIT_USAGE;
    const ac_exit verdict = finish(c, summary);
    ac_split_clear(split);
    ac_kept_outputs_tidy(c->reporter->out);
    return verdict;
}

/* Records are JSON objects, described in docs/files.md. These are the values that need care. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

enum { AC_RESULTS_VERSION = 1 };

/* The cause of a skip that is a failure which the user expects. */
#define AC_KNOWN_FAILURE "known-failure"

/* The field of a run's record that holds the warning for which --fail-on-warning failed it. */
#define AC_FAILED_ON_WARNING "failed_on_warning"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* Any bytes, made fit for JSON and XML by ac_printable. NULL becomes null. */
json_t *ac_json_text(const char *text);

/* JSON has no infinity or NaN, so they become the strings "inf", "-inf" and "nan". */
json_t *ac_json_real(double x);

/* A member's value; "" or NaN if there is none. */
const char *ac_record_text(const json_t *record, const char *key);
double ac_record_real(const json_t *record, const char *key);

/* A member that is a list of words or counts, joined by commas. The caller frees it. */
char *ac_record_words(const json_t *record, const char *key);

/* The largest that a figure is in any of its tensors, or NaN. */
double ac_record_largest(const json_t *record, const char *key);

/* The largest share of its limit that any gate of any tensor takes, or NaN. */
double ac_record_used(const json_t *record);

/* In seconds, of "forward" or "backward"; NaN unless it was timed. */
double ac_record_median(const json_t *record, const char *pass);

/* What a member of `passes` declares, such as "flash with 4 partials". The caller frees it. */
char *ac_record_declared(const json_t *pass);

/* Adds one to a member. */
void ac_record_tally(json_t *counts, const char *key);

/* Gives a case another verdict. It takes over `reason`. */
void ac_record_rule(json_t *record, const char *status, const char *cause, char *reason);

bool ac_record_is(const json_t *record, const char *status);

/* Whether a member that is a list has this word. */
bool ac_record_lists(const json_t *record, const char *key, const char *word);

/* Adds to the record's note, which is for what may help a reader but decides nothing. */
void ac_record_note(json_t *record, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* PASS, FAIL or SKIP. */
const char *ac_record_label(const json_t *record);

/* The case's id, or the file that its inputs came from. */
const char *ac_record_title(const json_t *record);

/* The lines that explain a result: its diagnosis, reason, tensors and how to reproduce it. */
void ac_record_describe(const json_t *record, const char *indent, GString *text);

/* For another program: the record on one line, with those lines as its `text`. */
void ac_record_print(json_t *record, FILE *stream);

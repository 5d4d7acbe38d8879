/* Puts the conditions of a failure into words, each with the passing case that bears it out. */
#pragma once

#include "harness/explain/boundary.h"

/* In the order of the sentence, with what comes before the first of each kind. */
typedef enum {
    AC_CLAUSE_PLAIN,      /* It fails ... */
    AC_CLAUSE_WITH,       /* only with ... */
    AC_CLAUSE_WHEN,       /* only when ... */
    AC_CLAUSE_VALUES,     /* It shows with ... */
    AC_CLAUSE_IRRELEVANT, /* among the evidence: it also fails ... */
    AC_CLAUSE_KINDS
} ac_clause_kind;

typedef struct {
    GPtrArray *of[AC_CLAUSE_KINDS];
    GPtrArray *evidence; /* borrowed */
} ac_clauses;

void ac_clauses_init(ac_clauses *clauses, GPtrArray *evidence);
void ac_clauses_clear(ac_clauses *clauses);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_clauses, ac_clauses_clear)

/* `passes` is the case that bears it out, if any. */
void ac_clauses_add(ac_clauses *clauses, ac_clause_kind kind, const ac_case *passes,
                    const char *format, ...) G_GNUC_PRINTF(4, 5);

/* For a feature, as ac_case_features gives it, without which the case passes. */
void ac_clauses_add_feature(ac_clauses *clauses, const char *feature, const ac_case *passes);

/* A size in words: "a group of " 8 "", or "" 8 " keys". */
typedef struct {
    const char *before, *after;
    const char *name;    /* "the number of keys" */
    const char *several; /* "more than one sequence"; or NULL */
    bool is_length;
} ac_size_words;

void ac_clauses_add_boundary(ac_clauses *clauses, const ac_neighbours *n, const ac_size_axis *axis,
                             const ac_size_words *words, const ac_boundary *b);

/* Adds what made no difference to the evidence. Returns new text, or NULL if there is no clause. */
char *ac_clauses_finish(ac_clauses *clauses);

/* Runs cases that are near to a failing one, each once, and within a limit on calls and time. */
#pragma once

#include "harness/explain/trial.h"
#include "harness/judge/compare.h"

typedef enum {
    AC_NEIGHBOUR_NOT_RUN, /* it is invalid, too large or declined, or the limit was reached */
    AC_NEIGHBOUR_UNCLEAR, /* it is skipped or inconclusive, or it fails in another way */
    AC_NEIGHBOUR_FAILS,
    AC_NEIGHBOUR_NEARLY_FAILS, /* it passes, but with much the same error as the failing case */
    AC_NEIGHBOUR_PASSES,
} ac_outcome;

typedef struct {
    ac_case c;
    ac_outcome outcome;
    double used; /* as by ac_record_used; infinite for a failure that is not one of numerics */
} ac_neighbour;

typedef struct {
    ac_trials *trials;
    const ac_verdict *original;
    ac_neighbour at; /* the failing case that is being varied */
    double most_scores;
    GHashTable *tried;
    int spent;
    int outcomes[AC_NEIGHBOUR_PASSES + 1]; /* how many cases had each */
    bool cut_short;
    GError *error; /* attncheck's own, after which nothing is run */
} ac_neighbours;

void ac_neighbours_init(ac_neighbours *n, ac_trials *trials, const ac_inputs *inputs,
                        const ac_verdict *verdict);
void ac_neighbours_clear(ac_neighbours *n);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_neighbours, ac_neighbours_clear)

/* `c` is a changed copy of `at`, which passes through ac_case_resize. */
ac_neighbour ac_neighbours_try(ac_neighbours *n, ac_case c);

/* The same. If it fails, and not so narrowly that the next change could pass by chance, it becomes
 * `at`. Returns whether it did. */
bool ac_neighbours_move(ac_neighbours *n, ac_case c);

static inline bool ac_has_lengths(const ac_case *c) {
    return c->qlens.count || c->kvlens.count || c->leftpad.count;
}

/* The sequence with the worst error; or else, the first. */
int64_t ac_worst_sequence(const ac_verdict *verdict, const ac_case *c);

/* Whether the failure comes before any backward pass. */
static inline bool ac_fails_forward(const ac_verdict *verdict) {
    return verdict->cause == AC_CAUSE_NUMERICS ? ac_verdict_pass_fails(verdict, AC_FORWARD)
                                               : !verdict->in_backward;
}

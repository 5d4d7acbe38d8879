/* A kernel's own P beside the right one, entry by entry. */
#pragma once

#include "harness/diagnose/search.h"

/* Whether a key is kept; is outside the masks by position, on either side; is hidden by another
 * mask; or is padding. */
typedef enum {
    AC_KEY_KEPT,
    AC_KEY_BEFORE,
    AC_KEY_AFTER,
    AC_KEY_HIDDEN,
    AC_KEY_ABSENT
} ac_key_state;

/* The arrays have a row of `keys` for each row of O. */
typedef struct {
    ac_search *s;
    int64_t rows, keys;
    double floor;     /* smaller weights may have underflowed, and say nothing */
    double tolerance; /* of a ratio */
    const float *weights;
    float *expected; /* the right weight; or for a masked key, what it would have beside those */
    float *scores, *biases;
    int64_t *positions; /* of each row */
    uint8_t *states;
    /* The kernel's weight over the expected one, and over the row's usual such ratio; NaN where
     * that is unknown. */
    float *ratios;
    double *usual;
    bool normalised; /* the kernel's rows may have been divided by sums of their own */
} ac_table;

void ac_table_init(ac_table *t, ac_search *s, const float *weights, bool normalised);
void ac_table_clear(ac_table *t);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_table, ac_table_clear)

static inline bool ac_table_is_near(const ac_table *t, double ratio, double to) {
    return fabs(ratio - to) <= t->tolerance * fmax(to, 1);
}

static inline bool ac_table_is_wrong(const ac_table *t, int64_t at) {
    return !isnan(t->ratios[at]) &&
           !ac_table_is_near(t, t->ratios[at], t->states[at] == AC_KEY_KEPT);
}

/* Whether the entry is kept, and is large enough for its ratio to be exact. */
static inline bool ac_table_is_clear(const ac_table *t, int64_t at) {
    return t->states[at] == AC_KEY_KEPT && isfinite(t->ratios[at]) && t->weights[at] > t->floor;
}

/* The relative error that rounding P and then O leaves in a weight that is measured. */
double ac_table_noise(const ac_table *t);

/* The logit of a key, as if no mask hid it. */
double ac_table_unmasked_logit(const ac_mistake *m, const ac_entry *e);

/* As ac_search_try, for the mistake of having the kernel's own weights. So it holds if they are all
 * that is wrong on the scene's inputs. The caller has shown that the texts are true of them. */
bool ac_table_try(const ac_table *t, double slack, char *cause, char *detail);

/* Readings of the table, in counts.c, terms.c and curves.c. Each returns whether it holds. */
bool ac_table_read_counts(const ac_table *t);
bool ac_table_read_terms(const ac_table *t);
bool ac_table_read_curves(const ac_table *t);
bool ac_table_read_noise(const ac_table *t);

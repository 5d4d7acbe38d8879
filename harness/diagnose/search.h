/* Tries accounts of a failure, and keeps those that hold. */
#pragma once

#include "harness/diagnose/verify.h"

typedef struct {
    char *cause;  /* a sentence that is the same for every case */
    char *detail; /* sentences with this case's numbers; it may be empty */
    int doubts;   /* one for holding only in some rows, and one for being absent from some output */
    int round;
    bool partial; /* it holds only in some rows */
    bool loose;   /* it was allowed some slack, so a closer one may yet be found */
    ac_fit fit;
} ac_account;

typedef struct {
    const ac_scene *scene;
    ac_pass pass;
    ac_tensor_set wanted; /* the failing outputs that an account must cover */
    ac_tensor_id focus;   /* the one of them that is looked at first */
    GArray *accounts;     /* of ac_account, in the order in which they were tried */

    int round; /* for the accounts that are added */
    ac_values values;
} ac_search;

void ac_search_init(ac_search *s, const ac_scene *scene, ac_tensor_set wanted);
void ac_search_clear(ac_search *s);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_search, ac_search_clear)

/* Whether there is anything to hold a mistake to, and work left to do that with. */
static inline bool ac_search_goes_on(const ac_search *s) {
    return s->scene->telling[s->focus] && s->scene->bench->work > 0 &&
           (!s->scene->deadline || g_get_monotonic_time() < s->scene->deadline);
}

/* Whether some account holds with no doubt and no slack. */
bool ac_search_is_sure(const ac_search *s);

/* Texts for the functions below, which take them over. Each starts in lower case. */
#define AC_SAY(...) g_strdup_printf(__VA_ARGS__)

/* Each keeps the account if it holds, and returns whether it does. `detail` may be NULL. */

/* Computes the pass with the mistake. The cause is said to be of the backward pass, if it is. */
bool ac_search_try(ac_search *s, const ac_mistake *m, char *cause, char *detail);

/* Takes each wanted output to be what `predict` makes of it, for a range of its rows. */
typedef void ac_prediction(const ac_mistake *m, ac_tensor_id tensor, ac_range rows, double *out);
bool ac_search_try_reading(ac_search *s, const ac_mistake *m, ac_prediction *predict, char *cause,
                           char *detail);

/* For an account that the caller has checked. */
void ac_search_accept(ac_search *s, char *cause, char *detail);

/* The first row of the focus, in these sequences and heads, that fails and is neither blank nor
 * NaN; or -1. Sets *fails if any row there fails. */
int64_t ac_search_telling_row(const ac_search *s, ac_range sequences, ac_range heads, bool *fails);

/* Whether one row of the focus is as the mistake would have it, and not as it should be. */
bool ac_search_screen_row(ac_search *s, const ac_mistake *m, int64_t row);

/* The error of the focus's worst row, relative to the row. */
double ac_search_relative_error(const ac_search *s);

/* Moves m->factor, or another number in the mistake, to where it best fits the worst rows. Returns
 * whether they then pass. `size` is about how large the number is. */
bool ac_search_fit(ac_search *s, ac_mistake *m, double *number, double size);

/* A cause whose subject is the wanted outputs. */
#define ac_search_say(s, ...) ac_tensors_say(&(s)->scene->view, (s)->wanted, __VA_ARGS__)

/* A sentence on where the focus fails, in a new string; or NULL if that is all over it. */
char *ac_search_where(const ac_search *s);

/* Splits a command in two. The judge, a fork, does all the work that can take long. The process
 * that the user started only listens to it, and so can stop it at any moment and still write the
 * reports. The judge waits for each of its messages to be dealt with. */
#pragma once

#include "base/error.h"
#include "reports/record.h"

#include <signal.h>

typedef struct {
    /* Set these two before it begins. With the second, it is an interrupt if standard output's
     * reader goes away. */
    const volatile sig_atomic_t *interrupted;
    bool needs_reader;

    bool enough; /* the listener wants no more cases to be begun */

    bool is_judge;
    pid_t judge; /* in the listener, until the judge has ended */
    int status;  /* as waitpid gives it */
    int socket;
    GString *heard;
    bool owes_answer;
    GStrv inherited; /* children that a shell left to this process, such as a `tee` */
    gint64 stopped;  /* when the judge was cut short, or 0 */
} ac_split;

/* Returns in both processes. */
bool ac_split_begin(ac_split *split, GError **error);

/* In the judge. It takes over the message, and returns false once the listener has set `enough`. */
bool ac_split_say(const ac_split *split, json_t *message);

/* The judge's next message, as a new object; or NULL once it has ended, or on an interrupt. */
json_t *ac_split_hear(ac_split *split);

/* Kills the judge if it has not ended, and returns its exit status. It is an error if the command
 * was interrupted, or if the judge died of something else. */
ac_exit ac_split_end(ac_split *split, GError **error);

/* For a judge that says nothing: waits for it, and then does the same. */
ac_exit ac_split_await(ac_split *split, GError **error);

/* If the judge was cut short, this first sees to it that nothing which it started is left. */
void ac_split_clear(ac_split *split);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_split, ac_split_clear)

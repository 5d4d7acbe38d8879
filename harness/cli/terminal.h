/* The user's end of a command: standard input, notices, progress, records and Ctrl-C. */
#pragma once

#include "harness/session/session.h"

/* The next line of standard input, which the caller frees; NULL at its end. */
char *ac_terminal_read_line(void);

/* A line on standard error. */
void ac_terminal_notice(const char *message);

/* A status line on standard error, if that is a terminal. NULL erases it. */
void ac_terminal_progress(size_t done, size_t total, const char *current);

/* The same, for part of a step. Where there is no terminal, it is a line every ten seconds. */
void ac_terminal_share(ac_step *step, int seconds, double share);

/* From now on Ctrl-C, SIGTERM, SIGHUP or a closed pipe, however often it comes, only sets the flag.
 * It is for a command that is about to split. */
const volatile sig_atomic_t *ac_terminal_catch_interrupts(void);

/* A reporter, and a session, that print as they go. */
ac_reporter ac_terminal_reporter(void);
ac_session ac_terminal_session(const char *program);

/* Splits the command. The judge does the work, which begins the reporter and gives it records; the
 * listener collects them, and prints their summary. Both return. It takes over the run's record. */
typedef void ac_terminal_work(void *context, GError **error);
ac_exit ac_terminal_report(ac_reporter *r, json_t *run, ac_terminal_work *work, void *context,
                           GError **error);

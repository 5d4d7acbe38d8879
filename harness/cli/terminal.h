/* The user's end of a command: standard input, notices, progress, records and Ctrl-C. */
#pragma once

#include "harness/session/session.h"

/* The next line of standard input, which the caller frees; NULL at its end. */
char *ac_terminal_read_line(void);

/* A line on standard error. */
void ac_terminal_notice(const char *message);

/* A status line on standard error, if that is a terminal. NULL erases it. */
void ac_terminal_progress(size_t done, size_t total, const char *current);

/* From now on the first Ctrl-C, SIGTERM or SIGHUP, or a closed pipe, only sets the flag. */
const volatile sig_atomic_t *ac_terminal_catch_interrupts(void);

/* A reporter, and a session, that print as they go. */
ac_reporter ac_terminal_reporter(void);
ac_session ac_terminal_session(const char *program);

/* As ac_reporter_begin, after which Ctrl-C ends the run in good order. */
bool ac_terminal_begin(ac_reporter *r, json_t *run, size_t total, GError **error);

/* Finishes the run, prints its summary and returns its exit status. */
ac_exit ac_terminal_finish(ac_reporter *r);

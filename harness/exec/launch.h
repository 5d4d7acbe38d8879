/* A user's choice of kernel, and the worker that it leads to. */
#pragma once

#include "harness/exec/runner.h"

typedef struct {
    char *spec;      /* a bundled name, the path of a .so, file.py:name or module:name */
    GStrv options;   /* key=value; may be NULL */
    GStrv undefined; /* lists of corners to leave out; may be NULL */
    char *python, *strategy, *merge, *launcher, *listen;
} ac_launch;

void ac_launch_clear(ac_launch *launch);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_launch, ac_launch_clear)

/* Appends it as options, as a shell takes them. */
void ac_launch_describe(const ac_launch *launch, GString *line);

bool ac_launch_start(const ac_launch *launch, ac_runner *runner, GError **error);

/* The path of the interpreter, or NULL if there is no such program. `given` is --python, or NULL.
 */
char *ac_launch_find_python(const char *given);

/* Adds the words that start our Python package in that interpreter. */
bool ac_launch_add_python(const char *given, GStrvBuilder *argv, GError **error);

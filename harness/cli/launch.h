/* The options that choose a kernel, and the worker that they lead to. */
#pragma once

#include "harness/exec/runner.h"

typedef struct {
    char *spec;    /* a bundled name, the path of a .so, or file.py:name */
    GStrv options; /* key=value; may be NULL */
    char *python, *strategy, *merge, *launcher, *listen;
} ac_launch;

/* --kernel, --opt, --python, and those for ranks. */
void ac_launch_add_options(ac_launch *launch, GOptionContext *options);
void ac_launch_clear(ac_launch *launch);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_launch, ac_launch_clear)

/* Appends those options as a shell takes them. */
void ac_launch_describe(const ac_launch *launch, GString *line);

bool ac_launch_start(const ac_launch *launch, ac_runner *runner, GError **error);

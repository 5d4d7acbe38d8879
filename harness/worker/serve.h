/* A worker's whole life. attncheck-worker calls it for a plugin, and Python for a function. */
#pragma once

#include "harness/worker/plugin.h"

typedef struct {
    /* What tells one interpreted kernel from another, besides its file and its table. */
    const char *modules;      /* a line for each file that it has imported */
    const char *declarations; /* those that the table has no field for, in words */
    const char *inferred;     /* what was taken from the signature of a bare function, in lines */
    const char *file;         /* in which it was found */
    /* The worker sets this before each `query`, from ac_wire_problem, for a kernel that copies. */
    int32_t holds;
    /* The kernel sets these as it returns an error. One from loading is then the user's mistake,
     * and one from a pass skips the case. */
    int32_t misused, declined;
} ac_interpreted;

/* Takes over standard input and output, loads and opens the kernel, and runs problems until the
 * judge hangs up. Returns the exit status. The texts of `interpreted` are read once the kernel is
 * open. */
__attribute__((visibility("default"))) int
ac_worker_serve(ac_loader *load, const char *source, char **options, ac_interpreted *interpreted);

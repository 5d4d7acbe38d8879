/* Starts workers as ranks, by way of a launcher such as mpirun or srun. They may be on other hosts,
 * so each calls the judge back over TCP. */
#pragma once

#include "harness/exec/process.h"

typedef struct {
    GStrv launcher;   /* in which {n} stands for the count; NULL for mpirun on this host */
    char *host;       /* the address that the ranks call; NULL for a default */
    char *supervisor; /* the path of attncheck-rank */
    /* These lead to the launcher, and each may be NULL. */
    char *plugin;      /* the one that would start MPI */
    char *interpreter; /* the path of the one for Python kernels */
} ac_ranks_setup;

void ac_ranks_setup_clear(ac_ranks_setup *setup);

/* Returns once `count` copies of the worker's command are connected. */
bool ac_ranks_start(ac_process *p, const ac_ranks_setup *setup, char **worker, int count,
                    double seconds, GError **error);

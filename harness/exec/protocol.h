/* One case on its way through workers that are running: the judge's side of wire.h. */
#pragma once

#include "harness/exec/process.h"
#include "harness/judge/verdict.h"
#include "harness/worker/wire.h"

typedef struct {
    ac_process process;
    int ranks; /* 0 for one worker that takes whole tensors */
    ac_wire_hello kernel;
    char *files; /* the lines that followed that */
    bool warm;   /* these workers have run a case */
    bool holds;  /* they are to keep the addresses of this case for the next */
} ac_worker_group;

/* What a kernel did with a case. */
typedef struct {
    ac_tensors outputs;
    char path[AC_WIRE_TEXT];
    double seconds[AC_PASS_COUNT]; /* of the slowest rank */
    double median[AC_PASS_COUNT];  /* of further runs, if it was timed */
} ac_execution;

/* With no inputs, it ends after the query. If the kernel misbehaves, the workers are stopped. */
void ac_protocol_run(ac_worker_group *workers, const ac_case *c, const ac_inputs *inputs,
                     double seconds, ac_execution *execution, ac_verdict *verdict);

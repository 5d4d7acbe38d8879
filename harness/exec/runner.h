/* Runs a kernel on cases, in workers that are reused, and replaced when the kernel misbehaves. */
#pragma once

#include "harness/exec/protocol.h"
#include "harness/exec/ranks.h"

typedef struct {
    /* The runner frees these: the worker's command, and the kernel's file and options in it. */
    GStrv argv, options;
    char *source;
    /* What is added to that command to run a local kernel on ranks: `--`, the strategy's file and
     * its options. NULL if it was not built. */
    GStrv strategy;
    ac_ranks_setup setup;
    double timeout; /* seconds for each call into the kernel; 0 scales it with the case */

    ac_wire_hello kernel; /* what it says of itself, alone */
    uint32_t undefined;   /* the corners that it, or the user, leaves out */
    char *files;          /* a line for each file of code that it had loaded then; or NULL */

    ac_worker_group workers; /* the workers that are running now, if any */
} ac_runner;

/* Starts a worker, and learns what the kernel says of itself. */
bool ac_runner_start(ac_runner *runner, GError **error);
void ac_runner_clear(ac_runner *runner);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_runner, ac_runner_clear)

/* Fails, with the amount, if running and judging the case would not fit in a share of memory.
 * `holds_operands` is whether Q, K, V and dO are kept in memory throughout. */
bool ac_runner_fits(const ac_case *c, bool holds_operands, int sharers, GError **error);

/* The features that the kernel is shown in the case, and those of them that it does not declare.
 * The second is 0 for a case that a strategy shards, since only the running strategy can say. */
uint64_t ac_runner_features(const ac_runner *runner, const ac_case *c);
uint64_t ac_runner_undeclared(const ac_runner *runner, const ac_case *c);

/* Only asks the kernel, which sets the verdict's declarations, and its status if it declines. */
void ac_runner_ask(ac_runner *runner, const ac_case *c, ac_verdict *verdict);

/* Whether the kernel would take the case. */
bool ac_runner_accepts(ac_runner *runner, const ac_case *c);

/* Skips a case that the kernel would take, if it is in one of these corners and the kernel leaves
 * that undefined. A verdict that is already set stands. */
void ac_runner_leave_out(ac_runner *runner, const ac_case *c, uint32_t corners,
                         ac_verdict *verdict);

/* Sets the verdict's declarations, and its status if the kernel declines or misbehaves. The outputs
 * of a pass that finished are there even if a later one did not. An error ends the run. */
bool ac_runner_execute(ac_runner *runner, const ac_inputs *inputs, ac_execution *execution,
                       ac_verdict *verdict, GError **error);

#include "harness/runner.h"

#include "harness/job.h"

enum { START_SECONDS = 120 };

/* One case on its way through the worker. */
typedef struct {
    ac_runner *runner;
    const ac_inputs *inputs;
    ac_execution *execution;
    ac_verdict *verdict;
    ac_job job;
    const char *stage;
    double seconds;
    ac_io io;
} attempt;

static bool interrupted(GError **error) {
    return ac_fail(error, AC_EXIT_INTERRUPTED, "interrupted");
}

bool ac_runner_start(ac_runner *runner, GError **error) {
    ac_process *p = &runner->process;
    ac_wire_hello *hello = &runner->kernel;
    if (!ac_process_start(p, runner->argv, error))
        return false;
    const double seconds = MAX(runner->timeout, START_SECONDS);
    ac_process_allow(p, seconds);
    const ac_io io = ac_process_receive(p, hello, sizeof *hello);
    if (io == AC_IO_INTERRUPTED)
        return interrupted(error);
    if (io == AC_IO_DIED)
        return ac_fail(error, AC_EXIT_UNTESTED, "the kernel %s while loading", p->ending);
    if (io == AC_IO_TIMED_OUT)
        return ac_fail(error, AC_EXIT_UNTESTED, "the kernel did not load in %g s", seconds);
    if (hello->magic != AC_WIRE_MAGIC)
        return ac_fail(error, AC_EXIT_INTERNAL, "%s is from another release", runner->argv[0]);
    if (hello->status == AC_HELLO_BAD_OPTION)
        return ac_fail(error, AC_EXIT_USAGE, "%s", hello->message);
    return hello->status == AC_HELLO_READY ||
           ac_fail(error, AC_EXIT_UNTESTED, "the kernel will not load: %s", hello->message);
}

void ac_runner_clear(ac_runner *runner) {
    ac_process_stop(&runner->process, 10);
    g_clear_pointer(&runner->argv, g_strfreev);
    g_clear_pointer(&runner->options, g_strfreev);
    g_clear_pointer(&runner->source, g_free);
}

static void begin_stage(attempt *a, const char *stage) {
    a->stage = stage;
    ac_process_allow(&a->runner->process, a->seconds);
}

static bool carry_on(attempt *a, ac_io io) {
    a->io = io;
    if (io == AC_IO_DIED)
        ac_verdict_set(a->verdict, AC_FAILED, "crash", "%s %s", a->stage,
                       a->runner->process.ending);
    else if (io == AC_IO_TIMED_OUT)
        ac_verdict_set(a->verdict, AC_FAILED, "hang", "%s did not return in %g s; see --timeout",
                       a->stage, a->seconds);
    return io == AC_IO_OK;
}

/* After this its memory cannot be trusted, so the next case gets a new worker. */
static bool misbehaved(attempt *a, const char *cause, const char *what) {
    ac_verdict_set(a->verdict, AC_FAILED, cause, "%s %s", a->stage, what);
    ac_process_stop(&a->runner->process, 0);
    return false;
}

static bool receive_message(attempt *a, void *message, size_t bytes) {
    return carry_on(a, ac_process_receive(&a->runner->process, message, bytes)) &&
           (*(const uint32_t *)message == AC_WIRE_MAGIC ||
            misbehaved(a, "crash", "wrote to the worker's own descriptors"));
}

static bool negotiate(attempt *a) {
    ac_wire_plan reply;
    begin_stage(a, "query");
    if (!carry_on(a, ac_process_send(&a->runner->process, &a->job.wire, sizeof a->job.wire)) ||
        !receive_message(a, &reply, sizeof reply))
        return false;
    reply.message[AC_WIRE_TEXT - 1] = '\0';
    if (!reply.accepted) {
        ac_verdict_set(a->verdict, AC_SKIPPED, "declined", "declined: %s",
                       *reply.message ? reply.message : "no reason given");
        return false;
    }
    const ac_plan *plan = &reply.plan;
    const ac_accuracy accuracy = {{plan->forward_class, plan->backward_class},
                                  {plan->forward_partials, plan->backward_partials},
                                  plan->habits};
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++)
        if ((unsigned)accuracy.level[pass] >= AC_CLASS_COUNT ||
            (unsigned)accuracy.partials[pass] > AC_MAX_PARTIALS ||
            accuracy.habits >> AC_HABIT_COUNT)
            return misbehaved(a, "error",
                              "declared a class, partials or habits that are out of range");
    a->verdict->accuracy = accuracy;
    /* The kernel rounds dK and dV for each head, and the harness adds them up. */
    if (a->job.c->layout == AC_LAYOUT_BROADCAST)
        a->verdict->accuracy.partials[AC_BACKWARD] =
            (int)MIN(plan->backward_partials + a->job.c->hq, AC_MAX_PARTIALS);
    g_strlcpy(a->execution->path, reply.message, sizeof a->execution->path);
    return true;
}

static bool send_inputs(attempt *a) {
    for (int i = 0; i < a->job.wire.tensor_count; i++) {
        const ac_wire_tensor *t = &a->job.wire.tensors[i];
        if (t->written)
            continue;
        g_autofree void *elements = ac_job_pack(&a->job, i, a->inputs);
        begin_stage(a, "query");
        if (!carry_on(a, ac_process_send(&a->runner->process, elements, ac_wire_tensor_bytes(t))))
            return false;
    }
    return true;
}

static bool collect_pass(attempt *a, ac_pass pass) {
    ac_wire_pass reply;
    begin_stage(a, pass == AC_FORWARD ? "forward" : "backward");
    if (!receive_message(a, &reply, sizeof reply))
        return false;
    a->execution->seconds[pass] = reply.seconds;
    if (reply.status == AC_PASS_NO_MEMORY) {
        ac_verdict_set(a->verdict, AC_SKIPPED, "memory", "no memory for the tensors and workspace");
        return false;
    }
    reply.message[AC_WIRE_REPORT - 1] = '\0';
    if (reply.status == AC_PASS_ERROR && a->runner->kernel.recovers) {
        ac_verdict_set(a->verdict, AC_FAILED, "error", "%s %s", a->stage, reply.message);
        return false;
    }
    if (reply.status)
        return misbehaved(a,
                          reply.status == AC_PASS_OUT_OF_BOUNDS   ? "out-of-bounds"
                          : reply.status == AC_PASS_CHANGED_INPUT ? "changed-input"
                                                                  : "error",
                          reply.message);
    for (int i = 0; i < a->job.wire.tensor_count; i++) {
        const ac_wire_tensor *t = &a->job.wire.tensors[i];
        if (!t->written || t->pass != (int32_t)pass)
            continue;
        g_autofree void *elements = g_malloc(ac_wire_tensor_bytes(t));
        begin_stage(a, a->stage);
        if (!carry_on(a,
                      ac_process_receive(&a->runner->process, elements, ac_wire_tensor_bytes(t))))
            return false;
        a->execution->outputs.at[a->job.roles[i]] = ac_job_unpack(&a->job, i, elements);
    }
    return true;
}

/* Enough for a plain loop, at 2e7 multiply-adds a second, or for compiling. */
static double default_timeout(const ac_case *c) {
    return 60 + round((double)(c->b * c->hq) * (double)c->sq * (double)c->skv *
                      (double)(c->d + c->dv) / 2e7);
}

/* Returns false if the kernel has not declared what the case needs. */
static bool begin(attempt *a, const ac_case *c) {
    a->seconds = a->runner->timeout ? a->runner->timeout : default_timeout(c);
    ac_job_init(&a->job, c, &a->runner->kernel);
    const uint64_t undeclared = a->job.wire.problem.features & ~a->runner->kernel.features;
    if (undeclared) {
        g_auto(GStrv) names = ac_feature_names(undeclared);
        g_autofree char *list = g_strjoinv(", ", names);
        ac_verdict_set(a->verdict, AC_SKIPPED, "undeclared", "the kernel does not declare: %s",
                       list);
    }
    return !undeclared;
}

bool ac_runner_accepts(ac_runner *runner, const ac_case *c) {
    g_auto(ac_verdict) verdict = {0};
    ac_execution unused = {0};
    attempt a = {.runner = runner, .execution = &unused, .verdict = &verdict};
    if (begin(&a, c) && (runner->process.pid || ac_runner_start(runner, NULL))) {
        a.job.wire.query_only = true;
        negotiate(&a);
    }
    /* A case that it crashes on is one to run. */
    return verdict.status != AC_SKIPPED;
}

bool ac_runner_execute(ac_runner *runner, const ac_inputs *inputs, ac_execution *execution,
                       ac_verdict *verdict, GError **error) {
    attempt a = {.runner = runner, .inputs = inputs, .execution = execution, .verdict = verdict};
    if (!begin(&a, &inputs->c))
        return true;
    if (!runner->process.pid && !ac_runner_start(runner, error))
        return false;
    if (negotiate(&a) && send_inputs(&a) && collect_pass(&a, AC_FORWARD) && a.job.wire.problem.grad)
        collect_pass(&a, AC_BACKWARD);

    if (runner->kernel.lse_base == AC_LSE_NONE)
        g_clear_pointer(&execution->outputs.at[AC_LSE], g_free);
    verdict->lse =
        (ac_lse_style){runner->kernel.lse_base == AC_LSE_BASE2, runner->kernel.empty_lse};
    return a.io != AC_IO_INTERRUPTED || interrupted(error);
}

#include "harness/attempt.h"

#include "harness/job.h"

typedef struct {
    ac_crew *crew;
    const ac_case *c;
    const ac_inputs *inputs;
    ac_execution *execution;
    ac_verdict *verdict;
    int count;
    ac_job *jobs;
    int *awaited; /* each worker's stream until it has answered, and then -1 */
    const char *stage;
    double seconds;
    ac_io io;
    char who[256];
} attempt;

/* The start of a sentence about what one worker did. */
static const char *who(attempt *a, int worker) {
    if (a->crew->ranks && worker >= 0)
        g_snprintf(a->who, sizeof a->who, "on rank %d, %s", worker, a->stage);
    else
        g_strlcpy(a->who, a->stage, sizeof a->who);
    return a->who;
}

static const char *who_is_awaited(attempt *a) {
    g_autoptr(GString) list = g_string_new(NULL);
    for (int worker = 0; a->crew->ranks && worker < a->count; worker++)
        if (a->awaited[worker] >= 0)
            g_string_append_printf(list, "%s %d,", list->len ? "" : "on rank", worker);
    g_snprintf(a->who, sizeof a->who, "%.200s%s%s", list->str, list->len ? " " : "", a->stage);
    return a->who;
}

static void begin_stage(attempt *a, const char *stage) {
    a->stage = stage;
    memcpy(a->awaited, a->crew->process.streams, (size_t)a->count * sizeof(int));
    ac_process_allow(&a->crew->process, a->seconds);
}

static bool carry_on(attempt *a, ac_io io) {
    const ac_process *p = &a->crew->process;
    a->io = io;
    if (io == AC_IO_DIED)
        ac_verdict_set(a->verdict, AC_FAILED, "crash", "%s %s", who(a, p->culprit), p->ending);
    else if (io == AC_IO_TIMED_OUT)
        ac_verdict_set(a->verdict, AC_FAILED, "hang", "%s did not return in %g s; see --timeout",
                       who_is_awaited(a), a->seconds);
    return io == AC_IO_OK;
}

/* After this its memory cannot be trusted, so the next case gets new workers. */
static bool misbehaved(attempt *a, int worker, const char *cause, const char *what) {
    if (ac_process_lost_rank(&a->crew->process))
        carry_on(a, AC_IO_DIED);
    else
        ac_verdict_set(a->verdict, AC_FAILED, cause, "%s %s", who(a, worker), what);
    ac_process_stop(&a->crew->process, 0);
    return false;
}

/* From whichever worker answers first: if that is with an error, the others may never answer. */
static bool receive_message(attempt *a, int *worker, void *message, size_t bytes) {
    ac_process *p = &a->crew->process;
    if (!carry_on(a, ac_process_wait(p, a->awaited, a->count, worker)) ||
        !carry_on(a, ac_process_receive(p, *worker, message, bytes)))
        return false;
    a->awaited[*worker] = -1;
    return *(const uint32_t *)message == AC_WIRE_MAGIC ||
           misbehaved(a, *worker, "crash", "wrote to the worker's own descriptors");
}

static bool send_bytes(attempt *a, int worker, const void *data, size_t bytes) {
    ac_process_allow(&a->crew->process, a->seconds);
    return carry_on(a, ac_process_send(&a->crew->process, worker, data, bytes));
}

/* Either the tables that `query` sees, or the other inputs. */
static bool send_tensors(attempt *a, int worker, bool tables) {
    const ac_job *job = &a->jobs[worker];
    for (int i = 0; i < job->wire.tensor_count; i++) {
        const ac_wire_tensor *t = &job->wire.tensors[i];
        if (t->written || (t->pass == AC_WIRE_QUERY) != tables)
            continue;
        g_autofree void *elements = ac_job_pack(job, i, a->inputs);
        if (!send_bytes(a, worker, elements, ac_wire_tensor_bytes(t)))
            return false;
    }
    return true;
}

/* The case is judged by the loosest that any rank declares. */
static bool take_plan(attempt *a, int worker, const ac_plan *plan) {
    const ac_accuracy own = {{plan->forward_class, plan->backward_class},
                             {plan->forward_partials, plan->backward_partials},
                             plan->habits};
    ac_accuracy *all = &a->verdict->accuracy;
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++) {
        if ((unsigned)own.level[pass] >= AC_CLASS_COUNT ||
            (unsigned)own.partials[pass] > AC_MAX_PARTIALS || own.habits >> AC_HABIT_COUNT)
            return misbehaved(a, worker, "error",
                              "declared a class, partials or habits that are out of range");
        all->level[pass] = MAX(all->level[pass], own.level[pass]);
        all->partials[pass] = MAX(all->partials[pass], own.partials[pass]);
    }
    all->habits |= own.habits;
    return true;
}

/* The harness adds up some gradients that the kernel has rounded: for each head, or each rank. */
static void add_own_partials(const attempt *a) {
    int *partials = &a->verdict->accuracy.partials[AC_BACKWARD];
    int64_t own = a->c->layout == AC_LAYOUT_BROADCAST ? a->c->hq : 0;
    /* Parts that are added in fp32 err as two partial sums do, unless they are subnormal. */
    if (a->crew->ranks && ac_shard_sums_gradients(a->c))
        own = a->c->dtype == AC_FP16 ? a->count : 2;
    a->verdict->harness_partials = (int)MIN(own, AC_MAX_PARTIALS - *partials);
    *partials += a->verdict->harness_partials;
}

static bool negotiate(attempt *a) {
    begin_stage(a, "query");
    for (int worker = 0; worker < a->count; worker++)
        if (!send_bytes(a, worker, &a->jobs[worker].wire, sizeof(ac_wire_job)) ||
            !send_tensors(a, worker, true))
            return false;
    a->verdict->accuracy = (ac_accuracy){0};
    for (int left = a->count, worker = 0, first_to_decline = a->count; left > 0; left--) {
        ac_wire_plan reply;
        if (!receive_message(a, &worker, &reply, sizeof reply) ||
            (reply.accepted && !take_plan(a, worker, &reply.plan)))
            return false;
        reply.message[AC_WIRE_TEXT - 1] = '\0';
        if (reply.accepted && worker == 0)
            g_strlcpy(a->execution->path, reply.message, sizeof a->execution->path);
        if (!reply.accepted && worker < first_to_decline) {
            first_to_decline = worker;
            ac_verdict_set(a->verdict, AC_SKIPPED, "declined", "declined: %s",
                           *reply.message ? reply.message : "no reason given");
        }
    }
    add_own_partials(a);
    const int32_t go = a->inputs && a->verdict->status == AC_PASSED;
    if (!go)
        *a->execution->path = '\0';
    for (int worker = 0; worker < a->count; worker++)
        if (!send_bytes(a, worker, &go, sizeof go) || (go && !send_tensors(a, worker, false)))
            return false;
    return go;
}

static bool check_reply(attempt *a, int worker, ac_wire_pass *reply) {
    reply->message[AC_WIRE_REPORT - 1] = '\0';
    if (reply->status == AC_PASS_NO_MEMORY) {
        ac_verdict_set(a->verdict, AC_SKIPPED, "memory", "no memory for the tensors and workspace");
        if (a->crew->ranks)
            ac_process_stop(&a->crew->process, 0);
        return false;
    }
    if (reply->status == AC_PASS_ERROR && a->crew->kernel.recovers && !a->crew->ranks) {
        ac_verdict_set(a->verdict, AC_FAILED, "error", "%s %s", a->stage, reply->message);
        return false;
    }
    return !reply->status || misbehaved(a, worker,
                                        reply->status == AC_PASS_OUT_OF_BOUNDS   ? "out-of-bounds"
                                        : reply->status == AC_PASS_CHANGED_INPUT ? "changed-input"
                                                                                 : "error",
                                        reply->message);
}

static bool receive_outputs(attempt *a, int worker, ac_pass pass, ac_tensors *outputs) {
    const ac_job *job = &a->jobs[worker];
    for (int i = 0; i < job->wire.tensor_count; i++) {
        const ac_wire_tensor *t = &job->wire.tensors[i];
        if (!t->written || t->pass != (int32_t)pass)
            continue;
        g_autofree void *elements = g_malloc(ac_wire_tensor_bytes(t));
        ac_process_allow(&a->crew->process, a->seconds);
        if (!carry_on(a, ac_process_receive(&a->crew->process, worker, elements,
                                            ac_wire_tensor_bytes(t))))
            return false;
        outputs->at[job->roles[i]] = ac_job_unpack(job, i, elements);
    }
    return true;
}

/* In the order of the ranks, so that a sum has the same bits each time. */
static void assemble(const attempt *a, ac_slot slot, ac_tensors *parts) {
    float **whole = &a->execution->outputs.at[slot];
    if (!a->crew->ranks) {
        *whole = g_steal_pointer(&parts->at[slot]);
        return;
    }
    const size_t count = ac_slot_count(a->c, slot);
    *whole = g_new0(float, count);
    for (int worker = 0; worker < a->count; worker++)
        ac_shard_give(&a->jobs[worker].shard, slot, parts[worker].at[slot], *whole);
    for (size_t at = 0; at < count; at++)
        (*whole)[at] = (float)ac_dtype_round(ac_slot_dtype(a->c, slot), (*whole)[at]);
}

static bool collect_pass(attempt *a, ac_pass pass) {
    g_autofree ac_tensors *parts = g_new0(ac_tensors, (size_t)a->count);
    begin_stage(a, pass == AC_FORWARD ? "forward" : "backward");
    bool ok = true;
    for (int left = a->count, worker = 0; ok && left > 0; left--) {
        ac_wire_pass reply = {0};
        ok = receive_message(a, &worker, &reply, sizeof reply) && check_reply(a, worker, &reply) &&
             receive_outputs(a, worker, pass, &parts[worker]);
        a->execution->seconds[pass] = MAX(a->execution->seconds[pass], reply.seconds);
    }
    for (ac_slot slot = 0; ok && slot < AC_SLOT_COUNT; slot++)
        if (parts->at[slot] && (slot != AC_LSE || a->crew->kernel.lse_base != AC_LSE_NONE))
            assemble(a, slot, parts);
    for (int worker = 0; worker < a->count; worker++)
        ac_tensors_clear(&parts[worker]);
    return ok;
}

bool ac_attempt(ac_crew *crew, const ac_case *c, const ac_inputs *inputs, double seconds,
                ac_execution *execution, ac_verdict *verdict) {
    const int count = crew->process.count;
    g_autofree ac_job *jobs = g_new(ac_job, (size_t)count);
    g_autofree int *awaited = g_new(int, (size_t)count);
    attempt a = {crew, c, inputs, execution, verdict, count, jobs, awaited, .seconds = seconds};
    for (int worker = 0; worker < count; worker++)
        ac_job_init(&jobs[worker], c, crew->ranks ? worker : AC_WHOLE, &crew->kernel);
    verdict->lse = (ac_lse_style){crew->kernel.lse_base == AC_LSE_BASE2, crew->kernel.empty_lse};
    if (negotiate(&a) && collect_pass(&a, AC_FORWARD) && jobs->wire.problem.grad)
        collect_pass(&a, AC_BACKWARD);
    return a.io != AC_IO_INTERRUPTED;
}

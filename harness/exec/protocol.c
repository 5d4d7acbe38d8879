#include "harness/exec/protocol.h"

#include "harness/exec/appended.h"

/* No processor can address more, so a larger request is a mistake and not a lack of memory. */
#define MOST_WORKSPACE ((size_t)1 << 56)

typedef struct {
    ac_worker_group *workers;
    const ac_case *c;
    const ac_inputs *inputs;
    ac_execution *execution;
    ac_verdict *verdict;
    int count;
    ac_problem_spec *specs;
    int *awaited; /* each worker's stream until it has answered, and then -1 */
    const char *stage;
    double seconds;
    size_t workspace; /* the largest that a worker has asked for */
    char who[256];
} exchange;

/* The start of a sentence about what one worker did. */
static const char *who(exchange *x, int worker) {
    if (x->workers->ranks && worker >= 0)
        g_snprintf(x->who, sizeof x->who, "on rank %d, %s", worker, x->stage);
    else
        g_strlcpy(x->who, x->stage, sizeof x->who);
    return x->who;
}

static const char *who_is_awaited(exchange *x) {
    g_autoptr(GString) list = g_string_new(NULL);
    for (int worker = 0; x->workers->ranks && worker < x->count; worker++)
        if (x->awaited[worker] >= 0)
            g_string_append_printf(list, "%s %d,", list->len ? "" : "on rank", worker);
    g_snprintf(x->who, sizeof x->who, "%.200s%s%s", list->str, list->len ? " " : "", x->stage);
    return x->who;
}

static void begin_stage(exchange *x, const char *stage) {
    x->stage = stage;
    memcpy(x->awaited, x->workers->process.streams, (size_t)x->count * sizeof(int));
    ac_process_allow(&x->workers->process, x->seconds);
}

static bool carry_on(exchange *x, ac_io io) {
    const ac_process *p = &x->workers->process;

    if (io == AC_IO_DIED)
        ac_verdict_set(x->verdict, AC_CAUSE_CRASH, "%s %s", who(x, p->culprit), p->ending);
    else if (io == AC_IO_TIMED_OUT)
        ac_verdict_set(x->verdict, AC_CAUSE_HANG, "%s did not return in %g s; see --timeout",
                       who_is_awaited(x), x->seconds + p->overtime);
    return io == AC_IO_OK;
}

/* After this its memory cannot be trusted, so the next case gets new workers. */
static bool misbehaved(exchange *x, int worker, ac_cause cause, const char *what) {
    if (ac_process_lost_rank(&x->workers->process))
        carry_on(x, AC_IO_DIED);
    else
        ac_verdict_set(x->verdict, cause, "%s %s", who(x, worker), what);
    ac_process_stop(&x->workers->process, 0);
    return false;
}

/* From whichever worker answers first: if that is with an error, the others may never answer. */
static bool receive_message(exchange *x, int *worker, void *message, size_t bytes) {
    ac_process *p = &x->workers->process;
    if (!carry_on(x, ac_process_wait(p, x->awaited, x->count, worker)) ||
        !carry_on(x, ac_process_receive(p, *worker, message, bytes)))
        return false;
    x->awaited[*worker] = -1;
    return *(const uint32_t *)message == AC_WIRE_MAGIC ||
           misbehaved(x, *worker, AC_CAUSE_CRASH, "wrote to the worker's own descriptors");
}

static bool send_bytes(exchange *x, int worker, const void *data, size_t bytes) {
    ac_process_allow(&x->workers->process, x->seconds);
    return carry_on(x, ac_process_send(&x->workers->process, worker, data, bytes));
}

/* Either the tables that `query` sees, or the other inputs. */
static bool send_tensors(exchange *x, int worker, bool tables) {
    const ac_problem_spec *spec = &x->specs[worker];
    for (int i = 0; i < spec->wire.tensor_count; i++) {
        const ac_wire_tensor *t = &spec->wire.tensors[i];
        if (t->written || (t->pass == AC_WIRE_QUERY) != tables)
            continue;
        g_autofree void *elements = ac_problem_spec_pack(spec, i, x->inputs);
        if (!send_bytes(x, worker, elements, ac_wire_tensor_bytes(t)))
            return false;
    }
    return true;
}

/* The case is judged by the loosest that any rank declares. */
static bool take_plan(exchange *x, int worker, const ac_plan *plan) {
    const ac_accuracy own = {{plan->forward_class, plan->backward_class},
                             {plan->forward_partials, plan->backward_partials},
                             .habits = plan->habits};
    if (!ac_accuracy_is_valid(&own))
        return misbehaved(x, worker, AC_CAUSE_ERROR,
                          "declared a class, partials or habits that are out of range");
    if (plan->workspace_bytes > MOST_WORKSPACE) {
        g_autofree char *what =
            g_strdup_printf("asked for a workspace of %zu bytes, which no machine has; as a signed "
                            "number that is %td",
                            plan->workspace_bytes, (ptrdiff_t)plan->workspace_bytes);
        return misbehaved(x, worker, AC_CAUSE_ERROR, what);
    }
    x->workspace = MAX(x->workspace, plan->workspace_bytes);
    ac_accuracy *all = &x->verdict->accuracy;
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++) {
        all->level[pass] = MAX(all->level[pass], own.level[pass]);
        all->partials[pass] = MAX(all->partials[pass], own.partials[pass]);
    }
    all->habits |= own.habits;
    return true;
}

static bool take_quantized(exchange *x, int worker, ac_wire_plan *reply) {
    reply->quantized[AC_WIRE_TEXT - 1] = '\0';
    ac_quantizer own[AC_QUANTIZED_OPERANDS];
    g_autoptr(GError) trouble = NULL;
    if (!ac_quantizers_parse(own, reply->quantized, &trouble)) {
        g_autofree char *what = g_strconcat("declared ", trouble->message, NULL);
        return misbehaved(x, worker, AC_CAUSE_ERROR, what);
    }
    if (!ac_quantizers_any(own))
        return true;
    memcpy(x->verdict->accuracy.quantized, own, sizeof own);
    if (x->specs[worker].wire.problem.grad) {
        reply->accepted = false;
        g_strlcpy(reply->message, "it declares quantized, which has no budget for a backward pass",
                  sizeof reply->message);
    }
    return true;
}

/* The harness adds up some gradients that the kernel has rounded: for each head, or each rank. */
static void add_own_partials(const exchange *x) {
    int *partials = &x->verdict->accuracy.partials[AC_BACKWARD];
    int64_t own = x->c->layout == AC_LAYOUT_BROADCAST ? x->c->hq : 0;
    /* Parts that are added in fp32 err as two partial sums do, unless they are subnormal. */
    if (x->workers->ranks && ac_shard_sums_gradients(x->c))
        own = ac_precision_of(x->c, &x->verdict->accuracy).partial_sums == AC_FP16 ? x->count : 2;
    x->verdict->harness_partials = (int)MIN(own, AC_MAX_PARTIALS - *partials);
    *partials += x->verdict->harness_partials;
}

static bool negotiate(exchange *x) {
    begin_stage(x, "query");
    for (int worker = 0; worker < x->count; worker++)
        if (!send_bytes(x, worker, &x->specs[worker].wire, sizeof(ac_wire_problem)) ||
            !send_tensors(x, worker, true))
            return false;
    x->verdict->accuracy = (ac_accuracy){0};
    for (int left = x->count, worker = 0, first_to_decline = x->count; left > 0; left--) {
        ac_wire_plan reply;
        if (!receive_message(x, &worker, &reply, sizeof reply) ||
            (reply.accepted &&
             !(take_plan(x, worker, &reply.plan) && take_quantized(x, worker, &reply))))
            return false;
        reply.message[AC_WIRE_TEXT - 1] = '\0';
        if (reply.accepted && worker == 0)
            g_strlcpy(x->execution->path, reply.message, sizeof x->execution->path);
        if (!reply.accepted && worker < first_to_decline) {
            first_to_decline = worker;
            ac_verdict_set(x->verdict, AC_CAUSE_DECLINED, "declined: %s",
                           *reply.message ? reply.message : "no reason given");
        }
    }
    add_own_partials(x);
    const int32_t go = x->inputs && x->verdict->status == AC_PASSED;
    if (!go)
        *x->execution->path = '\0';
    for (int worker = 0; worker < x->count; worker++)
        if (!send_bytes(x, worker, &go, sizeof go) || (go && !send_tensors(x, worker, false)))
            return false;
    return go;
}

static bool check_reply(exchange *x, int worker, ac_wire_pass *reply) {
    reply->message[AC_WIRE_REPORT - 1] = '\0';
    if (reply->status == AC_PASS_NO_MEMORY) {
        ac_verdict_set(x->verdict, AC_CAUSE_MEMORY,
                       "there is no memory for the tensors and a workspace of %zu bytes",
                       x->workspace);
        if (x->workers->ranks)
            ac_process_stop(&x->workers->process, 0);
        return false;
    }
    if (reply->status == AC_PASS_DECLINED) {
        ac_verdict_set(x->verdict, AC_CAUSE_DECLINED, "declined in the %s pass: %s", x->stage,
                       reply->message);
        if (x->workers->ranks)
            ac_process_stop(&x->workers->process, 0);
        return false;
    }
    if (reply->status == AC_PASS_ERROR && x->workers->kernel.recovers && !x->workers->ranks) {
        ac_verdict_set(x->verdict, AC_CAUSE_ERROR, "%s %s", x->stage, reply->message);
        return false;
    }
    return !reply->status ||
           misbehaved(x, worker,
                      reply->status == AC_PASS_OUT_OF_BOUNDS   ? AC_CAUSE_OUT_OF_BOUNDS
                      : reply->status == AC_PASS_CHANGED_INPUT ? AC_CAUSE_CHANGED_INPUT
                                                               : AC_CAUSE_ERROR,
                      reply->message);
}

static bool receive_outputs(exchange *x, int worker, ac_pass pass, ac_tensors *outputs) {
    const ac_problem_spec *spec = &x->specs[worker];
    for (int i = 0; i < spec->wire.tensor_count; i++) {
        const ac_wire_tensor *t = &spec->wire.tensors[i];
        if (!ac_wire_returns(t, (int)pass))
            continue;
        g_autofree void *elements = g_malloc(ac_wire_tensor_bytes(t));
        ac_process_allow(&x->workers->process, x->seconds);
        if (!carry_on(x, ac_process_receive(&x->workers->process, worker, elements,
                                            ac_wire_tensor_bytes(t))))
            return false;
        g_autofree char *fault =
            t->appended ? ac_appended_fault(spec, i, x->inputs, elements) : NULL;
        if (fault)
            return misbehaved(x, worker, AC_CAUSE_APPEND, fault);
        if (t->written)
            outputs->at[spec->ids[i]] = ac_problem_spec_unpack(spec, i, elements);
    }
    return true;
}

/* In the order of the ranks, so that a sum has the same bits each time. */
static void assemble(const exchange *x, ac_tensor_id tensor, ac_tensors *parts) {
    float **whole = &x->execution->outputs.at[tensor];
    if (!x->workers->ranks) {
        *whole = g_steal_pointer(&parts->at[tensor]);
        return;
    }
    const size_t count = ac_tensor_elements(x->c, tensor);
    *whole = g_new0(float, count);
    for (int worker = 0; worker < x->count; worker++)
        ac_shard_give(&x->specs[worker].shard, tensor, parts[worker].at[tensor], *whole);
    for (size_t at = 0; at < count; at++)
        (*whole)[at] = (float)ac_dtype_round(ac_tensor_dtype(x->c, tensor), (*whole)[at]);
}

static bool collect_pass(exchange *x, ac_pass pass) {
    g_autofree ac_tensors *parts = g_new0(ac_tensors, (size_t)x->count);
    begin_stage(x, pass == AC_FORWARD ? "forward" : "backward");
    bool ok = true;
    for (int left = x->count, worker = 0; ok && left > 0; left--) {
        ac_wire_pass reply = {0};
        ok = receive_message(x, &worker, &reply, sizeof reply) && check_reply(x, worker, &reply) &&
             receive_outputs(x, worker, pass, &parts[worker]);
        x->execution->seconds[pass] = MAX(x->execution->seconds[pass], reply.seconds);
    }
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS)
        if (ok && parts->at[tensor] &&
            (tensor != AC_LSE || x->workers->kernel.lse_base != AC_LSE_NONE))
            assemble(x, tensor, parts);
    for (int worker = 0; worker < x->count; worker++)
        ac_tensors_clear(&parts[worker]);
    return ok;
}

void ac_protocol_run(ac_worker_group *workers, const ac_case *c, const ac_inputs *inputs,
                     double seconds, ac_execution *execution, ac_verdict *verdict) {
    const int count = workers->process.count;
    g_autofree ac_problem_spec *specs = g_new0(ac_problem_spec, (size_t)count);
    g_autofree int *awaited = g_new(int, (size_t)count);
    exchange x = {workers, c,     inputs,  execution,         verdict,
                  count,   specs, awaited, .seconds = seconds};
    for (int worker = 0; worker < count; worker++) {
        ac_problem_spec_init(&specs[worker], c, workers->ranks ? worker : AC_WHOLE,
                             &workers->kernel);
        specs[worker].wire.holds = workers->holds;
    }
    verdict->lse = specs->lse;
    if (negotiate(&x) && collect_pass(&x, AC_FORWARD) && specs->wire.problem.grad)
        verdict->in_backward = !collect_pass(&x, AC_BACKWARD);
}

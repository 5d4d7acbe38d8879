#include "harness/exec/runner.h"

#include "base/memory.h"
#include "cases/corner.h"
#include "cases/earlier.h"
#include "harness/exec/problem.h"

/* For loading; more for each new worker's first case, before which a compiler may have to warm up;
 * and more again for any call while the worker is busy, since a new shape may have to be compiled.
 */
enum { START_SECONDS = 120, FIRST_CASE_SECONDS = 240, BUSY_SECONDS = 540 };

static bool check_hello(const ac_wire_hello *hello, GError **error) {
    if (hello->magic != AC_WIRE_MAGIC)
        return ac_fail(error, AC_EXIT_INTERNAL, "the worker is from another release");
    if (hello->status == AC_HELLO_MISUSED)
        return ac_fail(error, AC_EXIT_USAGE, "%s", hello->message);
    return hello->status == AC_HELLO_READY ||
           ac_fail(error, AC_EXIT_UNTESTED, "the kernel will not load: %s", hello->message);
}

static ac_io hear_hello(ac_worker_group *workers, int worker) {
    ac_wire_hello *hello = &workers->kernel;
    const ac_io io = ac_process_receive(&workers->process, worker, hello, sizeof *hello);
    if (io || hello->magic != AC_WIRE_MAGIC)
        return io;
    g_free(workers->files);
    workers->files = g_malloc0((size_t)hello->list_bytes + 1);
    return ac_process_receive(&workers->process, worker, workers->files, hello->list_bytes);
}

/* In any order, since one that cannot load leaves the others waiting for it. */
static bool greet(ac_worker_group *workers, double seconds, GError **error) {
    ac_process *p = &workers->process;
    g_autofree int *silent = g_memdup2(p->streams, (size_t)p->count * sizeof(int));
    ac_process_allow(p, seconds);
    for (int left = p->count, worker = 0; left > 0; left--) {
        ac_io io = ac_process_wait(p, silent, p->count, &worker);
        io = io ? io : hear_hello(workers, worker);

        if (io == AC_IO_DIED)
            return ac_fail(error, AC_EXIT_UNTESTED, "the kernel %s while loading", p->ending);
        if (io == AC_IO_TIMED_OUT)
            return ac_fail(error, AC_EXIT_UNTESTED, "the kernel did not load in %g s",
                           seconds + p->overtime);
        if (!check_hello(&workers->kernel, error)) {
            ac_process_stop(p, 0);
            return false;
        }
        silent[worker] = -1;
    }
    return true;
}

/* Has this many ranks running; or, with 0, one worker that is no rank. */
static bool ensure_workers(ac_runner *runner, int ranks, GError **error) {
    ac_worker_group *workers = &runner->workers;
    if (workers->process.pid && workers->ranks == ranks)
        return true;
    ac_process_stop(&workers->process, 10);
    workers->ranks = ranks;
    workers->warm = false;
    workers->process.patience = runner->timeout ? 0 : BUSY_SECONDS;
    const double seconds = MAX(runner->timeout, START_SECONDS);
    if (!ranks)
        return ac_process_start(&workers->process, runner->argv, error) &&
               greet(workers, seconds, error);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_addv(builder, (const char **)runner->argv);
    if (!(runner->kernel.features & AC_FEATURE_PER_RANK))
        g_strv_builder_addv(builder, (const char **)runner->strategy);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    if (!ac_ranks_start(&workers->process, &runner->setup, argv, ranks, seconds, error) ||
        !greet(workers, seconds, error))
        return false;
    /* Only now has it been opened, and found its device. */
    if (runner->kernel.features & AC_FEATURE_PER_RANK)
        runner->kernel = workers->kernel;
    return true;
}

bool ac_runner_start(ac_runner *runner, GError **error) {
    const bool started = ensure_workers(runner, 0, error);
    runner->kernel = runner->workers.kernel;
    runner->undefined |= runner->kernel.limits.undefined;
    runner->files = g_steal_pointer(&runner->workers.files);
    return started;
}

void ac_runner_clear(ac_runner *runner) {
    ac_process_stop(&runner->workers.process, 10);
    g_clear_pointer(&runner->workers.files, g_free);
    g_clear_pointer(&runner->files, g_free);
    g_clear_pointer(&runner->argv, g_strfreev);
    g_clear_pointer(&runner->options, g_strfreev);
    g_clear_pointer(&runner->source, g_free);
    g_clear_pointer(&runner->strategy, g_strfreev);
    ac_ranks_setup_clear(&runner->setup);
}

/* Enough for a plain loop, at 2e7 multiply-adds a second, or for compiling. */
static double default_timeout(const ac_case *c) {
    return 60 + round((double)(c->b * c->hq) * (double)c->sq * (double)c->skv *
                      (double)(c->d + c->dv) / 2e7);
}

static uint64_t features_of(const ac_wire_hello *kernel, const ac_case *c, bool as_rank) {
    ac_problem_spec spec;
    ac_problem_spec_init(&spec, c, as_rank ? 0 : AC_WHOLE, kernel);
    return spec.wire.problem.features;
}

/* Why a case that gives no lengths of its own needs that feature; or NULL. */
static char *uneven_length(const ac_case *c) {
    if (c->qlens.count || c->kvlens.count || c->page || !ac_mesh_pads(c))
        return NULL;
    const int64_t ranks = ac_mesh_context(c);
    const bool queries = ac_mesh_rows(c, c->sq) * ranks != c->sq;
    const int64_t length = queries ? c->sq : c->skv;
    return g_strdup_printf(
        "%s=%" G_GINT64_FORMAT " does not divide evenly among %d ranks%s, so the shards are "
        "padded and the case needs the lengths feature; ",
        queries ? "sq" : "skv", length, (int)ranks, length % ranks ? "" : " in this order");
}

static bool declares(const ac_wire_hello *kernel, const ac_case *c, int ranks,
                     ac_verdict *verdict) {
    const uint64_t undeclared = features_of(kernel, c, ranks) & ~kernel->features;
    if (undeclared) {
        g_auto(GStrv) names = ac_feature_names(undeclared);
        g_autofree char *list = g_strjoinv(", ", names);
        g_autofree char *why = ranks && undeclared & AC_FEATURE_LENGTHS ? uneven_length(c) : NULL;
        ac_verdict_set(verdict, AC_CAUSE_UNDECLARED, "%sthe kernel does not declare: %s",
                       why ? why : "", list);
    }
    return !undeclared;
}

/* Whether a strategy must shard the case, round a local kernel. */
static bool is_wrapped(const ac_runner *runner, const ac_case *c) {
    return ac_mesh_ranks(c) > 1 &&
           !(runner->kernel.features & (AC_FEATURE_PER_RANK | AC_FEATURE_SELF_SHARDING));
}

uint64_t ac_runner_features(const ac_runner *runner, const ac_case *c) {
    return features_of(&runner->kernel, c, runner->kernel.features & AC_FEATURE_PER_RANK);
}

uint64_t ac_runner_undeclared(const ac_runner *runner, const ac_case *c) {
    return is_wrapped(runner, c) ? 0 : ac_runner_features(runner, c) & ~runner->kernel.features;
}

/* With no inputs, only asks the kernel. */
static bool try_case(ac_runner *runner, const ac_case *c, const ac_inputs *inputs,
                     ac_execution *execution, ac_verdict *verdict, GError **error) {
    const bool wrapped = is_wrapped(runner, c);
    const int ranks =
        wrapped || runner->kernel.features & AC_FEATURE_PER_RANK ? ac_mesh_ranks(c) : 0;
    if (wrapped && !runner->strategy) {
        ac_verdict_set(verdict, AC_CAUSE_NO_MPI,
                       "sharding a local kernel needs MPI: install libopenmpi-dev and openmpi-bin, "
                       "or another Open MPI or MPICH with its headers, and build attncheck again");
        return true;
    }
    /* Only the strategy can say what it makes of a local kernel. */
    if (!wrapped && !declares(&runner->kernel, c, ranks, verdict))
        return true;
    if (!ensure_workers(runner, ranks, error))
        return false;
    const double seconds =
        runner->timeout ? runner->timeout
                        : default_timeout(c) + (runner->workers.warm ? 0 : FIRST_CASE_SECONDS);
    if (declares(&runner->workers.kernel, c, ranks, verdict))
        ac_protocol_run(&runner->workers, c, inputs, seconds, execution, verdict);
    runner->workers.warm |= inputs && verdict->status != AC_SKIPPED;
    return true;
}

/* A case with the key `changed` is two calls, and the outputs of the first are thrown away. */
static bool try_calls(ac_runner *runner, const ac_case *c, const ac_inputs *inputs,
                      ac_execution *execution, ac_verdict *verdict, GError **error) {
    if (!c->changed)
        return try_case(runner, c, inputs, execution, verdict, error);
    g_auto(ac_inputs) earlier = {.c = ac_earlier_case(c)};
    if (inputs)
        ac_earlier_inputs(&earlier, inputs);
    ac_execution first = {0};
    runner->workers.holds = inputs;
    const bool ok = try_case(runner, &earlier.c, inputs ? &earlier : NULL, &first, verdict, error);
    runner->workers.holds = false;
    ac_tensors_clear(&first.outputs);
    if (verdict->status == AC_FAILED) {
        g_autofree char *reason = g_steal_pointer(&verdict->reason);
        ac_verdict_set(verdict, verdict->cause, "on the first of its two calls, %s", reason);
    }
    return ok && (verdict->status || try_case(runner, c, inputs, execution, verdict, error));
}

static double running_bytes(const ac_case *c) {
    const double tensors = ac_tensors_bytes(c, AC_CASE_TENSORS),
                 outputs = ac_tensors_bytes(c, AC_OUTPUTS);
    const double share =
        (double)MAX(ac_dtype_format(ac_tensor_dtype(c, AC_Q))->bytes, 2) / sizeof(float);
    double largest = 0;
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS)
        if (ac_tensor_present(c, tensor))
            largest = MAX(largest, (double)ac_tensor_elements(c, tensor) * sizeof(float));
    /* A worker has each tensor in its dtype, with gaps, and beside it one tensor is on its way. Its
     * tensors go as the last outputs arrive. A rerun comes on top of the first run's outputs. */
    const double alone =
        share * outputs + MAX(1.2 * share * tensors + (1 + share) * largest, (1 + share) * outputs);
    /* A strategy passes copies between ranks, and an earlier call has inputs of its own. So does a
     * rerun among other sequences. */
    return alone + tensors * (3 * (ac_mesh_ranks(c) > 1) + !!c->changed) +
           (c->b > 1 ? ac_tensors_bytes(c, AC_INPUTS) : 0);
}

bool ac_runner_fits(const ac_case *c, bool holds_operands, int sharers, GError **error) {
    const double held = ac_tensors_bytes(c, holds_operands ? AC_INPUTS : AC_EXTRAS);
    const double judging = ac_tensors_bytes(c, AC_OUTPUTS) + ac_golden_bytes(c);
    return ac_memory_fits(held + MAX(running_bytes(c), judging), sharers, error);
}

void ac_runner_ask(ac_runner *runner, const ac_case *c, ac_verdict *verdict) {
    try_calls(runner, c, NULL, &(ac_execution){0}, verdict, NULL);
}

bool ac_runner_accepts(ac_runner *runner, const ac_case *c) {
    g_auto(ac_verdict) verdict = {0};
    ac_runner_ask(runner, c, &verdict);
    /* A case that it crashes on is one to run. */
    return verdict.status != AC_SKIPPED;
}

void ac_runner_leave_out(ac_runner *runner, const ac_case *c, uint32_t corners,
                         ac_verdict *verdict) {
    for (const ac_corner *corner = ac_corners; corner->name && !verdict->status; corner++)
        if (corner->bit & corners & runner->undefined && ac_runner_accepts(runner, c))
            ac_verdict_set(verdict, AC_CAUSE_UNDEFINED, "left out, since %s is declared undefined",
                           corner->description);
}

bool ac_runner_execute(ac_runner *runner, const ac_inputs *inputs, ac_execution *execution,
                       ac_verdict *verdict, GError **error) {
    return try_calls(runner, &inputs->c, inputs, execution, verdict, error);
}

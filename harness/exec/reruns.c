#include "harness/exec/reruns.h"

#include "base/vector.h"
#include "cases/nan.h"

enum { EVERY_SEQUENCE = -1 };

/* The first run's outputs, while the kernel runs again. Those of 16 bits take half of the memory in
 * their own dtype, and are then not among the floats. */
typedef struct {
    const ac_case *c;
    ac_tensors *floats;
    uint16_t *bits[AC_TENSOR_COUNT];
} stash;

static stash stash_of(const ac_case *c, ac_tensors *outputs) {
    stash s = {c, outputs, {0}};
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        const ac_dtype dtype = ac_tensor_dtype(c, tensor);
        if (!outputs->at[tensor] || ac_dtype_format(dtype)->bytes != sizeof(uint16_t))
            continue;
        s.bits[tensor] = ac_array_new(ac_tensor_elements(c, tensor), sizeof(uint16_t));
        ac_dtype_encode(dtype, outputs->at[tensor], ac_tensor_elements(c, tensor), s.bits[tensor]);
        g_clear_pointer(&outputs->at[tensor], g_free);
    }
    return s;
}

static float *unstashed(const stash *s, ac_tensor_id tensor, size_t first, size_t count) {
    float *x = ac_floats(count);
    ac_dtype_decode(ac_tensor_dtype(s->c, tensor), s->bits[tensor] + first, count, x);
    return x;
}

/* Puts them back. */
static void stash_clear(stash *s) {
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        if (s->bits[tensor])
            s->floats->at[tensor] = unstashed(s, tensor, 0, ac_tensor_elements(s->c, tensor));
        g_free(s->bits[tensor]);
    }
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(stash, stash_clear)

static bool differs(const stash *s, ac_tensor_id tensor, const float *x, size_t first,
                    size_t count) {
    g_autofree float *own = s->bits[tensor] ? unstashed(s, tensor, first, count) : NULL;
    return memcmp(own ? own : s->floats->at[tensor] + first, x + first, count * sizeof *x) != 0;
}

/* The first output whose bits differ outside its padding, or AC_NO_TENSOR. */
static ac_tensor_id first_difference(const stash *a, const ac_tensors *b, int64_t sequence) {
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS) {
        /* The other gradients can be sums over the batch. */
        if (!(a->floats->at[tensor] || a->bits[tensor]) || !b->at[tensor] ||
            (sequence != EVERY_SEQUENCE && !ac_tensor_tokens(tensor)))
            continue;
        const ac_shape shape = ac_tensor_shape(a->c, tensor);
        for (int64_t head = 0; head < shape.n[0] * shape.n[1]; head++) {
            const int64_t n = head / shape.n[1], first = head * shape.n[2] * shape.n[3];
            const int64_t count = ac_tensor_length(a->c, tensor, n) * shape.n[3];
            if ((sequence == EVERY_SEQUENCE || n == sequence) &&
                differs(a, tensor, b->at[tensor], (size_t)first, (size_t)count))
                return tensor;
        }
    }
    return AC_NO_TENSOR;
}

/* The same problem for one sequence, among neighbours with other values and other lengths. */
static void change_neighbours(ac_inputs *other, const ac_inputs *inputs, int64_t sequence) {
    *other = (ac_inputs){.c = inputs->c};
    const ac_case *c = &inputs->c;
    /* A neighbour's NaN could move to this sequence as the lengths change. */
    if (ac_nan_place_of(c).b != sequence)
        other->c.nan = AC_NAN_NONE;
    for (int64_t n = 0; n < c->b; n++) {
        if (n != sequence && c->qlens.count)
            other->c.qlens.of[n] /= 2;
        const int64_t last_keys = c->append || c->tree ? ac_case_queries(&other->c, n) : 0;
        const int64_t least = MIN(c->prefix + last_keys, ac_case_keys(c, n));
        if (n != sequence && c->kvlens.count)
            other->c.kvlens.of[n] = (int32_t)MAX(c->kvlens.of[n] / 2, least);
    }
    AC_FOR_TENSORS (tensor, AC_INPUTS) {
        const size_t count = ac_tensor_elements(c, tensor), each = count / (size_t)c->b;
        if (!ac_tensor_present(c, tensor))
            continue;
        float *x = other->tensors.at[tensor] = ac_inputs_copy(inputs, tensor);
        const ac_format *format = ac_dtype_format(ac_tensor_dtype(c, tensor));
        const int64_t width = ac_tensor_shape(c, tensor).n[3];
        const int64_t shared = ac_tensor_tokens(tensor) == AC_KEY_TOKENS ? c->prefix * width : 0;
        for (size_t at = 0; ac_tensor_is(tensor, AC_OPERANDS) && at < count; at++)
            if (at / each != (size_t)sequence &&
                (!shared || (int64_t)at % (c->skv * width) >= shared))
                x[at] = (float)ac_format_saturate(format, 0.25 - 1.5 * x[at]);
    }
}

static bool repeat(ac_runner *runner, const ac_inputs *inputs, const stash *first, int64_t sequence,
                   ac_verdict *verdict, GError **error) {
    g_auto(ac_inputs) other = {0};
    if (sequence != EVERY_SEQUENCE)
        change_neighbours(&other, inputs, sequence);
    ac_execution again = {0};
    g_auto(ac_verdict) outcome = {0};
    const bool ok = ac_runner_execute(runner, sequence == EVERY_SEQUENCE ? inputs : &other, &again,
                                      &outcome, error);
    g_auto(ac_tensors) second = again.outputs;
    const ac_tensor_id tensor = first_difference(first, &second, sequence);
    verdict->in_backward = outcome.in_backward;
    if (outcome.status == AC_FAILED)
        ac_verdict_set(verdict, outcome.cause, "on a rerun, %s", outcome.reason);
    else if (tensor != AC_NO_TENSOR && sequence == EVERY_SEQUENCE)
        ac_verdict_set(verdict, AC_CAUSE_NONDETERMINISTIC,
                       "it claims to be deterministic, but %s changed on a rerun",
                       ac_tensor_name(tensor));
    else if (tensor != AC_NO_TENSOR)
        ac_verdict_set(
            verdict, AC_CAUSE_BATCH_VARIANT,
            "it claims batch invariance, but %s of sequence %d changed with its neighbours",
            ac_tensor_name(tensor), (int)sequence);
    return ok;
}

static int64_t longest_sequence(const ac_case *c) {
    int64_t best = c->b - 1;
    for (int64_t n = best; n >= 0; n--)
        if (ac_case_queries(c, n) * ac_case_keys(c, n) >
            ac_case_queries(c, best) * ac_case_keys(c, best))
            best = n;
    return best;
}

bool ac_reruns_execute(ac_runner *runner, const ac_inputs *inputs, int reruns,
                       ac_execution *execution, ac_verdict *verdict, GError **error) {
    const ac_case *c = &inputs->c;
    bool ok = ac_runner_execute(runner, inputs, execution, verdict, error);
    const bool claims =
        runner->kernel.deterministic || (runner->kernel.batch_invariant && c->b > 1);
    if (!ok || !reruns || !claims || verdict->status != AC_PASSED)
        return ok;
    g_auto(stash) first = stash_of(c, &execution->outputs);
    for (int n = 0; ok && n < reruns && verdict->status == AC_PASSED; n++) {
        if (runner->kernel.deterministic)
            ok = repeat(runner, inputs, &first, EVERY_SEQUENCE, verdict, error);
        if (ok && verdict->status == AC_PASSED && runner->kernel.batch_invariant && c->b > 1)
            ok = repeat(runner, inputs, &first, (longest_sequence(c) + n) % c->b, verdict, error);
    }
    return ok;
}

bool ac_reruns_time(ac_runner *runner, const ac_inputs *inputs, int count, ac_execution *execution,
                    GError **error) {
    const size_t runs = (size_t)count;
    g_autofree double *seconds = g_new(double, AC_PASS_COUNT *runs);
    for (size_t n = 0; n < runs; n++) {
        ac_execution again = {0};
        g_auto(ac_verdict) outcome = {0};
        const bool ok = ac_runner_execute(runner, inputs, &again, &outcome, error);
        ac_tensors_clear(&again.outputs);
        if (!ok || outcome.status != AC_PASSED)
            return ok;
        for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++)
            seconds[pass * runs + n] = again.seconds[pass];
    }
    for (ac_pass pass = 0; runs && pass < AC_PASS_COUNT; pass++) {
        double *own = seconds + pass * runs;
        qsort(own, runs, sizeof *own, ac_compare_doubles);
        execution->median[pass] = (own[(runs - 1) / 2] + own[runs / 2]) / 2;
    }
    return true;
}

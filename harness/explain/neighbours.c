#include "harness/explain/neighbours.h"

#include "cases/simplify.h"
#include "harness/explain/alike.h"
#include "harness/session/recording.h"

/* A call costs 1, and 1 more if a worker must start for it. */
enum { MOST_SPENT = 80 };

static double used_by(const ac_inputs *inputs, const ac_verdict *verdict) {
    if (verdict->status == AC_FAILED && verdict->cause != AC_CAUSE_NUMERICS)
        return INFINITY;
    g_autoptr(json_t) record = ac_recording_case(&(ac_inputs){.c = inputs->c}, verdict, NULL);
    return ac_record_used(record);
}

void ac_neighbours_init(ac_neighbours *n, ac_trials *trials, const ac_inputs *inputs,
                        const ac_verdict *verdict) {
    *n = (ac_neighbours){.trials = trials,
                         .original = verdict,
                         .at = {inputs->c, AC_NEIGHBOUR_FAILS, used_by(inputs, verdict)},
                         .most_scores = fmax(1.5 * ac_scores_of(&inputs->c), 0x1p22),
                         .tried = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    if (inputs->generated)
        g_hash_table_insert(n->tried, ac_case_id(&inputs->c), g_memdup2(&n->at, sizeof n->at));
}

void ac_neighbours_clear(ac_neighbours *n) {
    g_clear_pointer(&n->tried, g_hash_table_unref);
    g_clear_error(&n->error);
}

/* Whether the first lines differ only in their numbers. */
static bool same_message(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, "0123456789");
        b += strspn(b, "0123456789");
        if (strchr("\n", *a) || *a != *b)
            return strchr("\n", *a) && strchr("\n", *b);
    }
}

static ac_outcome outcome_of(const ac_verdict *original, const ac_verdict *other) {
    if (other->status == AC_PASSED) {
        const ac_tensor_id tensor = ac_first_wrong(original);
        const bool blind = tensor != AC_NO_TENSOR &&
                           (other->unsampled[tensor] ||
                            (other->judged[tensor] && !other->measures[tensor].conclusive));
        return blind ? AC_NEIGHBOUR_UNCLEAR : AC_NEIGHBOUR_PASSES;
    }
    return ac_fails_alike(original, other) &&
                   (other->cause != AC_CAUSE_ERROR || same_message(original->reason, other->reason))
               ? AC_NEIGHBOUR_FAILS
               : AC_NEIGHBOUR_UNCLEAR;
}

/* Asking may start a worker or compile the kernel, which is the kernel's time. */
static bool is_accepted(ac_neighbours *n, const ac_case *c) {
    const gint64 start = g_get_monotonic_time();
    n->spent += !n->trials->runner->workers.process.pid;
    const bool accepted = ac_runner_accepts(n->trials->runner, c);
    n->trials->deadline += g_get_monotonic_time() - start;
    return accepted;
}

static void run(ac_neighbours *n, const char *id, ac_neighbour *next) {
    ac_trials *t = n->trials;
    if (ac_scores_of(&next->c) > n->most_scores || !ac_runner_fits(&next->c, true, 1, NULL))
        return;
    n->cut_short |= n->error || n->spent >= MOST_SPENT || !ac_trials_have_time(t);
    if (n->cut_short || !is_accepted(n, &next->c))
        return;
    if (t->progress)
        t->progress((size_t)MIN(n->spent, MOST_SPENT), MOST_SPENT, id);
    /* A kernel that fails a second call keeps something, which must not come from another case. */
    if (n->at.c.changed)
        ac_process_stop(&t->runner->workers.process, 10);
    n->spent += 1 + !t->runner->workers.process.pid;
    g_auto(ac_inputs) inputs = {0};
    g_auto(ac_tensors) outputs = {0};
    g_auto(ac_verdict) verdict = {.sample = n->original->sample};
    ac_inputs_generate(&inputs, &next->c);
    if (ac_trials_judge(t, &inputs, &outputs, &verdict, &n->error)) {
        next->outcome = outcome_of(n->original, &verdict);
        next->used = used_by(&inputs, &verdict);
    }
    /* Each further hang would take the whole timeout. */
    n->cut_short |= verdict.cause == AC_CAUSE_HANG;
    n->outcomes[next->outcome]++;
}

ac_neighbour ac_neighbours_try(ac_neighbours *n, ac_case c) {
    ac_neighbour next = {.c = c};
    if (!ac_case_resize(&n->at.c, &next.c))
        return (ac_neighbour){.c = c};
    g_autofree char *id = ac_case_id(&next.c);
    const ac_neighbour *known = g_hash_table_lookup(n->tried, id);
    if (known) {
        next = *known;
    } else {
        run(n, id, &next);
        g_hash_table_insert(n->tried, g_steal_pointer(&id), g_memdup2(&next, sizeof next));
    }
    if (next.outcome == AC_NEIGHBOUR_PASSES && 1.5 * next.used > n->at.used)
        next.outcome = AC_NEIGHBOUR_NEARLY_FAILS;
    return next;
}

bool ac_neighbours_move(ac_neighbours *n, ac_case c) {
    const ac_neighbour next = ac_neighbours_try(n, c);
    const bool moves = next.outcome == AC_NEIGHBOUR_FAILS && next.used >= fmin(3, 0.8 * n->at.used);
    if (moves)
        n->at = next;
    return moves;
}

int64_t ac_worst_sequence(const ac_verdict *verdict, const ac_case *c) {
    const ac_tensor_id tensor = ac_first_wrong(verdict);
    if (tensor == AC_NO_TENSOR || !ac_tensor_tokens(tensor))
        return 0;
    return (int64_t)(verdict->measures[tensor].heat_map.worst[0].at /
                     (ac_tensor_elements(c, tensor) / (size_t)c->b));
}

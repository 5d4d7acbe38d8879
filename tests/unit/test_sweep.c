#include "base/relay.h"
#include "reference/exact/products.h"
#include "reference/truth.h"
#include "support.h"

static ac_accuracy random_accuracy(GRand *random) {
    static const uint32_t habits[] = {0, 0, AC_HABIT_GQA16, AC_HABIT_TF32 | AC_HABIT_FLUSH16};
    const ac_class level = (ac_class)g_rand_int_range(random, 0, AC_CLASS_COUNT);
    const int partials = 5 * g_rand_boolean(random);
    return (ac_accuracy){{level, level},
                         {partials, partials},
                         .habits = habits[g_rand_int_range(random, 0, G_N_ELEMENTS(habits))]};
}

/* Random cases with gradients, most of them of several blocks of queries and of keys. */
static void for_random_cases(guint32 seed, int count,
                             void (*test)(const ac_inputs *, const ac_accuracy *, const ac_truth *,
                                          const char *id)) {
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    while (count > 0) {
        g_autofree char *id = random_id(random, 600, 4);
        const ac_case c = parsed(id);
        if (!c.grad || c.sq <= AC_KEY_BLOCK || c.b * c.hq * c.sq * c.skv > 400000)
            continue;
        count--;
        g_auto(ac_inputs) inputs;
        ac_inputs_generate(&inputs, &c);
        const ac_accuracy accuracy = random_accuracy(random);
        g_auto(ac_truth) truth;
        ac_truth_compute(&truth, &inputs, &accuracy);
        test(&inputs, &accuracy, &truth, id);
    }
}

static bool near(double x, double y) {
    return fabs(x - y) <= 0.005 * y;
}

static void sweep_again_for_keys(const ac_inputs *inputs, const ac_accuracy *accuracy,
                                 const ac_truth *once, const char *id) {
    static const int64_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    const ac_key_blocks all = {(inputs->c.skv + AC_KEY_BLOCK - 1) / AC_KEY_BLOCK, numbers};
    cr_assert_leq(all.count, (int64_t)G_N_ELEMENTS(numbers));
    g_auto(ac_truth) twice;
    ac_truth_compute_as(&twice, inputs, accuracy, &(ac_truth_request){.keys = &all});
    AC_FOR_LISTED (tensor, AC_DK, AC_DV) {
        size_t wrong = 0;
        for (size_t at = 0; at < ac_tensor_elements(&inputs->c, tensor); at++)
            wrong += !near(once->sigma[tensor][at], twice.sigma[tensor][at]) ||
                     !(fabs(once->value[tensor][at] - twice.value[tensor][at]) <=
                       1e-5 * twice.sigma[tensor][at]);
        cr_expect_eq(wrong, 0, "%s: %s", id, ac_tensor_name(tensor));
        cr_expect_eq(once->live_rows[tensor], twice.live_rows[tensor], "%s", id);
    }
    cr_expect(near(once->slack[AC_DV], twice.slack[AC_DV]), "%s", id);
}

Test(sweep, one_gives_what_two_do) {
    for_random_cases(1, 16, sweep_again_for_keys);
}

static void take_single_elements(const ac_inputs *inputs, const ac_accuracy *accuracy,
                                 const ac_truth *truth, const char *id) {
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS) {
        const size_t at = ac_tensor_elements(&inputs->c, tensor) * 5 / 7;
        cr_expect(near(ac_truth_sigma_of(inputs, accuracy, tensor, at), truth->sigma[tensor][at]),
                  "%s: %s", id, ac_tensor_name(tensor));
    }
}

Test(sweep, an_element_alone_has_the_same_sigma) {
    for_random_cases(2, 8, take_single_elements);
}

static void leave_out_reruns(const ac_inputs *inputs, const ac_accuracy *accuracy,
                             const ac_truth *whole, const char *id) {
    g_auto(ac_truth) less;
    ac_truth_compute_as(&less, inputs, accuracy, &(ac_truth_request){.without_reruns = true});
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS) {
        size_t larger = 0;
        for (size_t at = 0; at < ac_tensor_elements(&inputs->c, tensor); at++)
            larger += !(less.sigma[tensor][at] <= whole->sigma[tensor][at]);
        cr_expect_eq(larger, 0, "%s: %s", id, ac_tensor_name(tensor));
    }
}

Test(sweep, no_sigma_is_larger_without_the_reruns) {
    for_random_cases(3, 8, leave_out_reruns);
}

/* Rows of weights that are 2^step apart, times an operand of ones. Returns whether it was fp32. */
static bool multiply_rows(int first, int step) {
    enum { ROWS = 4 };
    const ac_tile t = {.rows = ROWS, .cols = 2};
    g_auto(ac_weights) w = ac_weights_new(&t, true);
    for (int r = 0; r < ROWS; r++)
        ac_weights_put(&w, r, (double[]){ldexp(3, first + step * r), 0});
    const ac_operand ones = {.width = 1, .x = (float[]){1, 1}, .factor = 1, .fits_fp32 = true};
    double out[ROWS] = {0};
    ac_tile_apply(&t, AC_PER_QUERY, 1, &w, ones, out);
    for (int r = 0; r < ROWS; r++)
        cr_expect_eq(out[r], ldexp(3, first + step * r), "row %d, from 2^%d", r, first);
    return w.narrow;
}

Test(sweep, weights_are_in_fp32_just_where_their_range_allows) {
    cr_expect(multiply_rows(0, 1));
    cr_expect(multiply_rows(-300, 36));
    cr_expect(multiply_rows(300, -36));
    cr_expect_not(multiply_rows(0, 50));
    cr_expect_not(multiply_rows(0, -100));
}

enum { TEAM = 4, TASKS = 2 * TEAM, PLACES = 3, LAPS = 2 };

typedef struct {
    ac_turn turn;
    int (*visits)[LAPS][PLACES]; /* by team */
    bool in_order;
} runner;

static gpointer run_laps(gpointer data) {
    runner *r = data;
    const int64_t rank = r->turn.task % TEAM;
    /* Left to themselves, the later tasks would come first. */
    g_usleep((gulong)(TEAM - rank) * 2000);
    for (int lap = 0; lap < LAPS; lap++) {
        /* The second task has no work at the last place. */
        for (int place = 0; place < PLACES - (rank == 1); place++) {
            ac_turn_wait(&r->turn, place + 1);
            const int64_t before = rank - (place == PLACES - 1 && rank > 1);
            r->in_order &= r->visits[r->turn.task / TEAM][lap][place]++ == before;
            ac_turn_pass(&r->turn, place + 1);
        }
        ac_turn_finish_lap(&r->turn);
    }
    return NULL;
}

Test(sweep, no_task_of_a_relay_overtakes_another) {
    ac_relay relay;
    ac_relay_init(&relay, TASKS, TEAM, PLACES);
    int visits[2][LAPS][PLACES] = {0};
    runner runners[TASKS];
    GThread *threads[TASKS];
    for (int task = 0; task < TASKS; task++) {
        runners[task] = (runner){{&relay, task, 0}, visits, true};
        threads[task] = g_thread_new("runner", run_laps, &runners[task]);
    }
    for (int task = 0; task < TASKS; task++) {
        g_thread_join(threads[task]);
        cr_expect(runners[task].in_order, "task %d", task);
    }
    ac_relay_clear(&relay);
}

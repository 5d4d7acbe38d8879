#include "reference/truth.h"

#include "reference/model.h"
#include "reference/twins.h"

#include <unistd.h>

typedef struct {
    ac_model model;
    ac_twins twins;
} budget;

static void visit(void *visitor, const ac_tile *t, ac_side side) {
    budget *b = visitor;
    ac_model_visit(&b->model, t, side);
    ac_twins_visit(&b->twins, t, side);
}

static float *sigma_of(const budget *b, ac_slot slot) {
    const size_t count = ac_slot_count(b->model.c, slot);
    float *sigma = g_new(float, count);
    const ac_format *format = ac_dtype_format(ac_slot_dtype(b->model.c, slot));
    for (size_t at = 0; at < count; at++) {
        /* Equal elements are all stored with the same error, which can be 1.7 times its mean. */
        const double x = b->model.f->out[slot].total[at];
        const double stored =
            fabs(x) < format->max ? 0.8 * fabs(ac_format_quantise(format, x) - x) : 0;
        const double larger =
            MAX(sqrt(b->model.variance[slot][at]), MAX(b->twins.worst[slot][at], stored));
        sigma[at] = (float)CLAMP(larger, AC_SIGMA_EXACT, FLT_MAX);
    }
    return sigma;
}

static double live_rows(const ac_model *m, ac_slot slot) {
    double queries = 0, keys = 0;
    for (int64_t row = 0; row < ac_shape_rows(ac_slot_shape(m->c, AC_Q)); row++)
        queries += m->queries[row].kept > 0;
    if (slot != AC_DK && slot != AC_DV)
        return queries;
    for (int64_t row = 0; row < ac_shape_rows(ac_slot_shape(m->c, AC_K)); row++)
        keys += m->seen[row] > 0;
    return MIN(queries, keys);
}

void ac_truth_compute(ac_truth *truth, const ac_inputs *inputs, const ac_accuracy *accuracy) {
    g_auto(ac_f64) f;
    ac_f64_init(&f, inputs);
    budget b;
    ac_model_init(&b.model, &f, accuracy);
    ac_twins_init(&b.twins, &f, accuracy);
    const int partials = MAX(accuracy->partials[AC_FORWARD], accuracy->partials[AC_BACKWARD]);
    f.looks = CLAMP(2 * partials, f.looks, 64);
    f.visit = visit;
    f.visitor = &b;
    ac_f64_run(&f);
    ac_model_finish(&b.model);
    ac_twins_finish(&b.twins);

    *truth = (ac_truth){0};
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++) {
        if (!ac_slot_present(&inputs->c, slot))
            continue;
        truth->sigma[slot] = sigma_of(&b, slot);
        truth->live_rows[slot] = live_rows(&b.model, slot);
        if (b.twins.stored[slot])
            truth->slack[slot] =
                ac_twins_gain(&b.twins, slot, truth->sigma[slot]) + ac_model_slack(&b.model, slot);
    }
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++)
        truth->value[slot] = g_steal_pointer(&f.out[slot].total);
    ac_model_clear(&b.model);
    ac_twins_clear(&b.twins);
}

void ac_truth_clear(ac_truth *truth) {
    for (ac_slot slot = 0; slot < AC_SLOT_COUNT; slot++) {
        g_free(truth->value[slot]);
        g_free(truth->sigma[slot]);
    }
    *truth = (ac_truth){0};
}

bool ac_truth_fits(const ac_case *c, GError **error) {
    /* Every array that the reference, the model and one twin hold at once. */
    const double per_input = 44, per_extra = 16, per_output = 140;
    double needed = 0;
    for (ac_slot slot = 0; slot < AC_SLOT_COUNT; slot++)
        if (ac_slot_present(c, slot))
            needed += (double)ac_slot_count(c, slot) * (slot <= AC_DO            ? per_input
                                                        : slot < AC_FIRST_OUTPUT ? per_extra
                                                                                 : per_output);
    const double memory = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    return needed <= memory || ac_fail(error, AC_EXIT_UNTESTED,
                                       "it needs about %.0f GB of memory; this machine has %.0f",
                                       needed / 1e9, memory / 1e9);
}

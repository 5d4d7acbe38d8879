#include "reference/work.h"

void ac_sweeper_init(ac_sweeper *sweeper, const ac_inputs *inputs, const ac_accuracy *accuracy,
                     bool reruns) {
    const ac_precision precision = ac_precision_of(&inputs->c, accuracy);
    const int partials = MAX(accuracy->partials[AC_FORWARD], accuracy->partials[AC_BACKWARD]);
    sweeper->checkpoints = CLAMP(2 * partials, 8, 64);
    ac_f64_init(&sweeper->f, inputs);
    ac_model_init(&sweeper->model, &sweeper->f, accuracy, &precision);
    ac_emulations_init(&sweeper->emulations, &sweeper->model, accuracy, reruns);
}

void ac_sweeper_clear(ac_sweeper *sweeper) {
    ac_emulations_clear(&sweeper->emulations);
    ac_model_clear(&sweeper->model);
    ac_f64_clear(&sweeper->f);
}

AC_VECTORISED void ac_sigma_set(float *sigma, ac_dtype dtype, const double *value,
                                const double *variance, const ac_emulation_errors *errors) {
    const ac_format format = *ac_dtype_format(dtype);
    const double *worst = errors->worst;
    const int64_t count = errors->elements;
#pragma omp simd
    for (int64_t at = 0; at < count; at++) {
        /* Equal elements are all stored with the same error, which can be 1.7 times its mean. */
        const double x = value[at], error = 0.8 * fabs(ac_format_quantise(&format, x) - x);
        const double stored = fabs(x) < format.max ? error : 0, modelled = sqrt(variance[at]);
        const double seen = MAX(worst[at], stored), larger = MAX(modelled, seen);
        const double bounded = MIN(larger, FLT_MAX);
        sigma[at] = (float)MAX(bounded, AC_SIGMA_EXACT);
    }
    for (int64_t at = 0; errors->added && at < count; at++)
        sigma[at] = (float)fmin(hypot(sigma[at], errors->added[at]), FLT_MAX);
}

ac_work *ac_work_new(ac_sweeper *s, ac_side side, int64_t head, int64_t first, int64_t size) {
    const ac_case *c = s->model.c;
    const ac_range tokens = {first, MIN(first + size, side == AC_PER_KEY ? c->skv : c->sq)};
    ac_work *w = g_new(ac_work, 1);
    ac_block_init(&w->block, s->f.inputs, side, head, tokens, s->checkpoints);
    ac_model_block_init(&w->model, &s->model, &w->block);
    ac_emulation_block_init(&w->emulations, &s->emulations, &w->block);
    return w;
}

void ac_work_free(ac_work *w) {
    ac_emulation_block_clear(&w->emulations);
    ac_model_block_clear(&w->model);
    ac_block_clear(&w->block);
    g_free(w);
}

void ac_work_forward(const ac_sweeper *s, ac_work *queries) {
    ac_f64_forward(&s->f, &queries->block, true);
    ac_model_forward(&queries->model);
    ac_emulations_forward(&queries->emulations);
}

typedef struct {
    const ac_model_block *model[2]; /* by ac_side; either may be NULL */
    const ac_emulation_block *emulations[2];
} followers;

static void follow(void *context, ac_tile *t) {
    const followers *of = context;
    ac_model_backward(of->model[AC_PER_QUERY], of->model[AC_PER_KEY], t);
    ac_emulations_backward(of->emulations[AC_PER_QUERY], of->emulations[AC_PER_KEY], t);
}

void ac_work_rest(const ac_sweeper *s, ac_work *queries, ac_work *keys, ac_turn *turn,
                  bool gradients) {
    followers of = {{queries ? &queries->model : NULL, keys ? &keys->model : NULL},
                    {queries ? &queries->emulations : NULL, keys ? &keys->emulations : NULL}};
    if (gradients)
        ac_f64_backward(&s->f, queries ? &queries->block : NULL, keys ? &keys->block : NULL, turn,
                        follow, &of);
    if (queries)
        ac_block_drop_tiles(&queries->block);
    ac_emulations_run(of.emulations[AC_PER_QUERY], of.emulations[AC_PER_KEY], turn, gradients);
}

void ac_work_keep(const ac_sweeper *s, const ac_work *w, ac_range rows, int64_t place,
                  const ac_truth *truth, ac_tally *sums) {
    const ac_case *c = s->model.c;
    const ac_block *block = &w->block;
    if (c->grad)
        ac_model_finish_gradients(&w->model, rows);
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS) {
        if (!block->out[tensor].total)
            continue;
        const int64_t width = ac_tensor_shape(c, tensor).n[3];
        const double *value = block->out[tensor].total + rows.begin * width;
        float *sigma = truth->sigma[tensor] + place * width;
        g_auto(ac_emulation_errors) errors;
        ac_emulation_errors_init(&errors, &w->emulations, tensor, rows);
        memcpy(truth->value[tensor] + place * width, value,
               (size_t)errors.elements * sizeof *value);
        ac_sigma_set(sigma, s->model.precision.stored[tensor], value,
                     w->model.variance[tensor] + rows.begin * width, &errors);
        if (tensor == AC_O || tensor == AC_DV) {
            ac_emulations_add_gains(&s->emulations, tensor, &errors, value, sigma, &sums->gains);
            sums->parts = ac_model_parts_of(&w->model, tensor, rows, sigma);
        }
    }
    for (int64_t n = rows.begin, token = block->first + n; n < rows.end; n++, token++) {
        const double live =
            (block->side == AC_PER_KEY ? w->model.seen[n] : s->f.softmax[token].kept) > 0;
        sums->live += live;
        sums->unlike[0] += live / s->model.close[block->side].size[token];
        sums->unlike[1] += c->grad ? live / s->model.same_ds[block->side].size[token] : 0;
    }
}

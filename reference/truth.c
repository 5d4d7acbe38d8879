#include "reference/truth.h"

#include "base/parallel.h"
#include "reference/budget/emulation.h"

/* What a block adds to the figures of its whole side: those of O, or of dV. */
typedef struct {
    ac_gain_sums gains;
    ac_gain_noise noise;
    ac_part_sums parts;
    double live;      /* tokens that have any on the other side */
    double unlike[2]; /* the same, with those whose P is alike counted once; and whose dS is */
} tally;

typedef struct {
    ac_truth *truth;
    ac_f64 f;
    ac_model model;
    ac_emulations emulations;
    /* The sweep at hand: its blocks in each head, which are all of them unless `chosen` is set. */
    ac_side side;
    int64_t size, blocks, tokens;
    const int64_t *chosen;
    tally *tallies;
} sweep;

AC_VECTORISED static void set_sigma(float *sigma, ac_dtype dtype, const double *value,
                                    const double *variance, const ac_emulation_errors *errors,
                                    int64_t count) {
    const ac_format format = *ac_dtype_format(dtype);
    const double *worst = errors->worst;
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

typedef struct {
    ac_model_block *model;
    const ac_emulation_block *emulations;
} followers;

static void follow(void *context, ac_tile *t) {
    const followers *both = context;
    ac_model_backward(both->model, t);
    ac_emulations_backward(both->emulations, t);
}

static void keep_block(const sweep *s, int64_t task, const ac_model_block *model,
                       const ac_emulation_block *emulations) {
    const ac_case *c = s->model.c;
    const ac_block *block = model->block;
    tally *sums = &s->tallies[task];
    const int64_t row = block->head * s->tokens + task % s->blocks * s->size;
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS) {
        const double *value = block->out[tensor].total;
        if (!value)
            continue;
        const int64_t count = ac_block_elements(block, c, tensor),
                      first = row * (count / block->count);
        float *sigma = s->truth->sigma[tensor] + first;
        memcpy(s->truth->value[tensor] + first, value, (size_t)count * sizeof *value);
        set_sigma(sigma, s->truth->precision.stored[tensor], value, model->variance[tensor],
                  &emulations->errors[tensor], count);
        if (tensor == AC_O || tensor == AC_DV) {
            ac_emulations_add_gains(emulations, tensor, sigma, &sums->gains);
            sums->parts = ac_model_parts_of(model, tensor, sigma);
        }
    }
    for (int64_t n = 0, token = block->first; n < block->count; n++, token++) {
        const double live = (s->side == AC_PER_KEY ? model->seen[n] : s->f.softmax[token].kept) > 0;
        sums->live += live;
        sums->unlike[0] += live / s->model.close[s->side].size[token];
        sums->unlike[1] += c->grad ? live / s->model.same_ds[s->side].size[token] : 0;
    }
}

static void run_block(void *context, int64_t task) {
    sweep *s = context;
    const ac_case *c = s->model.c;
    const int64_t number = task % s->blocks,
                  first = (s->chosen ? s->chosen[number] : number) * s->size;
    const ac_range tokens = {first, MIN(first + s->size, s->side == AC_PER_KEY ? c->skv : c->sq)};
    g_auto(ac_block) block;
    g_auto(ac_model_block) model;
    g_auto(ac_emulation_block) emulations;
    ac_block_init(&block, &s->f, s->side, task / s->blocks, tokens);
    ac_model_block_init(&model, &s->model, &block);
    ac_emulation_block_init(&emulations, &s->emulations, &block);
    if (s->side == AC_PER_QUERY) {
        ac_f64_forward(&s->f, &block);
        ac_model_forward(&model);
        ac_model_add_gain_noise(&model, &s->tallies[task].noise);
        ac_emulations_forward(&emulations);
    }
    if (c->grad) {
        ac_f64_backward(&s->f, &block, follow, &(followers){&model, &emulations});
        ac_model_finish_gradients(&model);
    }
    ac_emulation_block_finish(&emulations);
    keep_block(s, task, &model, &emulations);
}

/* Makes the outputs on one side, and adds up the blocks' tallies in order. */
static tally run_sweep(sweep *s, ac_side side, const ac_key_blocks *keys) {
    const ac_case *c = s->model.c;
    const bool of_keys = side == AC_PER_KEY;
    s->side = side;
    s->size = of_keys ? AC_KEY_BLOCK : ac_block_queries(c);
    s->tokens = keys ? ac_key_blocks_keys(keys, c) : of_keys ? c->skv : c->sq;
    s->blocks = (s->tokens + s->size - 1) / s->size;
    s->chosen = keys ? keys->numbers : NULL;
    const int64_t heads = c->b * (of_keys ? c->hkv : c->hq), tasks = heads * s->blocks;
    AC_FOR_TENSORS (tensor, AC_TOKEN_OUTPUTS) {
        if (!ac_tensor_present(c, tensor) || (ac_tensor_tokens(tensor) == AC_KEY_TOKENS) != of_keys)
            continue;
        s->truth->value[tensor] = ac_doubles(heads * s->tokens * ac_tensor_shape(c, tensor).n[3]);
        s->truth->sigma[tensor] = ac_floats(heads * s->tokens * ac_tensor_shape(c, tensor).n[3]);
    }
    g_autofree tally *tallies = s->tallies = g_new0(tally, (size_t)tasks);
    ac_parallel_for(tasks, run_block, s);
    tally all = {0};
    for (const tally *t = tallies; t < tallies + tasks; t++) {
        for (ac_emulation_kind kind = 0; kind < AC_EMULATION_KINDS; kind++)
            for (int n = 0; n < AC_MOST_EMULATION_ERRORS; n++)
                all.gains.zx[kind][n] += t->gains.zx[kind][n];
        all.noise.variance += t->noise.variance;
        all.noise.weight += t->noise.weight;
        all.gains.xx += t->gains.xx;
        ac_part_sums_add(&all.parts, &t->parts);
        all.live += t->live;
        all.unlike[0] += t->unlike[0];
        all.unlike[1] += t->unlike[1];
    }
    return all;
}

/* The gradients of biases and sinks. */
static void keep_sums(sweep *s) {
    ac_emulation_errors errors[AC_TENSOR_COUNT];
    ac_f64_finish(&s->f);
    ac_model_finish(&s->model);
    ac_emulations_finish(&s->emulations, errors);
    AC_FOR_TENSORS (tensor, AC_SUMMED_OUTPUTS) {
        if (!s->f.whole[tensor])
            continue;
        const size_t count = ac_tensor_elements(s->model.c, tensor);
        s->truth->value[tensor] = g_steal_pointer(&s->f.whole[tensor]);
        s->truth->sigma[tensor] = ac_floats(count);
        set_sigma(s->truth->sigma[tensor], s->truth->precision.stored[tensor],
                  s->truth->value[tensor], s->model.variance[tensor], &errors[tensor],
                  (int64_t)count);
        ac_emulation_errors_clear(&errors[tensor]);
    }
}

/* Errors are shared along a row, and alike rows are copies. So a tensor has no more independent
 * errors than it has rows, or than its unlike rows have elements. */
static double live_rows(const ac_case *c, ac_tensor_id tensor, const tally *of_queries,
                        const tally *of_keys) {
    /* A mask gives alike queries different LSEs, and LSE's sigma is loose as it is. */
    if (tensor == AC_LSE || !ac_tensor_is(tensor, AC_TOKEN_OUTPUTS))
        return of_queries->live;
    const tally *own = ac_tensor_tokens(tensor) == AC_KEY_TOKENS ? of_keys : of_queries;
    const double unlike = own->unlike[tensor == AC_DQ || tensor == AC_DK];
    return fmin(fmin(of_queries->live, own->live),
                round(unlike * (double)ac_tensor_shape(c, tensor).n[3]));
}

int64_t ac_key_blocks_keys(const ac_key_blocks *keys, const ac_case *c) {
    const int64_t last = keys->numbers[keys->count - 1] * AC_KEY_BLOCK;
    return (keys->count - 1) * AC_KEY_BLOCK + MIN(c->skv - last, AC_KEY_BLOCK);
}

void ac_truth_compute_at(ac_truth *truth, const ac_inputs *inputs, const ac_accuracy *accuracy,
                         const ac_key_blocks *keys) {
    *truth = (ac_truth){.precision = ac_precision_of(&inputs->c, accuracy)};
    sweep s = {.truth = truth};
    ac_f64_init(&s.f, inputs);
    const int partials = MAX(accuracy->partials[AC_FORWARD], accuracy->partials[AC_BACKWARD]);
    s.f.checkpoints = CLAMP(2 * partials, s.f.checkpoints, 64);
    ac_model_init(&s.model, &s.f, accuracy, &truth->precision);
    ac_emulations_init(&s.emulations, &s.model, accuracy);

    const tally of_queries = run_sweep(&s, AC_PER_QUERY, NULL);
    const tally of_keys = inputs->c.grad ? run_sweep(&s, AC_PER_KEY, keys) : (tally){0};
    keep_sums(&s);
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (truth->value[tensor])
            truth->live_rows[tensor] = live_rows(&inputs->c, tensor, &of_queries, &of_keys);
    truth->slack[AC_O] = ac_emulations_largest_gain(&of_queries.gains);
    truth->slack[AC_DV] = ac_emulations_largest_gain(&of_keys.gains);
    if (of_queries.noise.weight > 0)
        truth->gain_sigma[AC_O] = sqrt(of_queries.noise.variance) / of_queries.noise.weight;
    const ac_part_sums parts[AC_TENSOR_COUNT] = {
        [AC_O] = of_queries.parts, [AC_DV] = of_keys.parts};
    ac_model_add_slack(&s.model, parts, truth->slack);

    ac_emulations_clear(&s.emulations);
    ac_model_clear(&s.model);
    ac_f64_clear(&s.f);
}

void ac_truth_compute(ac_truth *truth, const ac_inputs *inputs, const ac_accuracy *accuracy) {
    ac_truth_compute_at(truth, inputs, accuracy, NULL);
}

void ac_truth_clear(ac_truth *truth) {
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS) {
        g_free(truth->value[tensor]);
        g_free(truth->sigma[tensor]);
    }
    *truth = (ac_truth){0};
}

double ac_truth_bytes(const ac_case *c) {
    /* A value and a sigma. A gradient of a bias is also whole in the model and in each emulation.
     */
    const double per_output = 12, per_sum = per_output + 8 * (5 + AC_USUAL_EMULATIONS);
    const double per_query =
        sizeof(ac_model_query) + (1 + AC_USUAL_EMULATIONS) * sizeof(ac_softmax_row);
    const double per_token = 200; /* for finding those that are alike */
    double bytes = ac_parallel_threads() * ac_block_bytes(c) +
                   (double)(c->b * c->hq) * (double)c->sq * (per_query + per_token) +
                   (double)(c->b * c->hkv) * (double)c->skv * per_token;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (ac_tensor_present(c, tensor))
            bytes += (double)ac_tensor_elements(c, tensor) *
                     (ac_tensor_is(tensor, AC_TOKEN_OUTPUTS) ? per_output : per_sum);
    return bytes;
}

#include "reference/truth.h"

#include "reference/sweep.h"

/* The gradients of biases and sinks. */
static void keep_sums(ac_sweeper *s, ac_truth *truth) {
    ac_emulation_errors errors[AC_TENSOR_COUNT];
    ac_f64_finish(&s->f);
    ac_model_finish(&s->model);
    ac_emulations_finish(&s->emulations, errors);
    AC_FOR_TENSORS (tensor, AC_SUMMED_OUTPUTS) {
        if (!s->f.whole[tensor])
            continue;
        truth->value[tensor] = g_steal_pointer(&s->f.whole[tensor]);
        truth->sigma[tensor] = ac_floats(errors[tensor].elements);
        ac_sigma_set(truth->sigma[tensor], truth->precision.stored[tensor], truth->value[tensor],
                     s->model.variance[tensor], &errors[tensor]);
        ac_emulation_errors_clear(&errors[tensor]);
    }
}

/* Errors are shared along a row, and alike rows are copies. So a tensor has no more independent
 * errors than it has rows, or than its unlike rows have elements. */
static double live_rows(const ac_case *c, ac_tensor_id tensor, const ac_tally *of_queries,
                        const ac_tally *of_keys) {
    /* A mask gives alike queries different LSEs, and LSE's sigma is loose as it is. */
    if (tensor == AC_LSE || !ac_tensor_is(tensor, AC_TOKEN_OUTPUTS))
        return of_queries->live;
    const ac_tally *own = ac_tensor_tokens(tensor) == AC_KEY_TOKENS ? of_keys : of_queries;
    const double unlike = own->unlike[tensor == AC_DQ || tensor == AC_DK];
    return fmin(fmin(of_queries->live, own->live),
                round(unlike * (double)ac_tensor_shape(c, tensor).n[3]));
}

int64_t ac_key_blocks_keys(const ac_key_blocks *keys, const ac_case *c) {
    if (!keys->count)
        return 0;
    const int64_t last = keys->numbers[keys->count - 1] * AC_KEY_BLOCK;
    return (keys->count - 1) * AC_KEY_BLOCK + MIN(c->skv - last, AC_KEY_BLOCK);
}

void ac_truth_compute_as(ac_truth *truth, const ac_inputs *inputs, const ac_accuracy *accuracy,
                         const ac_truth_request *request) {
    g_auto(ac_sweeper) s;
    ac_sweeper_init(&s, inputs, accuracy, !request->without_reruns);
    *truth = (ac_truth){.precision = s.model.precision};
    ac_tally tallies[2];
    ac_sweep_all(&s, request, truth, tallies);
    keep_sums(&s, truth);

    const ac_tally *of_queries = &tallies[AC_PER_QUERY], *of_keys = &tallies[AC_PER_KEY];
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (truth->value[tensor])
            truth->live_rows[tensor] = live_rows(&inputs->c, tensor, of_queries, of_keys);
    truth->slack[AC_O] = ac_emulations_largest_gain(&of_queries->gains);
    truth->slack[AC_DV] = ac_emulations_largest_gain(&of_keys->gains);
    if (of_queries->noise.weight > 0)
        truth->gain_sigma[AC_O] = sqrt(of_queries->noise.variance) / of_queries->noise.weight;
    const ac_part_sums parts[AC_TENSOR_COUNT] = {
        [AC_O] = of_queries->parts, [AC_DV] = of_keys->parts};
    ac_model_add_slack(&s.model, parts, truth->slack);
}

void ac_truth_compute(ac_truth *truth, const ac_inputs *inputs, const ac_accuracy *accuracy) {
    ac_truth_compute_as(truth, inputs, accuracy, &(ac_truth_request){0});
}

double ac_truth_sigma_of(const ac_inputs *inputs, const ac_accuracy *accuracy, ac_tensor_id tensor,
                         size_t at) {
    g_auto(ac_sweeper) s;
    ac_sweeper_init(&s, inputs, accuracy, true);
    return ac_sweep_element(&s, tensor, at);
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
    double bytes = ac_sweep_bytes(c) +
                   (double)(c->b * c->hq) * (double)c->sq * (per_query + per_token) +
                   (double)(c->b * c->hkv) * (double)c->skv * per_token;
    /* A cache is also held decoded, with its deviations, and as two emulations round it. */
    if (ac_case_has_coded_cache(c))
        bytes += 4 * ac_tensors_bytes(c, AC_OPERANDS);
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (ac_tensor_present(c, tensor))
            bytes += (double)ac_tensor_elements(c, tensor) *
                     (ac_tensor_is(tensor, AC_TOKEN_OUTPUTS) ? per_output : per_sum);
    return bytes;
}

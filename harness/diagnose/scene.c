#include "harness/diagnose/scene.h"

#include "base/vector.h"
#include "cases/nan.h"
#include "harness/exec/storage.h"
#include "harness/judge/compare.h"
#include "harness/judge/sampling.h"

/* Scores and multiply-adds of a forward pass, and elements of the operands. */
#define MOST_SCORES 0x1p25
#define MOST_WORK 0x1p32
#define MOST_ELEMENTS 0x1p25
/* Multiply-adds for a round of accounts, which take about two seconds. */
#define MOST_SEARCH 0x1p36

static bool fits(const ac_case *c) {
    const double scores = ac_scores_of(c);
    return scores <= MOST_SCORES && scores * (double)(c->d + c->dv) <= MOST_WORK &&
           ac_tensors_bytes(c, AC_OPERANDS) / sizeof(float) <= MOST_ELEMENTS;
}

static ac_lengths one_of(ac_lengths lengths, int64_t b) {
    return lengths.count ? (ac_lengths){1, {lengths.of[b]}} : lengths;
}

static float *head_of(const ac_inputs *whole, const ac_case *part, ac_tensor_id tensor,
                      const float *x, int64_t b, int64_t kv_head) {
    const ac_shape own = ac_tensor_shape(part, tensor), all = ac_tensor_shape(&whole->c, tensor);
    const int64_t first = ac_shape_broadcast_row(all, b, kv_head * own.n[1], 0);
    if (x)
        return g_memdup2(x + first, ac_shape_count(own) * sizeof *x);
    float *made = ac_floats(ac_shape_count(own));
    ac_inputs_generate_rows(whole, tensor, first / all.n[3], ac_shape_rows(own), made);
    return made;
}

/* Keeps only the sequence and the KV head that have the first failure's worst element. */
static void cut(ac_scene *s, ac_inputs *inputs, ac_tensors *outputs) {
    const ac_inputs whole = *inputs;
    ac_tensor_id wrong = ac_tensor_next(0, AC_TOKEN_OUTPUTS);
    while (wrong != AC_NO_TENSOR && !s->verdict->measures[wrong].failed)
        wrong = ac_tensor_next(wrong + 1, AC_TOKEN_OUTPUTS);
    ac_case c = ac_case_unstored(&whole.c);
    c.hq /= c.hkv;
    c.b = c.hkv = 1;
    if (wrong == AC_NO_TENSOR || c.nan ||
        ac_tensors_bytes(&c, AC_OPERANDS) / sizeof(float) > MOST_ELEMENTS)
        return;
    const ac_shape shape = ac_tensor_shape(&whole.c, wrong);
    const ac_shape at = ac_shape_index(shape, s->verdict->measures[wrong].heat_map.worst->at);
    const int64_t b = at.n[0], kv_head = at.n[1] / (shape.n[1] / whole.c.hkv);
    c.qlens = one_of(c.qlens, b);
    c.kvlens = one_of(c.kvlens, b);
    c.leftpad = one_of(c.leftpad, b);
    c.prefix = 0;
    *inputs = (ac_inputs){.c = c};
    AC_FOR_TENSORS (tensor, AC_INPUTS)
        if (ac_tensor_present(&c, tensor))
            inputs->tensors.at[tensor] = s->own.at[tensor] =
                head_of(&whole, &c, tensor, whole.tensors.at[tensor], b, kv_head);
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        outputs->at[tensor] = s->own.at[tensor] =
            outputs->at[tensor] && ac_tensor_is(tensor, AC_TOKEN_OUTPUTS)
                ? head_of(&whole, &c, tensor, outputs->at[tensor], b, kv_head)
                : NULL;
    if (c.rows)
        inputs->chosen = s->queries = ac_inputs_rows(&whole);
    s->part = g_strdup_printf("The case is large, so only KV head %d of sequence %d was examined.",
                              (int)kv_head, (int)b);
}

static bool take_whole(ac_scene *s, ac_cache *cache, const ac_tensors *outputs, GError **error) {
    g_auto(ac_golden) golden;
    if (!ac_cache_get(cache, &s->inputs, &s->verdict->accuracy, false, &golden, error))
        return false;
    s->truth = golden.truth;
    golden.truth = (ac_truth){0};
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (outputs->at[tensor])
            s->got.at[tensor] = g_memdup2(outputs->at[tensor],
                                          ac_tensor_elements(&s->view, tensor) * sizeof(float));
    return true;
}

static void take_sample(ac_scene *s, const ac_sample *sample, const ac_truth *truth,
                        ac_tensor_id tensor, const float *output) {
    const ac_shape own = ac_tensor_shape(&sample->inputs.c, tensor),
                   all = ac_scene_shape(s, tensor);
    if (!sample->kv_head) {
        s->got.at[tensor] = output ? ac_floats(ac_shape_count(all)) : NULL;
        s->truth.value[tensor] = ac_doubles(ac_shape_count(all));
        s->truth.sigma[tensor] = ac_floats(ac_shape_count(all));
        s->truth.live_rows[tensor] = truth->live_rows[tensor];
    }
    s->truth.slack[tensor] = fmax(s->truth.slack[tensor], truth->slack[tensor]);
    g_autofree float *got = output ? ac_sample_take(sample, tensor, output) : NULL;
    const size_t each = ac_shape_count(own) / (size_t)own.n[0];
    for (int64_t b = 0; b < own.n[0]; b++) {
        const int64_t to = ac_shape_broadcast_row(all, b, sample->kv_head * own.n[1], 0);
        if (got)
            memcpy(s->got.at[tensor] + to, got + b * each, each * sizeof(float));
        memcpy(s->truth.value[tensor] + to, truth->value[tensor] + b * each, each * sizeof(double));
        memcpy(s->truth.sigma[tensor] + to, truth->sigma[tensor] + b * each, each * sizeof(float));
    }
}

static void take_samples(ac_scene *s, const ac_tensors *outputs) {
    s->view.sq = s->view.rows;
    s->view.rows = 0;
    for (int64_t head = 0; head < s->view.hkv; head++) {
        g_auto(ac_sample) sample;
        ac_sample_init(&sample, &s->inputs, head);
        g_auto(ac_truth) truth;
        ac_truth_compute(&truth, &sample.inputs, &s->verdict->accuracy);
        s->truth.precision = truth.precision;
        s->view.qlens = sample.inputs.c.qlens;
        AC_FOR_TENSORS (tensor, AC_OUTPUTS)
            if (truth.value[tensor])
                take_sample(s, &sample, &truth, tensor, outputs->at[tensor]);
    }
}

bool ac_scene_judges(const ac_scene *s, ac_tensor_id tensor, int64_t row) {
    const ac_shape shape = ac_scene_shape(s, tensor);
    const int64_t b = row / shape.n[2] / shape.n[1], token = row % shape.n[2];
    return token < ac_tensor_length(&s->view, tensor, b) &&
           !(ac_tensor_tokens(tensor) == AC_QUERY_TOKENS &&
             ac_case_query_is_unread(&s->view, b, token));
}

bool ac_scene_is_blank(const ac_scene *s, ac_tensor_id tensor, int64_t row) {
    const int64_t width = ac_scene_shape(s, tensor).n[3];
    const float *x = s->got.at[tensor] + row * width;
    if (tensor == AC_LSE)
        return *x < -1e30 || *x == s->verdict->lse.empty;
    return tensor == AC_O || tensor == AC_DQ
               ? ac_all_within(x, width, 0)
               : s->zero[tensor][row / ac_scene_shape(s, tensor).n[2]];
}

/* Returns the sum of the row's finite squares of z. */
static double inspect_row(ac_scene *s, ac_tensor_id tensor, int64_t row, int64_t width) {
    const bool judged = ac_scene_judges(s, tensor, row);
    const bool near_nan = ac_nan_may_reach(&s->view, tensor, row);
    double squares = 0;
    for (int64_t at = row * width; at < (row + 1) * width; at++) {
        const double got = s->got.at[tensor][at], value = s->truth.value[tensor][at];
        float *sigma = &s->truth.sigma[tensor][at];
        s->lost_nans += judged && isnan(value) && isfinite(got);
        if (!judged || isnan(value) || (near_nan && !isfinite(got))) {
            *sigma = INFINITY;
            continue;
        }
        const double z = got == value ? 0 : (got - value) / *sigma;
        squares += isfinite(got) ? fmin(z * z, 1e8) : 0;
        s->bad[tensor][row] |=
            !(fabs(z) <= AC_MAX_Z) && ac_gates_reject(&(ac_element){.got = got, .expected = value},
                                                      *sigma, s->truth.precision.stored[tensor]);
    }
    return squares;
}

static void find_bad_rows(ac_scene *s, ac_tensor_id tensor) {
    const ac_shape shape = ac_scene_shape(s, tensor);
    g_free(s->zero[tensor]);
    s->zero[tensor] = g_new(bool, (size_t)(shape.n[0] * shape.n[1]));
    for (int64_t head = 0, size = shape.n[2] * shape.n[3]; head < shape.n[0] * shape.n[1]; head++)
        s->zero[tensor][head] = ac_all_within(s->got.at[tensor] + head * size, size, 0);
    g_free(s->bad[tensor]);
    s->bad[tensor] = g_new0(bool, (size_t)ac_shape_rows(shape));
    s->telling[tensor] = false;
    double most = -1;
    for (int64_t row = 0; row < ac_shape_rows(shape); row++) {
        const double squares = inspect_row(s, tensor, row, shape.n[3]);
        const bool telling = !ac_scene_is_blank(s, tensor, row) &&
                             (s->failed[tensor] > AC_GATE_MAX || squares > AC_MAX_Z * AC_MAX_Z) &&
                             (s->bad[tensor][row] || s->failed[tensor] > AC_GATE_MAX);
        const double weight = telling ? 2 + squares : s->bad[tensor][row];
        s->telling[tensor] |= telling;
        if (weight > most) {
            most = weight;
            s->worst[tensor] = row;
        }
    }
}

static void inspect(ac_scene *s, ac_tensor_id tensor) {
    g_autofree ac_measure *measure = g_new(ac_measure, 1);
    ac_gates_measure(measure, &s->view, &s->truth, tensor, s->got.at[tensor]);
    s->failed[tensor] = s->verdict->measures[tensor].failed ? measure->failed : AC_GATE_NONE;
    /* One KV head of a sampled case can fail a gate that all of them together pass. */
    if (!s->failed[tensor] && s->verdict->measures[tensor].failed > AC_GATE_MAX)
        s->failed[tensor] = s->verdict->measures[tensor].failed;
    find_bad_rows(s, tensor);
}

int64_t ac_scene_set_aside(ac_scene *s, ac_tensor_id tensor) {
    const ac_shape shape = ac_scene_shape(s, tensor);
    const int64_t width = shape.n[3], rows = ac_shape_rows(shape);
    int64_t first = 0;
    for (int64_t at = 0; at < rows * width; at++)
        if (s->bad[tensor][at / width] && s->got.at[tensor][at] && !isnan(s->got.at[tensor][at]))
            first = MAX(first, at % width + 1);
    int64_t lost = 0, all = 0;
    for (int64_t at = 0; at < rows * width; at++) {
        const bool counts = s->bad[tensor][at / width] && at % width >= first;
        all += counts;
        lost += counts && !(fabs(s->got.at[tensor][at] - s->truth.value[tensor][at]) <=
                            AC_MAX_Z * s->truth.sigma[tensor][at]);
    }
    if (first < 8 || 2 * lost <= all || s->failed[tensor] > AC_GATE_MAX)
        return 0;
    for (int64_t at = 0; at < rows * width; at++)
        s->truth.sigma[tensor][at] = at % width < first ? s->truth.sigma[tensor][at] : INFINITY;
    find_bad_rows(s, tensor);
    return first;
}

bool ac_scene_loosen(ac_scene *s, ac_tensor_set tensors) {
    enum { WIDER = 6, FAR_OVER = 8 };
    bool gross = false;
    AC_FOR_SET (tensor, tensors)
        gross |= s->verdict->measures[tensor].max_z > WIDER * FAR_OVER * AC_MAX_Z;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        if (!gross || !s->got.at[tensor])
            continue;
        for (size_t at = 0, count = ac_tensor_elements(&s->view, tensor); at < count; at++)
            s->truth.sigma[tensor][at] *= s->truth.sigma[tensor][at] > AC_SIGMA_EXACT ? WIDER : 1;
        s->truth.slack[tensor] += WIDER * ac_dtype_unit(s->truth.precision.compute);
        inspect(s, tensor);
    }
    s->looseness = gross ? 0.02 : 0;
    return gross;
}

void ac_scene_renew(const ac_scene *s, double share) {
    s->bench->work = share * MOST_SEARCH;
}

static void set_bench(ac_scene *s) {
    const ac_case *c = &s->inputs.c;
    s->bench = g_new(ac_bench, 1);
    ac_scene_renew(s, 1);
    AC_FOR_LISTED (tensor, AC_K, AC_V) {
        const int64_t count = (c->skv + AC_SPARE_KEYS) * ac_tensor_shape(c, tensor).n[3];
        s->bench->keys[tensor - AC_K].head = -1;
        s->bench->keys[tensor - AC_K].plain = ac_doubles(count);
        s->bench->keys[tensor - AC_K].altered = ac_doubles(count);
    }
    if (!c->page)
        return;
    const size_t pages = (size_t)ac_storage_shape(c, AC_K).n[0];
    s->page_owners = memset(g_new(int64_t, pages), -1, pages * sizeof(int64_t));
    for (int64_t b = 0; b < c->b; b++)
        for (int64_t j = 0; j < ac_case_keys(c, b); j += c->page)
            s->page_owners[ac_storage_page(c, b, j / c->page)] = b * c->skv + j;
}

bool ac_scene_init(ac_scene *s, const ac_verdict *verdict, ac_cache *cache, const ac_inputs *inputs,
                   const ac_tensors *outputs, GError **error) {
    *s = (ac_scene){.verdict = verdict};
    ac_inputs used = ac_inputs_used(inputs, outputs);
    ac_tensors judged = *outputs;
    if (!fits(&used.c))
        cut(s, &used, &judged);
    g_auto(ac_sampling) sampling;
    if (!ac_sampling_init(&sampling, &used, &judged, verdict->sample || !fits(&used.c), NULL) ||
        !fits(&sampling.inputs.c))
        return true;
    s->inputs = sampling.inputs;
    s->view = s->inputs.c;
    int64_t *queries = s->view.rows ? ac_inputs_rows(&s->inputs) : g_new(int64_t, s->view.sq);
    for (int64_t i = 0; !s->view.rows && i < s->view.sq; i++)
        queries[i] = i;
    g_free(s->queries);
    s->queries = queries;
    s->inputs.chosen = s->view.rows ? queries : NULL;
    AC_FOR_TENSORS (tensor, AC_OPERANDS)
        if (ac_tensor_present(&s->view, tensor) && !s->inputs.tensors.at[tensor])
            s->inputs.tensors.at[tensor] = s->own.at[tensor] = ac_inputs_copy(inputs, tensor);
    if (s->view.rows)
        take_samples(s, &sampling.outputs);
    else if (!take_whole(s, cache, &sampling.outputs, error))
        return false;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (s->got.at[tensor])
            inspect(s, tensor);
    g_autofree char *head = s->part;
    s->part = s->inputs.c.rows ? g_strdup_printf("%s%sOnly %d queries of each head were examined.",
                                                 head ? head : "", head ? " " : "", (int)s->view.sq)
                               : g_strdup(head);
    s->is_cut = head;
    s->view.nan = AC_NAN_NONE;
    set_bench(s);
    return true;
}

void ac_scene_clear(ac_scene *s) {
    g_free(s->queries);
    g_free(s->part);
    g_free(s->page_owners);
    for (int n = 0; s->bench && n < 2; n++) {
        g_free(s->bench->keys[n].plain);
        g_free(s->bench->keys[n].altered);
    }
    g_free(s->bench);
    ac_tensors_clear(&s->got);
    ac_tensors_clear(&s->own);
    ac_truth_clear(&s->truth);
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        g_free(s->bad[tensor]);
        g_free(s->zero[tensor]);
    }
}

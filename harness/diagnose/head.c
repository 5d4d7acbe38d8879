#include "harness/diagnose/head.h"

#include "base/vector.h"
#include "cases/scaling.h"
#include "harness/diagnose/strides.h"
#include "harness/exec/derived.h"
#include "reference/exact/scores.h"

/* About how many multiply-adds take as long as loading an element, reading it, and one score. */
enum { LOAD_WORK = 80, READ_WORK = 8, SCORE_WORK = 400 };

double ac_mistake_cap(const ac_mistake *m, double score) {
    const double cap = m->seen.c.softcap;
    return cap ? cap * tanh(score / cap) : score;
}

double ac_mistake_open_logit(const ac_mistake *m, const ac_entry *e) {
    return ac_mistake_cap(m, ac_mistake_score(m, e)) + e->bias + e->alibi;
}

static void fill(double *out, int64_t count, double value) {
    for (int64_t n = 0; n < count; n++)
        out[n] = value;
}

/* Moves an index that is past its sequence's end to what is stored there. */
static void step_past_end(const ac_scene *scene, ac_tensor_id tensor, ac_shape *at) {
    const ac_case *c = &scene->inputs.c;
    const bool packed = c->batching && !(c->page && ac_tensor_tokens(tensor) == AC_KEY_TOKENS);
    if (packed)
        *at = (ac_shape){{0, at->n[1], ac_storage_start(c, tensor, at->n[0]) + at->n[2]}};
    if (!packed || at->n[2] < 0 || !ac_strides_unstore(scene, tensor, at))
        at->n[0] = -1;
}

/* False if the row is of zeros. */
static bool look_beyond(const ac_mistake *m, ac_tensor_id tensor, ac_shape *at) {
    const ac_case *c = &m->scene->inputs.c;
    const int64_t length = ac_tensor_length(c, tensor, at->n[0]);
    if (at->n[2] >= 0 && at->n[2] < length)
        return true;
    if (m->beyond == AC_BEYOND_STORED)
        step_past_end(m->scene, tensor, at);
    if (m->beyond == AC_BEYOND_LAST || m->beyond == AC_BEYOND_FIRST)
        at->n[2] = m->beyond == AC_BEYOND_LAST ? length - 1 : at->n[2] % MAX(length, 1);
    if (m->beyond == AC_BEYOND_STALE)
        at->n[2] -= m->tile;
    return m->beyond != AC_BEYOND_ZEROS && at->n[2] >= 0;
}

void ac_head_load(const ac_mistake *m, ac_tensor_id tensor, ac_shape at, double *out) {
    const ac_case *c = &m->scene->inputs.c;
    const ac_shape shape = ac_tensor_shape(c, tensor), asked = at;
    const bool misread = m->misread & AC_SET(tensor);
    if (misread && m->move)
        m->move(m, tensor, &at);
    const bool inside = at.n[0] < shape.n[0] && at.n[1] >= 0 && at.n[1] < shape.n[1];
    if (inside && at.n[0] >= 0 && !look_beyond(m, tensor, &at)) {
        fill(out, shape.n[3], 0);
    } else if (inside && at.n[0] < 0) {
        const int64_t head = (asked.n[0] * shape.n[1] + asked.n[1]) * shape.n[2];
        const ac_row_scaling s = ac_scaling_of_row(c, &m->seen.tensors, tensor, head);
        const double stored = ac_derived_padding(c, ac_tensor_dtype(c, tensor));
        fill(out, shape.n[3], s.scale ? NAN : (stored - s.head_zero) * s.descale);
    } else if (inside && at.n[2] >= 0 && at.n[2] < shape.n[2]) {
        ac_inputs_load(&m->seen, tensor, (at.n[0] * shape.n[1] + at.n[1]) * shape.n[2] + at.n[2], 1,
                       out);
    } else {
        fill(out, shape.n[3], NAN);
    }
    if (misread && m->alter)
        m->alter(m, tensor, asked, out);
}

double ac_head_read(const ac_mistake *m, ac_tensor_id tensor, ac_shape at, double otherwise) {
    const float *x = m->seen.tensors.at[tensor];
    if (!x)
        return otherwise;
    const bool misread = m->misread & AC_SET(tensor);
    if (misread && m->move)
        m->move(m, tensor, &at);
    const ac_shape shape = ac_tensor_shape(&m->scene->inputs.c, tensor);
    int64_t place = 0;
    for (int axis = 0; axis < 4; axis++) {
        const bool steps = shape.n[axis] > 1 || (misread && m->unbroadcast && m->variant == axis);
        place = place * shape.n[axis] + (steps ? at.n[axis] : 0);
    }
    return place >= 0 && (size_t)place < ac_shape_count(shape) ? x[place] : NAN;
}

static bool is_plain(const ac_mistake *m, ac_tensor_id tensor) {
    const ac_scaling_ids ids = ac_scaling_ids_of(tensor);
    const ac_tensor_id parts[] = {tensor,   ids.descale,   ids.scale,
                                  ids.zero, ids.head_zero, AC_O_DESCALE};
    bool plain = !(m->misread & AC_SET(tensor));
    for (size_t n = 0; n < G_N_ELEMENTS(parts); n++)
        plain &= m->seen.tensors.at[parts[n]] == m->scene->inputs.tensors.at[parts[n]];
    return plain;
}

static double *load_keys(const ac_head *head, ac_tensor_id tensor) {
    const ac_mistake *m = head->m;
    const ac_case *c = &m->scene->inputs.c;
    const int64_t width = ac_tensor_shape(c, tensor).n[3],
                  number = head->b * c->hkv + head->kv_head;
    const int64_t length = ac_case_keys(c, head->b);
    const bool plain = is_plain(m, tensor);
    ac_bench *bench = m->scene->bench;
    double *x = plain ? bench->keys[tensor - AC_K].plain : bench->keys[tensor - AC_K].altered;
    if (plain && bench->keys[tensor - AC_K].head != number) {
        ac_inputs_load(&m->seen, tensor, number * c->skv, length, x);
        bench->keys[tensor - AC_K].head = number;
    }
    for (int64_t j = MAX(head->keys.begin, plain ? length : 0); j < head->keys.end; j++) {
        ac_head_load(m, tensor, (ac_shape){{head->b, head->kv_head, j}}, x + j * width);
        bench->work -= (double)width * LOAD_WORK;
    }
    bench->work -= (double)(ac_range_size(head->keys) * width) * READ_WORK;
    return x + head->keys.begin * width;
}

void ac_head_init(ac_head *head, const ac_mistake *m, int64_t number, ac_range keys) {
    const ac_case *c = &m->seen.c;
    *head = (ac_head){m, number / c->hq, number % c->hq, .placed = m->seen, .listed = m->seen};
    head->kv_head = m->kv_head ? m->kv_head(m, head->h) : head->h / (c->hq / c->hkv);
    head->length = ac_case_keys(c, head->b);
    if (m->end)
        head->length = CLAMP(m->end(m, head->length), 0, c->skv + AC_SPARE_KEYS);
    head->keys = ac_range_overlap(keys, (ac_range){0, head->length});
    head->keys.begin = MIN(head->keys.begin, head->length);
    head->keys.end = MIN(head->keys.end, head->length);
    head->k = load_keys(head, AC_K);
    head->v = load_keys(head, AC_V);

    ac_case *placed = &head->placed.c, *listed = &head->listed.c;
    placed->align = AC_ALIGN_TL;
    placed->qlens.count = placed->kvlens.count = 0;
    placed->skv = head->length;
    listed->causal = listed->chunk = listed->spans = 0;
    listed->window = (ac_window){AC_UNBOUNDED, AC_UNBOUNDED};
    head->listed.tensors.at[AC_MASK] = head->listed.tensors.at[AC_BIAS] = NULL;
    if (m->seen.tensors.at[AC_Q_SEGMENTS] || c->topk || c->blocks || c->tree)
        head->list = ac_doubles(c->skv);
}

void ac_head_clear(ac_head *head) {
    g_free(head->list);
}

ac_query ac_head_query(const ac_head *head, int64_t token) {
    const ac_case *c = &head->m->seen.c;
    const ac_scene *scene = head->m->scene;
    const int64_t i = scene->queries[token], keys = ac_case_keys(c, head->b);
    const int64_t diagonal = ac_case_diagonal(c, head->b);
    return (ac_query){
        head->b,      head->h, i, (head->b * c->hq + head->h) * scene->view.sq + token,
        i + diagonal, keys};
}

static ac_range reach_of(ac_head *head, const ac_query *q) {
    const ac_mistake *m = head->m;
    const int64_t position = m->position ? m->position(m, q) : q->position;
    head->placed.rows = &position;
    const ac_range near = ac_keys_of(&head->placed, head->b, (ac_range){0, 1});
    head->placed.rows = NULL;
    return m->reach ? m->reach(m, q, near) : near;
}

/* A query's row of a score-shaped input. Unless it is misread, its entries are at[j * step]. */
typedef struct {
    ac_tensor_id tensor;
    const float *at;
    int64_t step;
    bool misread;
    double otherwise;
} strip;

static strip strip_of(const ac_mistake *m, const ac_query *q, ac_tensor_id tensor,
                      double otherwise) {
    const float *x = m->seen.tensors.at[tensor];
    if (!x)
        return (strip){.otherwise = otherwise};
    const ac_shape shape = ac_tensor_shape(&m->scene->inputs.c, tensor);
    return (strip){tensor, x + ac_shape_broadcast_row(shape, q->b, q->h, q->i), shape.n[3] > 1,
                   m->misread & AC_SET(tensor), otherwise};
}

static inline double entry_of(const ac_mistake *m, const ac_query *q, const strip *s, int64_t j) {
    if (!s->at || j >= m->seen.c.skv)
        return s->otherwise;
    return s->misread ? ac_head_read(m, s->tensor, (ac_shape){{q->b, q->h, q->i, j}}, 0)
                      : s->at[j * s->step];
}

static double slope_of(const ac_mistake *m, const ac_entry *e) {
    if (m->slope || !m->seen.c.softcap)
        return m->slope ? m->slope(m, e) : 1;
    const double c = cosh(ac_mistake_score(m, e) / m->seen.c.softcap);
    return 1 / (c * c);
}

void ac_head_logits(ac_head *head, const ac_query *q, double *scores, double *drops,
                    double *slopes) {
    const ac_mistake *m = head->m;
    const ac_case *c = &m->seen.c;
    const ac_range near = reach_of(head, q);
    if (head->list)
        ac_scores_row_mask(&head->listed, (q->b * c->hq + q->h) * c->sq + q->i, head->list);
    const strip mask = strip_of(m, q, AC_MASK, 1), bias = strip_of(m, q, AC_BIAS, 0),
                prebias = strip_of(m, q, AC_PREBIAS, 0), keep = strip_of(m, q, AC_KEEP, 1);
    const double alibi = ac_head_read(m, AC_SLOPES, (ac_shape){{q->b, q->h, q->i}}, 0);
    m->scene->bench->work -=
        (double)((ac_range_size(head->keys) + 8) * (SCORE_WORK + c->d + c->dv));
    const double kept_factor = 1 / (1 - c->dropout);
    for (int64_t j = head->keys.begin, x = 0; j < head->keys.end; j++, x++) {
        const double masked = entry_of(m, q, &mask, j);
        ac_entry e = {q,
                      j,
                      scores[x],
                      entry_of(m, q, &prebias, j),
                      entry_of(m, q, &bias, j),
                      -alibi * (double)llabs(q->position - j),
                      .near = j >= near.begin && j < near.end};
        e.kept = e.near && masked && !(head->list && j < MIN(q->keys, c->skv) && head->list[j]);
        e.dropped_out = !entry_of(m, q, &keep, j);
        e.bias += isnan(masked) ? NAN : 0;
        scores[x] = m->logit ? m->logit(m, &e) : e.kept ? ac_mistake_open_logit(m, &e) : -INFINITY;
        drops[x] = e.dropped_out ? 0 : kept_factor;
        if (slopes)
            slopes[x] = scores[x] == -INFINITY ? 0 : slope_of(m, &e);
    }
}

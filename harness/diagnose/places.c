/* Outputs that have the right values in the wrong places. */
#include "harness/diagnose/catalogue.h"
#include "harness/diagnose/strides.h"

/* Finding where each slice came from compares every pair of them. */
enum { MOST_SLICES = 1024, MOST_COMPARED = 256 };

/* The data say, for each index on axis m->variant, whose values it has. Heads count through the
 * batch. */
static void predict_permuted(const ac_mistake *m, ac_tensor_id tensor, ac_range rows, double *out) {
    const ac_shape shape = ac_scene_shape(m->scene, tensor);
    const int64_t *sources = m->data, width = shape.n[3], length = shape.n[2];
    const double *value = m->scene->truth.value[tensor];
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const int64_t head = m->variant == 1 ? sources[row / length] : row / length;
        const int64_t token = m->variant == 2 ? sources[row % length] : row % length;
        for (int64_t e = 0; e < width; e++)
            out[row * width + e] = value[(head * length + token) * width +
                                         (m->variant == 3 ? sources[MIN(e, m->amount - 1)] : e)];
    }
}

/* The squared distance from slice `own` of the output to slice `other` of the truth. */
static double distance(const ac_search *s, int axis, int64_t own, int64_t other) {
    const ac_shape shape = ac_scene_shape(s->scene, s->focus);
    const int64_t width = shape.n[3], size = shape.n[2] * width;
    const int64_t head = s->scene->worst[s->focus] / shape.n[2] * size;
    const int64_t stride = axis == 1 ? size : axis == 2 ? width : 1;
    const int64_t count = axis == 1 ? size : axis == 2 ? width : shape.n[2];
    const float *got = s->scene->got.at[s->focus];
    double squares = 0;
    for (int64_t n = 0; n < count; n += count / MOST_COMPARED + 1) {
        const int64_t at = axis == 1 ? n : head + n * (axis == 2 ? 1 : width);
        const double gap =
            got[at + own * stride] - s->scene->truth.value[s->focus][at + other * stride];
        squares += isfinite(s->scene->truth.sigma[s->focus][at + own * stride]) && !isnan(gap)
                       ? gap * gap
                       : 0;
    }
    return squares;
}

static char *slice_name(ac_shape shape, int axis, const char *noun, int64_t index) {
    if (axis != 1 || shape.n[0] == 1)
        return AC_SAY("%s %" PRId64, noun, index);
    return AC_SAY("head %" PRId64 " of sequence %" PRId64, index % shape.n[1], index / shape.n[1]);
}

static void read_permutation(ac_search *s, int axis) {
    const ac_shape shape = ac_scene_shape(s->scene, s->focus);
    const int64_t count = axis == 1 ? shape.n[0] * shape.n[1] : shape.n[axis];
    bool alike = count > 1 && count <= MOST_SLICES && (int64_t)ac_shape_count(shape) / count >= 8 &&
                 shape.n[axis == 2   ? 3
                         : axis == 3 ? 2
                                     : 0] >= (axis == 1 ? 1 : 8);
    AC_FOR_SET (tensor, s->wanted)
        alike &= axis == 3 || ac_scene_shape(s->scene, tensor).n[axis] == shape.n[axis];
    if (!alike || (axis == 2 && s->scene->inputs.c.rows))
        return;
    g_autofree int64_t *sources = g_new(int64_t, (size_t)count);
    g_autoptr(GString) examples = g_string_new(NULL);
    const char *const nouns[] = {
        NULL, "head", ac_tensor_tokens(s->focus) == AC_KEY_TOKENS ? "key" : "query", "channel"};
    bool same_head = axis == 1;
    int64_t moved = 0;
    for (int64_t own = 0; own < count; own++) {
        double least = distance(s, axis, own, own) / 4;
        sources[own] = own;
        for (int64_t other = 0; other < count; other++) {
            const double gap = distance(s, axis, own, other);
            sources[own] = gap < least ? other : sources[own];
            least = fmin(gap, least);
        }
        same_head &= sources[own] % shape.n[1] == own % shape.n[1];
        g_autofree char *to = slice_name(shape, axis, nouns[axis], own),
                        *from = slice_name(shape, axis, nouns[axis], sources[own]);
        if (sources[own] != own && moved++ < 2)
            g_string_append_printf(examples, "%s has the values of %s, ", to, from);
    }
    ac_mistake m = ac_mistake_none(s->scene);
    m.variant = axis;
    m.amount = count;
    m.data = sources;
    if (moved)
        ac_search_try_reading(s, &m, predict_permuted,
                              ac_search_say(s, "the right answer for another %s",
                                            same_head ? "sequence" : nouns[axis]),
                              AC_SAY("%sand %" PRId64 " of %" PRId64 " are out of place",
                                     examples->str, moved, count));
}

/* The data are an ac_strides by tensor id. An element that no write reaches can hold anything. */
static void predict_scattered(const ac_mistake *m, ac_tensor_id tensor, ac_range rows,
                              double *out) {
    const ac_case *c = &m->seen.c;
    const ac_strides *x = (const ac_strides *)m->data + tensor;
    const ac_shape shape = ac_scene_shape(m->scene, tensor);
    for (int64_t n = rows.begin * shape.n[3]; n < rows.end * shape.n[3]; n++) {
        ac_shape at = ac_shape_index(shape, (size_t)n);
        bool found = at.n[2] < ac_tensor_length(c, tensor, at.n[0]);
        if (found)
            ac_strides_store(c, tensor, &at);
        found = found && ac_strides_convert(x, &x->real, &x->assumed, &at) &&
                ac_strides_unstore(m->scene, tensor, &at);
        out[n] =
            found ? m->scene->truth
                        .value[tensor]
                              [ac_shape_broadcast_row(shape, at.n[0], at.n[1], at.n[2]) + at.n[3]]
                  : NAN;
    }
}

static void read_strides(ac_search *s) {
    ac_strides strides[AC_TENSOR_COUNT];
    ac_mistake m = ac_mistake_none(s->scene);
    m.data = strides;
    for (bool more = !m.seen.c.rows; more; m.variant++) {
        g_autofree char *how = NULL;
        AC_FOR_SET (tensor, s->wanted) {
            g_autofree char *own = NULL;
            more = ac_strides_assume(&strides[tensor], s->scene, tensor, m.variant, &own);
            how = tensor == s->focus ? g_steal_pointer(&own) : how;
        }
        if (how)
            ac_search_try_reading(s, &m, predict_scattered, ac_search_say(s, "written %s", how),
                                  AC_SAY("the values are right, and are in the wrong places"));
    }
}

/* dK and dV, each as `factor` times itself and the whole of the other. */
static void predict_mixed(const ac_mistake *m, ac_tensor_id tensor, ac_range rows, double *out) {
    double *const *value = m->scene->truth.value;
    for (int64_t at = rows.begin * m->seen.c.d; at < rows.end * m->seen.c.d; at++)
        out[at] = m->factor * value[tensor][at] + value[tensor == AC_DK ? AC_DV : AC_DK][at];
}

void ac_read_places(ac_search *s) {
    const ac_case *c = &s->scene->view;
    bool tokens = true;
    AC_FOR_SET (tensor, s->wanted)
        tokens &= ac_tensor_is(tensor, AC_TOKEN_OUTPUTS);
    if (!tokens || s->scene->failed[s->focus] > AC_GATE_MAX)
        return;
    read_strides(s);
    ac_mistake m = ac_mistake_none(s->scene);
    for (int sum = 0; sum < 2 && c->d == c->dv && !(s->wanted & ~(AC_SET(AC_DK) | AC_SET(AC_DV)));
         sum++) {
        m.factor = sum;
        ac_search_try_reading(
            s, &m, predict_mixed,
            ac_search_say(s, sum ? "the sum of dK and dV" : "the other of dK and dV"), NULL);
    }
    for (int axis = 1; axis < 4 && !s->accounts->len; axis++)
        read_permutation(s, axis);
}

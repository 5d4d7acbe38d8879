/* Outputs that have the right values in the wrong places. */
#include "base/vector.h"
#include "harness/diagnose/catalogue.h"
#include "harness/diagnose/strides.h"

/* Finding where each row came from compares every pair of them; and a short one matches by chance.
 */
#define MOST_PAIRS 0x1p28
enum { FEWEST_ELEMENTS = 8 };

/* The data say, for each row or with m->variant for each channel, whose values it has. */
static void predict_permuted(const ac_mistake *m, ac_tensor_id tensor, ac_range rows, double *out) {
    const int64_t *sources = m->data, width = ac_scene_shape(m->scene, tensor).n[3];
    const double *value = m->scene->truth.value[tensor];
    for (int64_t row = rows.begin; row < rows.end; row++)
        for (int64_t e = 0; e < width; e++)
            out[row * width + e] = m->variant         ? value[row * width + sources[e]]
                                   : sources[row] < 0 ? NAN
                                                      : value[sources[row] * width + e];
}

/* The squared distance between `count` elements of the output and of the truth; or anything past
 * `limit`, once it is. */
static double distance(const ac_search *s, int64_t own, int64_t other, int64_t count, int64_t step,
                       double limit) {
    const float *got = s->scene->got.at[s->focus] + own;
    const double *value = s->scene->truth.value[s->focus] + other;
    double squares = 0;
    for (int64_t n = 0; n < count && squares < limit; n++)
        squares += (got[n * step] - value[n * step]) * (got[n * step] - value[n * step]);
    return squares;
}

/* Of `slices` that lie `stride` apart from element `first` on, the nearest to slice `own`; or that
 * slice itself, if none is far nearer than it is. */
static int64_t nearest(const ac_search *s, int64_t first, int64_t own, int64_t slices,
                       int64_t stride, int64_t count) {
    const int64_t step = stride > 1 ? 1 : slices, at = first + own * stride;
    double least = distance(s, at, at, count, step, INFINITY) / 16;
    int64_t best = own;
    for (int64_t other = 0; other < slices; other++) {
        const double gap = distance(s, at, first + other * stride, count, step, least);
        best = gap < least ? other : best;
        least = fmin(gap, least);
    }
    return best;
}

static void append_place(GString *text, const ac_search *s, int64_t row, unsigned axes) {
    const ac_shape shape = ac_scene_shape(s->scene, s->focus);
    const ac_shape at = ac_shape_index(shape, (size_t)(row * shape.n[3]));
    const bool of_keys = ac_tensor_tokens(s->focus) == AC_KEY_TOKENS;
    const char *const nouns[] = {"sequence", "head", ac_token_noun(s->focus)};
    for (int axis = 2; axis >= 0; axis--)
        if (axes >> axis & 1)
            g_string_append_printf(text, "%s%s %" PRId64, axes >> axis >> 1 ? " of " : "",
                                   nouns[axis],
                                   axis < 2 || of_keys ? at.n[axis] : s->scene->queries[at.n[2]]);
}

/* Gives a few of the moves, on the axes that any of them changes. */
static void try_rows(ac_search *s, const int64_t *sources) {
    const ac_shape shape = ac_scene_shape(s->scene, s->focus);
    unsigned axes = 0;
    int64_t moved = 0;
    for (int64_t row = 0; row < ac_shape_rows(shape); row++) {
        if (sources[row] < 0)
            continue;
        const ac_shape to = ac_shape_index(shape, (size_t)(row * shape.n[3])),
                       from = ac_shape_index(shape, (size_t)(sources[row] * shape.n[3]));
        for (int axis = 0; axis < 3; axis++)
            axes |= (unsigned)(to.n[axis] != from.n[axis]) << axis;
        moved += sources[row] != row;
    }
    g_autoptr(GString) text = g_string_new(NULL);
    for (int64_t row = 0, shown = 0; row < ac_shape_rows(shape) && shown < 3; row++) {
        if (sources[row] < 0 || sources[row] == row)
            continue;
        g_autoptr(GString) one = g_string_new(NULL);
        append_place(one, s, row, axes);
        append_place(g_string_append(one, " has the values of "), s, sources[row], axes);
        if (!strstr(text->str, g_string_append(one, ", ")->str))
            shown += !!g_string_append(text, one->str);
    }
    ac_mistake m = ac_mistake_none(s->scene);
    m.data = sources;
    ac_search_try_reading(s, &m, predict_permuted,
                          axes == 1 || axes == 2 || axes == 4
                              ? ac_search_say(s, "the right answer for another %s",
                                              axes == 1   ? "sequence"
                                              : axes == 2 ? "head"
                                                          : ac_token_noun(s->focus))
                              : ac_search_say(s, "made of the right rows, in the wrong places"),
                          AC_SAY("%sand in all %" PRId64 " of %" PRId64 " rows are out of place",
                                 text->str, moved, ac_shape_rows(shape)));
}

static bool is_untouched(const ac_search *s, int64_t row) {
    const int64_t width = ac_scene_shape(s->scene, s->focus).n[3];
    const float *x = s->scene->got.at[s->focus] + row * width;
    return isnan(*x) || ac_all_within(x, width, 0);
}

static void read_rows(ac_search *s) {
    const ac_shape shape = ac_scene_shape(s->scene, s->focus);
    const int64_t rows = ac_shape_rows(shape), width = shape.n[3],
                  worst = s->scene->worst[s->focus];
    bool alike = width >= FEWEST_ELEMENTS && (double)rows * (double)rows <= MOST_PAIRS;
    AC_FOR_SET (tensor, s->wanted)
        alike &= ac_tensor_tokens(tensor) == ac_tensor_tokens(s->focus);
    if (!alike || nearest(s, 0, worst, rows, width, width) == worst)
        return;
    g_autofree int64_t *sources = g_new(int64_t, (size_t)rows);
    for (int64_t row = 0; row < rows; row++)
        /* A row that no write reached can hold anything. */
        sources[row] = !s->scene->bad[s->focus][row] ? row
                       : is_untouched(s, row)        ? -1
                                                     : nearest(s, 0, row, rows, width, width);
    try_rows(s, sources);
}

/* A row of LSE is one number, so whole heads are compared. */
static void read_heads_of_lse(ac_search *s) {
    const ac_shape shape = ac_scene_shape(s->scene, AC_LSE);
    const int64_t heads = shape.n[0] * shape.n[1], length = shape.n[2];
    if (length < FEWEST_ELEMENTS || (double)heads * (double)heads > MOST_PAIRS)
        return;
    g_autofree int64_t *sources = g_new(int64_t, (size_t)(heads * length));
    for (int64_t head = 0; head < heads; head++) {
        const int64_t source = nearest(s, 0, head, heads, length, length);
        for (int64_t i = 0; i < length; i++)
            sources[head * length + i] = source * length + i;
    }
    try_rows(s, sources);
}

static void read_channels(ac_search *s) {
    const ac_shape shape = ac_scene_shape(s->scene, s->focus);
    const int64_t width = shape.n[3], rows = MIN(ac_shape_rows(shape), 64);
    const int64_t first =
        CLAMP(s->scene->worst[s->focus] - rows / 2, 0, ac_shape_rows(shape) - rows);
    bool alike = rows >= 4 && width > 1;
    AC_FOR_SET (tensor, s->wanted)
        alike &= ac_scene_shape(s->scene, tensor).n[3] == width;
    g_autofree int64_t *sources = g_new(int64_t, (size_t)width);
    g_autoptr(GString) text = g_string_new(NULL);
    int64_t moved = 0;
    for (int64_t e = 0; alike && e < width; e++) {
        sources[e] = nearest(s, first * width, e, width, 1, rows);
        if (sources[e] != e && moved++ < 3)
            g_string_append_printf(
                text, "channel %" PRId64 " has the values of channel %" PRId64 ", ", e, sources[e]);
    }
    ac_mistake m = ac_mistake_none(s->scene);
    m.variant = 1;
    m.data = sources;
    if (moved)
        ac_search_try_reading(s, &m, predict_permuted,
                              ac_search_say(s, "made of the right channels, in the wrong places"),
                              AC_SAY("%sand in all %" PRId64 " of %" PRId64 " are out of place",
                                     text->str, moved, width));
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
        out[n] = found ? m->scene->truth.value[tensor][ac_offset_of(shape, at)] : NAN;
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
    if (!s->accounts->len)
        (s->focus == AC_LSE ? read_heads_of_lse : read_rows)(s);
    if (!s->accounts->len)
        read_channels(s);
}

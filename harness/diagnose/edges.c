/* Finds the keys that the worst row was really made from, and tries that on the other rows. */
#include "base/vector.h"
#include "harness/diagnose/catalogue.h"
#include "reference/exact/scores.h"

/* A stretch of keys that is dropped or doubled begins and ends at a multiple of this, unless it is
 * one key. */
enum { STEP = 16, MOST_STEPS = 600 };

/* Sums over the keys below each j, of which the last column is that of the weights. Those of
 * `open` have every key that no list or tensor masks, and those of `kept` only the right ones. */
typedef struct {
    const ac_search *s;
    int64_t keys, width;
    double *open, *kept, rest;
} row_sums;

static double without_band(const ac_mistake *m, const ac_entry *e) {
    return e->kept || !e->near ? ac_mistake_open_logit(m, e) : -INFINITY;
}

static void sum_up(row_sums *x, ac_range near) {
    const ac_search *s = x->s;
    const int64_t width = x->width, pitch = width + 1;
    g_autofree double *weights = ac_doubles(x->keys), *vectors = ac_doubles(x->keys * width);
    ac_mistake m = ac_mistake_none(s->scene);
    m.logit = without_band;
    ac_mistake_terms(&m, s->focus, s->scene->worst[s->focus], weights, vectors, &x->rest);
    x->open = ac_zeros((size_t)((x->keys + 1) * pitch));
    x->kept = ac_zeros((size_t)((x->keys + 1) * pitch));
    for (int64_t j = 0; j < x->keys; j++) {
        for (int64_t e = 0, at = j * pitch; e < pitch; e++, at++) {
            const double term = weights[j] * (e < width ? vectors[j * width + e] : 1);
            x->open[at + pitch] = x->open[at] + term;
            x->kept[at + pitch] = x->kept[at] + (j >= near.begin && j < near.end ? term : 0);
        }
    }
}

/* The squared error of the row that has these keys, and `times` more of each in the stretch. */
static double misfit(const row_sums *x, ac_range keys, ac_range stretch, double times) {
    const ac_tensor_id tensor = x->s->focus;
    const float *got = x->s->scene->got.at[tensor] + x->s->scene->worst[tensor] * x->width;
    const int64_t pitch = x->width + 1;
    keys = ac_range_overlap(keys, (ac_range){0, x->keys});
    const double *low = x->open + MIN(keys.begin, x->keys) * pitch,
                 *high = x->open + MIN(keys.end, x->keys) * pitch;
    const double *from = x->kept + stretch.begin * pitch, *to = x->kept + stretch.end * pitch;
    double total = 1, squares = 0;
    for (int64_t e = x->width; e >= 0; e--) {
        const double sum = high[e] - low[e] + times * (to[e] - from[e]);
        if (e == x->width)
            total = tensor == AC_O ? sum + x->rest : 1;
        else
            squares += (got[e] - sum / total) * (got[e] - sum / total);
    }
    return isnan(squares) ? INFINITY : squares;
}

enum { LEFT = 1, RIGHT = 2, FIXED_START = 4, FIXED_END = 8 };

static ac_range moved(ac_range near, int sides, int64_t amount) {
    return (ac_range){near.begin + (sides & LEFT ? amount : 0),
                      near.end + (sides & RIGHT ? amount : 0)};
}

/* Of the moves that fit alike, as they do when an edge leaves the sequence, the shortest. */
static int64_t best_move(const row_sums *x, ac_range near, int sides) {
    int64_t best = 0;
    double least = misfit(x, near, (ac_range){0}, 0);
    const int64_t edge = sides == LEFT ? near.begin : near.end;
    /* The edge may lie far outside the sequence. */
    const int64_t inward = CLAMP(edge, 0, x->keys) - edge;
    for (int64_t n = 1; n <= 2 * (x->keys + x->s->scene->inputs.c.sq); n++) {
        const int64_t amount =
            (sides == (LEFT | RIGHT) ? 0 : inward) + (n % 2 ? (n + 1) / 2 : -n / 2);
        const double own = misfit(x, moved(near, sides, amount), (ac_range){0}, 0);
        best = own < least ? amount : best;
        least = fmin(own, least);
    }
    return best;
}

static ac_range best_stretch(const row_sums *x, ac_range near, double times) {
    ac_range best = {0};
    double least = misfit(x, near, best, 0);
    const int64_t step = STEP * (1 + x->keys / STEP / MOST_STEPS);
    for (int64_t j = 0; j < x->keys; j++) {
        for (int64_t end = j + 1; end <= x->keys;
             end = MIN(ac_round_up(end + 1, step), MAX(x->keys, end + 1))) {
            const double own = misfit(x, near, (ac_range){j, end}, times);
            best = own < least ? (ac_range){j, end} : best;
            least = fmin(own, least);
            if (j % step)
                break;
        }
    }
    return best;
}

/* The edges that a query's position gives it, before they are cut to the sequence. */
static ac_range band_of(const ac_case *c, int64_t position, int64_t keys) {
    const int64_t right = c->window.right == AC_UNBOUNDED ? 0 : c->window.right;
    return (ac_range){c->window.left == AC_UNBOUNDED ? 0 : position - c->window.left,
                      c->causal                         ? position + MIN(right, 0) + 1
                      : c->window.right == AC_UNBOUNDED ? keys
                                                        : position + right + 1};
}

static ac_range move_band(const ac_mistake *m, const ac_query *q, ac_range near) {
    if (m->variant >= FIXED_START)
        return ac_range_overlap(near, m->variant == FIXED_START ? (ac_range){m->amount, q->keys}
                                                                : (ac_range){0, m->amount});
    return moved(m->seen.c.chunk || m->seen.c.spans ? near
                                                    : band_of(&m->seen.c, q->position, q->keys),
                 m->variant, m->amount);
}

static double weigh_stretch(const ac_mistake *m, const ac_entry *e) {
    const ac_range *stretch = m->data;
    const bool inside = e->j >= stretch->begin && e->j < stretch->end;
    return e->kept ? ac_mistake_open_logit(m, e) + (inside ? log(m->factor) : 0) : -INFINITY;
}

static char *describe_move(const ac_case *c, int sides, int64_t amount) {
    const int64_t own = sides == LEFT ? c->window.left : c->window.right;
    const int64_t bound = sides == LEFT ? own - amount : own + amount;
    if (sides == (LEFT | RIGHT) || own == AC_UNBOUNDED || (sides == RIGHT && c->causal))
        return AC_SAY("it is off by %" PRId64, (int64_t)llabs(amount));
    return AC_SAY("it uses a bound of %" PRId64 "%s, and not %" PRId64, bound,
                  bound == c->skv  ? ", which is the number of keys"
                  : bound == c->sq ? ", which is the number of queries"
                                   : "",
                  own);
}

static void try_move(ac_search *s, const row_sums *x, ac_range near, int sides) {
    const ac_case *c = &s->scene->view;
    ac_mistake m = ac_mistake_none(s->scene);
    m.reach = move_band;
    m.variant = sides;
    const int64_t amount = m.amount = best_move(x, near, sides);
    const bool bounded[] = {[LEFT] = c->window.left != AC_UNBOUNDED || c->chunk,
                            [RIGHT] = ac_has_right_edge(c) || c->chunk};
    const char *const edges[] = {[LEFT] = "the mask's left edge",
                                 [RIGHT] = "the mask's right edge",
                                 [LEFT | RIGHT] = "the diagonal"};
    if (!amount)
        return;
    if (sides == (LEFT | RIGHT) ? bounded[LEFT] && bounded[RIGHT] : bounded[sides])
        ac_search_try(
            s, &m, AC_SAY("%s lies too far to the %s", edges[sides], amount < 0 ? "left" : "right"),
            describe_move(&s->scene->inputs.c, sides, amount));
    else if (sides == RIGHT)
        ac_search_try(s, &m, AC_SAY("the last keys of each sequence are dropped"),
                      AC_SAY("it loses %" PRId64 " of them", -amount));
    m.variant = sides == LEFT ? FIXED_START : FIXED_END;
    m.amount += sides == LEFT ? near.begin : near.end;
    if (sides == LEFT)
        ac_search_try(s, &m, AC_SAY("the first keys are dropped"),
                      AC_SAY("no key before key %" PRId64 " is seen", m.amount));
    if (sides == RIGHT)
        ac_search_try(s, &m, AC_SAY("the keys from some point on are dropped"),
                      AC_SAY("only the first %" PRId64 " are seen", m.amount));
}

static void try_stretch(ac_search *s, const row_sums *x, ac_range near, double times) {
    const ac_range stretch = best_stretch(x, near, times);
    const char *fate = times < 0 ? "dropped" : "counted twice";
    ac_mistake m = ac_mistake_none(s->scene);
    m.logit = weigh_stretch;
    m.data = &stretch;
    m.factor = 1 + times;
    if (ac_range_size(stretch) == 1)
        ac_search_try(s, &m, AC_SAY("one key is %s", fate),
                      AC_SAY("it is key %" PRId64, stretch.begin));
    else if (ac_range_size(stretch))
        ac_search_try(
            s, &m, AC_SAY("a stretch of keys is %s", fate),
            AC_SAY("they are keys %" PRId64 " to %" PRId64, stretch.begin, stretch.end - 1));
}

void ac_fit_edges(ac_search *s) {
    if ((s->focus != AC_O && s->focus != AC_DQ) || !ac_search_goes_on(s))
        return;
    const ac_inputs *inputs = &s->scene->inputs;
    const ac_case *c = &inputs->c;
    const ac_shape shape = ac_scene_shape(s->scene, s->focus);
    const ac_shape at = ac_shape_index(shape, (size_t)(s->scene->worst[s->focus] * shape.n[3]));
    const int64_t b = at.n[0], i = s->scene->queries[at.n[2]];
    row_sums x = {s, ac_case_keys(c, b), .width = shape.n[3]};
    if (!x.keys)
        return;
    const ac_range kept = ac_keys_of(inputs, b, (ac_range){i, i + 1});
    const ac_range near =
        c->chunk || c->spans ? kept : band_of(c, i + ac_case_diagonal(c, b), x.keys);
    sum_up(&x, kept);
    for (int sides = LEFT; sides <= (LEFT | RIGHT); sides++)
        try_move(s, &x, near, sides);
    if (!s->accounts->len) {
        try_stretch(s, &x, near, -1);
        try_stretch(s, &x, near, 1);
    }
    g_free(x.open);
    g_free(x.kept);
}

/* Outputs whose rows are made of stretches of the truth that start at other channels, as they are
 * when rows are stored with the wrong length. */
#include "harness/diagnose/catalogue.h"

enum { MOST_ROWS = 48, SHORTEST_RUN = 6, MOST_Z = 5 };
#define MOST_ELEMENTS 0x1p22

typedef struct {
    const ac_scene *scene;
    ac_tensor_id tensor;
    int64_t width, count;
    int64_t seen, covered;   /* elements that hold a number, and those of them that were found */
    int64_t example, source; /* one of those, and where it was found */
} matching;

/* How many elements from `at` on, in steps of `step`, are those of the truth from `from` on. */
static int64_t run_length(const matching *x, int64_t at, int64_t step, int64_t from, int64_t most) {
    const float *got = x->scene->got.at[x->tensor], *sigma = x->scene->truth.sigma[x->tensor];
    const double *value = x->scene->truth.value[x->tensor];
    int64_t n = 0;
    while (n < most && from + n < x->count && isfinite(sigma[from + n]) && value[from + n] &&
           fabs(got[at + n * step] - value[from + n]) <= MOST_Z * sigma[from + n])
        n++;
    return n;
}

/* With a step of -1 the row is read backwards, which shows how much would be found by chance. */
static void match_row(matching *x, int64_t row, int64_t step) {
    const float *got = x->scene->got.at[x->tensor];
    for (int64_t e = 0, longest = 0; e < x->width; e += MAX(longest, 1)) {
        const int64_t at = row * x->width + (step > 0 ? e : x->width - 1 - e);
        int64_t best = 0;
        longest = 0;
        if (!got[at] || !isfinite(got[at]))
            continue;
        for (int64_t from = 0; from < x->count && longest < x->width - e; from++) {
            const int64_t length = run_length(x, at, step, from, x->width - e);
            best = length > longest ? from : best;
            longest = MAX(longest, length);
        }
        x->covered += longest < SHORTEST_RUN ? 0 : longest;
        longest = MAX(longest, MIN(SHORTEST_RUN / 2, x->width - e));
        x->seen += longest;
        if (x->source < 0 && longest > SHORTEST_RUN && best % x->width != at % x->width) {
            x->example = at;
            x->source = best;
        }
    }
}

static matching match_rows(const ac_search *s, int64_t step, int64_t most) {
    const ac_shape shape = ac_scene_shape(s->scene, s->focus);
    const int64_t rows = ac_shape_rows(shape);
    matching x = {s->scene, s->focus, shape.n[3], (int64_t)ac_shape_count(shape), .source = -1};
    int64_t bad = 0;
    for (int64_t row = 0; row < rows; row++)
        bad += s->scene->bad[s->focus][row];
    for (int64_t row = 0, n = 0; row < rows && 2 * x.covered + 4 * x.width >= x.seen; row++)
        if (s->scene->bad[s->focus][row] && n++ % (bad / most + 1) == 0)
            match_row(&x, row, step);
    return x;
}

static char *name_of(const ac_search *s, int64_t element) {
    const ac_shape at = ac_shape_index(ac_scene_shape(s->scene, s->focus), (size_t)element);
    const bool of_keys = ac_tensor_tokens(s->focus) == AC_KEY_TOKENS;
    return AC_SAY("[%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "]", at.n[0], at.n[1],
                  of_keys ? at.n[2] : s->scene->queries[at.n[2]], at.n[3]);
}

void ac_read_runs(ac_search *s) {
    const ac_shape shape = ac_scene_shape(s->scene, s->focus);
    if (!ac_tensor_is(s->focus, AC_TOKEN_OUTPUTS) || shape.n[3] / 2 < SHORTEST_RUN ||
        s->wanted & AC_SET(AC_LSE) || (double)ac_shape_count(shape) > MOST_ELEMENTS ||
        !ac_search_goes_on(s) || ac_search_relative_error(s) < 0.5)
        return;
    const matching x = match_rows(s, 1, MOST_ROWS);
    if (x.source < 0 || 5 * x.covered < 4 * x.seen)
        return;
    const matching chance = match_rows(s, -1, 4);
    g_autofree char *to = name_of(s, x.example), *from = name_of(s, x.source);
    if (10 * chance.covered < chance.seen)
        ac_search_accept(
            s,
            AC_SAY("%s has the right values, shifted along its rows, as when they are stored or "
                   "read with the wrong row length, such as a padded head size",
                   ac_tensor_noun(&s->scene->view, s->focus)),
            AC_SAY("the elements from %s on are those that belong from %s on", to, from));
}

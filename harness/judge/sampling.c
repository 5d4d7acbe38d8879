#include "harness/judge/sampling.h"

#include "cases/rows.h"

enum { ROWS_OF_A_PART = 32 };

/* Takes `count` of the first `length` positions, or of those that `among` lists. */
static void take(bool *taken, const ac_case *c, int64_t length, int64_t count,
                 const int64_t *among) {
    count = MIN(count, length);
    g_autofree int64_t *places =
        count ? ac_rows_choose(length, count, NULL, (uint32_t)c->seed) : NULL;
    for (int64_t n = 0; n < count; n++)
        taken[among ? among[places[n]] : places[n]] = true;
}

/* A loss may be on only a few tokens. If all of those are taken, dK and dV can be judged too. */
static void take_rows_with_do(bool *taken, const ac_inputs *inputs) {
    const ac_case *c = &inputs->c;
    g_autofree int64_t *live = g_new(int64_t, (size_t)c->sq);
    int64_t count = 0;
    for (int64_t i = 0; c->grad && i < c->sq; i++) {
        int64_t head = 0;
        while (head < c->b * c->hq &&
               ac_inputs_gradient_at(inputs, head * c->sq + i) == AC_NO_TENSOR)
            head++;
        if (head < c->b * c->hq)
            live[count++] = i;
    }
    if (count < c->sq)
        take(taken, c, count, count <= AC_SAMPLED_ROWS ? count : ROWS_OF_A_PART, live);
}

/* Sets the rows, and returns how many there are. */
static int64_t choose(ac_sampling *s) {
    const ac_case *c = &s->inputs.c;
    g_autofree bool *taken = g_new0(bool, (size_t)c->sq);
    take(taken, c, c->sq, AC_SAMPLED_ROWS, NULL);
    /* Those would seldom fall in a short sequence. */
    for (int b = 0; b < c->qlens.count; b++)
        take(taken, c, c->qlens.of[b], ROWS_OF_A_PART, NULL);
    take_rows_with_do(taken, &s->inputs);
    s->rows = g_new(int64_t, (size_t)c->sq);
    int64_t count = 0;
    for (int64_t i = 0; i < c->sq; i++)
        if (taken[i])
            s->rows[count++] = i;
    return count;
}

bool ac_sampling_init(ac_sampling *s, const ac_inputs *inputs, const ac_tensors *outputs,
                      bool sample, GError **error) {
    *s = (ac_sampling){*inputs, *outputs, NULL};
    const ac_case *c = &inputs->c;
    const int64_t count = sample && !c->rows ? choose(s) : c->sq;
    if (count == c->sq)
        return true;
    if (c->leftpad.count || c->nan)
        return ac_fail(error, AC_EXIT_USAGE, "a case with leftpad or nan cannot be sampled");
    s->inputs.c.rows = count;
    s->inputs.chosen = s->rows;
    if (ac_inputs_stray_gradient(&s->inputs) >= 0)
        s->outputs.at[AC_DK] = s->outputs.at[AC_DV] = s->outputs.at[AC_DSINK] = NULL;
    s->outputs.at[AC_DBIAS] = s->outputs.at[AC_DPREBIAS] = NULL;
    return true;
}

void ac_sampling_clear(ac_sampling *s) {
    g_free(s->rows);
}

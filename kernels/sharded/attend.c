/* One step: which calls it takes, and how their results and the sinks are merged. */
#include "sharded.h"

#include <stdlib.h>

typedef struct {
    int64_t position, row;
} token;

static int by_position(const void *left, const void *right) {
    const token *a = left, *b = right;
    return (a->position > b->position) - (a->position < b->position);
}

typedef struct {
    int64_t *rows, count;
    sh_piece *pieces;
} cutting;

/* Sorts a sequence's tokens, and leaves out the padding. */
static cutting cut(const sh_work *work, sh_role positions, int64_t b) {
    const ac_problem *p = work->problem;
    const int64_t most = work->at[positions].n[2];
    token *tokens = sh_allocate(most, sizeof(token));
    int64_t count = 0;
    for (int64_t s = 0; s < most; s++)
        if (sh_position(work, positions, b, s) >= 0)
            tokens[count++] = (token){sh_position(work, positions, b, s), s};
    qsort(tokens, (size_t)count, sizeof(token), by_position);

    const bool in_runs = !sh_gives_positions(p) &&
                         p->features & (AC_FEATURE_CAUSAL | AC_FEATURE_WINDOW | AC_FEATURE_ALIBI);
    cutting c = {sh_allocate(count, sizeof(int64_t)), 0, sh_allocate(count, sizeof(sh_piece))};
    for (int64_t n = 0; n < count; n++) {
        c.rows[n] = tokens[n].row;
        if (n == 0 || (in_runs && tokens[n].position != tokens[n - 1].position + 1))
            c.pieces[c.count++] = (sh_piece){c.rows + n, 0, tokens[n].position};
        c.pieces[c.count - 1].count++;
    }
    free(tokens);
    return c;
}

void sh_attend(sh_work *work, int step) {
    (void)step;
    const ac_problem *p = work->problem;
    for (int64_t b = 0; b < p->b; b++) {
        const cutting sides[] = {cut(work, SH_Q_POSITIONS, b), cut(work, SH_KV_POSITIONS, b)};
        const int64_t diagonal = p->diagonals ? ac_load_int(p->diagonals, b, 0, 0, 0) : p->diagonal;
        for (int64_t i = 0; i < sides[0].count; i++)
            for (int64_t j = 0; j < sides[1].count && !work->error; j++)
                sh_call_local(work,
                              &(sh_call){b, diagonal, sides[0].pieces[i], sides[1].pieces[j]});
        for (int side = 0; side < 2; side++) {
            free(sides[side].rows);
            free(sides[side].pieces);
        }
    }
}

/* The weights of two parts whose LSEs are given, and the LSE of both. They come from the LSEs'
 * difference, which is exact where the LSEs themselves are large and coarse. */
static float weigh(float a, float b, float *weight_a, float *weight_b) {
    const float lighter = expf(-fabsf(a - b)), heavier = 1 / (1 + lighter);
    *weight_a = a >= b ? heavier : lighter * heavier;
    *weight_b = a >= b ? lighter * heavier : heavier;
    return fmaxf(a, b) + log1pf(lighter);
}

void sh_merge(const sh_work *work, float *o, float *lse, const float *part, float part_lse) {
    float old_weight = 0, new_weight = 0;
    *lse = weigh(*lse, part_lse, &old_weight, &new_weight);
    for (int64_t e = 0; e < work->problem->dv; e++)
        o[e] = sh_hold(work, o[e] * old_weight + part[e] * new_weight);
}

static void sink_row(sh_work *work, int64_t b, int64_t h, int64_t s) {
    const float sink = *sh_row(&work->at[SH_SINK], 0, h, 0);
    float *o = sh_row(&work->at[SH_O], b, h, s), *lse = sh_row(&work->at[SH_LSE], b, h, s);
    if (work->pass == SH_FORWARD) {
        float kept = 0, unused = 0;
        *lse = weigh(*lse, sink, &kept, &unused);
        for (int64_t e = 0; e < work->problem->dv; e++)
            o[e] *= kept;
        return;
    }
    const float *dout = sh_row(&work->at[SH_DO], b, h, s);
    float delta = work->at[SH_DLSE].x ? -*sh_row(&work->at[SH_DLSE], b, h, s) : 0;
    for (int64_t e = 0; e < work->problem->dv; e++)
        delta += dout[e] * o[e];
    *sh_row(&work->at[SH_DSINK], 0, h, 0) -= expf(sink - *lse) * delta;
}

void sh_sink(sh_work *work) {
    const int64_t *n = work->at[SH_O].n;
    for (int64_t b = 0; work->at[SH_SINK].x && b < n[0]; b++)
        for (int64_t h = 0; h < n[1]; h++)
            for (int64_t s = 0; s < n[2]; s++)
                if (sh_position(work, SH_Q_POSITIONS, b, s) >= 0)
                    sink_row(work, b, h, s);
}

#include "reference/scores.h"

#define FAR (INT64_C(1) << 40)

/* The kept entries lie on the diagonals j - i in [begin, end). */
static ac_range band(const ac_inputs *inputs, int64_t b G_GNUC_UNUSED) {
    const ac_case *c = &inputs->c;
    const int64_t offset = c->align == AC_ALIGN_BR ? c->skv - c->sq : 0;
    const int64_t left = c->window.left < 0 ? FAR : c->window.left;
    const int64_t right = c->causal ? 0 : c->window.right < 0 ? FAR : c->window.right;
    return (ac_range){offset - left, offset + right + 1};
}

static ac_range clip(int64_t begin, int64_t end, int64_t length) {
    begin = CLAMP(begin, 0, length);
    return (ac_range){begin, CLAMP(end, begin, length)};
}

ac_range ac_keys_of(const ac_inputs *inputs, int64_t b, ac_range queries) {
    const ac_range diagonals = band(inputs, b);
    return clip(queries.begin + diagonals.begin, queries.end - 1 + diagonals.end, inputs->c.skv);
}

ac_range ac_queries_of(const ac_inputs *inputs, int64_t b, ac_range keys) {
    const ac_range diagonals = band(inputs, b);
    return clip(keys.begin - (diagonals.end - 1), keys.end - diagonals.begin, inputs->c.sq);
}

void ac_scores_finish(const ac_inputs *inputs, ac_tile *t) {
    for (int64_t r = 0; r < t->rows; r++) {
        const ac_range kept = ac_keys_of(inputs, t->b, (ac_range){t->i + r, t->i + r + 1});
        double *s = t->s + r * t->cols;
        for (int64_t x = 0; x < t->cols; x++)
            if (t->j + x < kept.begin || t->j + x >= kept.end)
                s[x] = -INFINITY;
    }
}

/* Weights in which one term of the logit has the wrong size, in some tiles or heads and perhaps not
 * in others, as when only one of a kernel's loops has the mistake. */
#include "harness/diagnose/catalogue.h"
#include "harness/diagnose/table.h"

enum { BLOCK = 16, FEWEST_IN_A_BLOCK = 6 };
enum { CAP, SCORE, BIAS, ALIBI };

/* Sums about the means of blocks, of the term x and of y, the log of the ratio. */
typedef struct {
    double n, xx, xy, yy;
} moments;

static double term_of(const ac_table *t, int term, int64_t row, int64_t j) {
    const ac_inputs *inputs = &t->s->scene->inputs;
    const double score = t->scores[row * t->keys + j], cap = inputs->c.softcap;
    const double capped = cap ? cap * tanh(score / cap) : score;
    if (term == ALIBI)
        return -inputs->tensors.at[AC_SLOPES][row / t->s->scene->view.sq % inputs->c.hq] *
               (double)llabs(j - t->positions[row]);
    return term == CAP ? capped - score : term == SCORE ? capped : t->biases[row * t->keys + j];
}

static moments moments_of(const ac_table *t, int term, int64_t row, int64_t first) {
    moments m = {0};
    double xs = 0, ys = 0;
    for (int64_t j = first; j < MIN(first + BLOCK, t->keys); j++) {
        if (!ac_table_is_clear(t, row * t->keys + j))
            continue;
        const double x = term_of(t, term, row, j), y = logf(t->ratios[row * t->keys + j]);
        m = (moments){m.n + 1, m.xx + x * x, m.xy + x * y, m.yy + y * y};
        xs += x;
        ys += y;
    }
    return m.n < FEWEST_IN_A_BLOCK ? (moments){0}
                                   : (moments){m.n - 1, m.xx - xs * xs / m.n, m.xy - xs * ys / m.n,
                                               m.yy - ys * ys / m.n};
}

/* Of the blocks in which the ratio is not constant. */
typedef struct {
    double wrong, right;  /* how many there are; and how many others would have shown the mistake */
    double unexplained;   /* how many the factor does not fit */
    double squares, left; /* of y, before and after a factor is fitted to each head */
    double least, most;   /* of those factors */
    int64_t row, first;   /* one of them */
} survey;

static void survey_head(const ac_table *t, int term, int64_t head, survey *all) {
    const int64_t rows = t->s->scene->view.sq;
    const double flat = pow(3 * ac_table_noise(t), 2);
    moments sum = {0};
    for (int pass = 0; pass < 2; pass++) {
        const double slope = sum.xx ? sum.xy / sum.xx : 0;
        for (int64_t at = 0, each = (t->keys + BLOCK - 1) / BLOCK; at < rows * each; at++) {
            const int64_t row = head * rows + at / each, first = at % each * BLOCK;
            const moments m = moments_of(t, term, row, first);
            all->right += pass && m.yy <= flat * m.n && slope * slope * m.xx > 4 * flat * m.n;
            all->unexplained +=
                pass && m.yy > flat * m.n &&
                m.yy - 2 * slope * m.xy + slope * slope * m.xx > flat * m.n + m.yy / 4;
            if (pass || m.yy <= flat * m.n)
                continue;
            sum = (moments){sum.n + m.n, sum.xx + m.xx, sum.xy + m.xy, sum.yy + m.yy};
            all->row = all->wrong ? all->row : row;
            all->first = all->wrong++ ? all->first : first;
        }
    }
    all->squares += sum.yy;
    all->left += sum.xx ? sum.yy - sum.xy * sum.xy / sum.xx - sum.n * flat / 6 : sum.yy;
    all->least = sum.xx ? fmin(all->least, 1 + sum.xy / sum.xx) : all->least;
    all->most = sum.xx ? fmax(all->most, 1 + sum.xy / sum.xx) : all->most;
}

static bool read_term(const ac_table *t, int term) {
    static const char *const nouns[] = {"the softcap", "the scale", "the bias", "ALiBi's slope"};
    const ac_case *c = &t->s->scene->view;
    survey all = {.least = INFINITY, .most = -INFINITY};
    for (int64_t head = 0; head < c->b * c->hq; head++)
        survey_head(t, term, head, &all);
    const bool common =
        all.most - all.least<0.05 * fmax(fabs(all.most), 1), some = all.right> all.wrong / 20;
    const bool absent = common && fabs(all.most) < 0.05;
    if (all.wrong < 2 || all.left > all.squares / 50 || all.unexplained > all.wrong / 100 ||
        (term == CAP && !absent))
        return false;
    g_autofree char *size =
        absent   ? g_strdup("")
        : common ? AC_SAY("it is %.3g times what it should be. ", (all.least + all.most) / 2)
                 : AC_SAY("it is from %.3g to %.3g times what it should be. ", all.least, all.most);
    return ac_table_try(t, 0.05,
                        AC_SAY("%s is %s%s", nouns[term],
                               absent ? "left out"
                               : common
                                   ? "wrong"
                                   : "wrong, by a factor that differs between heads or sequences",
                               some ? " in some tiles, and right in others" : ""),
                        AC_SAY("%s%sne place where it shows is query %" PRId64 " of head %" PRId64
                               ", from key %" PRId64 " on",
                               size, *size ? "O" : "o", t->s->scene->queries[all.row % c->sq],
                               all.row / c->sq % c->hq, all.first));
}

bool ac_table_read_terms(const ac_table *t) {
    const ac_case *c = &t->s->scene->view;
    return (c->softcap && read_term(t, CAP)) || read_term(t, SCORE) ||
           (c->bias && read_term(t, BIAS)) || (c->alibi && read_term(t, ALIBI));
}

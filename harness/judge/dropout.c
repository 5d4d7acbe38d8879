#include "harness/judge/dropout.h"

#include "reference/exact/scores.h"

/* In standard deviations of a binomial count. */
#define LIMIT 6.0
/* Kernels compare a random byte with a threshold, which moves the rate by up to this. */
#define RESOLUTION 0x1p-8

typedef struct {
    double entries, dropped, unwritten;
} tally;

static void count_row(const ac_inputs *inputs, int64_t row, double *scratch, const float *keep,
                      tally *t) {
    const ac_case *c = &inputs->c;
    ac_scores_row_mask(inputs, row, scratch);
    for (int64_t j = 0; j < c->skv; j++) {
        const bool counts = scratch[j] == 0, written = keep[j] == 0 || keep[j] == 1;
        t->entries += counts;
        t->dropped += counts && keep[j] == 0;
        t->unwritten += counts && !written;
    }
}

/* The Chernoff exponent of seeing the share x where the chance is p. Unlike a normal approximation,
 * it holds for rare events and few entries. */
static double divergence(double x, double p) {
    return (x > 0 ? x * log(x / p) : 0) + (x < 1 ? (1 - x) * log((1 - x) / (1 - p)) : 0);
}

char *ac_dropout_inspect(const ac_inputs *inputs, const float *keep) {
    const ac_case *c = &inputs->c;
    g_autofree double *scratch = g_new(double, (size_t)c->skv);
    tally t = {0};
    for (int64_t row = 0; row < c->b * c->hq * c->sq; row++)
        count_row(inputs, row, scratch, keep + row * c->skv, &t);
    if (t.unwritten)
        return g_strdup_printf("%.0f entries of its dropout mask were never written", t.unwritten);
    const double rate = t.dropped / MAX(t.entries, 1);
    const double nearest = CLAMP(rate, c->dropout - RESOLUTION, c->dropout + RESOLUTION);
    if (rate == nearest || 2 * t.entries * divergence(rate, nearest) <= LIMIT * LIMIT)
        return NULL;
    return g_strdup_printf("it dropped %.4f of %.0f entries, where the rate is %g", rate, t.entries,
                           c->dropout);
}

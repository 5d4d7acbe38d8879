/* The gain of O and dV that the model explains: errors that do not average out over the tensor. */
#include "reference/model.h"

/* 1 if all elements have the same value, and near 0 if their signs are random. */
static double sameness(const ac_model *m, ac_slot slot) {
    const size_t count = ac_slot_count(m->c, slot);
    double sum = 0, squares = 0, live = 0;
    for (size_t at = 0; at < count; at++) {
        const double x = m->f->out[slot].total[at];
        sum += x;
        squares += x * x;
        live += x != 0;
    }
    return squares > 0 ? sum * sum / (live * squares) : 0;
}

double ac_model_slack(const ac_model *m, ac_slot slot) {
    const ac_case *c = m->c;
    const ac_pass pass = ac_slot_pass(slot);
    const ac_rounding *rounding = &m->rounding[pass];
    const int64_t group = c->hq / c->hkv;
    const double per_head = (double)(group * c->sq), u_held = sqrt(3 * rounding->held);
    /* A coarse grouping here would excuse truncation wherever scores are small. */
    ac_alike close;
    ac_alike_find(&close, m->f, AC_PER_QUERY, false, m->operands.unit / 4);

    double bias = 0, shared = 0, alike = 0, terms = slot == AC_DV ? per_head : 0, live = 0;
    for (int64_t row = 0; row < c->b * c->hq * c->sq; row++) {
        const ac_model_query *query = &m->queries[row];
        if (!query->kept)
            continue;
        live++;
        terms = slot == AC_O ? MAX(terms, query->kept) : terms;
        /* Noise in the scores raises the mean of their exponentials. */
        bias +=
            MIN(query->sum_a[pass], 1) + query->lost[pass] + (slot == AC_O ? query->sum_bias : 0);
        /* A large LSE is coarse, and a merge that is too small to move it is lost. */
        bias += MIN(0x1p-24 * fabs(m->f->out[AC_LSE].total[row]), 1);
        /* Alike rows have the same errors from rounding P, and then from being stored. */
        const double share = ac_peers(&close, row, per_head) / per_head;
        const bool noisy = rounding->rp || rounding->partials;
        shared += (share + 1 / per_head) *
                  (query->rebuilt - query->var_norm + rounding->rp / query->kept +
                   (noisy ? m->store[slot].r / (double)c->dv : 0));
        alike += share;
    }
    ac_alike_clear(&close);
    if (!live)
        return 0;
    /* Where all elements are alike, so are their partial sums, and how those round. */
    const double partials =
        u_held * sqrt(MIN(rounding->partials, terms) * (sameness(m, slot) + alike / live)) / 2;
    return bias / live + sqrt(3 * shared / live) + partials +
           (slot == AC_DV ? ac_sum_bias(m, per_head, per_head * alike / live) : 0);
}

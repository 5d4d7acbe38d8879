/* What merging partial sums in the input dtype does when their weights are far from equal. */
#include "reference/budget/model.h"

/* How much the row's V changes from one key to the next, relative to its O: the root of half the
 * mean square of that step, over the mean square of O. */
static double roughness(const ac_model_block *mb, int64_t r) {
    const ac_model *m = mb->m;
    const int64_t dv = m->c->dv;
    const double *o = mb->block->out[AC_O].total + r * dv;
    double size = AC_T32;
    for (int64_t e = 0; e < dv; e++)
        size += o[e] * o[e];
    return sqrt(m->v_steps[mb->block->head / (m->c->hq / m->c->hkv)] / size);
}

/* The weight in those of a row's `parts` that are light: each weighs under `limit`, and its own
 * noise moves O by less than that. A part with more noise lands anywhere between two values of the
 * dtype, and so is rounded without bias. A kernel may cut the row anywhere, so it is looked at in
 * pieces of half the size. */
static double light_weight(const ac_block *block, int64_t r, double kept, double parts,
                           double rough, double limit) {
    const double size = floor(MAX(kept / parts / 2, 1)), pieces = kept / parts / size;
    double light = 0, piece = 0, squares = 0, count = 0;
    for (const ac_tile *t = block->tiles; t < block->tiles + block->tile_count; t++) {
        for (int64_t at = r * t->cols; at < (r + 1) * t->cols; at++) {
            piece += t->p[at];
            squares += t->p[at] * t->p[at];
            count += t->s[at] != -INFINITY;
            if (count == size) {
                light += MAX(piece * pieces, sqrt(squares * pieces) * rough) < limit ? piece : 0;
                piece = squares = count = 0;
            }
        }
    }
    return light;
}

double ac_heaviest_key(const ac_block *block, int64_t r) {
    double heaviest = 0;
    for (const ac_tile *t = block->tiles; t < block->tiles + block->tile_count; t++)
        for (int64_t at = r * t->cols; at < (r + 1) * t->cols; at++)
            heaviest = MAX(heaviest, t->p[at]);
    return heaviest;
}

void ac_model_merge(const ac_model_block *mb, int64_t r, bool alike_keys) {
    const ac_model *m = mb->m;
    const ac_block *block = mb->block;
    ac_model_query *query = &m->queries[block->first + r];
    const double p_sink = m->f->softmax[block->first + r].p_sink;
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++) {
        const double u = sqrt(3 * m->rounding[pass].held),
                     parts = MIN(m->rounding[pass].partials, query->kept);
        if (!parts)
            continue;
        const double rough = roughness(mb, r);
        query->lost[pass] =
            fmin(light_weight(block, r, query->kept, parts, rough, 4 * u), u * parts);
        if (pass == AC_BACKWARD)
            continue;
        query->lost[pass] += MIN(p_sink, u);
        /* A part under LSE's last bit does not move it. Equal parts of weight w move it by steps
         * that differ by w^2, so light ones all round alike. */
        const double last_bit = 0x1p-23 * fabs(m->f->softmax[block->first + r].lse);
        const double limit = alike_keys ? sqrt(last_bit) : last_bit;
        query->unmerged =
            fmin(light_weight(block, r, query->kept, parts, 0, limit), parts * last_bit / 2);
        /* A running sum is on average half of its total, unless it starts with most of it. */
        double heaviest = ac_heaviest_key(block, r);
        heaviest /= MAX(1 - p_sink, heaviest + AC_T32);
        query->merged = m->rounding[pass].held * parts * heaviest;
        /* A light part or sink multiplies an O that is already rounded by nearly 1. After a heavy
         * key, the light parts move O by much the same step, which rounds the same way each time.
         */
        const double light = light_weight(block, r, query->kept, parts, rough, 16 * u) +
                             (p_sink < 16 * u ? p_sink : 0);
        query->light = MIN(light, u * sqrt(parts / 4 + ac_square((parts - 1) * heaviest) / 3));
    }
}

#include "reference/alike.h"

#include <cblas.h>
#include <xxhash.h>

enum { PROBES = 8, FINER = 32 };

/* The tokens on one side of one KV head, and those on the other side, which probe them. */
typedef struct {
    ac_slot own[2], other[2]; /* Q or K, then dO or V */
    int64_t first, count, other_first, other_count;
} tokens;

typedef struct {
    uint64_t cell, fine; /* on the grid, and on a far finer one */
    int64_t row;
} member;

static int64_t width_of(const ac_f64 *f, ac_slot slot) {
    return ac_slot_shape(&f->inputs->c, slot).n[3];
}

/* A count x probes matrix: each token's products with tokens spread evenly over the other side. */
static double *signatures(const ac_f64 *f, const tokens *t, int pair, int64_t probes) {
    const int64_t width = width_of(f, t->own[pair]), spacing = t->other_count / probes;
    double *out = g_new(double, (size_t)(t->count * probes));
    cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)t->count, (int)probes, (int)width, 1,
                f->in[t->own[pair]] + t->first * width, (int)width,
                f->in[t->other[pair]] + (t->other_first + spacing / 2) * width,
                (int)(spacing * width), 0, out, (int)probes);
    return out;
}

/* Hashes each token's signature, on a grid of the given pitch, into its cell. */
static void refine_cells(member *members, const tokens *t, const double *signature, int64_t probes,
                         double pitch) {
    /* A constant added to all of one query's scores leaves its P alone. */
    const bool relative = t->own[0] == AC_Q;
    for (int64_t n = 0; n < t->count; n++) {
        const double *x = signature + n * probes;
        double grid[PROBES], fine[PROBES];
        for (int64_t i = 0; i < probes; i++) {
            const double place = (x[i] - (relative ? x[0] : 0)) / pitch;
            grid[i] = rint(place) + 0.0;
            fine[i] = rint(place * FINER) + 0.0;
        }
        members[n].fine =
            XXH3_64bits_withSeed(fine, (size_t)probes * sizeof *fine, members[n].fine);
        members[n].cell =
            XXH3_64bits_withSeed(grid, (size_t)probes * sizeof *grid, members[n].cell);
    }
}

static int by_cell_then_row(const void *left, const void *right) {
    const member *a = left, *b = right;
    if (a->cell != b->cell)
        return a->cell < b->cell ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

static member *sorted_members(const ac_f64 *f, const tokens *t, bool and_dp, double unit) {
    const ac_case *c = &f->inputs->c;
    const int64_t probes = MIN(PROBES, t->other_count);
    /* Terms round alike within one step of their format, or of an fp32 sum of all of them. The grid
     * is far coarser than that, so that it seldom cuts a cluster in two; less so with few probes,
     * which tell tokens apart less well. */
    const double step = MAX(unit, (double)t->count * 0x1p-24);
    const double pitch = 4 * (double)probes * step;

    member *members = g_new(member, (size_t)t->count);
    for (int64_t n = 0; n < t->count; n++)
        members[n] = (member){.row = t->first + n};
    g_autofree double *scores = signatures(f, t, 0, probes);
    for (int64_t at = 0; at < t->count * probes; at++)
        scores[at] = c->softcap ? c->softcap * tanh(c->scale * scores[at] / c->softcap)
                                : c->scale * scores[at];
    refine_cells(members, t, scores, probes, pitch);
    if (and_dp) {
        g_autofree double *dp = signatures(f, t, 1, probes);
        const int64_t count = t->count * probes;
        const double rms = cblas_dnrm2((int)count, dp, 1) / sqrt((double)count);
        refine_cells(members, t, dp, probes, rms > 0 ? pitch * rms : 1);
    }
    qsort(members, (size_t)t->count, sizeof *members, by_cell_then_row);
    return members;
}

/* Raises the rows of `shared` to what these m members have in common, spread over a group of
 * `whole`, and returns its share of their mean square. A kernel's running max differs from tile to
 * tile, so any stretch of them may round its own way. */
static double measure_group(const double *x, int64_t width, const member *group, int64_t m,
                            int64_t whole, double *shared) {
    double common = 0, all = 0;
    for (int64_t e = 0; e < width; e++) {
        double sum = 0, low = 0, high = 0, squares = 0;
        for (int64_t n = 0; n < m; n++) {
            const double value = x[group[n].row * width + e];
            sum += value;
            low = MIN(low, sum);
            high = MAX(high, sum);
            squares += value * value;
        }
        const double excess =
            MAX(0, (high - low) * (high - low) - squares) / (double)(m * (whole - 1));
        for (int64_t n = 0; n < m; n++)
            shared[group[n].row * width + e] = MAX(shared[group[n].row * width + e], excess);
        common += excess;
        all += squares / (double)m;
    }
    return all > 0 ? common / all : 0;
}

/* Where the run of members in the same cell as `begin` ends. */
static int64_t end_of_cell(const member *members, int64_t begin, int64_t count) {
    int64_t end = begin;
    while (end < count && members[end].cell == members[begin].cell)
        end++;
    return end;
}

/* A cell can hold several clusters, which cancel in its sum but each round their own way. */
static void measure_clusters(const double *x, int64_t width, const member *group, int64_t m,
                             double *shared) {
    g_autofree member *finer = g_new(member, (size_t)m);
    for (int64_t n = 0; n < m; n++)
        finer[n] = (member){.cell = group[n].fine, .row = group[n].row};
    qsort(finer, (size_t)m, sizeof *finer, by_cell_then_row);
    for (int64_t begin = 0, end = 0; begin < m; begin = end) {
        end = end_of_cell(finer, begin, m);
        if (end - begin > 1 && end - begin < m)
            measure_group(x, width, finer + begin, end - begin, m, shared);
    }
}

static void add_group(ac_alike *alike, const ac_f64 *f, const tokens *t, const member *group,
                      int64_t m) {
    double likeness = 0;
    for (int pair = 0; m > 1 && pair < 2 && f->in[t->own[pair]]; pair++) {
        const ac_slot slot = t->own[pair];
        if (!alike->shared[slot])
            alike->shared[slot] = g_new0(double, ac_slot_count(&f->inputs->c, slot));
        likeness = measure_group(f->in[slot], width_of(f, slot), group, m, m, alike->shared[slot]);
        measure_clusters(f->in[slot], width_of(f, slot), group, m, alike->shared[slot]);
    }
    for (int64_t n = 0; n < m; n++) {
        alike->size[group[n].row] = (double)m;
        alike->likeness[group[n].row] = likeness;
    }
}

void ac_alike_find(ac_alike *alike, const ac_f64 *f, ac_side side, bool and_dp, double unit) {
    const ac_case *c = &f->inputs->c;
    const int64_t queries = c->hq / c->hkv * c->sq, heads = c->b * c->hkv;
    tokens t = side == AC_PER_KEY ? (tokens){{AC_K, AC_V}, {AC_Q, AC_DO}, 0, c->skv, 0, queries}
                                  : (tokens){{AC_Q, AC_DO}, {AC_K, AC_V}, 0, queries, 0, c->skv};
    *alike = (ac_alike){.size = g_new(double, (size_t)(heads * t.count)),
                        .likeness = g_new(double, (size_t)(heads * t.count))};
    for (int64_t head = 0; head < heads; head++) {
        t.first = head * t.count;
        t.other_first = head * t.other_count;
        g_autofree member *members = sorted_members(f, &t, and_dp, unit);
        for (int64_t begin = 0, end = 0; begin < t.count; begin = end) {
            end = end_of_cell(members, begin, t.count);
            add_group(alike, f, &t, members + begin, end - begin);
        }
    }
}

void ac_alike_clear(ac_alike *alike) {
    g_free(alike->size);
    g_free(alike->likeness);
    for (ac_slot slot = AC_Q; slot <= AC_DO; slot++)
        g_free(alike->shared[slot]);
}

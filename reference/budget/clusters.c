#include "reference/budget/clusters.h"

#include "base/parallel.h"

#include <cblas.h>
#include <float.h>
#include <xxhash.h>

enum { PROBES = 8, FINER = 32 };

/* The tokens on one side of one KV head, and those on the other side, which probe them. */
typedef struct {
    ac_clusters *clusters;
    const ac_inputs *inputs;
    bool and_dp;
    double unit;
    ac_tensor_id own[2], other[2]; /* Q or K, then dO or V */
    int64_t count, other_count, head;
} tokens;

typedef struct {
    uint64_t cell, fine; /* on the grid, and on a far finer one */
    int64_t row;
} member;

static int64_t width_of(const tokens *t, ac_tensor_id tensor) {
    return ac_tensor_shape(&t->inputs->c, tensor).n[3];
}

AC_VECTORISED static double dot(const float *a, const float *b, int64_t count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t e = 0; e < count; e++)
        sum += (double)a[e] * b[e];
    return sum;
}

/* A count x probes matrix: each token's products with tokens spread evenly over the other side. */
static double *signatures(const tokens *t, int pair, int64_t probes) {
    const ac_tensor_id own = t->own[pair], other = t->other[pair];
    const int64_t width = width_of(t, own), spacing = t->other_count / probes;
    const int64_t first = t->head * t->count, other_first = t->head * t->other_count;
    const ac_scaled_rows x = ac_inputs_view(t->inputs, own, first),
                         y = ac_inputs_view(t->inputs, other, other_first + spacing / 2);
    double *out = ac_doubles(t->count * probes);
    for (int64_t n = 0; n < t->count; n++)
        for (int64_t i = 0; i < probes; i++)
            out[n * probes + i] =
                x.scale * y.scale * dot(x.x + n * width, y.x + i * spacing * width, width);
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

static member *sorted_members(const tokens *t) {
    const ac_case *c = &t->inputs->c;
    const int64_t probes = MIN(PROBES, t->other_count);
    /* Terms round alike within one step of their format, or of an fp32 sum of all of them. The grid
     * is far coarser than that, so that it seldom cuts a cluster in two; less so with few probes,
     * which tell tokens apart less well. */
    const double step = MAX(t->unit, (double)t->count * 0x1p-24);
    const double pitch = 4 * (double)probes * step;

    member *members = g_new(member, (size_t)t->count);
    for (int64_t n = 0; n < t->count; n++)
        members[n] = (member){.row = t->head * t->count + n};
    g_autofree double *scores = signatures(t, 0, probes);
    for (int64_t at = 0; at < t->count * probes; at++)
        scores[at] = c->softcap ? c->softcap * tanh(c->scale * scores[at] / c->softcap)
                                : c->scale * scores[at];
    refine_cells(members, t, scores, probes, pitch);
    if (t->and_dp) {
        g_autofree double *dp = signatures(t, 1, probes);
        const int64_t count = t->count * probes;
        const double rms = cblas_dnrm2((int)count, dp, 1) / sqrt((double)count);
        refine_cells(members, t, dp, probes, rms > 0 ? pitch * rms : 1);
    }
    qsort(members, (size_t)t->count, sizeof *members, by_cell_then_row);
    return members;
}

/* For each channel: the running sum of a cluster's vectors, and the sum of their squares. */
AC_VECTORISED static void add_member(const float *x, int64_t width, const ac_sum *sum,
                                     double *squares) {
    double *total = sum->total, *low = sum->low, *high = sum->high;
#pragma omp simd
    for (int64_t e = 0; e < width; e++) {
        total[e] += x[e];
        low[e] = MIN(low[e], total[e]);
        high[e] = MAX(high[e], total[e]);
        squares[e] += (double)x[e] * x[e];
    }
}

/* Raises the shared vectors of these m members to what they have in common, spread over a cluster
 * of `whole`, and returns its share of their mean square. A kernel's running max differs from tile
 * to tile, so any stretch of them may round its own way. */
static double measure_cluster(const tokens *t, ac_tensor_id tensor, const member *cluster,
                              int64_t m, int64_t whole) {
    const int64_t width = width_of(t, tensor);
    g_autofree double *room = ac_zeros(4 * (size_t)width);
    const ac_sum sum = {room, room + width, room + 2 * width};
    double *squares = room + 3 * width;
    const int64_t first = t->head * t->count;
    const float *x = ac_inputs_view(t->inputs, tensor, first).x;
    for (int64_t n = 0; n < m; n++)
        add_member(x + (cluster[n].row - first) * width, width, &sum, squares);

    const float *before = t->clusters->shared[tensor][cluster->row];
    float *shared = g_new(float, (size_t)width);
    g_ptr_array_add(t->clusters->vectors[t->head], shared);
    double common = 0, all = 0;
    for (int64_t e = 0; e < width; e++) {
        const double span = ac_sum_span(&sum, e);
        const double excess = MAX(0, span * span - squares[e]) / (double)(m * (whole - 1));
        shared[e] = fmaxf((float)MIN(sqrt(excess), FLT_MAX), before ? before[e] : 0);
        common += excess;
        all += squares[e] / (double)m;
    }
    for (int64_t n = 0; n < m; n++)
        t->clusters->shared[tensor][cluster[n].row] = shared;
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
static void measure_subclusters(const tokens *t, ac_tensor_id tensor, const member *cluster,
                                int64_t m) {
    g_autofree member *finer = g_new(member, (size_t)m);
    for (int64_t n = 0; n < m; n++)
        finer[n] = (member){.cell = cluster[n].fine, .row = cluster[n].row};
    qsort(finer, (size_t)m, sizeof *finer, by_cell_then_row);
    for (int64_t begin = 0, end = 0; begin < m; begin = end) {
        end = end_of_cell(finer, begin, m);
        if (end - begin > 1 && end - begin < m)
            measure_cluster(t, tensor, finer + begin, end - begin, m);
    }
}

static void add_cluster(const tokens *t, const member *cluster, int64_t m) {
    double correlation = 0;
    for (int pair = 0; m > 1 && pair < 2 && t->clusters->shared[t->own[pair]]; pair++) {
        correlation = measure_cluster(t, t->own[pair], cluster, m, m);
        measure_subclusters(t, t->own[pair], cluster, m);
    }
    for (int64_t n = 0; n < m; n++) {
        t->clusters->size[cluster[n].row] = (double)m;
        t->clusters->correlation[cluster[n].row] = correlation;
    }
}

static void cluster_head(void *context, int64_t head) {
    tokens t = *(const tokens *)context;
    t.head = head;
    t.clusters->vectors[head] = g_ptr_array_new_with_free_func(g_free);
    g_autofree member *members = sorted_members(&t);
    for (int64_t begin = 0, end = 0; begin < t.count; begin = end) {
        end = end_of_cell(members, begin, t.count);
        add_cluster(&t, members + begin, end - begin);
    }
}

void ac_clusters_find(ac_clusters *clusters, const ac_inputs *inputs, ac_side side, bool and_dp,
                      double unit) {
    const ac_case *c = &inputs->c;
    const int64_t queries = c->hq / c->hkv * c->sq, heads = c->b * c->hkv;
    tokens t = side == AC_PER_KEY ? (tokens){clusters,      inputs, and_dp,  unit, {AC_K, AC_V},
                                             {AC_Q, AC_DO}, c->skv, queries, 0}
                                  : (tokens){clusters,     inputs,  and_dp, unit, {AC_Q, AC_DO},
                                             {AC_K, AC_V}, queries, c->skv, 0};
    *clusters = (ac_clusters){.size = ac_doubles(heads * t.count),
                              .correlation = ac_doubles(heads * t.count),
                              .vectors = g_new(GPtrArray *, (size_t)heads),
                              .heads = heads};
    for (int pair = 0; pair < 2; pair++)
        if (ac_tensor_present(c, t.own[pair]))
            clusters->shared[t.own[pair]] = g_new0(const float *, (size_t)(heads * t.count));
    ac_parallel_for(heads, cluster_head, &t);
}

void ac_clusters_clear(ac_clusters *clusters) {
    g_free(clusters->size);
    g_free(clusters->correlation);
    AC_FOR_TENSORS (tensor, AC_OPERANDS)
        g_free(clusters->shared[tensor]);
    for (int64_t head = 0; head < clusters->heads; head++)
        g_ptr_array_unref(clusters->vectors[head]);
    g_free(clusters->vectors);
}

float *ac_clusters_gather(const ac_clusters *clusters, ac_tensor_id tensor, int64_t first,
                          int64_t count, int64_t width) {
    float *rows = NULL;
    for (int64_t n = 0; n < count; n++) {
        const float *shared = clusters->shared[tensor][first + n];
        if (shared && !rows)
            rows = g_new0(float, (size_t)(count * width));
        if (shared)
            memcpy(rows + n * width, shared, (size_t)width * sizeof *rows);
    }
    return rows;
}

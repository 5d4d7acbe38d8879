#include "cases/lists.h"

#include "base/vector.h"
#include "cases/random.h"

#include <inttypes.h>

typedef const ac_fill_point *point;

/* What a draw decides. Those of a list's own entries follow. */
enum { START, STEP, TURN, KIND, ENTRIES };

/* A number below `limit`, which is the same along the point's row. */
static int64_t draw(point at, int64_t what, int64_t limit) {
    const uint32_t stream = ac_tensor_info_of((ac_tensor_id)at->tensor)->random_stream;
    return (
        int64_t)(ac_random_uniform((ac_random){at->seed, stream << 8}, at->b, at->h, at->s, what) *
                 (double)limit);
}

/* How many keys, from the first, a list may take for query i. */
static int64_t keys_before(const ac_case *c, int64_t b, int64_t i) {
    const int64_t keys = ac_case_keys(c, b);
    const int64_t position = i + ac_case_diagonal(c, b);
    return c->causal ? CLAMP(position + 1, 0, keys) : keys;
}

static bool is_left_empty(const ac_case *c, point at) {
    return c->maskfill == AC_MASK_ANY && at->s % 16 == 3;
}

static int64_t common_factor(int64_t a, int64_t b) {
    while (b) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* A list walks round its keys, by a step that meets each once. It is in no order, half of the lists
 * have holes, and one that has taken every key ends in -1. */
double ac_listed_key(const ac_case *c, point at) {
    const int64_t keys = keys_before(c, at->b, at->s), count = MIN(keys, at->width);
    if (at->s >= ac_case_queries(c, at->b) || at->e >= count || is_left_empty(c, at))
        return -1;
    const int64_t turn = (at->e + draw(at, TURN, count)) % count;
    if (turn && (at->b + at->s) % 2 && !draw(at, ENTRIES + at->e, 8))
        return -1;
    int64_t step = 1 + draw(at, STEP, keys);
    while (common_factor(step, keys) != 1)
        step++;
    const int64_t start = c->maskfill ? ac_case_own_key(c, at->b, at->s) : draw(at, START, keys);
    return (double)((start + turn * step) % keys);
}

/* A list has one block from each of some equal stretches. Half of the lists are full. Under
 * maskfill=nonempty, one stretch gives the block that has its first query's own key. */
double ac_listed_block(const ac_case *c, point at) {
    const int64_t first = at->s * c->blockq,
                  end = MIN(first + c->blockq, ac_case_queries(c, at->b));
    const int64_t blocks = (keys_before(c, at->b, end - 1) + c->blockk - 1) / c->blockk;
    const int64_t most = MIN(blocks, at->width);
    const int64_t count = draw(at, KIND, 2) ? most : MIN(1 + draw(at, TURN, most), most);
    if (first >= end || at->e >= count || is_left_empty(c, at))
        return -1;
    const int64_t low = at->e * blocks / count, high = (at->e + 1) * blocks / count;
    const int64_t own = ac_case_own_key(c, at->b, first) / c->blockk;
    return (double)(c->maskfill && own >= low && own < high
                        ? own
                        : low + draw(at, ENTRIES + at->e, high - low));
}

/* Half of the tokens go on from the one before, so that some chains are long. */
double ac_listed_parent(const ac_case *c G_GNUC_UNUSED, point at) {
    return (double)(draw(at, KIND, 2) ? at->s - 1 : draw(at, START, at->s + 1) - 1);
}

/* One span lies in each of some equal stretches of the queries' positions. The first may begin
 * among the keys before them, and one that has no room is -1 to -1. */
double ac_listed_span(const ac_case *c, point at) {
    const int64_t queries = ac_case_queries(c, at->b), keys = ac_case_keys(c, at->b);
    const int64_t offset = ac_case_diagonal(c, at->b);
    const int64_t begin = CLAMP(offset - queries / 2, 0, keys), end = MIN(offset + queries, keys);
    const int64_t low = begin + (end - begin) * at->s / at->length,
                  high = begin + (end - begin) * (at->s + 1) / at->length;
    const int64_t margin = draw(at, ENTRIES + at->e, (high - low + 2) / 3);
    return (double)(high <= low ? -1 : at->e ? high - 1 - margin : low + margin);
}

static bool check_repeats(const ac_case *c, ac_tensor_id tensor, const float *x, GError **error) {
    const ac_shape shape = ac_tensor_shape(c, tensor);
    const int64_t width = shape.n[3];
    g_autofree double *list = x ? ac_doubles(width) : NULL;
    for (int64_t row = 0; x && row < ac_shape_rows(shape); row++) {
        for (int64_t e = 0; e < width; e++)
            list[e] = x[row * width + e];
        qsort(list, (size_t)width, sizeof *list, ac_compare_doubles);
        for (int64_t e = 0; e < width; e++)
            if (list[e] < -1 || (e && list[e] >= 0 && list[e] == list[e - 1]))
                return ac_fail(error, AC_EXIT_USAGE,
                               "list %" PRId64 " of sequence %" PRId64 " in %s has %.0f%s; give -1 "
                               "for an entry that is not used",
                               row % shape.n[2], row / shape.n[2] / shape.n[1],
                               ac_tensor_name(tensor), list[e], list[e] < 0 ? "" : " twice");
    }
    return true;
}

bool ac_lists_check(const ac_case *c, const ac_tensors *inputs, GError **error) {
    const float *parents = inputs->at[AC_PARENTS];
    for (int64_t at = 0; parents && at < c->b * c->sq; at++)
        if (parents[at] < -1 || parents[at] >= (float)(at % c->sq))
            return ac_fail(error, AC_EXIT_USAGE,
                           "parents[%" PRId64 ", %" PRId64 "] is %.0f, but must be an earlier "
                           "query, or -1",
                           at / c->sq, at % c->sq, parents[at]);
    return check_repeats(c, AC_INDICES, inputs->at[AC_INDICES], error) &&
           check_repeats(c, AC_BLOCK_INDICES, inputs->at[AC_BLOCK_INDICES], error);
}

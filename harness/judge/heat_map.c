#include "harness/judge/heat_map.h"

#include "base/vector.h"

#include <inttypes.h>
#include <math.h>

enum { FIRST_BAD_LEVEL = 5 };

static int level_of(double z) {
    const double size = fabs(z);
    return isnan(z) ? AC_LEVELS - 1
                    : (size >= 0.5) + (size >= 1) + (size >= 2) + (size >= 4) + (size > 8) +
                          (size >= 32) + (size >= 256) + (size >= 4096);
}

static void add_bad(ac_heat_map *p, ac_shape at, int64_t row) {
    for (int axis = 0; axis < 4; axis++) {
        p->low.n[axis] = p->bad_rows ? MIN(p->low.n[axis], at.n[axis]) : at.n[axis];
        p->high.n[axis] = MAX(p->high.n[axis], at.n[axis]);
    }
    p->bad_rows += !p->bad_rows || row != p->last_bad_row;
    p->last_bad_row = row;
}

/* If all of the elements are within the limit, counts their levels and sets the highest. */
AC_VECTORISED static bool add_good(ac_heat_map *p, const double *z, int64_t count, int *highest) {
    double half = 0, one = 0, two = 0, four = 0, bad = 0;
#pragma omp simd reduction(+ : half, one, two, four, bad)
    for (int64_t e = 0; e < count; e++) {
        const double size = fabs(z[e]);
        half += size >= 0.5 ? 1.0 : 0.0;
        one += size >= 1 ? 1.0 : 0.0;
        two += size >= 2 ? 1.0 : 0.0;
        four += size >= 4 ? 1.0 : 0.0;
        bad += size <= 8 ? 0.0 : 1.0;
    }
    const double from[] = {(double)count, half, one, two, four, 0};
    for (int level = 0; !bad && level < FIRST_BAD_LEVEL; level++) {
        p->histogram[level] += (int64_t)(from[level] - from[level + 1]);
        *highest = from[level] ? level : *highest;
    }
    return !bad;
}

void ac_heat_map_add(ac_heat_map *p, ac_shape shape, size_t first, const double *z, int64_t count) {
    ac_shape at = ac_shape_index(shape, first);
    const int64_t heads = shape.n[0] * shape.n[1], head = at.n[0] * shape.n[1] + at.n[1];
    uint8_t *cell = &p->cells[head * MIN(heads, AC_HEAT_MAP_BANDS) / heads]
                             [at.n[2] * MIN(shape.n[2], AC_HEAT_MAP_COLUMNS) / shape.n[2]];
    int highest = 0;
    const bool good = add_good(p, z, count, &highest);
    for (int64_t e = 0; !good && e < count; e++, at.n[3]++) {
        const int level = level_of(z[e]);
        p->histogram[level]++;
        highest = MAX(highest, level);
        if (level >= FIRST_BAD_LEVEL)
            add_bad(p, at, head * shape.n[2] + at.n[2]);
    }
    *cell = (uint8_t)MAX(*cell, 1 + highest);
}

static bool is_worse(double z, double than) {
    return !isnan(than) && !(fabs(z) <= fabs(than));
}

bool ac_heat_map_wants(const ac_heat_map *p, double z) {
    return p->worst_count < AC_HEAT_MAP_WORST || is_worse(z, p->worst[AC_HEAT_MAP_WORST - 1].z);
}

double ac_heat_map_threshold(const ac_heat_map *p) {
    return p->worst_count < AC_HEAT_MAP_WORST ? 0 : fabs(p->worst[AC_HEAT_MAP_WORST - 1].z);
}

void ac_heat_map_add_worst(ac_heat_map *p, const ac_element *element) {
    p->worst_count += p->worst_count < AC_HEAT_MAP_WORST;
    int place = p->worst_count - 1;
    for (; place > 0 && is_worse(element->z, p->worst[place - 1].z); place--)
        p->worst[place] = p->worst[place - 1];
    p->worst[place] = *element;
}

/* Says nothing of an axis that the errors span. */
static void add_stretch(GString *text, const ac_heat_map *p, ac_shape shape, int axis,
                        const char *noun) {
    const int64_t low = p->low.n[axis], high = p->high.n[axis];
    if (low == high && shape.n[axis] > 1)
        g_string_append_printf(text, "; only %s %" PRId64, noun, low);
    else if (high - low + 1 <= shape.n[axis] / (axis == 3 && p->bad_rows < 8 ? 8 : 2))
        g_string_append_printf(text, "; only %ss %" PRId64 " to %" PRId64, noun, low, high);
}

char *ac_heat_map_where(const ac_heat_map *p, ac_shape shape, const char *tokens) {
    if (!p->bad_rows)
        return NULL;
    const int64_t length = shape.n[2], first = p->low.n[2], last = p->high.n[2];
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%" PRId64 " of %" PRId64 " rows", p->bad_rows, ac_shape_rows(shape));
    if (length > 1 && first == last)
        g_string_append_printf(text, ", at %s %" PRId64, tokens, first);
    else if (length > 1)
        g_string_append_printf(text, ", from %s %" PRId64 " to %" PRId64, tokens, first, last);
    for (int64_t tile = 256; tile >= 16; tile /= 2) {
        /* The errors must also reach about as far back as that tile does. */
        const int64_t start = length / tile * tile;
        if (start && start < length && first >= start && first < start + 8) {
            g_string_append_printf(text, ": the last, partial tile of %" PRId64, tile);
            break;
        }
    }
    add_stretch(text, p, shape, 0, "sequence");
    add_stretch(text, p, shape, 1, "head");
    add_stretch(text, p, shape, 3, "channel");
    return g_string_free(text, FALSE);
}

json_t *ac_heat_map_record(const ac_heat_map *p, ac_shape shape) {
    json_t *bands = json_array(), *histogram = json_array();
    const int64_t columns = MIN(shape.n[2], AC_HEAT_MAP_COLUMNS);
    for (int64_t band = 0; band < MIN(shape.n[0] * shape.n[1], AC_HEAT_MAP_BANDS); band++) {
        char text[AC_HEAT_MAP_COLUMNS];
        for (int64_t x = 0; x < columns; x++)
            text[x] = " 0123456789"[p->cells[band][x]];
        json_array_append_new(bands, json_stringn(text, (size_t)columns));
    }
    for (int level = 0; level < AC_LEVELS; level++)
        json_array_append_new(histogram, json_integer(p->histogram[level]));
    return json_pack("{s[III] so so}", "shape", (json_int_t)shape.n[0], (json_int_t)shape.n[1],
                     (json_int_t)shape.n[2], "cells", bands, "histogram", histogram);
}

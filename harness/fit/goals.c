#include "harness/fit/goals.h"

static bool is_threshold(const ac_cover_item *item) {
    return (item->axis == AC_AXIS_KEYS && (item->value == AC_LONG_KEYS || item->value == 32769)) ||
           (item->axis == AC_AXIS_PREFILL && item->value == AC_TALL_QUERIES) ||
           (item->axis == AC_AXIS_BATCH && item->value >= AC_LARGE_BATCH);
}

static bool is_long(const ac_cover_item *item) {
    return item->axis == AC_AXIS_KEYS && item->value == AC_LONG_KEYS;
}

bool ac_goal_of_full(const ac_cover_item *a, const ac_cover_item *b, const ac_cover_item *c) {
    const bool pair = a == b || b == c || a == c;
    const ac_cover_item *three[] = {a, b, c};
    for (int n = 0; n < 3; n++)
        if (!three[n]->crossed && !(pair ? is_threshold(three[n]) : is_long(three[n])))
            return a == b && b == c;
    return true;
}

/* The values that the most popular models have. */
static bool is_common(const ac_cover_item *item) {
    const int64_t v = item->value;
    switch (item->axis) {
    case AC_AXIS_DTYPE:
        return !ac_dtype_is_fp8((ac_dtype)v) || v == AC_E4M3;
    case AC_AXIS_HEAD:
        return v == AC_HEAD(64, 64) || v == AC_HEAD(128, 128) || v == AC_HEAD(256, 256);
    case AC_AXIS_GROUP:
        return v == 1 || v == 4 || v == 8;
    case AC_AXIS_PAGE:
        return v == 0 || v == 16;
    case AC_AXIS_QUERIES:
        return v == 1 || v == AC_PREFILL;
    case AC_AXIS_MASK:
        return v <= AC_SLIDING;
    default:
        return item->crossed;
    }
}

bool ac_goal_of_spare(const ac_cover_item *a, const ac_cover_item *b, const ac_cover_item *c) {
    return is_common(a) + is_common(b) + is_common(c) == 2 &&
           (is_threshold(a) || is_threshold(b) || is_threshold(c));
}

/* What a run warns of, if a feature never meets it. */
static bool is_companion(const ac_cover_item *item) {
    return item->axis == AC_AXIS_DTYPE || (item->axis == AC_AXIS_GRAD && item->value) ||
           (item->axis == AC_AXIS_QUERIES && (item->value == 1 || item->value == AC_PREFILL));
}

bool ac_goal_of_auto(const ac_cover_item *a, const ac_cover_item *b, const ac_cover_item *c) {
    if (a != b && b != c && a != c)
        return false;
    const ac_cover_item *other = a == b ? c : b;
    return a == other ||
           (is_companion(a) && (other->axis >= AC_AXIS_MASK || is_companion(other)) &&
            other->crossed) ||
           (is_companion(other) && a->axis >= AC_AXIS_MASK && a->crossed);
}

bool ac_goal_of_few(const ac_cover_item *a, const ac_cover_item *b, const ac_cover_item *c) {
    return a == b && b == c && a->crossed && (a->axis >= AC_AXIS_MASK || is_companion(a));
}

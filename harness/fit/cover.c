#include "harness/fit/cover.h"

enum { LACKING, COVERED, IMPOSSIBLE };

/* What a roll decides. */
enum { NAME = 400, LEVEL };

static const ac_cover_item *item_at(const ac_cover *cover, int n) {
    return &g_array_index(cover->items, ac_cover_item, n);
}

void ac_cover_init(ac_cover *cover) {
    cover->items = g_array_new(FALSE, FALSE, sizeof(ac_cover_item));
    for (ac_axis axis = 0; axis < AC_AXIS_SQUARE; axis++) {
        bool any_usual = false;
        AC_FOR_VALUES(v, cover->domain, axis)
        any_usual |= v->of.weight > 0;
        AC_FOR_VALUES(v, cover->domain, axis) {
            const ac_cover_item item = {axis, v->of.value,
                                        axis < AC_CROSSED_AXES && (v->of.weight > 0 || !any_usual)};
            g_array_append_val(cover->items, item);
        }
    }
    const size_t count = cover->items->len;
    cover->states = g_malloc0(count * count * count);
}

void ac_cover_clear(ac_cover *cover) {
    g_clear_pointer(&cover->items, g_array_unref);
    g_clear_pointer(&cover->states, g_free);
}

/* A pair has its later item twice. */
static guint8 *state_of(const ac_cover *cover, int a, int b, int c) {
    const int low = MIN(a, MIN(b, c)), high = MAX(a, MAX(b, c)), middle = a + b + c - low - high;
    const size_t count = cover->items->len;
    return &cover->states[((size_t)low * count + (size_t)(middle == low ? high : middle)) * count +
                          (size_t)high];
}

/* Keys that are longer still count as long too. */
static bool has(const ac_point *point, const ac_cover_item *item) {
    const int64_t own = point->at[item->axis];
    return own == item->value ||
           (item->axis == AC_AXIS_KEYS && item->value == AC_LONG_KEYS && own > AC_LONG_KEYS);
}

void ac_cover_add(ac_cover *cover, const ac_point *point) {
    int own[AC_AXIS_COUNT + 1], count = 0;
    for (int n = 0; n < (int)cover->items->len; n++)
        if (has(point, item_at(cover, n)))
            own[count++] = n;
    for (int a = 0; a < count; a++)
        for (int b = a; b < count; b++)
            for (int c = b; c < count; c++)
                *state_of(cover, own[a], own[b], own[c]) = COVERED;
}

static bool clash(const ac_cover *cover, int a, int b) {
    return (a != b && item_at(cover, a)->axis == item_at(cover, b)->axis) ||
           *state_of(cover, a, b, b) == IMPOSSIBLE || *state_of(cover, a, a, a) == IMPOSSIBLE ||
           *state_of(cover, b, b, b) == IMPOSSIBLE;
}

static bool lacks(const ac_cover *cover, int a, int b, int c) {
    return *state_of(cover, a, b, c) == LACKING && !clash(cover, a, b) && !clash(cover, a, c) &&
           !clash(cover, b, c) &&
           cover->wants(item_at(cover, a), item_at(cover, b), item_at(cover, c));
}

/* How many lacking combinations the item would make with those chosen; -1 if it cannot join them.
 */
static int gain_of(const ac_cover *cover, const int *chosen, int count, int item) {
    int gain = lacks(cover, item, item, item);
    for (int a = 0; a < count; a++) {
        if (clash(cover, chosen[a], item))
            return -1;
        for (int b = a; b < count; b++)
            gain += lacks(cover, chosen[a], chosen[b], item);
    }
    return gain;
}

/* The axis's item that gains most, with ties going to the usual value; or -1. */
static int best_item(const ac_cover *cover, const int *chosen, int count, ac_axis axis,
                     int64_t usual) {
    int best = -1, most = -1;
    for (int n = 0; axis < AC_CROSSED_AXES && n < (int)cover->items->len; n++) {
        const ac_cover_item *item = item_at(cover, n);
        const int gain = item->axis == axis ? gain_of(cover, chosen, count, n) : -1;
        const int score = gain < 0 ? -1 : 4 * gain + 2 * (item->value == usual) + item->crossed;
        best = score > most ? n : best;
        most = MAX(most, score);
    }
    return best;
}

static ac_slot slot_for(const ac_cover *cover, const int *pins, int size) {
    ac_slot slot = {.point = cover->domain->anchor};
    int chosen[AC_AXIS_COUNT + 3], count = 0;
    for (; count < size; count++) {
        const ac_cover_item *item = item_at(cover, chosen[count] = pins[count]);
        ac_slot_pin(&slot, item->axis, item->value);
        slot.name = (uint32_t)ac_fit_roll(slot.name + item->axis, NAME, item->value, UINT32_MAX);
    }
    for (ac_axis axis = 0; axis < AC_AXIS_SQUARE; axis++) {
        if (ac_slot_pins(&slot, axis))
            continue;
        /* Where nothing is gained, the case stays cheap, and has no further feature. */
        const int levels = axis == AC_AXIS_HEAD || axis == AC_AXIS_GROUP ? 3 : AC_LEVELS_OF_AXIS;
        const int level = (int)ac_fit_roll(slot.name, LEVEL, axis, levels);
        const bool plain =
            (axis > AC_AXIS_PACKED && axis < AC_CROSSED_AXES) || axis == AC_AXIS_LAYOUT;
        const int64_t usual = plain ? slot.point.at[axis] : ac_axis_level(axis, level);
        slot.point.at[axis] = ac_fit_substitute(cover->domain, &slot, axis, usual);
        const int best = best_item(cover, chosen, count, axis, slot.point.at[axis]);
        if (best >= 0)
            slot.point.at[axis] = item_at(cover, chosen[count++] = best)->value;
    }
    /* A case that is small in every other way has room for a large batch. */
    if (size == 3 && slot.pinned >> AC_CROSSED_AXES == 0 &&
        slot.point.at[AC_AXIS_QUERIES] != AC_PREFILL) {
        slot.point.at[AC_AXIS_BATCH] = slot.name % 2 ? AC_MANY_TILES : AC_LARGE_BATCH;
        slot.point.at[AC_AXIS_KEYS] = 17;
        slot.stretched = UINT64_C(1) << AC_AXIS_BATCH;
    }
    return slot;
}

void ac_cover_complete(ac_cover *cover, int size, ac_cover_filler *fill, void *context) {
    /* The later items are the sizes, which go first since they leave the least choice. */
    for (int a = (int)cover->items->len - 1; a >= 0; a--) {
        for (int b = size > 1 ? 0 : a; b < a + (size < 2); b++) {
            for (int c = size > 2 ? 0 : b; c < b + (size < 3); c++) {
                if (!lacks(cover, a, b, c))
                    continue;
                const ac_slot slot = slot_for(cover, (const int[]){a, b, c}, size);
                if (!fill(context, &slot))
                    *state_of(cover, a, b, c) = IMPOSSIBLE;
            }
        }
    }
}

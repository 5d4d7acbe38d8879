#include "harness/fit/serving.h"

/* What a roll decides. */
enum { NAME = 600, LEVEL, JOINS, VALUE };

void ac_serving_draw(const ac_domain *domain, ac_slot *slot) {
    for (ac_axis axis = AC_SERVING_AXES; axis < AC_AXIS_MERGE; axis++) {
        if (ac_slot_pins(slot, axis) || ac_fit_roll(slot->name, JOINS, axis, 8))
            continue;
        int64_t best = -1;
        AC_FOR_VALUES(v, domain, axis) {
            const int64_t score = ac_fit_roll(slot->name, VALUE + axis, v->of.value, 1 << 30);
            slot->point.at[axis] = v->of.value && score > best ? v->of.value : slot->point.at[axis];
            best = v->of.value ? MAX(best, score) : best;
        }
    }
}

static int64_t drawn(uint32_t name, ac_axis axis, int levels) {
    return ac_axis_level(axis, (int)ac_fit_roll(name, LEVEL, axis, levels));
}

/* Slot n of a value. The first few are what an engine runs all day: a small paged batch in 16
 * bits, with no other feature. The rest draw every axis. */
static ac_slot slot_for(const ac_domain *domain, ac_axis axis, int64_t value, int n) {
    static const int64_t masks[] = {AC_CAUSAL_BOTTOM_RIGHT, AC_SLIDING, AC_NO_MASK};
    const uint32_t name = (uint32_t)ac_fit_roll((uint32_t)axis, NAME, value << 16 | n, UINT32_MAX);
    ac_slot slot = {.name = name, .point = domain->anchor};
    int64_t *at = slot.point.at;
    ac_slot_pin(&slot, axis, value);
    const bool plain = n < (int)G_N_ELEMENTS(masks);
    for (ac_axis other = 0; other < AC_AXIS_SQUARE; other++)
        if (!plain || !(ac_axis_is_feature(other) || other == AC_AXIS_LAYOUT))
            at[other] = drawn(name, other, AC_LEVELS_OF_AXIS);
    if (at[AC_AXIS_QUERIES] != AC_PREFILL && ac_fit_roll(name, JOINS, 0, 2))
        at[AC_AXIS_QUERIES] = 1;
    if (axis == AC_AXIS_LATENT && n % 4 < 3)
        at[AC_AXIS_HEAD] = n % 2 ? AC_HEAD(192, 128) : AC_HEAD(576, 512);
    if ((plain || axis == AC_AXIS_PREFIX) && !at[AC_AXIS_PAGE])
        at[AC_AXIS_PAGE] = 16;
    at[AC_AXIS_GRAD] |= axis == AC_AXIS_DLSE;
    if (!plain) {
        ac_serving_draw(domain, &slot);
        return slot;
    }
    at[AC_AXIS_DTYPE] = drawn(name, AC_AXIS_DTYPE, 7);
    at[AC_AXIS_HEAD] = axis == AC_AXIS_LATENT ? at[AC_AXIS_HEAD] : drawn(name, AC_AXIS_HEAD, 2);
    at[AC_AXIS_GROUP] = drawn(name, AC_AXIS_GROUP, 8);
    at[AC_AXIS_MASK] = masks[n];
    at[AC_AXIS_LENGTHS] = 1;
    at[AC_AXIS_BATCH] = 3;
    at[AC_AXIS_KV_HEADS] = 2;
    /* Lists differ from query to query, and video models train with them. An append of many tokens
     * crosses pages. */
    if ((axis >= AC_AXIS_LISTS || axis == AC_AXIS_APPEND) && n != 1) {
        at[AC_AXIS_QUERIES] = AC_PREFILL;
        at[AC_AXIS_PREFILL] = 129;
        at[AC_AXIS_PAGE] = n ? 0 : at[AC_AXIS_PAGE];
        at[AC_AXIS_GRAD] = n > 0 || axis == AC_AXIS_DLSE;
    }
    if (axis == AC_AXIS_APPEND && n == 1)
        at[AC_AXIS_CACHE] = ac_domain_find(domain, AC_AXIS_CACHE, 1) ? 1 : at[AC_AXIS_CACHE];
    return slot;
}

/* A variant often has its own code path, which may leave out what is done to the scores. */
static ac_slot with_scores(ac_slot slot) {
    slot.name++;
    slot.point.at[AC_AXIS_SOFTCAP] = slot.point.at[AC_AXIS_SINKS] = slot.point.at[AC_AXIS_ALIBI] =
        1;
    slot.stressed |= UINT64_C(1) << AC_AXIS_SOFTCAP;
    /* Several queries, so that the causal mask matters. */
    if (slot.point.at[AC_AXIS_QUERIES] != AC_PREFILL)
        slot.point.at[AC_AXIS_QUERIES] = 4;
    return slot;
}

GArray *ac_serving_slots(const ac_domain *domain, int each) {
    GArray *slots = g_array_new(FALSE, FALSE, sizeof(ac_slot));
    for (ac_axis axis = AC_SERVING_AXES; axis < AC_AXIS_COUNT; axis++) {
        const int values = (int)domain->values[axis]->len - !!ac_domain_find(domain, axis, 0);
        /* Most serving kernels have a few formats of cache, and spend most of their time there. */
        const int thirds = axis == AC_AXIS_CACHE    ? 18
                           : axis == AC_AXIS_LISTS  ? 6
                           : axis <= AC_AXIS_PREFIX ? 3
                                                    : 2;
        const int count = MAX(thirds * each / 3 / MAX(values, 1), 1);
        bool scores = each >= AC_SERVING_USUAL && axis != AC_AXIS_MERGE;
        AC_FOR_VALUES(v, domain, axis) {
            if (!v->of.value)
                continue;
            for (int n = 0; n < count; n++) {
                const ac_slot slot = slot_for(domain, axis, v->of.value, n);
                g_array_append_val(slots, slot);
            }
            if (scores) {
                const ac_slot slot = with_scores(slot_for(domain, axis, v->of.value, 0));
                g_array_append_val(slots, slot);
            }
            /* One format stands for the others. */
            scores &= axis == AC_AXIS_LISTS;
        }
    }
    return slots;
}

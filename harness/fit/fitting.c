#include "harness/fit/fitting.h"

#include "harness/judge/corners.h"

/* What a roll decides. */
enum { SUBSTITUTE = 200, START = 300, ORDER };

enum { TRIES = 3, MOST_ATTEMPTS = 24 };

/* A case's tensors, as floats, may take under an eighth of the 4 GB that a suite stays within. */
#define MOST_BYTES 0.45e9

typedef struct {
    ac_domain *domain;
    ac_allowance allowance;
    uint32_t corners;
    ac_fitted *result;
} fitting;

/* The largest value that is taken, from `least` up to but not including `below`; or AC_NO_VALUE. */
static int64_t next_down(const ac_domain *domain, ac_axis axis, int64_t least, int64_t below) {
    int64_t found = AC_NO_VALUE;
    AC_FOR_VALUES(v, domain, axis)
    if (v->of.value >= least && v->of.value < below)
        found = MAX(found, v->of.value);
    return found;
}

int64_t ac_fit_substitute(const ac_domain *domain, const ac_slot *slot, ac_axis axis,
                          int64_t value) {
    if (ac_domain_find(domain, axis, value))
        return value;
    const bool ordered =
        ac_axis_is_size(axis) || axis == AC_AXIS_SQUARE || axis == AC_AXIS_MULTIPLE;
    if (ordered && next_down(domain, axis, 0, value) != AC_NO_VALUE)
        return next_down(domain, axis, 0, value);
    /* Each slot ranks the values in an order of its own, and takes the first that is there. So when
     * a value goes, only the slots that had it change. */
    int64_t chosen = 0, best = INT64_MIN;
    AC_FOR_VALUES(v, domain, axis) {
        int64_t score = -v->of.value;
        for (int ticket = 0; !ordered && ticket < MAX(v->of.weight, 1); ticket++)
            score = MAX(score, ac_fit_roll(slot->name, SUBSTITUTE + axis, v->of.value * 16 + ticket,
                                           v->of.weight > 0 ? 1 << 30 : 7 << 27));
        if (score > best) {
            best = score;
            chosen = v->of.value;
        }
    }
    return chosen;
}

/* Makes one size of the slot smaller, for a case that costs this much. */
static bool shrink(const fitting *f, ac_slot *slot, double cost) {
    static const struct {
        int64_t least;
        ac_axis axis;
        bool incidental;
    } steps[] = {{3, AC_AXIS_BATCH, true},
                 {2, AC_AXIS_KV_HEADS, true},
                 {2, AC_AXIS_BATCH, true},
                 {1, AC_AXIS_KV_HEADS, true},
                 {65, AC_AXIS_KEYS, true},
                 {AC_PREFILL, AC_AXIS_PREFILL, true},
                 {AC_LONG_KEYS, AC_AXIS_KEYS, false},
                 {2, AC_AXIS_BATCH, false},
                 {AC_PREFILL, AC_AXIS_PREFILL, false},
                 {17, AC_AXIS_KEYS, false},
                 {1, AC_AXIS_GROUP, false},
                 {AC_HEAD(32, 32), AC_AXIS_HEAD, false},
                 {1, AC_AXIS_BATCH, false},
                 {0, AC_AXIS_GRAD, false},
                 {AC_NO_MASK, AC_AXIS_MASK, false}};
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        const ac_axis axis = steps[i].axis;
        const ac_allowance *a = &f->allowance;
        const bool large = slot->stretched || ac_slot_pins(slot, AC_AXIS_KEYS);
        const bool stretched = slot->stretched >> axis & 1;
        const bool spared = steps[i].incidental ? cost <= (large ? a->stretch : a->usual) ||
                                                      stretched || slot->stressed >> axis & 1
                                                : cost <= (stretched ? a->stretch : a->most);
        const int64_t smaller = next_down(f->domain, axis, steps[i].least, slot->point.at[axis]);
        if (!spared && !ac_slot_pins(slot, axis) && smaller != AC_NO_VALUE) {
            slot->point.at[axis] = smaller;
            return true;
        }
    }
    return false;
}

/* Sets the result if the kernel takes the slot, with any of a few draws of its details. For pinned
 * values, a draw that falls in another corner is not counted. */
static bool offer(const fitting *f, const ac_slot *wanted, int tries) {
    for (int attempt = 0; tries > 0 && attempt < MOST_ATTEMPTS; attempt++, tries--) {
        ac_slot slot = *wanted;
        slot.attempt = attempt;
        ac_fitted one;
        bool valid = ac_slot_realise(&slot, &one.c, &one.point);
        while (valid && shrink(f, &slot, ac_fit_cost(&one.c)))
            valid = ac_slot_realise(&slot, &one.c, &one.point);
        if (!valid || ac_fit_cost(&one.c) > f->allowance.dearest ||
            ac_tensors_bytes(&one.c, AC_CASE_TENSORS) > MOST_BYTES ||
            ac_domain_refusal(f->domain, &one.c))
            continue;
        if (ac_corners_of_case(&one.c) == f->corners) {
            *f->result = one;
            return true;
        }
        tries += wanted->pinned != 0;
    }
    return false;
}

/* The axes in an order of the slot's own, whose step is prime to their number; and then those of
 * serving. */
static ac_axis axis_at(const ac_slot *slot, int64_t n) {
    enum { COUNT = AC_SERVING_AXES };
    _Static_assert(COUNT % 11 != 0, "the step must visit every axis");
    return (ac_axis)(n < COUNT ? (ac_fit_roll(slot->name, ORDER, 0, COUNT) + 11 * n) % COUNT : n);
}

/* From a point that the kernel takes, moves each axis to the target if the kernel allows. */
static bool walk(const fitting *f, const ac_slot *target, const ac_point *from) {
    ac_slot slot = *target;
    for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++)
        slot.point.at[axis] = ac_slot_pins(target, axis) ? target->point.at[axis] : from->at[axis];
    if (!offer(f, &slot, 2 * TRIES))
        return false;
    for (int n = 0; n < AC_AXIS_COUNT; n++) {
        const ac_axis axis = axis_at(target, n);
        ac_slot step = slot;
        step.point.at[axis] = target->point.at[axis];
        if (step.point.at[axis] != slot.point.at[axis] && offer(f, &step, 2))
            slot = step;
    }
    return true;
}

/* A few queries at the top left would see only a few keys, which tests little else. And a kernel
 * that has no diagonal takes the other corner only in a square. */
static void choose_corner(const ac_domain *domain, ac_slot *slot) {
    int64_t *mask = &slot->point.at[AC_AXIS_MASK];
    const bool few =
        slot->sq ? slot->sq < AC_PREFILL : slot->point.at[AC_AXIS_QUERIES] != AC_PREFILL;
    if (ac_slot_pins(slot, AC_AXIS_MASK) ||
        (*mask != AC_CAUSAL_TOP_LEFT && *mask != AC_CAUSAL_BOTTOM_RIGHT))
        return;
    const int64_t better = !(domain->runner->kernel.features & AC_FEATURE_DIAGONAL)
                               ? AC_CAUSAL_TOP_LEFT
                           : few ? AC_CAUSAL_BOTTOM_RIGHT
                                 : *mask;
    *mask = ac_domain_find(domain, AC_AXIS_MASK, better) ? better : *mask;
}

bool ac_fit(ac_domain *domain, ac_slot slot, ac_allowance allowance, uint32_t corners,
            ac_fitted *result) {
    const fitting f = {domain, allowance, corners, result};
    slot.ranks = domain->ranks;
    for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++) {
        const int64_t value = ac_fit_substitute(domain, &slot, axis, slot.point.at[axis]);
        if (ac_slot_pins(&slot, axis) && value != slot.point.at[axis])
            return false;
        slot.point.at[axis] = value;
    }
    choose_corner(domain, &slot);
    if (offer(&f, &slot, TRIES))
        return true;
    /* It sets out from where the kernel took a pinned value, or else one of the slot's others. */
    const ac_axis other = (ac_axis)ac_fit_roll(slot.name, START, 0, AC_AXIS_GRAD + 1);
    for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++)
        if ((slot.pinned ? ac_slot_pins(&slot, axis) : axis == other) &&
            walk(&f, &slot, &ac_domain_find(domain, axis, slot.point.at[axis])->witness))
            return true;
    return walk(&f, &slot, &domain->anchor);
}

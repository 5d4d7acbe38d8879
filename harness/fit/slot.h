/* A slot is a place in a fitted suite. It asks for a point, and its name decides all else about its
 * case: the exact lengths, the window's size, the shape of a bias. No slot depends on another, so a
 * change in what a kernel accepts changes only the slots that asked for it. */
#pragma once

#include "cases/case.h"
#include "harness/fit/axes.h"

typedef struct {
    uint32_t name;
    int attempt; /* each gives other details */
    ac_point point;
    /* Bits by axis. A pinned value is what the slot is for. A stressed size is kept large if the
     * case can be made cheap enough in its other sizes, and a stretched one only if it is cheaper
     * still. */
    uint64_t pinned, stressed, stretched;
    int64_t sq, skv;  /* exact lengths, or 0 */
    const char *keys; /* further keys of the case, which take the place of any others; or NULL */
    int ranks;        /* for a mesh */
} ac_slot;

static inline bool ac_slot_pins(const ac_slot *slot, ac_axis axis) {
    return slot->pinned >> axis & 1;
}

static inline void ac_slot_pin(ac_slot *slot, ac_axis axis, int64_t value) {
    slot->point.at[axis] = value;
    slot->pinned |= UINT64_C(1) << axis;
}

/* A number below `limit` that depends only on the other arguments. */
int64_t ac_fit_roll(uint32_t name, int64_t purpose, int64_t item, int64_t limit);

/* Makes the slot's case, and the point that it turned out to have, since one value can rule another
 * out. Returns false if there is no such case, or if it lacks a pinned value. */
bool ac_slot_realise(const ac_slot *slot, ac_case *c, ac_point *actual);

/* About the seconds that the case takes with the cpu kernel. It is the same on every machine. */
double ac_fit_cost(const ac_case *c);

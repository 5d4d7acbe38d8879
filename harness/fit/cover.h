/* Which combinations of up to three values a suite's cases have, and slots for those they lack. */
#pragma once

#include "harness/fit/fitting.h"

typedef struct {
    ac_axis axis;
    int64_t value;
    bool crossed;
} ac_cover_item;

/* Whether the suite is to have these together. Some of the three may be the same item. */
typedef bool ac_cover_goal(const ac_cover_item *a, const ac_cover_item *b, const ac_cover_item *c);

typedef struct {
    const ac_domain *domain;
    ac_cover_goal *wants;
    GArray *items;
    guint8 *states; /* by three items' numbers, in order */
} ac_cover;

/* Set `domain` and `wants` first. */
void ac_cover_init(ac_cover *cover);
void ac_cover_clear(ac_cover *cover);

void ac_cover_add(ac_cover *cover, const ac_point *point);

/* Fits a slot, adds its point to the cover, and says whether there was such a case. */
typedef bool ac_cover_filler(void *context, const ac_slot *slot);

/* Gives `fill` a slot for each wanted combination of `size` values that no case has. The slot's
 * other values are chosen to supply more of them. */
void ac_cover_complete(ac_cover *cover, int size, ac_cover_filler *fill, void *context);

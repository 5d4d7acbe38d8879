#include "harness/fit/suites.h"

#include "cases/fill.h"
#include "cases/tensors.h"
#include "harness/fit/goals.h"
#include "harness/fit/scenarios.h"
#include "harness/fit/serving.h"
#include "harness/judge/corners.h"

typedef enum { AUTO, FULL, FEW } suite_kind;

const char *const ac_fitted_suite_names[] = {"auto", "auto-full", "auto-few", NULL};

/* What a roll decides. */
enum { LEVEL = 500, SCENARIO, TWEAK };

/* A slot's name begins with the part of the suite that it is in. */
enum { OF_ARRAY = 1 << 24, OF_DECODES = 2 << 24, OF_DENSE = 3 << 24 };

enum { LEVELS = AC_LEVELS_OF_AXIS, FEWEST_CASES = 60 };

typedef struct {
    ac_domain *domain;
    ac_allowance allowance;
    guint most;
    const char *group;
    GArray *entries;
    GHashTable *ids;
    ac_cover cover;
} builder;

static bool add_case(builder *b, const ac_case *c) {
    const ac_suite_entry entry = {*c, g_intern_string(b->group)};
    const bool fresh = g_hash_table_add(b->ids, ac_case_id(c));
    if (fresh)
        g_array_append_val(b->entries, entry);
    return fresh;
}

/* Whether a case that was edited after fitting is valid, and the kernel takes it. Reading it back
 * from its id also puts it in its canonical form. */
static bool takes_edited(ac_domain *domain, ac_case *c) {
    g_autofree char *id = ac_case_id(c);
    return ac_case_parse(c, id, NULL) && !ac_domain_refusal(domain, c);
}

static bool add_slot(void *context, const ac_slot *slot) {
    builder *b = context;
    ac_fitted fitted;
    if (b->entries->len >= b->most || !ac_fit(b->domain, *slot, b->allowance, 0, &fitted))
        return false;
    add_case(b, &fitted.c);
    ac_cover_add(&b->cover, &fitted.point);
    return true;
}

static int64_t drawn_value(uint32_t name, ac_axis axis) {
    return ac_axis_level(axis, (int)ac_fit_roll(name, LEVEL, axis, LEVELS));
}

/* A small batch with no feature, which trains if it can. */
static ac_slot modest_slot(const ac_domain *domain, uint32_t name) {
    ac_slot slot = {.name = name, .point = domain->anchor};
    int64_t *at = slot.point.at;
    at[AC_AXIS_DTYPE] = ac_axis_level(AC_AXIS_DTYPE, (int)ac_fit_roll(name, TWEAK, 0, 9));
    at[AC_AXIS_HEAD] = ac_axis_level(AC_AXIS_HEAD, (int)ac_fit_roll(name, TWEAK, 1, 3));
    at[AC_AXIS_GROUP] = 1 + ac_fit_roll(name, TWEAK, 2, 2);
    at[AC_AXIS_MASK] = ac_axis_level(AC_AXIS_MASK, (int)ac_fit_roll(name, TWEAK, 3, 8));
    at[AC_AXIS_QUERIES] = AC_PREFILL;
    at[AC_AXIS_GRAD] = 1;
    at[AC_AXIS_BATCH] = at[AC_AXIS_KV_HEADS] = 2;
    at[AC_AXIS_PREFILL] = drawn_value(name, AC_AXIS_PREFILL);
    at[AC_AXIS_KEYS] = drawn_value(name, AC_AXIS_KEYS);
    at[AC_AXIS_MESH] = drawn_value(name, AC_AXIS_MESH);
    return slot;
}

static uint32_t name_of(const ac_scenario *s, const char *keys) {
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "%s %s %d %d", s->group, keys, (int)s->sq, (int)s->skv);
    for (size_t n = 0; n < G_N_ELEMENTS(s->needs); n++)
        g_string_append_printf(text, " %d %d %d %d", s->needs[n].axis, (int)s->needs[n].value,
                               s->prefers[n].axis, (int)s->prefers[n].value);
    ac_digest digest = ac_digest_of(text->str, text->len);
    digest.hex[8] = '\0';
    return (uint32_t)g_ascii_strtoull(digest.hex, NULL, 16);
}

static void add_scenario(builder *b, const ac_scenario *s, const char *keys) {
    ac_slot slot = modest_slot(b->domain, name_of(s, keys));
    slot.keys = strcmp(keys, "-") ? keys : NULL;
    slot.sq = s->sq;
    slot.skv = s->skv;
    for (size_t n = 0; n < G_N_ELEMENTS(s->needs); n++) {
        if (s->prefers[n].axis) {
            slot.point.at[s->prefers[n].axis - 1] = s->prefers[n].value;
            slot.stressed |= UINT64_C(1) << (s->prefers[n].axis - 1);
        }
    }
    for (size_t n = 0; n < G_N_ELEMENTS(s->needs) && s->needs[n].axis; n++)
        ac_slot_pin(&slot, (ac_axis)(s->needs[n].axis - 1), s->needs[n].value);
    /* A kernel that only decodes still gets the keys. */
    if (slot.skv > slot.sq / 32 && !ac_domain_find(b->domain, AC_AXIS_QUERIES, AC_PREFILL))
        slot.sq = 0;
    ac_fitted fitted;
    b->group = s->group;
    /* A kernel that takes only square problems reaches a threshold only at some cost. */
    ac_allowance allowance = b->allowance;
    allowance.dearest *= s->essential ? 8 : 1;
    if (ac_fit(b->domain, slot, allowance, s->corners, &fitted))
        add_case(b, &fitted.c);
}

static void add_scenarios(builder *b, suite_kind kind, bool corners) {
    for (const ac_scenario *s = ac_scenarios; s->group; s++) {
        g_auto(GStrv) words = g_strsplit(s->keys, " ", -1);
        for (char **keys = words; *keys && !!s->corners == corners; keys++)
            if (kind != FEW || s->essential)
                add_scenario(b, s, *keys);
    }
}

/* Most slots have one size as large as its cost allows, since a case that is past a threshold is
 * past every lower one too. Those of level 0 are allowed more, so that most stay long. */
static void stress(ac_slot *slot, int level) {
    int64_t *at = slot->point.at;
    const bool prefill = at[AC_AXIS_QUERIES] == AC_PREFILL;
    if (level <= 2) {
        at[AC_AXIS_KEYS] = level ? 32769 : 16385;
        *(level ? &slot->stretched : &slot->stressed) = UINT64_C(1) << AC_AXIS_KEYS;
    } else if (level <= 3 + !prefill) {
        at[AC_AXIS_BATCH] = ac_fit_roll(slot->name, TWEAK, 0, 2) ? AC_MANY_TILES : AC_LARGE_BATCH;
        slot->stretched = UINT64_C(1) << AC_AXIS_BATCH;
    } else if (level <= 8 && prefill) {
        at[AC_AXIS_PREFILL] = AC_TALL_QUERIES;
        slot->stretched = UINT64_C(1) << AC_AXIS_PREFILL;
    }
}

/* Row (x, y, z) of an orthogonal array. Column c has the level x + y c + z c^2, modulo 13. Three
 * points fix such a polynomial, so any three columns have every combination of levels just once in
 * the 13^3 rows; and any two have in the 13^2 rows whose z is 0. The features have no column, and
 * are drawn. */
static ac_slot array_slot(uint32_t name, int x, int y, int z) {
    static const ac_axis columns[] = {AC_AXIS_DTYPE,  AC_AXIS_HEAD,    AC_AXIS_GROUP,
                                      AC_AXIS_PAGE,   AC_AXIS_QUERIES, AC_AXIS_MASK,
                                      AC_AXIS_GRAD,   AC_AXIS_LENGTHS, AC_AXIS_PACKED,
                                      AC_AXIS_LAYOUT, AC_AXIS_BATCH};
    enum { RICHNESS = G_N_ELEMENTS(columns), STRESS };
    int levels[STRESS + 1];
    for (int c = 0; c <= STRESS; c++)
        levels[c] = (x + y * c + z * c * c + 5 * c * c * c) % LEVELS;
    ac_slot slot = {.name = name};
    int64_t *at = slot.point.at;
    /* Libraries have a fast path for when no feature is on. */
    for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++)
        at[axis] = ac_axis_is_feature(axis) && axis != AC_AXIS_DESCALE && levels[RICHNESS] < 3
                       ? 0
                       : drawn_value(name, axis);
    for (int c = 0; c < RICHNESS; c++)
        at[columns[c]] = ac_axis_level(columns[c], levels[c]);
    stress(&slot, levels[STRESS]);
    return slot;
}

/* With few cases, most should be a plain decode or a prefill, as most real calls are. */
static void favour_usual_queries(ac_slot *slot) {
    int64_t *queries = &slot->point.at[AC_AXIS_QUERIES];
    const int64_t roll = ac_fit_roll(slot->name, TWEAK, 1, 3);
    if (*queries != 1 && *queries != AC_PREFILL && roll)
        *queries = roll == 1 ? 1 : AC_PREFILL;
}

static void add_array(builder *b, suite_kind kind) {
    b->group = "combinations";
    for (int row = 0; row < (kind == FULL ? LEVELS : 1) * LEVELS * LEVELS; row++) {
        const int x = row % LEVELS, y = row / LEVELS % LEVELS, z = row / LEVELS / LEVELS;
        ac_slot slot = array_slot(OF_ARRAY + (uint32_t)row, x, y, z);
        if (kind != FULL)
            favour_usual_queries(&slot);
        if (kind != FEW || y == 1)
            add_slot(b, &slot);
    }
}

static void add_long_decodes(builder *b) {
    b->group = "long-decodes";
    AC_FOR_VALUES(head, b->domain, AC_AXIS_HEAD) {
        AC_FOR_VALUES(group, b->domain, AC_AXIS_GROUP) {
            ac_slot slot =
                modest_slot(b->domain, OF_DECODES + (uint32_t)(AC_HEAD_D(head->of.value) << 8 |
                                                               group->of.value));
            ac_slot_pin(&slot, AC_AXIS_HEAD, head->of.value);
            ac_slot_pin(&slot, AC_AXIS_GROUP, group->of.value);
            ac_slot_pin(&slot, AC_AXIS_QUERIES, 1);
            ac_slot_pin(&slot, AC_AXIS_KEYS, AC_LONG_KEYS);
            slot.point.at[AC_AXIS_GRAD] = 0;
            if (head->of.weight != AC_RARE)
                add_slot(b, &slot);
        }
    }
}

/* Gives dLSE to the last case that trains and can take it, so that it needs no shape of its own. */
static bool add_dlse_in_place(builder *b) {
    for (guint n = b->entries->len; n-- > 0;) {
        ac_case *old = &g_array_index(b->entries, ac_suite_entry, n).c, c = *old;
        c.dlse = 1;
        if (c.grad && takes_edited(b->domain, &c)) {
            *old = c;
            return true;
        }
    }
    return false;
}

/* With few shapes to spare, one value of each axis stands for the others, and a case has as many
 * of those as the kernel takes together. */
static void add_few_serving(builder *b, const GArray *slots) {
    uint64_t done = 0;
    for (guint n = 0; n < slots->len; n++) {
        ac_slot slot = g_array_index(slots, ac_slot, n);
        for (guint later = slots->len; later-- > n;) {
            const ac_slot *other = &g_array_index(slots, ac_slot, later);
            const int axis = __builtin_ctzll(other->pinned);
            if (!(other->pinned & (done | slot.pinned)) && axis != AC_AXIS_MERGE)
                slot.point.at[axis] = other->point.at[axis];
        }
        if (ac_slot_pins(&slot, AC_AXIS_DLSE) && !(done & slot.pinned) && add_dlse_in_place(b))
            done |= slot.pinned;
        ac_fitted fitted;
        if (done & slot.pinned || !ac_fit(b->domain, slot, b->allowance, 0, &fitted))
            continue;
        add_case(b, &fitted.c);
        for (ac_axis axis = AC_SERVING_AXES; axis < AC_AXIS_COUNT; axis++)
            done |= (uint64_t) !!fitted.point.at[axis] << axis;
    }
}

static void add_serving(builder *b, suite_kind kind) {
    /* The full suite gives them most of the room that its combinations have left, and no more. */
    const int room = (int)b->most - (int)b->entries->len;
    int each = kind == FULL   ? CLAMP(room / 16, AC_SERVING_USUAL, 60)
               : kind == AUTO ? AC_SERVING_USUAL
                              : 0;
    g_autoptr(GArray) slots = ac_serving_slots(b->domain, each);
    while (kind == FULL && each > 0 && (int)slots->len > room) {
        g_array_unref(slots);
        slots = ac_serving_slots(b->domain, --each);
    }
    b->group = "serving";
    if (kind == FEW)
        add_few_serving(b, slots);
    for (guint n = 0; kind != FEW && n < slots->len; n++) {
        ac_fitted fitted;
        if (ac_fit(b->domain, g_array_index(slots, ac_slot, n), b->allowance, 0, &fitted))
            add_case(b, &fitted.c);
    }
}

/* A case in which K takes just over 2^31 bytes. The widest dtype needs the fewest elements, and a
 * narrow V leaves the rest of the memory for K. */
static void add_dense(builder *b) {
    ac_slot slot = {.name = OF_DENSE, .point = b->domain->anchor};
    slot.point.at[AC_AXIS_DTYPE] = AC_FP32;
    slot.point.at[AC_AXIS_QUERIES] = 1;
    slot.point.at[AC_AXIS_HEAD] = AC_HEAD(128, 128);
    ac_fitted small;
    b->group = "dense";
    if (!ac_fit(b->domain, slot, b->allowance, 0, &small))
        return;
    ac_case c = small.c;
    const int64_t head_bytes = c.skv * c.d * ac_dtype_format((ac_dtype)c.dtype)->bytes;
    c.hq = c.hq / c.hkv * 64;
    c.hkv = 64;
    c.b = (INT64_C(1) << 31) / (c.hkv * head_bytes) + 2;
    c.rows = c.sq > 16 ? 16 : 0;
    for (int narrow = 1; narrow >= 0; narrow--) {
        ac_case dense = c;
        dense.dv = narrow ? 16 : c.dv;
        if (takes_edited(b->domain, &dense) && add_case(b, &dense))
            return;
    }
}

/* Variant n of the values in a case's tensors, which needs nothing to be compiled again. */
static void vary_values(ac_case *c, int n) {
    enum { RANGES = 4, NANS = 3, CHANGES = 3 };
    int fills = 0;
    while (ac_fill_name(fills))
        fills++;
    const int kinds = fills + RANGES + NANS + CHANGES, other = n % kinds - fills;
    const int far = ac_dtype_is_fp8((ac_dtype)c->dtype) ? 5
                    : c->dtype == AC_FP16               ? (c->grad ? 7 : 12)
                                                        : 20;
    const int exponent = other % 2 ? far : -far;
    c->seed += 1000 * (int64_t)(1 + n / kinds);
    if (other < 0) {
        c->fill = n % kinds;
    } else if (other < RANGES) {
        *(other < 2 ? &c->qexp : &c->vexp) += exponent;
        *(other < 2 ? &c->kexp : &c->doexp) -= exponent;
    } else if (other < RANGES + NANS) {
        c->nan = AC_NAN_Q + other - RANGES;
        c->nan = c->nan == AC_NAN_K && c->grad ? AC_NAN_Q : c->nan;
    } else {
        c->changed = AC_CHANGED_Q + other - RANGES - NANS;
    }
}

/* Adds variants of the cheaper cases so far, until there are this many in all. */
static void add_variants(builder *b, guint total) {
    const guint bases = b->entries->len;
    b->group = "values";
    for (guint n = 0, made = 0; bases && b->entries->len < total && n < 64 * total; n++) {
        ac_case c = g_array_index(b->entries, ac_suite_entry, n % bases).c;
        if (c.fill || c.nan || c.changed || c.qexp || c.vexp || c.doexp ||
            (ac_fit_cost(&c) > 4 * b->allowance.usual && n < 8 * total))
            continue;
        vary_values(&c, (int)made);
        made += takes_edited(b->domain, &c) && !ac_corners_of_case(&c) && add_case(b, &c);
        /* Some variants suit none of the cases. */
        made += n % bases == bases - 1;
    }
}

GArray *ac_fitted_suite(ac_domain *domain, const char *name, GError **error) {
    static const struct {
        ac_allowance allowance;
        guint most; /* before the cases of corners */
        ac_cover_goal *wants;
    } kinds[] = {[AUTO] = {{0.05, 0.25, 0.5, 1.5}, 310, ac_goal_of_auto},
                 [FULL] = {{0.03, 0.12, 0.4, 3}, 2980, ac_goal_of_full},
                 [FEW] = {{0.05, 0.05, 0.5, 1.5}, 40, ac_goal_of_few}};
    suite_kind kind = AUTO;
    while (strcmp(name, ac_fitted_suite_names[kind]) != 0)
        kind++;
    g_autoptr(GHashTable) ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    builder b = {domain,           kinds[kind].allowance,
                 kinds[kind].most, .entries = g_array_new(FALSE, FALSE, sizeof(ac_suite_entry)),
                 .ids = ids,       .cover = {.domain = domain, .wants = kinds[kind].wants}};
    ac_cover_init(&b.cover);
    add_array(&b, kind);
    add_scenarios(&b, kind, false);
    if (kind == FULL)
        add_long_decodes(&b);
    b.group = "combinations";
    for (int size = 1; size <= 3; size++)
        ac_cover_complete(&b.cover, size, add_slot, &b);
    add_serving(&b, kind);
    b.group = "combinations";
    b.cover.wants = ac_goal_of_spare;
    if (kind == FULL)
        ac_cover_complete(&b.cover, 3, add_slot, &b);
    add_variants(&b, kind == FEW ? MAX(b.entries->len + 54, FEWEST_CASES) : FEWEST_CASES);
    add_scenarios(&b, kind, true);
    if (kind == FULL)
        add_dense(&b);
    ac_cover_clear(&b.cover);
    if (b.entries->len)
        return b.entries;
    g_array_unref(b.entries);
    ac_fail(error, AC_EXIT_UNTESTED,
            "every case that the kernel takes is too large for %s; give --case, with rows=64",
            name);
    return NULL;
}

bool ac_fitted_draw(ac_domain *domain, uint32_t seed, int64_t index, ac_case *c) {
    const uint32_t name = (uint32_t)ac_fit_roll(seed, SCENARIO, index, UINT32_MAX);
    ac_slot slot = {.name = name};
    for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++)
        slot.point.at[axis] = drawn_value(name, axis);
    for (ac_axis axis = AC_AXIS_EXPLICIT_MASK; axis < AC_CROSSED_AXES; axis++)
        slot.point.at[axis] &= ac_fit_roll(name, SCENARIO, 0, 2);
    favour_usual_queries(&slot);
    ac_serving_draw(domain, &slot);
    stress(&slot, (int)ac_fit_roll(name, SCENARIO, 1, INT64_C(2) * LEVELS));
    ac_fitted fitted;
    if (!ac_fit(domain, slot, (ac_allowance){0.05, 0.25, 0.5, 1.5}, 0, &fitted))
        return false;
    *c = fitted.c;
    if (ac_fit_roll(name, SCENARIO, 2, 2))
        vary_values(c, (int)ac_fit_roll(name, SCENARIO, 3, 1 << 16));
    return takes_edited(domain, c) && !ac_corners_of_case(c);
}

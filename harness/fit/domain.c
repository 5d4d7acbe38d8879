#include "harness/fit/domain.h"

#include "harness/judge/corners.h"

/* What a roll decides. */
enum { STRAYS = 100, STRAYS_TO };

enum { MOST_MISHAPS = 2, MOST_REASONS = 40, LEAST_DRAWS = 8000, TRIES_OF_A_VALUE = 32 };

void ac_domain_clear(ac_domain *domain) {
    for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++)
        g_clear_pointer(&domain->values[axis], g_array_unref);
    g_clear_pointer(&domain->answers, g_hash_table_unref);
}

const char *ac_domain_refusal(ac_domain *domain, const ac_case *c) {
    if (domain->mishaps >= MOST_MISHAPS && !ac_runner_undeclared(domain->runner, c))
        return NULL;
    g_autofree char *id = ac_case_id(c);
    char *answer = g_hash_table_lookup(domain->answers, id);
    if (!answer) {
        g_auto(ac_verdict) verdict = {0};
        ac_runner_ask(domain->runner, c, &verdict);
        domain->mishaps += verdict.status == AC_FAILED;
        answer = g_strdup(verdict.status == AC_SKIPPED ? verdict.reason : "");
        g_hash_table_insert(domain->answers, g_steal_pointer(&id), answer);
    }
    return *answer ? answer : NULL;
}

ac_domain_value *ac_domain_find(const ac_domain *domain, ac_axis axis, int64_t value) {
    AC_FOR_VALUES(v, domain, axis)
    if (v->of.value == value)
        return v;
    return NULL;
}

static void list_values(ac_domain *domain) {
    const ac_wire_hello *kernel = &domain->runner->kernel;
    const uint32_t dtypes = kernel->limits.dtypes;
    for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++) {
        g_autoptr(GArray) all = ac_axis_values(axis, &kernel->limits);
        g_clear_pointer(&domain->values[axis], g_array_unref);
        domain->values[axis] = g_array_new(FALSE, FALSE, sizeof(ac_domain_value));
        for (guint i = 0; i < all->len; i++) {
            const ac_domain_value v = {.of = g_array_index(all, ac_axis_value, i)};
            if (!(v.of.needs & ~kernel->features) &&
                (axis != AC_AXIS_DTYPE || !dtypes || dtypes >> v.of.value & 1) &&
                (axis != AC_AXIS_GRAD || !v.of.value || kernel->has_backward) &&
                (axis != AC_AXIS_MESH || (v.of.value == AC_UNSHARDED) == (domain->ranks == 1)))
                g_array_append_val(domain->values[axis], v);
        }
    }
}

/* A small case with no feature, which most kernels take: the first value of each axis. */
static ac_point plain_point(const ac_domain *domain) {
    ac_point p = {0};
    for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++)
        if (domain->values[axis]->len)
            p.at[axis] = g_array_index(domain->values[axis], ac_domain_value, 0).of.value;
    return p;
}

/* Why the kernel will not take the slot, or NULL. It is "" if the slot has no ordinary case. */
static const char *refusal_of(ac_domain *domain, ac_slot slot) {
    ac_case c;
    ac_point actual;
    slot.ranks = domain->ranks;
    if (!ac_slot_realise(&slot, &c, &actual))
        return "";
    const char *refusal = ac_domain_refusal(domain, &c);
    return refusal || !ac_corners_of_case(&c) ? refusal : "";
}

/* A point counts as taken only if it is with several draws of its details, none of which makes a
 * concession by luck. */
static const char *refusal_at(ac_domain *domain, ac_point point) {
    ac_slot slot = {.point = point};
    ac_slot_pin(&slot, AC_AXIS_SQUARE, point.at[AC_AXIS_SQUARE]);
    ac_slot_pin(&slot, AC_AXIS_MULTIPLE, point.at[AC_AXIS_MULTIPLE]);
    int taken = 0;
    for (; slot.attempt < 32 && taken < 3; slot.attempt++) {
        const char *refusal = refusal_of(domain, slot);
        if (refusal && *refusal)
            return refusal;
        taken += !refusal;
    }
    return taken ? NULL : "";
}

/* Most kernels test one condition after another, so a new reason for declining marks a step past
 * the last. This follows each new reason with every change of one axis. */
static bool follow_reasons(ac_domain *domain) {
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GRegex) numbers = g_regex_new("[0-9]+", G_REGEX_RAW, 0, NULL);
    ac_point queue[MOST_REASONS] = {plain_point(domain)};
    for (int next = 0, count = 1; next < count; next++) {
        for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++) {
            AC_FOR_VALUES(v, domain, axis) {
                domain->anchor = queue[next];
                domain->anchor.at[axis] = v->of.value;
                const char *reason = refusal_at(domain, domain->anchor);
                if (!reason)
                    return true;
                if (*reason && count < MOST_REASONS &&
                    g_hash_table_add(seen,
                                     g_regex_replace_literal(numbers, reason, -1, 0, "", 0, NULL)))
                    queue[count++] = domain->anchor;
            }
        }
    }
    return false;
}

/* One of the axis's values that are not spare, or of those that are known to be taken. */
static int64_t any_value(const ac_domain *domain, ac_axis axis, bool taken, uint32_t name) {
    int64_t chosen = 0, best = -1;
    AC_FOR_VALUES(v, domain, axis) {
        const int64_t score = ac_fit_roll(name, STRAYS_TO + 1 + axis, v->of.value, 1 << 30);
        if ((taken ? v->taken : v->of.weight != AC_SPARE) && score > best) {
            best = score;
            chosen = v->of.value;
        }
    }
    return chosen;
}

/* Takes the lowest digit off a number whose digits are the axis's values, but for its spare ones.
 */
static int64_t next_digit(const ac_domain *domain, ac_axis axis, int64_t *number) {
    int64_t values[2 * AC_MOST_SIZES] = {0}, count = 0;
    AC_FOR_VALUES(v, domain, axis)
    if (v->of.weight != AC_SPARE)
        values[count++] = v->of.value;
    const int64_t value = values[*number % MAX(count, 1)];
    *number /= MAX(count, 1);
    return value;
}

/* A decode; or a prefill in round lengths, square or not. */
static void set_shape(ac_point *p, int shape) {
    p->at[AC_AXIS_QUERIES] = shape == 0 ? 1 : AC_PREFILL;
    p->at[AC_AXIS_SQUARE] = shape == 1;
    p->at[AC_AXIS_MULTIPLE] = shape ? 256 : 1;
    p->at[AC_AXIS_KEYS] = shape == 2 ? 257 : p->at[AC_AXIS_KEYS];
}

/* For a kernel that gives one reason for everything: every combination of the axes that kernels are
 * most often strict about; and then the same again, with other axes astray. */
static bool sweep(ac_domain *domain) {
    const uint64_t features = domain->runner->kernel.features;
    for (int64_t draw = 0, lap = 0; lap < 2 || draw < LEAST_DRAWS; draw++) {
        ac_point p = plain_point(domain);
        int64_t rest = draw;
        p.at[AC_AXIS_DTYPE] = next_digit(domain, AC_AXIS_DTYPE, &rest);
        p.at[AC_AXIS_HEAD] = next_digit(domain, AC_AXIS_HEAD, &rest);
        p.at[AC_AXIS_PAGE] = next_digit(domain, AC_AXIS_PAGE, &rest);
        p.at[AC_AXIS_PACKED] = next_digit(domain, AC_AXIS_PACKED, &rest);
        set_shape(&p, (int)(rest % 3));
        rest /= 3;
        if (features & AC_FEATURE_CAUSAL) {
            p.at[AC_AXIS_MASK] = rest % 2 ? AC_CAUSAL_BOTTOM_RIGHT : AC_NO_MASK;
            rest /= 2;
        }
        lap = rest;
        for (ac_axis axis = AC_AXIS_GROUP; lap && axis < AC_AXIS_COUNT; axis++)
            if (axis != AC_AXIS_KEYS && axis != AC_AXIS_PREFILL &&
                !ac_fit_roll((uint32_t)draw, STRAYS, axis, 3))
                p.at[axis] = any_value(domain, axis, false, (uint32_t)draw);
        domain->anchor = p;
        if (!refusal_at(domain, p))
            return true;
    }
    return false;
}

/* For a kernel with one reason and an unusual head size. The cases are as small as they can be. */
static bool sweep_heads(ac_domain *domain) {
    ac_point *p = &domain->anchor;
    AC_FOR_VALUES(dtype, domain, AC_AXIS_DTYPE) {
        AC_FOR_VALUES(head, domain, AC_AXIS_HEAD) {
            for (int shape = 0; shape < 3; shape++) {
                *p = plain_point(domain);
                p->at[AC_AXIS_DTYPE] = dtype->of.value;
                p->at[AC_AXIS_HEAD] = head->of.value;
                p->at[AC_AXIS_KEYS] = 17;
                set_shape(p, shape);
                if (!refusal_at(domain, *p))
                    return true;
            }
        }
    }
    return false;
}

/* Each axis takes the first of its values that the kernel allows. */
static void simplify_anchor(ac_domain *domain) {
    for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++) {
        AC_FOR_VALUES(v, domain, axis) {
            ac_point p = domain->anchor;
            p.at[axis] = v->of.value;
            if (!refusal_at(domain, p)) {
                domain->anchor = p;
                break;
            }
        }
        ac_domain_value *own = ac_domain_find(domain, axis, domain->anchor.at[axis]);
        own->taken = true;
    }
    for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++)
        ac_domain_find(domain, axis, domain->anchor.at[axis])->witness = domain->anchor;
}

/* A value may be taken only in some company: a head size only when decoding from pages, say. */
static ac_point company(const ac_domain *domain, uint32_t name) {
    /* It sets out from where the kernel took one of the values of an axis that often decides. */
    const ac_axis from = (ac_axis)(name % (AC_AXIS_GRAD + 1));
    ac_point p = ac_domain_find(domain, from, any_value(domain, from, true, name))->witness;
    for (ac_axis axis = 0; name % 2 && axis < AC_AXIS_COUNT; axis++) {
        const int64_t roll = ac_fit_roll(name, STRAYS, axis, 12);
        const bool decisive =
            axis <= AC_AXIS_GRAD || (axis >= AC_AXIS_MESH && axis < AC_SERVING_AXES);
        if (axis == AC_AXIS_QUERIES && roll < 8)
            p.at[axis] = roll < 4 ? 1 : AC_PREFILL;
        else if (axis == AC_AXIS_KEYS && roll < 6)
            p.at[axis] = 257;
        else if (roll < (decisive ? 6 : 1) && !ac_axis_is_size(axis))
            p.at[axis] = any_value(domain, axis, roll > 0, name);
    }
    return p;
}

/* Number n of the ways to store the cache, with a decode or a prefill, causal or not. */
static ac_point setting(const ac_domain *domain, int64_t n) {
    ac_point p = domain->anchor;
    p.at[AC_AXIS_QUERIES] = n % 2 ? AC_PREFILL : 1;
    p.at[AC_AXIS_MASK] = n / 2 % 2 ? AC_CAUSAL_BOTTOM_RIGHT : AC_NO_MASK;
    n /= 4;
    p.at[AC_AXIS_PAGE] = next_digit(domain, AC_AXIS_PAGE, &n);
    return p;
}

/* The first round changes nothing else, and its tries differ only in their details. */
static void try_value(ac_domain *domain, ac_axis axis, ac_domain_value *v, int round) {
    for (int n = 0; n < (round ? TRIES_OF_A_VALUE : 8) && !v->taken; n++) {
        const uint32_t name = (uint32_t)(round * TRIES_OF_A_VALUE + n);
        ac_slot slot = {.name = name,
                        .point = round == 0   ? domain->anchor
                                 : round == 1 ? setting(domain, n)
                                              : company(domain, name)};
        ac_slot_pin(&slot, axis, v->of.value);
        if (refusal_of(domain, slot))
            continue;
        /* It has taken the others of these too. */
        const ac_axis shown[] = {axis, AC_AXIS_PAGE, AC_AXIS_MASK};
        for (size_t i = 0; i < G_N_ELEMENTS(shown); i++) {
            ac_domain_value *also = ac_domain_find(domain, shown[i], slot.point.at[shown[i]]);
            if (also && !also->taken)
                *also = (ac_domain_value){also->of, true, slot.point};
        }
    }
}

static bool takes_usual(const ac_domain *domain, ac_axis axis) {
    AC_FOR_VALUES(v, domain, axis)
    if (v->taken && v->of.weight != AC_SPARE && (axis != AC_AXIS_PAGE || v->of.value))
        return true;
    return false;
}

static void learn_values(ac_domain *domain) {
    for (int round = 0; round < 4; round++)
        for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++)
            AC_FOR_VALUES(v, domain, axis)
    if (v->of.weight != AC_SPARE || (!round && !takes_usual(domain, axis)))
        try_value(domain, axis, v, round);
    for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++)
        for (guint i = domain->values[axis]->len; i-- > 0;)
            if (!g_array_index(domain->values[axis], ac_domain_value, i).taken)
                g_array_remove_index(domain->values[axis], i);
}

bool ac_domain_learn(ac_domain *domain, ac_runner *runner, GError **error) {
    /* Ranks are slow to start, so all of a suite's cases have the same number. */
    static const int rank_counts[] = {4, 2, 8, 1};
    *domain =
        (ac_domain){.runner = runner,
                    .answers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    const bool shards = runner->kernel.features & (AC_FEATURE_PER_RANK | AC_FEATURE_SELF_SHARDING);
    for (size_t i = 0; i < G_N_ELEMENTS(rank_counts); i++) {
        if (!shards && rank_counts[i] > 1)
            continue;
        domain->ranks = rank_counts[i];
        list_values(domain);
        if (domain->values[AC_AXIS_DTYPE]->len &&
            (follow_reasons(domain) || sweep_heads(domain) || sweep(domain))) {
            simplify_anchor(domain);
            learn_values(domain);
            return true;
        }
    }
    const char *reason = refusal_at(domain, plain_point(domain));
    return ac_fail(
        error, AC_EXIT_UNTESTED,
        "the kernel takes none of the %u cases that it was asked about. Of the plainest, "
        "it says: %s. If it takes only unusual sizes, state them in its limits",
        g_hash_table_size(domain->answers), reason);
}

#include "harness/explain/boundary.h"

/* How many values may show nothing before a search gives up. To be declined costs little. */
enum { MOST_UNCLEAR = 3, MOST_DECLINED = 160 };

typedef struct {
    ac_neighbours *n;
    const ac_size_axis *axis;
    ac_boundary found;
    GArray *rules; /* that agree with every value so far */
    bool *tried;   /* by distance above the failing case */
    int unclear, declined;
} search;

ac_case ac_size_axis_case(const ac_neighbours *n, const ac_size_axis *axis, int64_t value) {
    ac_case c = n->at.c;
    axis->set(&c, value);
    return c;
}

static ac_neighbour try_value(search *s, int64_t value) {
    const ac_neighbour next = ac_neighbours_try(s->n, ac_size_axis_case(s->n, s->axis, value));
    if (next.outcome == AC_NEIGHBOUR_FAILS) {
        s->found.lowest = MIN(s->found.lowest, value);
        s->found.highest = MAX(s->found.highest, value);
    }
    s->declined += next.outcome == AC_NEIGHBOUR_NOT_RUN;
    s->unclear += next.outcome == AC_NEIGHBOUR_UNCLEAR || next.outcome == AC_NEIGHBOUR_NEARLY_FAILS;
    return next;
}

static bool goes_on(const search *s) {
    return !s->n->cut_short && s->unclear < MOST_UNCLEAR && s->declined < MOST_DECLINED;
}

static bool fails_by(ac_size_rule rule, int64_t value) {
    switch (rule.kind) {
    case AC_RULE_NOT_MULTIPLE:
        return value % rule.n;
    case AC_RULE_REMAINDER:
        return value % rule.n == rule.remainder;
    case AC_RULE_NOT_POWER_OF_TWO:
        return value & (value - 1);
    case AC_RULE_AT_MOST:
        return value <= rule.n;
    default:
        return true;
    }
}

static ac_size_rule rule_at(const search *s, guint i) {
    return g_array_index(s->rules, ac_size_rule, i);
}

static void consider(search *s, ac_size_rule rule) {
    if (fails_by(rule, s->axis->value))
        g_array_append_val(s->rules, rule);
}

static void consider_modulus(search *s, int64_t n) {
    if (n > 2)
        consider(s, (ac_size_rule){AC_RULE_NOT_MULTIPLE, n, 0});
    consider(s, (ac_size_rule){AC_RULE_REMAINDER, n, s->axis->value % n});
}

static void list_rules(search *s) {
    const ac_size_axis *axis = s->axis;
    consider(s, (ac_size_rule){.kind = AC_RULE_ANY});
    consider(s, (ac_size_rule){.kind = AC_RULE_NOT_POWER_OF_TWO});
    for (int64_t n = 2; n <= axis->period; n *= 2)
        consider_modulus(s, n);
    if (axis->modulus & (axis->modulus - 1))
        consider_modulus(s, axis->modulus);
    for (int64_t n = axis->value; n < axis->value + axis->span; n++)
        consider(s, (ac_size_rule){AC_RULE_AT_MOST, n, 0});
}

static bool all_fail(const search *s) {
    return s->rules->len && rule_at(s, 0).kind == AC_RULE_ANY;
}

static int roundness(int64_t value) {
    return g_bit_nth_lsf((gulong)value, -1);
}

/* The value that tells the most, or 0. While every value fails, which is the likeliest, that is the
 * one which the most rules would pass; and then it is the one that divides them most evenly. All of
 * the limits together count as one rule. */
static int64_t telling_value(const search *s) {
    const ac_size_axis *axis = s->axis;
    int64_t best = 0, most = 0;
    for (int64_t value = axis->value + 1; value <= MIN(axis->value + axis->span, axis->most);
         value++) {
        int64_t weights[2] = {0};
        for (guint i = 0; !s->tried[value - axis->value] && i < s->rules->len; i++)
            weights[fails_by(rule_at(s, i), value)] +=
                rule_at(s, i).kind == AC_RULE_AT_MOST ? 1 : axis->span;
        const int64_t worth = all_fail(s) ? weights[0] : MIN(weights[0], weights[1]);
        if (worth > most || (best && worth == most && roundness(value) > roundness(best))) {
            most = worth;
            best = value;
        }
    }
    return best;
}

/* Returns whether the value showed anything. */
static bool test_rules(search *s, int64_t value) {
    s->tried[value - s->axis->value] = true;
    const ac_outcome outcome = try_value(s, value).outcome;
    if (outcome != AC_NEIGHBOUR_FAILS && outcome != AC_NEIGHBOUR_PASSES)
        return false;
    if (outcome == AC_NEIGHBOUR_PASSES && (!s->found.above || value < s->found.above))
        s->found.above = value;
    for (guint i = s->rules->len; i-- > 0;)
        if (fails_by(rule_at(s, i), value) != (outcome == AC_NEIGHBOUR_FAILS))
            g_array_remove_index(s->rules, i);
    return true;
}

/* Some rule is always the last to be left, so it must also foretell values that did not choose it:
 * the first and the last that it would fail, and the same of those that it would pass. */
static void confirm(search *s) {
    const int64_t span = MIN(s->axis->span, s->axis->most - s->axis->value);
    for (int round = 0; round < 4; round++) {
        for (int64_t i = 1; i <= span && s->rules->len == 1 && goes_on(s); i++) {
            const int64_t step = round < 2 ? i : span + 1 - i, value = s->axis->value + step;
            if (!s->tried[step] && fails_by(rule_at(s, 0), value) == round % 2 &&
                test_rules(s, value))
                break;
        }
    }
    /* A remainder of a modulus that is no power of two looks like a limit, until it comes round. */
    static const int64_t periods[] = {3, 6, 48, 210, 240, 288};
    for (size_t i = 0; i < G_N_ELEMENTS(periods) && s->rules->len == 1; i++)
        if (rule_at(s, 0).kind == AC_RULE_AT_MOST && periods[i] <= span)
            test_rules(s, s->axis->value + periods[i]);
}

/* Only larger values are tried, which no threshold can make pass. */
static void find_rule(search *s) {
    list_rules(s);
    for (int64_t value; goes_on(s) && (value = telling_value(s));)
        test_rules(s, value);
    if (all_fail(s))
        return;
    confirm(s);
    s->found.rule = s->rules->len == 1 && !s->n->cut_short
                        ? rule_at(s, 0)
                        : (ac_size_rule){.kind = AC_RULE_UNKNOWN};
}

/* The value between the two that the rule lets fail, and is nearest to `wanted`; or 0. */
static int64_t nearest(const search *s, int64_t low, int64_t high, int64_t wanted) {
    for (int64_t step = 0; wanted + step < high || wanted - step > low; step++)
        for (int64_t value = wanted + step; value >= wanted - step; value -= MAX(2 * step, 1))
            if (value > low && value < high && fails_by(s->found.rule, value))
                return value;
    return 0;
}

/* Thresholds tend to lie at a power of two, or just after one. So those come first, and then the
 * roundest number, which a kernel that takes only whole tiles will take. */
static int64_t likely_threshold(int64_t low, int64_t high, int guesses) {
    const int first = (int)g_bit_storage((gulong)low),
              last = (int)g_bit_storage((gulong)high - 1) - 1;
    if (first <= last)
        return INT64_C(1) << (first + last + 1) / 2;
    if (guesses < 2)
        return guesses ? high - 1 : low + 1;
    const int64_t bit = INT64_C(1) << (g_bit_storage((gulong)(low ^ (high - 1))) - 1);
    return (high - 1) & -bit;
}

static void find_threshold(search *s) {
    ac_boundary *b = &s->found;
    /* Nothing is known of `low`, unless it is also `below`. */
    int64_t low = s->axis->least - 1;
    s->unclear = s->declined = 0;
    double used = s->n->at.used;
    for (int guesses = 0; !s->n->cut_short;) {
        const int64_t wanted =
            low < s->axis->least ? low + 1 : likely_threshold(low, b->from, guesses);
        const int64_t value = nearest(s, low, b->from, wanted);
        b->exact = !value;
        if (!value)
            break;
        const bool guess = b->below && b->from <= 2 * low && guesses < 2;
        guesses += guess;
        const ac_neighbour next = try_value(s, value);
        if (next.outcome == AC_NEIGHBOUR_FAILS) {
            b->from = value;
            used = next.used;
        } else if (next.outcome == AC_NEIGHBOUR_PASSES) {
            low = b->below = value;
        } else if (!b->below || next.outcome == AC_NEIGHBOUR_NEARLY_FAILS) {
            low = value;
        } else if (!guess) {
            break;
        }
        if (s->unclear >= 2 * MOST_UNCLEAR)
            break;
    }
    b->exact &= low == b->below;
    b->gradual = used < 2;
}

ac_boundary ac_boundary_find(ac_neighbours *n, const ac_size_axis *axis) {
    g_autoptr(GArray) rules = g_array_new(FALSE, FALSE, sizeof(ac_size_rule));
    g_autofree bool *tried = g_new0(bool, (size_t)axis->span + 1);
    const int64_t value = axis->value;
    search s = {n, axis, {.from = value, .lowest = value, .highest = value}, rules, tried, 0, 0};
    find_rule(&s);
    if (s.found.rule.kind != AC_RULE_UNKNOWN)
        find_threshold(&s);
    return s.found;
}

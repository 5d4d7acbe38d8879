#include "reports/changes.h"

#include <math.h>

typedef const json_t *record;

static char *first_line(record r) {
    const char *reason = ac_record_text(r, "reason");
    return g_strndup(reason, strcspn(reason, "\n"));
}

static char *new_failure(record a, record b) {
    return ac_record_is(b, "failed") && !ac_record_is(a, "failed") ? first_line(b) : NULL;
}

/* A failure that was already there must not hide another. */
static char *worse_failure(record a, record b) {
    size_t index = 0;
    const json_t *word = NULL;
    json_array_foreach (json_object_get(b, "fails"), index, word)
        if (ac_record_is(a, "failed") && ac_record_is(b, "failed") &&
            !ac_record_lists(a, "fails", json_string_value(word)))
            return first_line(b);
    return NULL;
}

static char *new_skip(record a, record b) {
    const bool known = !strcmp(ac_record_text(b, "cause"), AC_KNOWN_FAILURE);
    return ac_record_is(b, "skipped") &&
                   (ac_record_is(a, "passed") || (ac_record_is(a, "failed") && !known))
               ? first_line(b)
               : NULL;
}

static char *missing(record a, record b) {
    return !b && !ac_record_is(a, "skipped") ? g_strdup("") : NULL;
}

static char *fixed(record a, record b) {
    return a && !ac_record_is(a, "passed") && ac_record_is(b, "passed") ? g_strdup("") : NULL;
}

static char *new_case(record a, record b) {
    return a ? NULL : g_strdup(ac_record_text(b, "status"));
}

static bool differs(record a, record b, const char *key) {
    return *ac_record_text(a, key) && *ac_record_text(b, key) &&
           strcmp(ac_record_text(a, key), ac_record_text(b, key)) != 0;
}

static char *other_inputs(record a, record b) {
    return differs(a, b, "input_digest") ? g_strdup("") : NULL;
}

static char *other_backend(record a, record b) {
    return differs(a, b, "path")
               ? g_strdup_printf("%s -> %s", ac_record_text(a, "path"), ac_record_text(b, "path"))
               : NULL;
}

/* Joins what `phrase` says of each member of the group that `a` has; NULL if it says nothing. */
static char *each_of(record a, record b, const char *group, char *(*phrase)(record, record)) {
    GString *text = g_string_new(NULL);
    const char *name = NULL;
    json_t *before = NULL;
    json_object_foreach (json_object_get(a, group), name, before) {
        g_autofree char *words = phrase(before, json_object_get(json_object_get(b, group), name));
        if (words)
            g_string_append_printf(text, "%s%s%s", text->len ? ", " : "", name, words);
    }
    return g_string_free(text, !text->len);
}

static bool both_pass(record a, record b) {
    return ac_record_is(a, "passed") && ac_record_is(b, "passed");
}

static char *gone(record before G_GNUC_UNUSED, record after) {
    return after ? NULL : g_strdup("");
}

static char *not_judged(record a, record b) {
    return both_pass(a, b) ? each_of(a, b, "tensors", gone) : NULL;
}

/* The error is measured against the truth, so a looser declaration cannot hide it. Another order of
 * sums moves a small tensor's by chance, and any that is a sliver of its budget. */
static char *grew(record before, record after) {
    const double was = ac_record_real(before, "relative_error"),
                 is = ac_record_real(after, "relative_error");
    const double elements = ac_record_real(after, "live_elements"), ratio = is / was;
    const double limit = 1.25 + 16 / sqrt(elements);
    const double rms = fmax(ac_record_real(after, "rms"), ac_record_real(before, "rms") * ratio);
    return ratio > limit && rms > 0.5 ? g_strdup_printf(" %.2fx (%.2g -> %.2g)", ratio, was, is)
                                      : NULL;
}

static char *error_grew(record a, record b) {
    return both_pass(a, b) && !differs(a, b, "input_digest") ? each_of(a, b, "tensors", grew)
                                                             : NULL;
}

static char *redeclared(record before, record after) {
    g_autofree char *was = ac_record_declared(before), *is = ac_record_declared(after);
    return after && strcmp(was, is) != 0 ? g_strdup_printf(" %s -> %s", was, is) : NULL;
}

static char *other_class(record a, record b) {
    return each_of(a, b, "passes", redeclared);
}

static char *rehashed(record before, record after) {
    return differs(before, after, "digest") ? g_strdup("") : NULL;
}

static char *other_bits(record a, record b) {
    return each_of(a, b, "tensors", rehashed);
}

static char *retimed(record before, record after) {
    const double was = ac_record_real(before, "median_seconds"),
                 is = ac_record_real(after, "median_seconds");
    return is > 1.25 * was || was > 1.25 * is
               ? g_strdup_printf(" %.2fx (%.3g -> %.3g ms)", is / was, 1e3 * was, 1e3 * is)
               : NULL;
}

static char *other_time(record a, record b) {
    return each_of(a, b, "passes", retimed);
}

static const struct {
    const char *name;
    char *(*find)(record before, record after);
} changes[AC_CHANGE_COUNT] = {
    [AC_NEW_FAILURE] = {"new failures", new_failure},
    [AC_WORSE_FAILURE] = {"fail in a new way", worse_failure},
    [AC_NEW_SKIP] = {"new skips", new_skip},
    [AC_MISSING] = {"no longer run", missing},
    [AC_NOT_JUDGED] = {"no longer returned", not_judged},
    [AC_ERROR_GREW] = {"error grew, within the budget", error_grew},
    [AC_FIXED] = {"now pass", fixed},
    [AC_NEW_CASE] = {"new cases", new_case},
    [AC_OTHER_INPUTS] = {"changed inputs", other_inputs},
    [AC_OTHER_BACKEND] = {"changed backend", other_backend},
    [AC_OTHER_CLASS] = {"changed declaration", other_class},
    [AC_OTHER_BITS] = {"changed bits", other_bits},
    [AC_OTHER_TIME] = {"changed time", other_time},
};

const char *ac_change_name(ac_change change) {
    return changes[change].name;
}

char *ac_change_of(ac_change change, const json_t *before, const json_t *after) {
    return changes[change].find(before, after);
}

/* The path without its first name, or NULL. */
static const char *rest_of(const char *path) {
    const char *slash = strchr(path, '/');
    return slash ? slash + 1 : NULL;
}

/* Two recordings of one step are in different folders, so a file is also known by each end of its
 * path that no other shares. */
json_t *ac_changes_index(const json_t *results) {
    json_t *index = json_object(), *one = NULL;
    size_t place = 0;
    json_array_foreach (json_object_get(results, "cases"), place, one)
        for (const char *end = rest_of(ac_record_title(one)); end; end = rest_of(end))
            json_object_set(index, end, json_object_get(index, end) ? json_null() : one);
    json_array_foreach (json_object_get(results, "cases"), place, one)
        json_object_set(index, ac_record_title(one), one);
    return index;
}

json_t *ac_changes_find(const json_t *index, const json_t *one) {
    json_t *found = NULL;
    for (const char *end = ac_record_title(one); end && !found; end = rest_of(end))
        found = json_object_get(index, end);
    return json_is_object(found) ? found : NULL;
}

/* Recorded calls go in the order in which the model made them. The sort is stable. */
static int by_order(gconstpointer left, gconstpointer right) {
    const json_int_t a = json_integer_value(json_object_get(ac_pair_either(left), "order")),
                     b = json_integer_value(json_object_get(ac_pair_either(right), "order"));
    return (a > b) - (a < b);
}

/* Each must be the other's nearest. */
static const json_t *partner(const json_t *one, const json_t *own, const json_t *others) {
    const json_t *found = ac_changes_find(others, one);
    return found && ac_changes_find(own, found) == one ? found : NULL;
}

GArray *ac_changes_pair_up(const json_t *a, const json_t *b, size_t *common) {
    GArray *pairs = g_array_new(FALSE, FALSE, sizeof(ac_record_pair));
    g_autoptr(json_t) in_a = ac_changes_index(a), in_b = ac_changes_index(b);
    size_t index = 0;
    const json_t *one = NULL;
    json_array_foreach (json_object_get(b, "cases"), index, one) {
        const ac_record_pair both = {partner(one, in_b, in_a), one};
        *common +=
            both.before && !(ac_record_is(both.before, "skipped") && ac_record_is(one, "skipped"));
        g_array_append_val(pairs, both);
    }
    json_array_foreach (json_object_get(a, "cases"), index, one)
        if (!partner(one, in_a, in_b))
            g_array_append_vals(pairs, &(ac_record_pair){one, NULL}, 1);
    g_array_sort(pairs, by_order);
    return pairs;
}

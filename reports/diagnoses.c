#include "reports/diagnoses.h"

enum { MOST_SHOWN = 6 };

static const char *own_cause(const json_t *record) {
    return ac_record_text(json_object_get(record, "diagnosis"), "cause");
}

/* Adds a failure to the group of a cause that fits it, once. */
static void add_to(json_t *groups, const char *cause, size_t index) {
    if (!cause || !*cause)
        return;
    if (!json_object_get(groups, cause))
        json_object_set_new(groups, cause, json_array());
    json_t *members = json_object_get(groups, cause);
    const json_t *last = json_array_get(members, json_array_size(members) - 1);
    if (!last || json_integer_value(last) != (json_int_t)index)
        json_array_append_new(members, json_integer((json_int_t)index));
}

/* The group of the cause that fits the most of the failures that are `left`, or NULL if none is. Of
 * two that fit as many, it takes the one that more of them name as their own. */
static json_t *largest_group(const json_t *records, const bool *left) {
    g_autoptr(json_t) groups = json_object(), named = json_object();
    size_t index = 0, n = 0;
    json_t *record = NULL, *alike = NULL, *members = NULL;
    json_array_foreach (records, index, record) {
        if (!left[index])
            continue;
        add_to(groups, own_cause(record), index);
        ac_record_tally(named, own_cause(record));
        json_array_foreach (json_object_get(json_object_get(record, "diagnosis"), "alike"), n,
                            alike)
            add_to(groups, json_string_value(alike), index);
    }
    const char *cause = NULL, *best = NULL;
    size_t most = 0;
    json_object_foreach (groups, cause, members) {
        const size_t rank = json_array_size(members) * (json_array_size(records) + 1) +
                            (size_t)json_integer_value(json_object_get(named, cause));
        if (rank > most) {
            most = rank;
            best = cause;
        }
    }
    members = best ? json_object_get(groups, best) : NULL;
    return best ? json_pack("{ss sI sO}", "cause", best, "failed",
                            (json_int_t)json_array_size(members), "cases", members)
                : NULL;
}

void ac_diagnoses_summarise(const json_t *records, json_t *summary) {
    g_autofree bool *left = g_new0(bool, json_array_size(records));
    json_int_t undiagnosed = 0;
    size_t index = 0;
    const json_t *item = NULL;
    json_array_foreach (records, index, item) {
        left[index] = ac_record_is(item, "failed") && *own_cause(item);
        undiagnosed += ac_record_is(item, "failed") && !left[index];
    }
    json_t *groups = json_array();
    for (json_t *group; (group = largest_group(records, left));) {
        json_array_foreach (json_object_get(group, "cases"), index, item)
            left[json_integer_value(item)] = false;
        json_array_append_new(groups, group);
    }
    json_object_update_new(summary,
                           json_pack("{so sI}", "diagnoses", groups, "undiagnosed", undiagnosed));
}

void ac_diagnoses_describe(const json_t *summary, GString *text) {
    const json_t *groups = json_object_get(summary, "diagnoses"), *group = NULL;
    if (!json_array_size(groups))
        return;
    g_string_append(text, "failures by diagnosis:\n");
    double others = 0;
    size_t index = 0;
    json_array_foreach (groups, index, group) {
        if (index < MOST_SHOWN)
            g_string_append_printf(text, "%6.0f  %s\n", ac_record_real(group, "failed"),
                                   ac_record_text(group, "cause"));
        else
            others += ac_record_real(group, "failed");
    }
    if (others)
        g_string_append_printf(text, "%6.0f  with another diagnosis\n", others);
    if (ac_record_real(summary, "undiagnosed") > 0)
        g_string_append_printf(text, "%6.0f  with no diagnosis\n",
                               ac_record_real(summary, "undiagnosed"));
}

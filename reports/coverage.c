#include "reports/coverage.h"

#include "cases/case.h"
#include "cases/corner.h"

enum { MOST_SIZES_SHOWN = 20, MOST_WARNINGS_SHOWN = 5, MOST_IDS_SHOWN = 4 };

static const char backward[] = "the backward pass";

static bool was_judged(const json_t *record) {
    return ac_record_is(record, "passed") || ac_record_is(record, "failed") ||
           !strcmp(ac_record_text(record, "cause"), AC_KNOWN_FAILURE);
}

static bool lists(const json_t *list, const json_t *item) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), item))
            return true;
    return false;
}

/* Adds to a list that has each item once, and its numbers rising. It takes over the item. */
static void include(json_t *list, json_t *item) {
    size_t at = 0;
    while (at < json_array_size(list) &&
           json_integer_value(json_array_get(list, at)) <= json_integer_value(item))
        at++;
    if (!lists(list, item))
        json_array_insert(list, at, item);
    json_decref(item);
}

static void raise_to(json_t *coverage, const char *key, int64_t n) {
    json_t *most = json_object_get(coverage, key);
    json_integer_set(most, MAX(json_integer_value(most), n));
}

static void add_case(json_t *coverage, const json_t *record, const ac_case *c) {
    include(json_object_get(coverage, "dtypes"),
            json_string(ac_dtype_format((ac_dtype)c->dtype)->name));
    include(json_object_get(coverage, "head_sizes"), json_integer(c->d));
    include(json_object_get(coverage, "groups"), json_integer(c->hq / c->hkv));
    if (c->page)
        include(json_object_get(coverage, "page_sizes"), json_integer(c->page));
    const json_t *features = json_object_get(record, "features");
    for (size_t i = 0; i < json_array_size(features); i++)
        include(json_object_get(coverage, "features"), json_copy(json_array_get(features, i)));
    raise_to(coverage, "keys", c->skv);
    raise_to(coverage, "queries", c->sq);
    raise_to(coverage, "tiles", ac_tiles_of(c->b, c->hq, c->sq));
}

/* Notes, for the case's dtype and each of its features, what it was tested together with. */
static void add_meetings(json_t *met, const json_t *record, const ac_case *c, bool has_backward) {
    const char *dtype = ac_dtype_format((ac_dtype)c->dtype)->name;
    const char *others[] = {dtype,
                            c->grad && has_backward ? backward : NULL,
                            c->sq == 1 ? "a decode" : NULL,
                            c->sq > 16 ? "a prefill" : NULL,
                            c->skv > 256 ? "over 256 keys" : NULL,
                            c->b > 1 ? "a batch" : NULL};
    const json_t *features = json_object_get(record, "features");
    for (size_t i = 0; i < json_array_size(features) + 2; i++) {
        const char *subject = i > 1 ? json_string_value(json_array_get(features, i - 2))
                              : i   ? dtype
                                    : "";
        json_object_update_missing_new(met, json_pack("{s[]}", subject));
        for (size_t n = 0; n < G_N_ELEMENTS(others); n++)
            if (others[n])
                include(json_object_get(met, subject), json_string(others[n]));
    }
}

static int dtype_named(const char *name) {
    for (int dtype = 0; dtype < AC_DTYPE_COUNT; dtype++)
        if (!strcmp(name, ac_dtype_format((ac_dtype)dtype)->name))
            return dtype;
    return -1;
}

/* Whether any case at all has the two together. */
static bool can_meet(const char *subject, const char *other) {
    static const char *const forward_only[] = {"kv-dtype", "kv-scale", "kv-zero", "fp8-output",
                                               "prefix",   "v-from-k", NULL};
    const int own = dtype_named(subject), dtype = dtype_named(other);
    const bool fp8 = dtype >= 0 && ac_dtype_is_fp8((ac_dtype)dtype);
    if (own >= 0)
        return dtype < 0 && !(ac_dtype_is_fp8((ac_dtype)own) && !strcmp(other, backward));
    if (!strcmp(subject, "fp8") || !strcmp(subject, "descale"))
        return dtype < 0 ? strcmp(other, backward) != 0 : fp8;
    if (g_strv_contains(forward_only, subject))
        return strcmp(other, backward) != 0;
    return !fp8 || (strcmp(subject, "dbias") != 0 && strcmp(subject, "output-dtype") != 0);
}

/* `possible` has, by subject, all that it could have met; or is NULL if that is not known. */
static void warn_of_pairs(json_t *warnings, const char *subject, const json_t *met,
                          const json_t *possible) {
    const json_t *all = possible ? json_object_get(possible, subject) : json_object_get(met, "");
    g_autoptr(GString) missed = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *other = json_array_get(all, i);
        if (!lists(json_object_get(met, subject), other) &&
            can_meet(subject, json_string_value(other)))
            g_string_append_printf(missed, "%s%s", missed->len ? ", " : "",
                                   json_string_value(other));
    }
    if (missed->len)
        json_array_append_new(warnings,
                              json_sprintf("%s was never tested with %s", subject, missed->str));
}

static json_t *warnings_of(const json_t *kernel, const json_t *coverage, const json_t *met,
                           const json_t *possible) {
    json_t *warnings = json_array();
    g_autoptr(json_t) subjects = json_copy(json_object_get(coverage, "dtypes"));
    g_autoptr(GString) unmet = g_string_new(NULL);
    const char *const declared[] = {"dtypes", "features"};
    for (size_t n = 0; n < G_N_ELEMENTS(declared); n++)
        for (size_t i = 0; i < json_array_size(json_object_get(kernel, declared[n])); i++)
            include(subjects, json_copy(json_array_get(json_object_get(kernel, declared[n]), i)));
    for (size_t i = 0; i < json_array_size(subjects); i++) {
        const char *subject = json_string_value(json_array_get(subjects, i));
        /* Only a sharded strategy uses the first two, in calls that no record shows. A Python
         * kernel has the last without declaring it. */
        if (!strcmp(subject, "positions") || !strcmp(subject, "supplied") ||
            (!strcmp(subject, "singleton-strides") && json_object_get(kernel, "declares")))
            continue;
        if (json_object_get(met, subject))
            warn_of_pairs(warnings, subject, met, possible);
        else
            g_string_append_printf(unmet, "%s%s", unmet->len ? ", " : "", subject);
    }
    if (json_is_true(json_object_get(kernel, "backward")) && !ac_record_lists(met, "", backward))
        g_string_append_printf(unmet, "%s%s", unmet->len ? ", " : "", backward);
    if (unmet->len)
        json_array_insert_new(
            warnings, 0,
            json_sprintf("no case tested these, which the kernel declares: %s", unmet->str));
    return warnings;
}

json_t *ac_coverage_of(const json_t *results) {
    const json_t *kernel = json_object_get(results, "kernel"), *record = NULL;
    const bool has_backward = json_is_true(json_object_get(kernel, "backward"));
    json_t *coverage = json_pack("{s[] s[] s[] s[] s[] si si si}", "dtypes", "head_sizes", "groups",
                                 "page_sizes", "features", "keys", 0, "queries", 0, "tiles", 0);
    g_autoptr(json_t) met = json_object(), listed = json_object();
    bool shown = false;
    size_t index = 0;
    json_array_foreach (json_object_get(results, "cases"), index, record) {
        ac_case c;
        if (!ac_case_parse(&c, ac_record_text(record, "case"), NULL) ||
            !strcmp(ac_record_text(record, "cause"), "undefined"))
            continue;
        add_meetings(listed, record, &c, has_backward);
        if (!was_judged(record))
            continue;
        shown |= json_object_get(record, "features") != NULL;
        add_case(coverage, record, &c);
        add_meetings(met, record, &c, has_backward);
    }
    /* A fitted suite has every pair that the kernel takes, so one that it lacks is no gap. */
    const bool fitted = json_is_true(json_object_get(results, "fitted"));
    json_object_set_new(coverage, "warnings",
                        shown ? warnings_of(kernel, coverage, met, fitted ? listed : NULL)
                              : json_array());
    return coverage;
}

static void describe_list(const json_t *coverage, const char *key, const char *heading,
                          GString *text) {
    const json_t *list = json_object_get(coverage, key);
    const size_t count = json_array_size(list);
    g_autofree char *words = ac_record_words(coverage, key);
    if (count > MOST_SIZES_SHOWN && json_is_integer(json_array_get(list, 0)))
        g_string_append_printf(text, "%sfrom %.0f to %.0f (%zu of them)", heading,
                               json_number_value(json_array_get(list, 0)),
                               json_number_value(json_array_get(list, count - 1)), count);
    else if (count)
        g_string_append_printf(text, "%s%s", heading, words);
}

void ac_coverage_describe(const json_t *results, GString *text) {
    const json_t *coverage = json_object_get(json_object_get(results, "summary"), "coverage");
    const json_t *warnings = json_object_get(coverage, "warnings");
    /* One case is a replay, which nobody takes for a test of the whole kernel. */
    if (json_array_size(json_object_get(results, "cases")) < 2 ||
        !(ac_record_real(coverage, "keys") > 0))
        return;
    describe_list(coverage, "dtypes", "covered: ", text);
    describe_list(coverage, "head_sizes", "; head sizes ", text);
    describe_list(coverage, "groups", "; GQA groups ", text);
    describe_list(coverage, "page_sizes", "; page sizes ", text);
    g_string_append_printf(text, "; up to %.0f keys, %.0f %s and %.0f tiles of work",
                           ac_record_real(coverage, "keys"), ac_record_real(coverage, "queries"),
                           ac_record_real(coverage, "queries") > 1 ? "queries" : "query",
                           ac_record_real(coverage, "tiles"));
    describe_list(coverage, "features", "\nfeatures covered: ", text);
    g_string_append_c(text, '\n');
    const size_t count = json_array_size(warnings);
    for (size_t i = 0; i < MIN(count, MOST_WARNINGS_SHOWN); i++)
        g_string_append_printf(text, "warning: %s\n",
                               json_string_value(json_array_get(warnings, i)));
    if (count > MOST_WARNINGS_SHOWN)
        g_string_append_printf(
            text, "warning: %zu more such gaps are in results.json, which --out writes\n",
            count - MOST_WARNINGS_SHOWN);
}

/* Whether the kernel gave an error in every case, some of which are in no corner. Leaving out the
 * corners would then mend nothing. */
static bool errs_everywhere(const json_t *records) {
    bool outside = false;
    size_t index = 0;
    const json_t *record = NULL;
    json_array_foreach (records, index, record) {
        if (!was_judged(record))
            continue;
        if (strcmp(ac_record_text(record, "cause"), "error") != 0)
            return false;
        outside |= !json_array_size(json_object_get(record, "corners"));
    }
    return outside;
}

void ac_coverage_describe_corners(const json_t *results, GString *text) {
    const json_t *records = json_object_get(results, "cases"), *record = NULL;
    if (errs_everywhere(records))
        return;
    size_t index = 0, elsewhere = 0;
    const gsize before = text->len;
    for (const ac_corner *corner = ac_corners; corner->name; corner++) {
        g_autoptr(GString) ids = g_string_new(NULL);
        size_t count = 0;
        json_array_foreach (records, index, record)
            if (ac_record_is(record, "failed") &&
                ac_record_lists(record, "corners", corner->name) && ++count <= MOST_IDS_SHOWN)
                g_string_append_printf(ids, "  %s\n", ac_record_title(record));
        if (count)
            g_string_append_printf(
                text,
                "failed %zu with %s, which many kernels leave undefined. If yours "
                "does, --undefined %s leaves such cases out:\n%s%s",
                count, corner->description, corner->name, ids->str,
                count > MOST_IDS_SHOWN ? "  ...\n" : "");
    }
    bool mixed = false;
    json_array_foreach (records, index, record) {
        const json_t *corners = json_object_get(record, "corners");
        if (!ac_record_is(record, "failed"))
            continue;
        elsewhere += !json_array_size(corners);
        mixed |= json_array_size(corners) &&
                 !ac_record_lists(record, "corners", ac_record_text(record, "group"));
    }
    if (mixed)
        g_string_append(text,
                        "Those cases test other things too, so the corner may not be the cause. "
                        "The suite auto keeps each corner in cases of its own.\n");
    if (text->len > before)
        g_string_append_printf(text, "failed %zu outside those corners\n", elsewhere);
}

#include "reports/package.h"

#include "base/digest.h"

#include <glib/gstdio.h>

#define SUMS "SHA256SUMS"

/* Anything else in the folder, such as a failure's outputs or a signature, is not part of it. */
static const char *const files[] = {
    "results.json", "results.jsonl", "junit.xml",      "report.html",
    "summary.md",   "device.json",   "statement.html", NULL};

static bool save(const char *folder, const char *name, const char *text, GError **error) {
    g_autofree char *path = g_build_filename(folder, name, NULL);
    return g_file_set_contents(path, text, -1, error);
}

static char *load(const char *folder, const char *name) {
    g_autofree char *path = g_build_filename(folder, name, NULL);
    char *text = NULL;
    g_file_get_contents(path, &text, NULL, NULL);
    return text;
}

static char *sum_of(const char *folder, const char *name, GError **error) {
    g_autofree char *path = g_build_filename(folder, name, NULL);
    return ac_file_sha256(path, error);
}

void ac_package_unseal(const char *folder) {
    static const char *const own[] = {SUMS, "statement.html", "device.json"};
    for (size_t i = 0; i < G_N_ELEMENTS(own); i++) {
        g_autofree char *path = g_build_filename(folder, own[i], NULL);
        g_unlink(path);
    }
}

bool ac_package_seal(const char *folder, const json_t *results, GError **error) {
    g_autoptr(json_t) details = json_pack("{sO sO}", "kernel", json_object_get(results, "kernel"),
                                          "machine", json_object_get(results, "machine"));
    g_autofree char *device = json_dumps(details, JSON_INDENT(1));
    g_autofree char *own_sum = sum_of(folder, "results.json", error);
    g_autoptr(GString) text = g_string_new(NULL);
    if (!own_sum)
        return false;
    ac_format_statement(results, own_sum, text);
    if (!save(folder, "device.json", device, error) ||
        !save(folder, "statement.html", text->str, error))
        return false;
    g_string_truncate(text, 0);
    for (const char *const *name = files; *name; name++) {
        g_autofree char *sum = sum_of(folder, *name, error);
        if (!sum)
            return false;
        g_string_append_printf(text, "%s  %s\n", sum, *name);
    }
    return save(folder, SUMS, text->str, error);
}

bool ac_package_inspect(const char *folder, GPtrArray *problems, GError **error) {
    g_autofree char *sums = load(folder, SUMS), *statement = load(folder, "statement.html");
    if (!sums)
        return ac_fail(error, AC_EXIT_USAGE,
                       "there is no %s/" SUMS ", so that is not a finished package", folder);
    for (const char *const *name = files; *name; name++) {
        g_autofree char *sum = sum_of(folder, *name, NULL);
        g_autofree char *line = g_strconcat(sum ? sum : "", "  ", *name, NULL);
        if (!sum)
            g_ptr_array_add(problems, g_strdup_printf("%s is missing", *name));
        else if (!strstr(sums, line))
            g_ptr_array_add(problems, g_strdup_printf("%s does not match " SUMS, *name));
        else if (name == files && statement && !strstr(statement, sum))
            g_ptr_array_add(problems, g_strdup("statement.html is of other results"));
    }
    return true;
}

bool ac_package_tolerates(const json_t *record) {
    bool tested = false;
    const char *name = NULL;
    json_t *tensor = NULL;
    json_object_foreach (json_object_get(record, "tensors"), name, tensor)
        tested |= json_is_true(json_object_get(tensor, "zeros_fail"));
    return tested && ac_record_is(record, "skipped") &&
           !strcmp(ac_record_text(record, "cause"), "inconclusive");
}

bool ac_package_meets(const json_t *results, const json_t *claim, GString *counts) {
    size_t index = 0, passes = 0, tolerated = 0;
    const json_t *record = NULL;
    json_array_foreach (json_object_get(results, "cases"), index, record) {
        if (strcmp(ac_record_text(record, "group"), ac_record_text(claim, "name")) != 0)
            continue;
        passes += ac_record_is(record, "passed");
        tolerated += ac_package_tolerates(record);
    }
    const double cases = ac_record_real(claim, "cases");
    g_string_append_printf(counts, "%zu of %.0f cases", passes, cases);
    if (tolerated)
        g_string_append_printf(counts, ", and %zu in which O is inconclusive", tolerated);
    return (double)(passes + tolerated) == cases;
}

char *ac_package_options(const json_t *qualification) {
    GString *text = g_string_new(NULL);
    json_t *choices = json_object_get(qualification, "options"), *options = NULL;
    const char *choice = NULL;
    json_object_foreach (choices, choice, options) {
        g_autofree char *names = ac_record_words(choices, choice);
        g_string_append_printf(text, "%s%s %s", text->len ? "; " : "", choice, names);
    }
    return g_string_free(text, FALSE);
}

void ac_package_describe(const json_t *results, GString *text) {
    const json_t *qualification = json_object_get(results, "qualification"), *claim = NULL;
    g_autofree char *options = ac_package_options(qualification);
    g_autofree char *unseen = ac_record_words(qualification, "not_observed");
    if (*options)
        g_string_append_printf(text, "%s options: %s\n", ac_record_text(qualification, "profile"),
                               options);
    size_t index = 0;
    json_array_foreach (json_object_get(qualification, "claims"), index, claim) {
        g_autoptr(GString) counts = g_string_new(NULL);
        const bool met = ac_package_meets(results, claim, counts);
        g_string_append_printf(text, "%s %s: %s, %s\n", ac_record_text(qualification, "profile"),
                               ac_record_text(claim, "name"), met ? "met" : "NOT MET", counts->str);
    }
    if (json_is_true(json_object_get(qualification, "by_files")))
        g_string_append(
            text, "BY FILES: storage, sharding, memory safety and determinism were not observed\n");
    if (*unseen)
        g_string_append_printf(text, "BY FILES: claimed, but not observed: %s\n", unseen);
}

#include "reports/results.h"

#include "reports/formats.h"
#include "reports/summary.h"

#include <errno.h>
#include <glib/gstdio.h>

static void format_json(const json_t *results, GString *text) {
    char *dump = json_dumps(results, JSON_INDENT(1));
    g_string_append_printf(text, "%s\n", dump);
    free(dump);
}

static const struct {
    const char *file;
    void (*write)(const json_t *results, GString *text);
} formats[] = {
    {"results.json", format_json},   {"junit.xml", ac_format_junit},
    {"report.html", ac_format_html}, {"summary.md", ac_format_markdown},
    {"times.csv", ac_format_times},  {"failures.yaml", ac_format_failures},
};

static bool cannot_write(const ac_results *results, GError **error) {
    return ac_fail(error, AC_EXIT_USAGE, "cannot write results in %s: %s", results->folder,
                   g_strerror(errno));
}

static bool append(const ac_results *results, const json_t *record, GError **error) {
    return !results->log ||
           (!json_dumpf(record, results->log, JSON_COMPACT) && fputc('\n', results->log) != EOF &&
            !fflush(results->log)) ||
           cannot_write(results, error);
}

bool ac_results_begin(ac_results *results, json_t *run, const char *folder, GError **error) {
    *results = (ac_results){.all = run, .folder = folder};
    if (folder) {
        g_autofree char *path = g_build_filename(folder, "results.jsonl", NULL);
        if (g_mkdir_with_parents(folder, 0777) || !(results->log = fopen(path, "we")))
            return cannot_write(results, error);
        /* If this run is killed, an earlier run's reports must not pass for its own. */
        for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
            g_autofree char *stale = g_build_filename(folder, formats[i].file, NULL);
            g_unlink(stale);
        }
    }
    const bool ok = append(results, run, error);
    json_object_del(run, "type");
    json_object_update_new(run, json_pack("{sb sn s[]}", "complete", false, "summary", "cases"));
    return ok;
}

bool ac_results_add(ac_results *results, json_t *record, GError **error) {
    json_array_append(json_object_get(results->all, "cases"), record);
    return append(results, record, error);
}

bool ac_results_finish(ac_results *results, bool complete, GError **error) {
    json_t *all = results->all;
    json_object_set_new(all, "complete", json_boolean(complete));
    json_object_set_new(all, "summary", ac_summary_of(json_object_get(all, "cases")));
    g_autoptr(json_t) end = json_pack("{ss si sb}", "type", "end", "format_version",
                                      AC_RESULTS_VERSION, "complete", complete);
    bool ok = append(results, end, error);
    for (size_t i = 0; ok && results->folder && i < G_N_ELEMENTS(formats); i++) {
        g_autofree char *path = g_build_filename(results->folder, formats[i].file, NULL);
        g_autoptr(GString) text = g_string_new(NULL);
        formats[i].write(all, text);
        ok = !text->len || g_file_set_contents(path, text->str, (gssize)text->len, error);
    }
    return ok;
}

void ac_results_clear(ac_results *results) {
    g_clear_pointer(&results->all, json_decref);
    g_clear_pointer(&results->log, fclose);
}

static json_t *load_log(const char *path) {
    FILE *log = fopen(path, "re");
    json_t *results = log ? json_loadf(log, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    json_t *cases = json_array();
    for (json_t *record; results && (record = json_loadf(log, JSON_DISABLE_EOF_CHECK, NULL));) {
        if (json_object_get(record, "case"))
            json_array_append(cases, record);
        json_decref(record);
    }
    if (log)
        fclose(log);
    json_object_set_new(results, "cases", cases);
    json_object_set_new(results, "complete", json_false());
    return results;
}

static bool check_loaded(const json_t *results, GError **error) {
    const double version = ac_record_real(results, "format_version");
    if (version > AC_RESULTS_VERSION)
        return ac_fail(error, AC_EXIT_USAGE,
                       "its format_version is %g, and this attncheck reads up to %d; upgrade it",
                       version, AC_RESULTS_VERSION);
    const json_t *cases = json_object_get(results, "cases"), *record = NULL;
    bool ours = version >= 1 && json_is_array(cases);
    size_t index = 0;
    json_array_foreach (cases, index, record)
        ours &= *ac_record_text(record, "case") &&
                (ac_record_is(record, "passed") || ac_record_is(record, "failed") ||
                 ac_record_is(record, "skipped"));
    return ours || ac_fail(error, AC_EXIT_USAGE, "it does not hold attncheck's results");
}

json_t *ac_results_load(const char *folder, GError **error) {
    const bool is_file = g_file_test(folder, G_FILE_TEST_IS_REGULAR);
    g_autofree char *path = g_build_filename(folder, is_file ? NULL : "results.json", NULL);
    g_autofree char *log = g_strconcat(path, "l", NULL);
    json_error_t why;
    g_autoptr(json_t) results = json_load_file(path, JSON_REJECT_DUPLICATES, &why);
    if (!results && json_error_code(&why) != json_error_cannot_open_file)
        ac_fail(error, AC_EXIT_USAGE, "line %d: %s", why.line, why.text);
    else if (!results && !(results = load_log(log)))
        ac_fail(error, AC_EXIT_USAGE, "cannot read it; give a folder that --out wrote");
    else if (check_loaded(results, error))
        return g_steal_pointer(&results);
    ac_fail_in(error, "%s", path);
    return NULL;
}

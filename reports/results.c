#include "reports/results.h"

#include "reports/coverage.h"
#include "reports/formats.h"
#include "reports/summary.h"

#include <errno.h>
#include <glib/gstdio.h>
#include <sys/file.h>
#include <unistd.h>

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

static bool open_log(ac_results *results, bool create, GError **error) {
    g_autofree char *path = g_build_filename(results->folder, "results.jsonl", NULL);
    if (results->log || (!create && !g_file_test(path, G_FILE_TEST_EXISTS)))
        return true;
    if (g_mkdir_with_parents(results->folder, 0777) || !(results->log = fopen(path, "a+e")))
        return cannot_write(results, error);
    /* Some cluster file systems have no locks, which is no reason to refuse. */
    return !flock(fileno(results->log), LOCK_EX | LOCK_NB) || errno != EWOULDBLOCK ||
           ac_fail(error, AC_EXIT_USAGE,
                   "another run is writing its results in %s; give this one a folder of its own",
                   results->folder);
}

bool ac_results_open(ac_results *results, const char *folder, GError **error) {
    *results = (ac_results){.folder = folder};
    return !folder || open_log(results, false, error);
}

bool ac_results_begin(ac_results *results, json_t *run, GError **error) {
    if (results->folder) {
        if (!open_log(results, true, error))
            return false;
        /* If this run is killed, an earlier run's reports must not pass for its own. */
        for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
            g_autofree char *stale = g_build_filename(results->folder, formats[i].file, NULL);
            g_unlink(stale);
        }
        if (ftruncate(fileno(results->log), results->kept) || fseek(results->log, 0, SEEK_END))
            return cannot_write(results, error);
    }
    if (!results->kept && !append(results, run, error))
        return false;
    results->all = json_incref(run);
    json_object_del(run, "type");
    json_object_update_missing_new(run,
                                   json_pack("{sb sn s[]}", "complete", false, "summary", "cases"));
    return true;
}

bool ac_results_add(ac_results *results, json_t *record, GError **error) {
    json_array_append(json_object_get(results->all, "cases"), record);
    return append(results, record, error);
}

bool ac_results_finish(ac_results *results, bool complete, GError **error) {
    json_t *all = results->all;
    json_object_set_new(all, "complete", json_boolean(complete));
    json_object_set_new(all, "summary", ac_summary_of(json_object_get(all, "cases")));
    json_object_set_new(json_object_get(all, "summary"), "coverage", ac_coverage_of(all));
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

/* `*end` becomes the offset after the last whole record of a case. */
static json_t *read_log(FILE *log, long *end) {
    json_t *results = json_loadf(log, JSON_DISABLE_EOF_CHECK, NULL), *cases = json_array();
    for (json_t *record; results && (record = json_loadf(log, JSON_DISABLE_EOF_CHECK, NULL));) {
        if (json_object_get(record, "case") && fgetc(log) == '\n') {
            json_array_append(cases, record);
            *end = ftell(log);
        }
        json_decref(record);
    }
    json_object_set_new(results, "cases", cases);
    json_object_set_new(results, "complete", json_false());
    return results;
}

static json_t *load_log(const char *path) {
    FILE *log = fopen(path, "re");
    json_t *results = log ? read_log(log, &(long){0}) : NULL;
    if (log)
        fclose(log);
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

bool ac_results_are_reported(const ac_results *results) {
    g_autofree char *path = g_build_filename(results->folder, formats[0].file, NULL);
    return g_file_test(path, G_FILE_TEST_EXISTS);
}

/* A run that was killed as it wrote its first record leaves none. */
static bool has_whole_line(FILE *log) {
    rewind(log);
    int byte = 0;
    while (byte != EOF && byte != '\n')
        byte = fgetc(log);
    return byte != EOF;
}

bool ac_results_resume(ac_results *results, json_t **earlier, GError **error) {
    FILE *log = results->log;
    g_autoptr(json_t) found = log ? read_log(log, &results->kept) : NULL;
    if (!found && (ac_results_are_reported(results) || (log && has_whole_line(log))))
        return ac_fail(error, AC_EXIT_USAGE,
                       "cannot resume: %s/results.jsonl is %s. Leave out --resume to replace the "
                       "results there, or give another --out",
                       results->folder, log ? "damaged" : "missing");
    if (!results->kept)
        return true;

    *earlier = g_steal_pointer(&found);
    return check_loaded(*earlier, error) || ac_fail_in(error, "cannot resume %s", results->folder);
}

bool ac_results_are_in(const char *results, const char *folder) {
    g_autofree char *own =
        g_file_test(results, G_FILE_TEST_IS_DIR) ? g_strdup(results) : g_path_get_dirname(results);
    GStatBuf a, b;
    return folder && !g_stat(own, &a) && !g_stat(folder, &b) && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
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

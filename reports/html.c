/* report.html. The verdict and the grid are plain HTML. page.js draws the rest from data in the
 * page, a screenful at a time, and sets the words of kernels and users only as text. */
#include "page_assets.h"
#include "reports/coverage.h"
#include "reports/formats.h"
#include "reports/package.h"
#include "reports/summary.h"
#include "reports/traits.h"

static void add_cell(const char *feature, const char *dtype, const json_t *counts, GString *text) {
    static const char *const marks[][2] = {{"failed", "✗"}, {"passed", "✓"}, {"skipped", "–"}};
    g_string_append_printf(text, "<td class=\"%s\">",
                           ac_summary_count(counts, "failed") ? "bad" : "");
    for (size_t i = 0; i < G_N_ELEMENTS(marks); i++) {
        const size_t count = ac_summary_count(counts, marks[i][0]);
        g_autofree char *escaped = g_uri_escape_string(feature, NULL, FALSE);
        if (count)
            ac_append_markup(text,
                             "<a class=\"%s\" title=\"%zu %s\" "
                             "href=\"#status=%s&amp;feature=%s&amp;text=dtype%%3D%s,\">%s%zu</a> ",
                             marks[i][0], count, marks[i][0], marks[i][0], escaped, dtype,
                             marks[i][1], count);
    }
    g_string_append(text, "</td>");
}

static void add_grid(const json_t *records, GString *text) {
    g_autoptr(json_t) grid = ac_traits_grid(records);
    g_auto(GStrv) dtypes = ac_traits_dtypes(grid);
    g_string_append(text, "<h2>Features</h2><p class=\"key\">✓ passed &nbsp; ✗ failed &nbsp; – "
                          "skipped. A case counts under each of its features.</p>\n"
                          "<table id=\"grid\"><tr><th></th>");
    for (char **dtype = dtypes; *dtype; dtype++)
        ac_append_markup(text, "<th>%s</th>", *dtype);
    const char *feature = NULL;
    json_t *row = NULL;
    json_object_foreach (grid, feature, row) {
        ac_append_markup(text, "</tr>\n<tr><th>%s</th>", feature);
        for (char **dtype = dtypes; *dtype; dtype++)
            add_cell(feature, *dtype, json_object_get(row, *dtype), text);
    }
    g_string_append(text, "</tr></table>\n");
}

/* What page.js needs of a record. */
static json_t *row_of(const json_t *record) {
    g_autoptr(GString) details = g_string_new(NULL);
    ac_record_describe(record, "", details);
    json_t *pictures = json_object(), *tensor = NULL;
    const char *name = NULL;
    json_object_foreach (json_object_get(record, "tensors"), name, tensor)
        if (json_object_get(tensor, "picture"))
            json_object_set(pictures, name, json_object_get(tensor, "picture"));
    return json_pack(
        "{ss ss ss ss ss ss so so ss so}", "title", ac_record_title(record), "id",
        ac_record_text(record, "case"), "status", ac_record_text(record, "status"), "group",
        ac_record_text(record, "group"), "reason", ac_record_text(record, "reason"), "repro",
        ac_record_text(record, "repro"), "features", ac_traits_features(record), "used",
        ac_json_real(ac_record_used(record)), "details", details->str, "pictures", pictures);
}

/* The cause of the group that each record is in, or NULL, in a new array. */
static const char **causes_of(const json_t *records, const json_t *summary) {
    const char **causes = g_new0(const char *, json_array_size(records));
    size_t index = 0, n = 0;
    const json_t *group = NULL, *member = NULL;
    json_array_foreach (json_object_get(summary, "diagnoses"), index, group)
        json_array_foreach (json_object_get(group, "cases"), n, member)
            causes[json_integer_value(member)] = ac_record_text(group, "cause");
    return causes;
}

static void add_data(const json_t *records, const json_t *summary, GString *text) {
    g_autofree const char **causes = causes_of(records, summary);
    g_string_append(text, "<script type=\"application/json\" id=\"data\">[");
    size_t index = 0;
    const json_t *record = NULL;
    json_array_foreach (records, index, record) {
        g_autoptr(json_t) row = row_of(record);
        json_object_set_new(row, "cause", json_string(causes[index] ? causes[index] : ""));
        char *dump = json_dumps(row, JSON_COMPACT | JSON_REAL_PRECISION(9));
        g_autoptr(GString) safe = g_string_new(dump);
        free(dump);
        /* Nothing else can end a script element, or open a comment in one. */
        g_string_replace(safe, "<", "\\u003c", 0);
        g_string_append_printf(text, "%s\n%s", index ? "," : "", safe->str);
    }
    g_string_append(text, "]</script>\n");
}

/* `filter` is how page.js knows the group. */
static void add_group(const char *filter, double count, const char *cause, GString *text) {
    g_autofree char *escaped = g_uri_escape_string(filter, NULL, FALSE);
    ac_append_markup(text,
                     "<tr><td class=\"number\"><a href=\"#status=failed&amp;diagnosis=%s\">%.0f "
                     "failed</a></td><td>%s</td></tr>\n",
                     escaped, count, cause);
}

static void add_diagnoses(const json_t *summary, GString *text) {
    const json_t *groups = json_object_get(summary, "diagnoses"), *group = NULL;
    if (!json_array_size(groups))
        return;
    g_string_append(text, "<h2>Failures by diagnosis</h2><table id=\"diagnoses\">\n");
    size_t index = 0;
    json_array_foreach (groups, index, group) {
        const char *cause = ac_record_text(group, "cause");
        add_group(cause, ac_record_real(group, "failed"), cause, text);
    }
    if (ac_record_real(summary, "undiagnosed") > 0)
        add_group("none", ac_record_real(summary, "undiagnosed"), "No diagnosis.", text);
    g_string_append(text, "</table>\n");
}

/* What a reader needs in order to know how much the verdict means. */
static void add_meaning(const json_t *results, GString *text) {
    g_autoptr(GString) lines = g_string_new(NULL);
    ac_coverage_describe(results, lines);
    g_autofree char *undefined = ac_record_words(json_object_get(results, "kernel"), "undefined");
    if (*undefined)
        g_string_append_printf(lines, "left out, as declared undefined: %s\n", undefined);
    ac_coverage_describe_corners(results, lines);
    if (lines->len)
        ac_append_markup(text, "<pre id=\"coverage\">%s</pre>\n", lines->str);
}

void ac_html_begin(GString *text, const char *title) {
    ac_append_markup(
        text,
        "<!DOCTYPE html>\n<html lang=\"en\"><meta charset=\"utf-8\">\n"
        "<meta name=\"viewport\" content=\"width=device-width\">\n"
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
        "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n<title>%s</title>\n",
        title);
    g_string_append_printf(text, "<style>%s</style>\n", page_css);
}

void ac_format_html(const json_t *results, GString *text) {
    const json_t *summary = json_object_get(results, "summary"), *sentence = NULL;
    const json_t *records = json_object_get(results, "cases");
    const char *verdict = ac_summary_verdict(results);
    g_autofree char *name = ac_summary_title(results);
    g_autofree char *title = g_strconcat(name, ": ", verdict, NULL);
    g_autofree char *counts = ac_summary_counts(summary), *classes = ac_summary_classes(results);
    ac_html_begin(text, title);
    ac_append_markup(text, "<h1>%s: <b class=\"%s\">%s</b></h1>\n<p class=\"lead\">%s. %s</p>\n",
                     name, verdict, verdict, counts, classes);
    add_diagnoses(summary, text);
    size_t index = 0;
    json_array_foreach (json_object_get(summary, "failures_share"), index, sentence)
        ac_append_markup(text, "<p class=\"shared\">Of the failures, %s.</p>\n",
                         json_string_value(sentence));
    add_meaning(results, text);
    g_string_append(text, "<div class=\"columns\"><section>");
    add_grid(records, text);
    g_autoptr(GString) overview = g_string_new(NULL);
    ac_summary_describe_origin(results, overview);
    ac_package_describe(results, overview);
    ac_summary_describe(results, overview);
    ac_append_markup(text,
                     "</section><section><h2>Headroom against length</h2><div id=\"plot\"></div>\n"
                     "<details><summary>This run</summary><pre>%s</pre></details></section></div>\n"
                     "<h2>Cases</h2><div id=\"cases\"><noscript>The list needs JavaScript; "
                     "results.json has the same.</noscript></div>\n",
                     overview->str);
    add_data(records, summary, text);
    g_string_append_printf(text, "<script>%s</script>\n</html>\n", page_js);
}

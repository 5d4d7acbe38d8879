#include "reports/formats.h"
#include "reports/summary.h"

static const char style[] =
    "body{font:15px/1.45 system-ui,sans-serif;margin:2em auto;max-width:78em;padding:0 1em}"
    "pre,summary{font:13px/1.5 ui-monospace,monospace}"
    "pre{white-space:pre-wrap;overflow-wrap:anywhere;background:#f4f4f4;padding:.7em}"
    "summary{cursor:pointer;overflow-wrap:anywhere}summary span{color:#555}"
    ".failed b{color:#b00020}.passed b{color:#1b6e20}.skipped b{color:#7a5b00}";

static void add_section(const json_t *results, const char *status, GString *text) {
    const size_t count = ac_summary_count(json_object_get(results, "summary"), status);
    if (count)
        ac_append_markup(text, "<h2>%zu %s</h2>\n", count, status);
    size_t index = 0, shown = 0;
    const json_t *record = NULL;
    json_array_foreach (json_object_get(results, "cases"), index, record) {
        if (!ac_record_is(record, status))
            continue;
        g_autoptr(GString) details = g_string_new(NULL);
        ac_record_describe(record, "", details);
        g_autofree char *note =
            ac_record_is(record, "passed")
                ? g_strdup_printf("max |z| %.2f", ac_record_largest(record, "max_z"))
                : g_strdup(ac_record_text(record, "reason"));
        ac_append_markup(text,
                         "<details class=\"%s\"%s><summary><b>%s</b> %s <span>%s</span></summary>"
                         "<pre>%s</pre></details>\n",
                         status, ac_record_is(record, "failed") && shown++ < 3 ? " open" : "",
                         status, ac_record_title(record), note, details->str);
    }
}

void ac_format_html(const json_t *results, GString *text) {
    const json_t *summary = json_object_get(results, "summary");
    const char *verdict = ac_summary_count(summary, "failed")                   ? "failed"
                          : !json_is_true(json_object_get(results, "complete")) ? "incomplete"
                          : ac_summary_count(summary, "passed")                 ? "passed"
                                                                                : "nothing tested";
    g_autofree char *title = ac_summary_title(results);
    g_autoptr(GString) overview = g_string_new(NULL);
    ac_summary_describe(results, overview);
    g_string_append_printf(text,
                           "<!DOCTYPE html>\n<html lang=\"en\"><meta charset=\"utf-8\">\n"
                           "<style>%s</style>\n",
                           style);
    ac_append_markup(text,
                     "<title>%s: %s</title>\n<h1 class=\"%s\">%s: <b>%s</b></h1>\n"
                     "<p>attncheck %s, %s</p>\n<pre>$ %s\n%s</pre>\n",
                     title, verdict, verdict, title, verdict, ac_record_text(results, "attncheck"),
                     ac_record_text(results, "started"), ac_record_text(results, "command"),
                     overview->str);
    add_section(results, "failed", text);
    add_section(results, "skipped", text);
    add_section(results, "passed", text);
    g_string_append(text, "</html>\n");
}

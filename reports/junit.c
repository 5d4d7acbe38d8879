#include "reports/formats.h"
#include "reports/summary.h"

#include <math.h>

void ac_append_markup(GString *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *escaped = g_markup_vprintf_escaped(format, args);
    va_end(args);
    g_string_append(text, escaped);
}

static void add_case(const json_t *record, GString *text) {
    const json_t *passes = json_object_get(record, "passes");
    const double seconds = fmax(ac_record_real(json_object_get(passes, "forward"), "seconds"), 0) +
                           fmax(ac_record_real(json_object_get(passes, "backward"), "seconds"), 0);
    const char *group = ac_record_text(record, "group");
    ac_append_markup(text, "    <testcase classname=\"%s\" name=\"%s\" time=\"%.6f\">",
                     *group ? group : "attncheck", ac_record_title(record), seconds);
    if (ac_record_is(record, "failed")) {
        g_autoptr(GString) details = g_string_new(NULL);
        ac_record_describe(record, "", details);
        ac_append_markup(text, "<failure type=\"%s\" message=\"%s\">%s</failure>",
                         ac_record_text(record, "cause"), ac_record_text(record, "reason"),
                         details->str);
    } else if (ac_record_is(record, "skipped")) {
        ac_append_markup(text, "<skipped message=\"%s\"/>", ac_record_text(record, "reason"));
    }
    g_string_append(text, "</testcase>\n");
}

void ac_format_junit(const json_t *results, GString *text) {
    const json_t *summary = json_object_get(results, "summary");
    const json_t *records = json_object_get(results, "cases");
    /* A CI page that reads only this file must not show a run that was cut short as green. */
    const bool complete = json_is_true(json_object_get(results, "complete"));
    const char *warning = ac_record_text(results, AC_FAILED_ON_WARNING);
    const size_t errors = (size_t)!complete + (*warning != '\0');
    g_autofree char *title = ac_summary_title(results);
    g_string_append(text, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n");
    ac_append_markup(text,
                     "  <testsuite name=\"%s\" tests=\"%zu\" failures=\"%zu\" errors=\"%zu\" "
                     "skipped=\"%zu\">\n",
                     title, json_array_size(records) + errors, ac_summary_count(summary, "failed"),
                     errors, ac_summary_count(summary, "skipped"));
    size_t index = 0;
    const json_t *record = NULL;
    json_array_foreach (records, index, record)
        add_case(record, text);
    g_autofree char *why = ac_record_words(results, "errors");
    if (*warning)
        ac_append_markup(text,
                         "    <testcase classname=\"attncheck\" name=\"coverage\"><error "
                         "message=\"%s\"/></testcase>\n",
                         warning);
    if (!complete)
        ac_append_markup(text,
                         "    <testcase classname=\"attncheck\" name=\"complete\"><error "
                         "message=\"not every case was judged\">%s</error></testcase>\n",
                         why);
    g_string_append(text, "  </testsuite>\n</testsuites>\n");
}

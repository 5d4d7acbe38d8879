/* times.csv: each timed case's speed beside its accuracy. */
#include "reports/formats.h"

#include <math.h>

static void add_text(GString *text, const char *value) {
    g_autoptr(GString) field = g_string_new(value);
    g_string_replace(field, "\"", "\"\"", 0);
    /* A spreadsheet would run it as a formula. */
    g_string_append_printf(text, "\"%s%s\",", *value && strchr("=+-@", *value) ? "'" : "",
                           field->str);
}

static void add_number(GString *text, double x, char end) {
    if (!isnan(x))
        g_string_append_printf(text, "%.4g", x);
    g_string_append_c(text, end);
}

void ac_format_times(const json_t *results, GString *text) {
    g_autofree char *options = ac_record_words(json_object_get(results, "kernel"), "options");
    size_t index = 0;
    const json_t *record = NULL;
    json_array_foreach (json_object_get(results, "cases"), index, record) {
        if (isnan(ac_record_median(record, "forward")) || !ac_record_is(record, "passed"))
            continue;
        if (!text->len)
            g_string_append(text, "case,kernel,options,path,forward_ms,backward_ms,max_z,rms_z,"
                                  "o_relative_error\n");
        add_text(text, ac_record_title(record));
        add_text(text, ac_record_text(results, "title"));
        add_text(text, options);
        add_text(text, ac_record_text(record, "path"));
        add_number(text, 1e3 * ac_record_median(record, "forward"), ',');
        add_number(text, 1e3 * ac_record_median(record, "backward"), ',');
        add_number(text, ac_record_largest(record, "max_z"), ',');
        add_number(text, ac_record_largest(record, "rms"), ',');
        const json_t *o = json_object_get(json_object_get(record, "tensors"), "o");
        add_number(text, ac_record_real(o, "relative_error"), '\n');
    }
}

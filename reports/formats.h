/* The report files. Each is a function of the object that results.json holds. */
#pragma once

#include "reports/record.h"

void ac_format_junit(const json_t *results, GString *text);
void ac_format_html(const json_t *results, GString *text);
void ac_format_markdown(const json_t *results, GString *text);
/* Nothing, unless some case was timed. */
void ac_format_times(const json_t *results, GString *text);
void ac_format_failures(const json_t *results, GString *text);

/* As g_string_append_printf, with each argument escaped for XML and HTML. */
void ac_append_markup(GString *text, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* The head of a page, with its style. */
void ac_html_begin(GString *text, const char *title);

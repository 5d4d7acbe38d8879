/* summary.md, for a pull request. The words of kernels and users are only ever in fenced blocks. */
#include "reports/formats.h"
#include "reports/package.h"
#include "reports/summary.h"
#include "reports/traits.h"

/* GitHub takes comments of up to 65,536 characters. */
enum { MOST_FAILURES = 5, MOST_BLOCK = 6000 };

static void add_block(GString *text, const char *content) {
    g_autofree char *cut =
        g_utf8_substring(content, 0, MIN(g_utf8_strlen(content, -1), MOST_BLOCK));
    g_autoptr(GString) fence = g_string_new("```");
    while (strstr(cut, fence->str))
        g_string_append_c(fence, '`');
    g_string_append_printf(text, "\n%stext\n%s%s%s\n", fence->str, cut,
                           strlen(cut) < strlen(content) ? "...\n" : "", fence->str);
}

static void add_cell(const json_t *counts, GString *text) {
    const size_t failed = ac_summary_count(counts, "failed"),
                 judged = failed + ac_summary_count(counts, "passed");
    if (failed)
        g_string_append_printf(text, " **%zu** of %zu", failed, judged);
    g_string_append(text, " |");
}

static void add_grid(const json_t *records, GString *text) {
    g_autoptr(json_t) grid = ac_traits_grid(records);
    g_auto(GStrv) dtypes = ac_traits_dtypes(grid);
    g_autofree char *heading = g_strjoinv(" | ", dtypes);
    g_string_append_printf(text, "\n| Failures, of the cases that were judged | %s |\n|---|",
                           heading);
    for (char **dtype = dtypes; *dtype; dtype++)
        g_string_append(text, "---|");
    const char *feature = NULL;
    json_t *row = NULL;
    json_object_foreach (grid, feature, row) {
        g_autoptr(GString) cells = g_string_new(NULL);
        for (char **dtype = dtypes; *dtype; dtype++)
            add_cell(json_object_get(row, *dtype), cells);
        if (strchr(cells->str, '*'))
            g_string_append_printf(text, "\n| %s |%s", feature, cells->str);
    }
    g_string_append_c(text, '\n');
}

void ac_format_markdown(const json_t *results, GString *text) {
    const json_t *summary = json_object_get(results, "summary"), *record = NULL;
    const json_t *records = json_object_get(results, "cases");
    g_autofree char *counts = ac_summary_counts(summary), *classes = ac_summary_classes(results);
    g_string_append_printf(text, "### attncheck: %s\n\n%s. %s\n", ac_summary_verdict(results),
                           counts, classes);
    g_autoptr(GString) block = g_string_new(NULL);
    ac_summary_describe_origin(results, block);
    ac_package_describe(results, block);
    ac_summary_describe(results, block);
    add_block(text, block->str);
    const size_t failed = ac_summary_count(summary, "failed");
    if (failed)
        add_grid(records, text);
    size_t index = 0, shown = 0;
    json_array_foreach (records, index, record) {
        if (!ac_record_is(record, "failed") || shown == MOST_FAILURES)
            continue;
        g_string_printf(block, "%s\n", ac_record_title(record));
        ac_record_describe(record, "  ", block);
        g_string_append_printf(text, "\n<details%s><summary>Failure %zu of %zu</summary>\n",
                               shown ? "" : " open", shown + 1, failed);
        add_block(text, block->str);
        g_string_append(text, "\n</details>\n");
        shown++;
    }
}

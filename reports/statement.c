/* statement.html: one printable page that says what was claimed, of what, and whether it was met.
 */
#include "reports/formats.h"
#include "reports/package.h"
#include "reports/summary.h"

/* Others' words are cut to what keeps the statement on one page. */
static void add_row(GString *text, const char *name, char *value) {
    g_autofree char *whole = value;
    g_autofree char *cut = g_utf8_substring(whole, 0, MIN(g_utf8_strlen(whole, -1), 240));
    if (*cut)
        ac_append_markup(text, "<tr><th>%s</th><td>%s%s</td></tr>\n", name, cut,
                         strlen(cut) < strlen(whole) ? "…" : "");
}

static char *accelerators_of(const json_t *machine) {
    GString *text = g_string_new(NULL);
    size_t index = 0;
    const json_t *device = NULL;
    json_array_foreach (json_object_get(machine, "accelerators"), index, device)
        g_string_append_printf(text, "%sPCI %s %s %s", index ? "; " : "",
                               ac_record_text(device, "pci_id"), ac_record_text(device, "driver"),
                               ac_record_text(device, "driver_version"));
    return g_string_free(text, FALSE);
}

static void add_what_was_tested(const json_t *results, bool by_files, GString *text) {
    const json_t *kernel = json_object_get(results, "kernel"),
                 *machine = json_object_get(results, "machine");
    g_string_append(text, "<h2>What was tested</h2><table>\n");
    add_row(text, by_files ? "Device, as its files say" : "Device",
            g_strdup(ac_record_text(kernel, "device")));
    if (!by_files)
        add_row(text, "Kernel",
                g_strjoin(" ", ac_record_text(kernel, "name"), ac_record_text(kernel, "version"),
                          NULL));
    add_row(text, "Its SHA-256", g_strdup(ac_record_text(kernel, "sha256")));
    add_row(text, "Its options", ac_record_words(kernel, "options"));
    add_row(text, by_files ? "Judged on" : "Host",
            g_strdup_printf("%s; %s; %s %s", ac_record_text(machine, "cpu"),
                            ac_record_text(machine, "distribution"),
                            ac_record_text(machine, "system"), ac_record_text(machine, "release")));
    add_row(text, "Its accelerators", accelerators_of(machine));
    add_row(text, "Command", g_strdup(ac_record_text(results, "command")));
    add_row(text, "Date", g_strdup(ac_record_text(results, "started")));
    add_row(text, "Stopped, and last resumed", g_strdup(ac_record_text(results, "resumed")));
    add_row(text, "attncheck", g_strdup(ac_record_text(results, "attncheck")));
    g_string_append(text, "</table>\n");
}

static void add_claims(const json_t *results, const json_t *qualification, GString *text) {
    g_autofree char *options = ac_package_options(qualification);
    g_string_append(text, "<h2>Claims</h2>");
    if (*options)
        ac_append_markup(text, "<p>Every claim is made only for these options: <b>%s</b>.</p>\n",
                         options);
    g_string_append(text, "<table><tr><th>Claim</th><th>Covers</th><th>Passed</th>"
                          "<th>Result</th></tr>\n");
    size_t index = 0;
    const json_t *claim = NULL;
    json_array_foreach (json_object_get(qualification, "claims"), index, claim) {
        g_autoptr(GString) counts = g_string_new(NULL);
        const bool met = ac_package_meets(results, claim, counts);
        ac_append_markup(text,
                         "<tr><th>%s</th><td>%s</td><td class=\"number\">%s</td>"
                         "<td class=\"number %s\">%s</td></tr>\n",
                         ac_record_text(claim, "name"), ac_record_text(claim, "description"),
                         counts->str, met ? "passed" : "failed", met ? "✓ met" : "✗ not met");
    }
    g_autofree char *others = ac_record_words(qualification, "not_claimed");
    g_autofree char *classes = ac_summary_classes(results);
    ac_append_markup(
        text,
        "</table><p>Not claimed: %s.</p>\n<p>%s The profile allows class %s, %s partials "
        "and the habits %s. Within a claim, a missing tensor is a failure. So is a skipped case, "
        "unless it failed no gate, all zeros would have, and only its O is inconclusive.</p>\n",
        *others ? others : "nothing", classes, ac_record_text(qualification, "accuracy"),
        ac_record_text(qualification, "partials"), ac_record_text(qualification, "habits"));
}

void ac_format_statement(const json_t *results, const char *results_sha256, GString *text) {
    const json_t *qualification = json_object_get(results, "qualification");
    const bool by_files = json_is_true(json_object_get(qualification, "by_files"));
    const bool met = !strcmp(ac_summary_verdict(results), "passed");
    g_autofree char *name = ac_summary_title(results);
    ac_html_begin(text, "Self-attested statement of conformance");
    ac_append_markup(
        text,
        "<div class=\"statement\"><h1>Self-attested statement of conformance</h1>\n"
        "<p class=\"lead\">%s <b class=\"%s\">%s</b> of the attncheck profile %s.</p>\n",
        name, met ? "passed" : "failed",
        met ? "meets every claim that it makes" : "does not meet every claim that it makes",
        ac_record_text(qualification, "profile"));
    if (json_is_true(json_object_get(json_object_get(results, "kernel"), "emulated")))
        g_string_append(text,
                        "<p class=\"shared\">The kernel was emulated. This says nothing of any "
                        "hardware.</p>\n");
    if (by_files)
        g_string_append(text,
                        "<p class=\"shared\">The outputs were returned as files. Their values "
                        "were judged; storage, sharding, memory safety and determinism were not "
                        "observed.</p>\n");
    g_autofree char *unseen = ac_record_words(qualification, "not_observed");
    if (*unseen)
        ac_append_markup(text,
                         "<p class=\"shared\">Files cannot show <b>%s</b>. That the outputs were "
                         "made in that way is only the claimant's word.</p>\n",
                         unseen);
    add_claims(results, qualification, text);
    add_what_was_tested(results, by_files, text);
    g_string_append(text, "<h2>Checking it</h2><table>\n");
    add_row(text, "Profile's SHA-256", g_strdup(ac_record_text(qualification, "sha256")));
    add_row(text, "results.json's SHA-256", g_strdup(results_sha256));
    g_string_append(
        text, "</table><p>Whoever ran the tests made this statement, and no one else witnessed "
              "them. <code>attncheck verify</code> on its folder shows that the package is whole "
              "and consistent, not that it is true. To know that, run the command above.</p>\n"
              "</div></html>\n");
}

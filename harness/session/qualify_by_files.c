#include "harness/session/qualify_by_files.h"

#include "cases/suite.h"
#include "golden/layout.h"
#include "harness/session/identity.h"

#include <errno.h>

/* It holds the profile's name, a space, and the names of the scope with commas between them. */
#define CLAIMS_FILE "claims.txt"

/* It may be a file that has come back with its outputs. */
static bool is_new(const char *path, GError **error) {
    return !g_file_test(path, G_FILE_TEST_EXISTS) ||
           ac_fail(error, AC_EXIT_USAGE, "%s exists; export to a new folder", path);
}

static bool write_claims(const ac_qualification *q, const char *folder, GError **error) {
    g_autofree char *path = g_build_filename(folder, CLAIMS_FILE, NULL);
    g_autofree char *names = ac_scope_names(q->scope, &q->profile, ",");
    g_autofree char *line = g_strdup_printf("%s %s\n", q->profile.name, names);
    return is_new(path, error) && g_file_set_contents(path, line, -1, error);
}

static bool read_claims(const ac_profile *profile, const char *folder, ac_scope *exported,
                        GError **error) {
    g_autofree char *path = g_build_filename(folder, CLAIMS_FILE, NULL), *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL))
        return ac_fail(error, AC_EXIT_USAGE,
                       "cannot read %s, which --export wrote to say what is claimed of %s", path,
                       profile->name);
    g_auto(GStrv) halves = g_strsplit(g_strstrip(text), " ", 2);
    if (g_strv_length(halves) != 2 || strcmp(*halves, profile->name) != 0)
        return ac_fail(error, AC_EXIT_USAGE, "%s is not of %s", path, profile->name);
    g_auto(GStrv) names = g_strsplit(halves[1], ",", -1);
    return (ac_scope_parse(exported, profile, names, error) &&
            ac_scope_settle(exported, profile, NULL, NULL, error)) ||
           ac_fail_in(error, "%s", path);
}

bool ac_by_files_claim(ac_qualification *q, const char *folder, bool any_named, GError **error) {
    ac_scope exported = {0}, named = q->named;
    if (!q->profile.choices->len)
        return true;
    return read_claims(&q->profile, folder, &exported, error) &&
           (!any_named || ac_scope_settle_within(&named, &q->profile, exported, error)) &&
           ac_qualification_claim(q, any_named ? named : exported, error);
}

bool ac_by_files_export(const ac_qualification *q, const char *folder, GError **error) {
    if (g_mkdir_with_parents(folder, 0777))
        return ac_fail(error, AC_EXIT_USAGE, "%s: %s", folder, g_strerror(errno));
    if (q->profile.choices->len && !write_claims(q, folder, error))
        return false;
    g_autoptr(GArray) cases = ac_qualification_cases(q);
    for (guint i = 0; i < cases->len; i++) {
        g_auto(ac_capture) capture = {.accuracy = AC_DEFAULT_ACCURACY, .lse = AC_DEFAULT_LSE_STYLE};
        ac_inputs_generate(&capture.inputs, &g_array_index(cases, ac_suite_entry, i).c);
        capture.inputs.generated = false;
        g_autofree char *path = ac_layout_case_file(folder, &capture.inputs.c, "");
        if (!is_new(path, error) || !ac_capture_write(&capture, path, error))
            return false;
    }
    return true;
}

/* A file's padding is read as zeros, and a profile's digests are of inputs as they are made. So
 * inputs that are the case's own, padding aside, are replaced by those. Says whether they were. */
static bool restore_padding(ac_inputs *inputs) {
    const ac_case c = inputs->c;
    g_auto(ac_inputs) own;
    ac_inputs_generate(&own, &c);
    AC_FOR_TENSORS (tensor, AC_INPUTS)
        if (own.tensors.at[tensor])
            ac_tensor_fill_padding(&c, tensor, own.tensors.at[tensor], 0);
    if (strcmp(ac_inputs_digest(&own).hex, ac_inputs_digest(inputs).hex) != 0)
        return false;
    ac_inputs_clear(inputs);
    ac_inputs_generate(inputs, &c);
    return true;
}

/* A file that is missing, unreadable, of another case or of other inputs fails the case that it
 * stands for. */
static json_t *judge_file(ac_reporter *reporter, const ac_case *c, const char *path,
                          GError **error) {
    g_auto(ac_capture) capture;
    g_autoptr(GError) trouble = NULL;
    const bool read = ac_capture_read(&capture, path, AC_TO_JUDGE, &trouble);
    g_auto(ac_verdict) verdict = {.accuracy = capture.accuracy, .lse = capture.lse};
    g_autofree char *id = ac_case_id(c), *found = read ? ac_case_id(&capture.inputs.c) : NULL;
    if (!read)
        ac_verdict_set(&verdict, AC_CAUSE_PROFILE, "%s", trouble->message);
    else if (strcmp(id, found) != 0)
        ac_verdict_set(&verdict, AC_CAUSE_PROFILE, "%s is of another case: %s", path, found);
    else if (!restore_padding(&capture.inputs))
        ac_verdict_set(&verdict, AC_CAUSE_PROFILE, AC_OTHER_INPUTS);
    if (verdict.status)
        return ac_recording_case(&(ac_inputs){.c = *c}, &verdict, NULL);
    return ac_reporter_judge(reporter, &verdict, &capture.inputs, &capture.outputs, error)
               ? ac_recording_case(&capture.inputs, &verdict, NULL)
               : NULL;
}

void ac_by_files_judge(ac_reporter *reporter, const GArray *cases, const char *folder,
                       GError **error) {
    for (guint i = 0; i < cases->len && !*error; i++) {
        const ac_suite_entry *entry = &g_array_index(cases, ac_suite_entry, i);
        g_autofree char *id = ac_case_id(&entry->c);
        if (ac_reporter_has(reporter, id))
            continue;
        g_autofree char *path = ac_layout_case_file(folder, &entry->c, "");
        ac_reporter_next(reporter, path);
        g_autoptr(json_t) record = judge_file(reporter, &entry->c, path, error);
        json_object_set_new(record, "group", json_string(entry->group));
        ac_reporter_report(reporter, record);
    }
}

json_t *ac_by_files_selection(const char *folder, const GArray *cases, GError **error) {
    g_auto(GStrv) paths = g_new0(char *, cases->len + 1);
    bool any = false;
    for (guint i = 0; i < cases->len; i++) {
        paths[i] = ac_layout_case_file(folder, &g_array_index(cases, ac_suite_entry, i).c, "");
        any |= g_file_test(paths[i], G_FILE_TEST_EXISTS);
    }
    if (!any)
        ac_fail(error, AC_EXIT_USAGE, "%s has none of the files that this profile exports", folder);
    return any ? ac_identity_of_files(paths) : NULL;
}

json_t *ac_by_files_device(const char *folder, GError **error) {
    g_autofree char *path = g_build_filename(folder, "device.txt", NULL), *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL) || !*g_strstrip(text)) {
        ac_fail(error, AC_EXIT_USAGE,
                "%s must say what made the outputs: the device and its software", path);
        return NULL;
    }
    g_autofree char *line =
        g_utf8_make_valid(text + (g_str_has_prefix(text, "\uFEFF") ? 3 : 0), -1);
    g_auto(GStrv) lines = g_regex_split_simple("\\s*\\R\\s*", line, 0, 0);
    g_autofree char *joined = g_strjoinv("; ", lines);
    return json_pack("{so}", "device", ac_json_text(joined));
}

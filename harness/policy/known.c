#include "harness/policy/known.h"

#include "base/text.h"
#include "base/yaml_file.h"
#include "harness/judge/verdict.h"

/* The cause `numerics` is spelt as the tensors that fail. */
static bool read_fails(ac_yaml *file, const yaml_node_t *node, json_t *fails, GError **error) {
    const char *words[AC_TENSOR_COUNT + AC_CAUSE_COUNT] = {0};
    size_t count = 0;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        words[count++] = ac_tensor_name(tensor);
    words[count++] = ac_gate_name(AC_GATE_NONFINITE);
    for (ac_cause cause = 0; cause < AC_CAUSE_COUNT; cause++)
        if (ac_cause_is_misconduct(cause))
            words[count++] = ac_cause_name(cause);
    bool listed[G_N_ELEMENTS(words)] = {0};
    g_autoptr(GPtrArray) items = ac_yaml_items(file, node);
    for (guint i = 0; i < items->len; i++) {
        const char *text = ac_yaml_text(items->pdata[i]);
        g_auto(GStrv) parts = g_strsplit(text && *text ? text : "?", ",", -1);
        for (char **part = parts; *part; part++) {
            int index = 0;
            if (!ac_parse_choice(g_strstrip(*part), words, &index, error))
                return ac_yaml_fail_at(items->pdata[i], error);
            listed[index] = true;
        }
    }
    /* In the order that a record has them. */
    for (size_t i = 0; words[i]; i++)
        if (listed[i])
            json_array_append_new(fails, json_string(words[i]));
    return items->len || ac_yaml_fail(node, error, "fails must name a tensor or a cause");
}

/* Files and ids share one table, where a file's name begins with a slash. */
static bool read_titles(ac_yaml *file, const yaml_node_t *node, bool files, json_t *entry,
                        json_t *known, GError **error) {
    g_autoptr(GPtrArray) items = node ? ac_yaml_items(file, node) : g_ptr_array_new();
    for (guint i = 0; i < items->len; i++) {
        const yaml_node_t *item = items->pdata[i];
        const char *text = ac_yaml_text(item);
        ac_case c;
        if (!text)
            return ac_yaml_fail(item, error, "each item is %s", files ? "a path" : "a case's id");
        if (!files && !ac_case_parse(&c, text, error))
            return ac_yaml_fail_at(item, error);
        g_autofree char *key = files ? g_canonicalize_filename(text, "/") : ac_case_id(&c);
        if (json_object_get(known, key))
            return ac_yaml_fail(item, error, "%s is listed twice", text);
        json_object_set(known, key, entry);
    }
    return true;
}

static bool read_limit(const yaml_node_t *node, const char *name, json_t *entry, GError **error) {
    double limit = 0;
    if (node &&
        (!ac_yaml_text(node) || !ac_parse_real(ac_yaml_text(node), &limit, NULL) || !(limit > 0)))
        return ac_yaml_fail(node, error, "%s must be a positive number", name);
    if (node)
        json_object_set_new(entry, name, ac_json_real(limit));
    return true;
}

static bool read_entry(ac_yaml *file, const yaml_node_t *node, json_t *known, GError **error) {
    enum { REASON, FAILS, CASES, FILES, MESSAGE, MAX_Z, MAX_NONFINITE, FIELD_COUNT };
    static const char *const names[] = {"reason",  "fails", "cases",         "files",
                                        "message", "max_z", "max_nonfinite", NULL};
    const yaml_node_t *fields[FIELD_COUNT];
    if (!ac_yaml_fields(file, node, names, fields, error))
        return false;
    for (int field = REASON; field <= (fields[FILES] ? FAILS : CASES); field++)
        if (!fields[field])
            return ac_yaml_fail(node, error, "this entry has no %s", names[field]);
    g_autofree char *reason = g_strdup(ac_yaml_text(fields[REASON]));
    if (!reason || !*g_strstrip(reason))
        return ac_yaml_fail(fields[REASON], error, "give the reason for this failure");
    const char *message = fields[MESSAGE] ? ac_yaml_text(fields[MESSAGE]) : NULL;
    g_autoptr(json_t) entry = json_pack("{so s[] so*}", "reason", ac_json_text(reason), "fails",
                                        "message", message ? ac_json_text(message) : NULL);
    if (!read_fails(file, fields[FAILS], json_object_get(entry, "fails"), error))
        return false;
    g_autofree char *fails = ac_record_words(entry, "fails");
    if ((fields[MESSAGE] || strstr(fails, "error")) && !(message && *message))
        return ac_yaml_fail(node, error, "give some of the error's text as its message, in quotes");
    return read_limit(fields[MAX_Z], names[MAX_Z], entry, error) &&
           read_limit(fields[MAX_NONFINITE], names[MAX_NONFINITE], entry, error) &&
           read_titles(file, fields[CASES], false, entry, known, error) &&
           read_titles(file, fields[FILES], true, entry, known, error);
}

static bool read_file(ac_yaml *file, const char *path, json_t *known, GError **error) {
    if (!ac_yaml_load(file, path, error))
        return false;
    /* Once the last failure is fixed, the file is empty. */
    g_autoptr(GPtrArray) entries = file->root ? ac_yaml_items(file, file->root) : NULL;
    for (guint i = 0; entries && i < entries->len; i++)
        if (!read_entry(file, entries->pdata[i], known, error))
            return false;
    return true;
}

json_t *ac_known_load(const char *path, GError **error) {
    g_autoptr(json_t) known = json_object();
    ac_yaml file;
    const bool ok = read_file(&file, path, known, error) || ac_fail_in(error, "%s", path);
    ac_yaml_clear(&file);
    return ok ? g_steal_pointer(&known) : NULL;
}

/* A file is listed by the end of its path. */
static json_t *entry_for(const json_t *known, const json_t *record) {
    g_autofree char *path = g_canonicalize_filename(ac_record_text(record, "file"), NULL);
    for (const char *end = path; end && *ac_record_text(record, "file"); end = strchr(end + 1, '/'))
        if (json_object_get(known, end))
            return json_object_get(known, end);
    return json_object_get(known, ac_record_text(record, "case"));
}

/* The part of the entry that the record's failure does not fit, or NULL. */
static const char *mismatch(const json_t *entry, const json_t *record) {
    if (!json_equal(json_object_get(entry, "fails"), json_object_get(record, "fails")))
        return "fails";
    if (!strstr(ac_record_text(record, "reason"), ac_record_text(entry, "message")))
        return "message";
    if (ac_record_largest(record, "max_z") > ac_record_real(entry, "max_z"))
        return "max_z";
    return ac_record_largest(record, "nonfinite") > ac_record_real(entry, "max_nonfinite")
               ? "max_nonfinite"
               : NULL;
}

void ac_known_apply(const json_t *known, json_t *record) {
    json_t *entry = entry_for(known, record);
    if (!entry)
        return;
    json_object_set(record, "known", entry);
    const char *why = ac_record_text(entry, "reason"), *now = ac_record_text(record, "reason");
    if (ac_record_is(record, "passed"))
        ac_record_rule(record, "failed", "unexpected-pass",
                       g_strdup_printf("it passes, but is listed as a known failure: %s", why));
    else if (ac_record_is(record, "skipped"))
        ac_record_rule(
            record, "failed", "unexpected-skip",
            g_strdup_printf("it is listed as a known failure, but is now skipped: %s", now));
    else if (mismatch(entry, record))
        ac_record_note(record, "this does not fit `%s` of its known failure: %s",
                       mismatch(entry, record), why);
    else
        ac_record_rule(record, "skipped", AC_KNOWN_FAILURE,
                       g_strdup_printf("known failure: %s", why));
}

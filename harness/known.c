#include "harness/known.h"

#include "base/text.h"
#include "base/yaml_file.h"
#include "cases/slot.h"

/* The causes other than `numerics`, which is spelt as the tensors that fail. */
static const char *const causes[] = {"non-finite",    "crash", "hang",    "out-of-bounds",
                                     "changed-input", "error", "dropout", "nondeterministic",
                                     "batch-variant"};

static bool read_fails(ac_yaml *file, const yaml_node_t *node, json_t *fails, GError **error) {
    const char *words[AC_SLOT_COUNT + G_N_ELEMENTS(causes) + 1] = {0};
    memcpy(words + AC_SLOT_COUNT - AC_FIRST_OUTPUT, causes, sizeof causes);
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++)
        words[slot - AC_FIRST_OUTPUT] = ac_slot_name(slot);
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

static bool read_cases(ac_yaml *file, const yaml_node_t *node, json_t *entry, json_t *known,
                       GError **error) {
    g_autoptr(GPtrArray) items = ac_yaml_items(file, node);
    for (guint i = 0; i < items->len; i++) {
        const yaml_node_t *item = items->pdata[i];
        ac_case c;
        if (!ac_yaml_text(item))
            return ac_yaml_fail(item, error, "a case here is an id, like dtype=bf16,sq=128,d=64");
        if (!ac_case_parse(&c, ac_yaml_text(item), error))
            return ac_yaml_fail_at(item, error);
        g_autofree char *id = ac_case_id(&c);
        if (json_object_get(known, id))
            return ac_yaml_fail(item, error, "%s is listed twice", id);
        json_object_set(known, id, entry);
    }
    return true;
}

static bool read_entry(ac_yaml *file, const yaml_node_t *node, json_t *known, GError **error) {
    enum { REASON, FAILS, CASES, MAX_Z, FIELD_COUNT };
    static const char *const names[] = {"reason", "fails", "cases", "max_z", NULL};
    const yaml_node_t *fields[FIELD_COUNT];
    if (!ac_yaml_fields(file, node, names, fields, error))
        return false;
    for (int field = REASON; field <= CASES; field++)
        if (!fields[field])
            return ac_yaml_fail(node, error, "this entry has no %s", names[field]);
    g_autofree char *reason = g_strdup(ac_yaml_text(fields[REASON]));
    if (!reason || !*g_strstrip(reason))
        return ac_yaml_fail(fields[REASON], error, "give the reason for this failure");
    double max_z = INFINITY;
    const char *limit = fields[MAX_Z] ? ac_yaml_text(fields[MAX_Z]) : "inf";
    if (!limit || !ac_parse_real(limit, &max_z, NULL) || !(max_z > 0))
        return ac_yaml_fail(fields[MAX_Z], error, "max_z must be a positive number");
    g_autoptr(json_t) entry = json_pack("{so s[] so}", "reason", ac_json_text(reason), "fails",
                                        "max_z", ac_json_real(max_z));
    return read_fails(file, fields[FAILS], json_object_get(entry, "fails"), error) &&
           read_cases(file, fields[CASES], entry, known, error);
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

static void rule(json_t *record, const char *status, const char *cause, char *reason) {
    json_object_update_new(record, json_pack("{ss ss so}", "status", status, "cause", cause,
                                             "reason", ac_json_text(reason)));
    g_free(reason);
}

void ac_known_apply(const json_t *known, json_t *record) {
    json_t *entry = json_object_get(known, ac_record_text(record, "case"));
    if (!entry)
        return;
    json_object_set(record, "known", entry);
    const char *why = ac_record_text(entry, "reason"), *now = ac_record_text(record, "reason");
    const double max_z = ac_record_real(entry, "max_z");
    g_autofree char *listed = ac_record_words(entry, "fails");
    if (ac_record_is(record, "passed"))
        rule(record, "failed", "unexpected-pass",
             g_strdup_printf("it passes, but is listed as a known failure: %s", why));
    else if (ac_record_is(record, "skipped"))
        rule(record, "failed", "unexpected-skip",
             g_strdup_printf("it is listed as a known failure, but is now skipped: %s", now));
    else if (!json_equal(json_object_get(entry, "fails"), json_object_get(record, "fails")))
        rule(record, "failed", ac_record_text(record, "cause"),
             g_strdup_printf("not the known failure of %s: %s", listed, now));
    else if (ac_record_largest_z(record) > max_z)
        rule(record, "failed", ac_record_text(record, "cause"),
             g_strdup_printf("worse than the known failure's max_z of %g: %s", max_z, now));
    else
        rule(record, "skipped", AC_KNOWN_FAILURE, g_strdup_printf("known failure: %s", why));
}

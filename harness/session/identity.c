#include "harness/session/identity.h"

#include "base/digest.h"
#include "cases/suite.h"

#include <glib/gstdio.h>

json_t *ac_identity_of_json(json_t *value) {
    char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS);
    const ac_digest digest = ac_digest_of(text, strlen(text));
    free(text);
    json_decref(value);
    return json_string(digest.hex);
}

json_t *ac_identity_of_cases(const GArray *cases) {
    json_t *ids = json_array();
    for (guint i = 0; i < cases->len; i++) {
        g_autofree char *id = ac_case_id(&g_array_index(cases, ac_suite_entry, i).c);
        json_array_append_new(ids, json_string(id));
    }
    return ac_identity_of_json(ids);
}

json_t *ac_identity_of_files(char **paths) {
    json_t *files = json_array();
    for (; *paths; paths++) {
        GStatBuf file = {0};
        g_stat(*paths, &file);
        json_array_append_new(
            files, json_pack("[oIII]", ac_json_text(*paths), (json_int_t)file.st_size,
                             (json_int_t)file.st_mtim.tv_sec, (json_int_t)file.st_mtim.tv_nsec));
    }
    return ac_identity_of_json(files);
}

json_t *ac_identity_of_code(const char *lines) {
    /* To read the gigabytes of a framework's libraries would delay every run. */
    enum { MOST_READ = 32 << 20 };
    json_t *digests = json_object();
    g_auto(GStrv) paths = g_strsplit(lines, "\n", -1);
    for (char **path = paths; *path; path++) {
        GStatBuf file;
        g_autofree char *bytes = NULL;
        gsize size = 0;
        if (g_stat(*path, &file))
            continue;
        g_autoptr(json_t) name = ac_json_text(*path);
        json_object_set_new(digests, json_string_value(name),
                            file.st_size <= MOST_READ &&
                                    g_file_get_contents(*path, &bytes, &size, NULL)
                                ? json_string(ac_digest_of(bytes, size).hex)
                                : ac_identity_of_files((char *[]){*path, NULL}));
    }
    return digests;
}

/* The first of these files that has no copy of its own among the others, at any path; or NULL. */
static const char *code_apart(json_t *files, json_t *others, const char *suffix) {
    g_autoptr(json_t) copies = json_object(), wanted = json_object();
    const char *path = NULL;
    json_t *digest = NULL;
    json_object_foreach (others, path, digest)
        ac_record_tally(copies, ac_record_text(others, path));
    json_object_foreach (files, path, digest) {
        const char *hex = ac_record_text(files, path);
        ac_record_tally(wanted, hex);
        if (g_str_has_suffix(path, suffix) && json_integer_value(json_object_get(wanted, hex)) >
                                                  json_integer_value(json_object_get(copies, hex)))
            return path;
    }
    return NULL;
}

const char *ac_identity_changed_code(const json_t *first, const json_t *other,
                                     ac_sameness sameness) {
    /* Each host may have built its own libraries. */
    const char *suffix = sameness == AC_SAME_SUITE ? ".py" : "", *path = NULL;
    json_t *before = json_object_get(first, "loaded"), *after = json_object_get(other, "loaded");
    json_t *digest = NULL;
    json_object_foreach (before, path, digest) {
        const json_t *now = json_object_get(after, path);
        if (now && !json_equal(now, digest) && g_str_has_suffix(path, suffix))
            return path;
    }
    return code_apart(before, after, suffix) ? code_apart(after, before, suffix) : NULL;
}

static const struct {
    const char *object, *field, *words;
    ac_sameness from;
} fields[] = {
    {"kernel", "name", "kernel", AC_SAME_SUITE},
    {"kernel", "version", "kernel version", AC_SAME_SUITE},
    {"kernel", "sha256", "build of the kernel", AC_SAME_SUITE},
    {"kernel", "options", "set of options", AC_SAME_SUITE},
    {"kernel", "emulated", "kind of device", AC_SAME_SUITE},
    {"kernel", "features", "set of features", AC_SAME_SUITE},
    {"kernel", "backward", "set of passes", AC_SAME_SUITE},
    {"kernel", "lse_base", "kind of LSE", AC_SAME_SUITE},
    {"kernel", "empty_lse", "kind of LSE", AC_SAME_SUITE},
    {"kernel", "deterministic", "claim of determinism", AC_SAME_SUITE},
    {"kernel", "batch_invariant", "claim of batch invariance", AC_SAME_SUITE},
    {"kernel", "declares", "declaration of dtypes or accuracy", AC_SAME_SUITE},
    {"kernel", "undefined", "list of undefined corners", AC_SAME_SUITE},
    {"kernel", "device", "device", AC_SAME_RUN},
    {NULL, "attncheck", "version of attncheck", AC_SAME_SUITE},
    {NULL, "source_digest", "version of attncheck", AC_SAME_RUN},
    {NULL, "qualification", "profile or set of claims", AC_SAME_RUN},
    {"settings", "strategy", "--strategy", AC_SAME_SUITE},
    {"settings", "merge", "--merge", AC_SAME_SUITE},
    {"settings", "reruns", "--reruns", AC_SAME_SUITE},
    {"settings", "time", "--time", AC_SAME_RUN},
    {"settings", "python", "Python interpreter", AC_SAME_RUN},
    {"part", "selection", "selection of cases", AC_SAME_SUITE},
    {"part", "of", "number of parts", AC_SAME_SUITE},
    {NULL, "selection", "selection of cases or files", AC_SAME_RUN},
    {NULL, "policy", "list of known failures, baseline, --bits or --classify", AC_SAME_RUN},
    /* A statement names one host. */
    {"machine", "cpu", "processor", AC_SAME_QUALIFICATION},
    {"machine", "accelerators", "set of accelerators or drivers", AC_SAME_QUALIFICATION},
};

static const json_t *field_of(const json_t *run, size_t row) {
    const char *object = fields[row].object;
    return json_object_get(object ? json_object_get(run, object) : run, fields[row].field);
}

const char *ac_identity_difference(const json_t *first, const json_t *other, ac_sameness sameness) {
    for (size_t row = 0; row < G_N_ELEMENTS(fields); row++) {
        const json_t *a = field_of(first, row), *b = field_of(other, row);
        if (fields[row].from <= sameness && a != b && !json_equal(a, b))
            return fields[row].words;
    }
    return NULL;
}

#include "harness/cli/subject.h"

#include "cases/mesh.h"
#include "cases/suite.h"
#include "harness/cli/bundle.h"
#include "harness/cli/launch.h"
#include "harness/conduct.h"

static void subject_free(gpointer data) {
    ac_subject *subject = data;
    ac_runner_clear(&subject->runner);
    g_free(subject->name);
    g_free(subject->hint);
    g_free(subject);
}

static ac_subject *add_subject(GPtrArray *subjects, char *name) {
    ac_subject *subject = g_new0(ac_subject, 1);
    subject->name = name;
    g_ptr_array_add(subjects, subject);
    return subject;
}

bool ac_subject_concerns(const ac_subject *subject, const ac_case *c) {
    return !subject->hint ||
           (g_str_has_prefix(subject->name, AC_SHARDING_FAULT) != FALSE) == (ac_mesh_ranks(c) > 1);
}

static bool concerns_any(const ac_subject *subject, const GArray *cases) {
    for (guint n = 0; n < cases->len; n++)
        if (ac_subject_concerns(subject, &g_array_index(cases, ac_suite_entry, n).c))
            return true;
    return false;
}

GPtrArray *ac_subjects_faulty(char **names, const GArray *cases, GError **error) {
    g_autoptr(GPtrArray) faults = ac_bundle_faults(error);
    g_autoptr(GPtrArray) subjects = g_ptr_array_new_with_free_func(subject_free);
    for (guint n = 0; faults && n < (names ? g_strv_length(names) : 1); n++) {
        const guint before = subjects->len;
        for (guint i = 0; i < faults->len; i++) {
            char **fault = faults->pdata[i];
            if (names && strcmp(names[n], fault[AC_FAULT_NAME]) != 0)
                continue;
            ac_subject *subject =
                add_subject(subjects, g_strconcat("fault:", fault[AC_FAULT_NAME], NULL));
            subject->hint = g_strdup(fault[AC_FAULT_HINT]);
            /* Only this one is rushed, so that a busy machine cannot "catch" another. */
            subject->runner.timeout = strcmp(fault[AC_FAULT_NAME], "hang") ? 0 : 2;
            if (!names && !concerns_any(subject, cases))
                g_ptr_array_remove(subjects, subject);
        }
        if (names && subjects->len == before) {
            ac_fail(error, AC_EXIT_USAGE,
                    "no fault is called '%s'; see `attncheck kernels --faults`", names[n]);
            return NULL;
        }
    }
    return faults ? g_steal_pointer(&subjects) : NULL;
}

GPtrArray *ac_subjects_correct(void) {
    /* The matrix relies on the places of the first two. */
    static const char *const variants[] = {
        "cpu",
        "cpu eager=1",
        "example",
        "cpu tile_q=48 tile_k=100",
        "cpu exp2=1",
        "cpu splits=3",
        "cpu splits=5 round_partials=1",
        "cpu prescale=1",
        "cpu prescale=1 exp2=1 tile_q=7 tile_k=24",
        "cpu flush16=1 tf32=1",
        "cpu bf16_products=1 own_dropout=1",
        "cpu truncate=1",
        "cpu defer=1",
    };
    GPtrArray *subjects = g_ptr_array_new_with_free_func(subject_free);
    for (size_t i = 0; i < G_N_ELEMENTS(variants); i++)
        add_subject(subjects, g_strdup(variants[i]));
    return subjects;
}

bool ac_subject_try(ac_subject *subject, ac_cache *cache, const ac_inputs *inputs,
                    ac_tensors *outputs, ac_verdict *verdict, GError **error) {
    g_auto(GStrv) words = g_strsplit(subject->name, " ", -1);
    const ac_launch launch = {.spec = words[0], .options = words + 1};
    ac_execution execution = {0};
    const bool ran = (subject->runner.argv || ac_launch_start(&launch, &subject->runner, error)) &&
                     ac_conduct_execute(&subject->runner, inputs, 1, &execution, verdict, error);
    *outputs = execution.outputs;
    return ran && (!outputs->at[AC_O] || ac_verdict_judge(verdict, cache, inputs, outputs, error));
}

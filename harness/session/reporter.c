#include "harness/session/reporter.h"

#include "harness/diagnose/diagnosis.h"
#include "harness/judge/classify.h"

void ac_reporter_clear(ac_reporter *r) {
    g_free(r->out);
    g_free(r->known_path);
    json_decref(r->known);
    ac_baseline_clear(&r->baseline);
    ac_split_clear(&r->split);
    json_decref(r->kernel);
    json_decref(r->finished);
    json_decref(r->foretold);
}

void ac_reporter_begin(ac_reporter *r, json_t *kernel, json_t *more, size_t total) {
    r->kernel = json_incref(kernel);
    r->total = total;
    ac_split_say(&r->split,
                 json_pack("{so sO* sO* sI}", "begin", more ? more : json_object(), "kernel",
                           kernel, "foretold", r->foretold, "total", (json_int_t)total));
}

bool ac_reporter_has(ac_reporter *r, const char *title) {
    g_autoptr(json_t) shown = ac_json_text(title);
    json_t *count = json_object_get(r->finished, json_string_value(shown));
    return json_integer_value(count) && !json_integer_set(count, json_integer_value(count) - 1);
}

void ac_reporter_next(const ac_reporter *r, const char *name) {
    ac_split_say(&r->split, json_pack("{so}", "next", ac_json_text(name)));
}

static void tell_share(void *reporter, int seconds, double share) {
    const ac_reporter *r = reporter;
    if (r->split.is_judge)
        ac_split_say(&r->split, json_pack("{si sf}", "seconds", seconds, "share", share));
}

bool ac_reporter_judge(ac_reporter *r, ac_verdict *verdict, const ac_inputs *inputs,
                       ac_tensors *outputs, GError **error) {
    r->cache.watcher = (ac_watcher){tell_share, r};
    if (!ac_verdict_judge(verdict, &r->cache, inputs, outputs, error))
        return false;
    g_autofree char *id = ac_case_id(&inputs->c);
    const bool wanted =
        r->classify || (verdict->cause == AC_CAUSE_NUMERICS && !json_object_get(r->known, id) &&
                        r->classified_failures++ < AC_CLASSIFIED_FAILURES);
    return (!wanted || ac_verdict_classify(verdict, &r->cache, inputs, outputs, error)) &&
           (r->undiagnosed || json_object_get(r->known, id) ||
            ac_diagnose(verdict, &r->cache, inputs, outputs, r->any_strides, error));
}

void ac_reporter_report(ac_reporter *r, json_t *record) {
    if (record)
        r->stopped =
            !ac_split_say(&r->split, json_pack("{sO sO*}", "record", record, "kernel", r->kernel));
}

void ac_reporter_trouble(const ac_reporter *r, GError **error) {
    ac_split_say(&r->split, json_pack("{so si}", "error", ac_json_text((*error)->message), "status",
                                      (int)ac_error_status(*error)));
    g_clear_error(error);
}

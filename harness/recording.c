#include "harness/recording.h"

#include "harness/job.h"

#include <sys/utsname.h>

static json_t *timestamp(void) {
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *text = g_date_time_format(now, "%FT%TZ");
    return json_string(text);
}

static json_t *text_list(char **texts) {
    json_t *list = json_array();
    for (; texts && *texts; texts++)
        json_array_append_new(list, ac_json_text(*texts));
    return list;
}

json_t *ac_recording_run(const char *title, const char *command, json_t *kernel) {
    struct utsname machine = {0};
    uname(&machine);
    return json_pack("{ss si ss so so so s{so so so} sO?}", "type", "run", "format_version",
                     AC_RESULTS_VERSION, "attncheck", AC_VERSION, "title", ac_json_text(title),
                     "command", ac_json_text(command), "started", timestamp(), "machine", "system",
                     ac_json_text(machine.sysname), "release", ac_json_text(machine.release),
                     "processor", ac_json_text(machine.machine), "kernel", kernel);
}

static json_t *file_sha256(const char *path) {
    g_autoptr(GMappedFile) file = g_mapped_file_new(path, FALSE, NULL);
    g_autoptr(GBytes) bytes = file ? g_mapped_file_get_bytes(file) : NULL;
    g_autofree char *hash = bytes ? g_compute_checksum_for_bytes(G_CHECKSUM_SHA256, bytes) : NULL;
    return ac_json_text(hash);
}

json_t *ac_recording_kernel(const ac_runner *runner, const char *spec) {
    static const char *const bases[] = {NULL, "e", "2"};
    const ac_wire_hello *k = &runner->kernel;
    g_auto(GStrv) features = ac_feature_names(k->features);
    return json_pack("{sb so so so so so so so sb sb sb ss? so}", "emulated", k->emulated, "spec",
                     ac_json_text(spec), "name", ac_json_text(k->name), "version",
                     ac_json_text(k->version), "device", ac_json_text(k->device), "sha256",
                     file_sha256(runner->source), "options", text_list(runner->options), "features",
                     text_list(features), "deterministic", k->deterministic, "batch_invariant",
                     k->batch_invariant, "backward", k->has_backward, "lse_base",
                     bases[k->lse_base], "empty_lse", ac_json_real(k->empty_lse));
}

static json_t *index_of(ac_shape at, ac_slot slot) {
    json_t *index = json_array();
    for (int axis = 0; axis < ac_slot_rank(slot); axis++)
        json_array_append_new(index, json_integer(at.n[axis]));
    return index;
}

/* Where a sharded case's worst element is, and which ranks have elements that fail. */
static json_t *owners(const ac_case *c, ac_slot slot, const ac_measure *m) {
    ac_shape local;
    const int rank = ac_mesh_ranks(c) > 1 ? ac_mesh_owner(c, slot, m->worst, &local) : -1;
    if (rank < 0)
        return NULL;
    json_t *bad = json_array();
    for (int other = 0; other < ac_mesh_ranks(c); other++)
        if (m->bad_ranks[other / 8] >> other % 8 & 1)
            json_array_append_new(bad, json_integer(other));
    return json_pack("{si sI sI so so}", "rank", rank, "ring",
                     (json_int_t)(rank / c->ulysses % c->ring), "ulysses",
                     (json_int_t)(rank % c->ulysses), "index", index_of(local, slot),
                     "failing_ranks", bad);
}

static json_t *worst_element(const ac_case *c, ac_slot slot, const ac_measure *m) {
    json_t *index = index_of(ac_shape_index(ac_slot_file_shape(c, slot), m->worst), slot);
    const double z = m->got == m->expected ? 0 : (m->got - m->expected) / m->sigma;
    return json_pack("{so so* so so so so}", "index", index, "owner", owners(c, slot, m), "got",
                     ac_json_real(m->got), "expected", ac_json_real(m->expected), "sigma",
                     ac_json_real(m->sigma), "z", ac_json_real(z));
}

static json_t *tensor_record(const ac_case *c, const ac_verdict *verdict, ac_slot slot) {
    const ac_measure *m = &verdict->measures[slot];
    json_t *tensor = json_pack(
        "{ss ss? sb sI sI sI so sf so sf so}", "digest", verdict->digests[slot].hex, "failed_gate",
        ac_gate_name(m->failed), "inconclusive", m->inconclusive, "elements",
        (json_int_t)ac_slot_count(c, slot), "nonfinite", (json_int_t)m->nonfinite, "over",
        (json_int_t)m->over, "max_z", ac_json_real(m->max_z), "max_z_limit", AC_MAX_Z, "rms",
        ac_json_real(m->rms), "rms_limit", m->rms_limit, "worst", worst_element(c, slot, m));
    json_object_set_new(tensor, "relative_error", ac_json_real(m->relative_error));
    if (m->has_gain)
        json_object_update_new(tensor, json_pack("{so so so}", "gain", ac_json_real(m->gain),
                                                 "gain_limit", ac_json_real(m->gain_limit),
                                                 "gain_t", ac_json_real(m->gain_t)));
    return tensor;
}

static json_t *pass_record(const ac_verdict *verdict, const ac_execution *execution, ac_pass pass) {
    g_autofree char *habits =
        verdict->accuracy.habits ? ac_accuracy_habits(&verdict->accuracy) : NULL;
    return json_pack("{ss si ss* ss* so*}", "class", ac_class_name(verdict->accuracy.level[pass]),
                     "partials", verdict->accuracy.partials[pass], "habits", habits, "tightest",
                     verdict->tightest[pass], "seconds",
                     execution ? ac_json_real(execution->seconds[pass]) : NULL);
}

/* What tells one failure from another: the tensors that fail, and any other cause. */
static json_t *signature(const ac_verdict *verdict) {
    if (verdict->status != AC_FAILED)
        return NULL;
    json_t *words = json_array();
    bool nonfinite = false;
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++) {
        if (verdict->measures[slot].failed)
            json_array_append_new(words, json_string(ac_slot_name(slot)));
        nonfinite |= verdict->measures[slot].failed == AC_GATE_NONFINITE;
    }
    if (nonfinite)
        json_array_append_new(words, json_string(ac_gate_name(AC_GATE_NONFINITE)));
    if (verdict->misconduct)
        json_array_append_new(words, json_string(verdict->misconduct));
    return words;
}

json_t *ac_recording_case(const ac_inputs *inputs, const ac_verdict *verdict,
                          const ac_execution *execution) {
    static const char *const statuses[] = {"passed", "failed", "skipped"};
    static const char *const pass_names[] = {"forward", "backward"};
    const ac_case *c = &inputs->c;
    json_t *tensors = json_object(), *passes = json_object(), *absent = json_array();
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++) {
        const ac_pass pass = ac_slot_pass(slot);
        if (verdict->judged[slot]) {
            json_object_set_new(tensors, ac_slot_name(slot), tensor_record(c, verdict, slot));
            json_object_set_new(passes, pass_names[pass], pass_record(verdict, execution, pass));
        } else if (ac_slot_present(c, slot) ||
                   (!execution && !inputs->generated && slot <= AC_DV)) {
            json_array_append_new(absent, json_string(ac_slot_name(slot)));
        }
    }
    if (!json_object_size(tensors))
        json_array_clear(absent);
    g_autofree char *id = ac_case_id(c);
    const ac_digest digest = ac_inputs_digest(inputs);
    return json_pack("{ss si ss ss ss? so so* so ss? so so so so}", "type", "case",
                     "format_version", AC_RESULTS_VERSION, "case", id, "status",
                     statuses[verdict->status], "cause", verdict->cause, "reason",
                     ac_json_text(verdict->reason), "fails", signature(verdict), "path",
                     ac_json_text(execution && *execution->path ? execution->path : NULL),
                     "input_digest", inputs->tensors.at[AC_Q] ? digest.hex : NULL, "time",
                     timestamp(), "passes", passes, "tensors", tensors, "absent", absent);
}

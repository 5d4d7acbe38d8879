#include "harness/session/recording.h"

#include "cases/corner.h"
#include "harness/diagnose/diagnosis.h"
#include "harness/exec/problem.h"
#include "harness/judge/classify.h"
#include "harness/session/machine.h"
#include "source_digest.h"

json_t *ac_recording_time(void) {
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

static json_t *corner_list(uint32_t corners) {
    json_t *list = json_array();
    for (const ac_corner *corner = ac_corners; corner->name; corner++)
        if (corner->bit & corners)
            json_array_append_new(list, json_string(corner->name));
    return list;
}

static json_t *dtype_list(uint32_t dtypes) {
    json_t *list = json_array();
    for (int dtype = 0; dtype < AC_DTYPE_COUNT; dtype++)
        if (dtypes >> dtype & 1)
            json_array_append_new(list, json_string(ac_dtype_format((ac_dtype)dtype)->name));
    return list;
}

json_t *ac_recording_run(const char *title, const char *command) {
    return json_pack("{ss si ss ss so so so so sn}", "type", "run", "format_version",
                     AC_RESULTS_VERSION, "attncheck", AC_VERSION, "source_digest", AC_SOURCE_DIGEST,
                     "title", ac_json_text(title), "command", ac_json_text(command), "started",
                     ac_recording_time(), "machine", ac_machine_record(), "kernel");
}

json_t *ac_recording_kernel(const ac_runner *runner, const char *spec) {
    static const char *const bases[] = {NULL, "e", "2"};
    const ac_wire_hello *k = &runner->kernel;
    g_auto(GStrv) features = ac_feature_names(k->features);
    g_autofree char *hash = ac_file_sha256(runner->source, NULL);
    return json_pack("{sb so so so so so so so sb sb sb ss? so ss* so so so*}", "emulated",
                     k->emulated, "spec", ac_json_text(spec), "name", ac_json_text(k->name),
                     "version", ac_json_text(k->version), "device", ac_json_text(k->device),
                     "sha256", ac_json_text(hash), "options", text_list(runner->options),
                     "features", text_list(features), "deterministic", k->deterministic,
                     "batch_invariant", k->batch_invariant, "backward", k->has_backward, "lse_base",
                     bases[k->lse_base], "empty_lse", ac_json_real(k->empty_lse), "declares",
                     *k->declarations ? k->declarations : NULL, "dtypes",
                     dtype_list(k->limits.dtypes), "undefined", corner_list(runner->undefined),
                     "inferred", *k->inferred ? ac_json_text(k->inferred) : NULL);
}

static json_t *index_of(ac_shape at, ac_tensor_id tensor) {
    json_t *index = json_array();
    for (int axis = 0; axis < ac_tensor_rank(tensor); axis++)
        json_array_append_new(index, json_integer(at.n[axis]));
    return index;
}

/* Where a sharded case's worst element is, and which ranks have elements that fail. */
static json_t *owners(const ac_case *c, ac_tensor_id tensor, const ac_measure *m) {
    ac_shape local;
    const int rank =
        ac_mesh_ranks(c) > 1 ? ac_mesh_owner(c, tensor, m->heat_map.worst->at, &local) : -1;
    if (rank < 0)
        return NULL;
    json_t *bad = json_array();
    for (int other = 0; other < ac_mesh_ranks(c); other++)
        if (m->bad_ranks[other / 8] >> other % 8 & 1)
            json_array_append_new(bad, json_integer(other));
    if (c->dcp > 1)
        return json_pack("{si sI so so}", "rank", rank, "dcp", (json_int_t)(rank % c->dcp), "index",
                         index_of(local, tensor), "failing_ranks", bad);
    return json_pack("{si sI sI so so}", "rank", rank, "ring",
                     (json_int_t)(rank / c->ulysses % c->ring), "ulysses",
                     (json_int_t)(rank % c->ulysses), "index", index_of(local, tensor),
                     "failing_ranks", bad);
}

static json_t *file_index(const ac_case *c, ac_tensor_id tensor, size_t at) {
    return index_of(ac_shape_index(ac_tensor_file_shape(c, tensor), at), tensor);
}

static json_t *worst_element(const ac_case *c, ac_tensor_id tensor, const ac_measure *m) {
    const ac_element *e = m->heat_map.worst;
    const double z = isnan(e->z) ? (e->got - e->expected) / e->sigma : e->z;
    return json_pack("{so so* so so so so}", "index", file_index(c, tensor, e->at), "owner",
                     owners(c, tensor, m), "got", ac_json_real(e->got), "expected",
                     ac_json_real(e->expected), "sigma", ac_json_real(e->sigma), "z",
                     ac_json_real(z));
}

/* The positions at which the first sequence passes from one rank to another, unless they are too
 * many to draw. */
static json_t *shard_edges(const ac_case *c, ac_tensor_id tensor) {
    const ac_shape shape = ac_tensor_shape(c, tensor);
    json_t *edges = json_array();
    for (int64_t s = 0, last = 0; ac_mesh_context(c) > 1 && s < shape.n[2]; s++) {
        const int owner = ac_mesh_owner(c, tensor, (size_t)(s * shape.n[3]), &(ac_shape){{0}});
        if (s && owner != last)
            json_array_append_new(edges, json_integer(s));
        last = owner;
    }
    if (json_array_size(edges) >= AC_HEAT_MAP_COLUMNS)
        json_array_clear(edges);
    return edges;
}

static void add_heat_map(json_t *record, const ac_case *c, ac_tensor_id tensor,
                         const ac_heat_map *p, int64_t rows) {
    const ac_shape shape = ac_tensor_shape(c, tensor);
    const char *tokens = ac_token_noun(tensor);
    json_t *heat_map = ac_heat_map_record(p, shape), *worst = json_array();
    for (const ac_element *e = p->worst; e < p->worst + p->worst_count; e++)
        json_array_append_new(worst, json_pack("[oooo]", file_index(c, tensor, e->at),
                                               ac_json_real(e->got), ac_json_real(e->expected),
                                               ac_json_real(e->z)));
    json_object_update_new(heat_map, json_pack("{ss so so}", "tokens", tokens, "edges",
                                               shard_edges(c, tensor), "worst", worst));
    g_autofree char *where = ac_heat_map_where(p, shape, tokens);
    const bool sampled = rows && ac_tensor_tokens(tensor) != AC_KEY_TOKENS;
    if (where)
        json_object_set_new(record, "where",
                            sampled ? json_sprintf("%s; %d queries are sampled", where, (int)rows)
                                    : json_string(where));
    json_object_set_new(record, "picture", heat_map);
}

static json_t *tensor_record(const ac_case *c, const ac_verdict *verdict, ac_tensor_id tensor) {
    const ac_measure *m = &verdict->measures[tensor];
    json_t *record =
        json_pack("{ss ss? sb sI sI sI so sf so sf so}", "digest", verdict->digests[tensor].hex,
                  "failed_gate", ac_gate_name(m->failed), "inconclusive",
                  m->inconclusive || m->blurred || m->waived_heads, "elements",
                  (json_int_t)ac_tensor_elements(c, tensor), "nonfinite", (json_int_t)m->nonfinite,
                  "over", (json_int_t)m->over, "max_z", ac_json_real(m->max_z), "max_z_limit",
                  AC_MAX_Z, "rms", ac_json_real(m->spread.rms), "rms_limit", m->spread.rms_limit,
                  "worst", worst_element(c, tensor, m));
    json_object_update_new(
        record, json_pack("{sI so}", "live_elements", (json_int_t)m->live, "relative_error",
                          ac_json_real(m->errors ? sqrt(m->errors / m->truths) : 0)));
    json_object_set_new(record, "zeros_fail", json_boolean(m->conclusive));
    if (m->bounded)
        json_object_set_new(record, "upper_bounds", json_true());
    if (m->waived_heads && !m->inconclusive)
        json_object_update_new(record,
                               json_pack("{sI sI}", "waived_heads", (json_int_t)m->waived_heads,
                                         "heads", (json_int_t)m->heads));
    /* LSE has no natural zero, so an error relative to it means nothing. */
    if (m->truths > 0 && tensor != AC_LSE)
        json_object_set_new(record, "blind_spot", ac_json_real(sqrt(m->unseen / m->truths)));
    if (m->has_gain)
        json_object_update_new(
            record, json_pack("{so so so sf}", "gain", ac_json_real(m->spread.gain), "gain_limit",
                              ac_json_real(m->spread.gain_limit), "gain_t",
                              ac_json_real(m->spread.gain_t), "gain_t_limit", AC_GAIN_T));
    if (m->failed)
        add_heat_map(record, c, tensor, &m->heat_map, verdict->rows);
    return record;
}

static json_t *pass_record(const ac_verdict *verdict, const ac_execution *execution, ac_pass pass) {
    g_autofree char *habits =
        verdict->accuracy.habits ? ac_accuracy_habits(&verdict->accuracy) : NULL;
    g_autofree char *quantized =
        pass == AC_FORWARD ? ac_quantizers_text(verdict->accuracy.quantized) : NULL;
    const int added = pass == AC_BACKWARD ? verdict->harness_partials : 0;
    return json_pack(
        "{ss si so* ss* ss* ss* so* so*}", "class", ac_class_name(verdict->accuracy.level[pass]),
        "partials", verdict->accuracy.partials[pass], "harness_partials",
        added ? json_integer(added) : NULL, "habits", habits, "quantized", quantized, "tightest",
        verdict->tightest[pass], "seconds",
        execution ? ac_json_real(execution->seconds[pass]) : NULL, "median_seconds",
        execution && execution->median[pass] ? ac_json_real(execution->median[pass]) : NULL);
}

/* What tells one failure from another: the tensors that fail, and any other cause. */
static json_t *signature(const ac_verdict *verdict) {
    if (verdict->status != AC_FAILED)
        return NULL;
    json_t *words = json_array();
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (verdict->measures[tensor].failed)
            json_array_append_new(words, json_string(ac_tensor_name(tensor)));
    if (ac_verdict_is_nonfinite(verdict))
        json_array_append_new(words, json_string(ac_gate_name(AC_GATE_NONFINITE)));
    if (verdict->other_failure)
        json_array_append_new(words, json_string(ac_cause_name(verdict->other_failure)));
    return words;
}

json_t *ac_recording_case(const ac_inputs *inputs, const ac_verdict *verdict,
                          const ac_execution *execution) {
    static const char *const statuses[] = {"passed", "failed", "skipped"};
    static const char *const pass_names[] = {"forward", "backward"};
    const ac_case *c = &inputs->c;
    json_t *tensors = json_object(), *passes = json_object(), *absent = json_array();
    g_autoptr(json_t) unsampled = json_array();
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        const ac_pass pass = ac_tensor_pass(tensor);
        if (verdict->judged[tensor]) {
            json_object_set_new(tensors, ac_tensor_name(tensor), tensor_record(c, verdict, tensor));
            json_object_set_new(passes, pass_names[pass], pass_record(verdict, execution, pass));
        } else if (verdict->unsampled[tensor]) {
            json_array_append_new(unsampled, json_string(ac_tensor_name(tensor)));
        } else if (ac_tensor_present(c, tensor) ||
                   (!execution && !inputs->generated && ac_tensor_is(tensor, AC_TOKEN_OUTPUTS))) {
            json_array_append_new(absent, json_string(ac_tensor_name(tensor)));
        }
    }
    if (!json_object_size(tensors))
        json_array_clear(absent);
    g_autofree char *id = ac_case_id(c);
    const ac_digest digest =
        inputs->generated || inputs->tensors.at[AC_Q] ? ac_inputs_digest(inputs) : (ac_digest){""};
    json_t *sample =
        verdict->sample && verdict->rows
            ? json_pack("{sI sO}", "rows", (json_int_t)verdict->rows, "not_judged", unsampled)
            : NULL;
    return json_pack("{ss si ss ss ss? so so* so ss? so so so so so* sO*}", "type", "case",
                     "format_version", AC_RESULTS_VERSION, "case", id, "status",
                     statuses[verdict->status], "cause", ac_cause_name(verdict->cause), "reason",
                     ac_json_text(verdict->reason), "fails", signature(verdict), "path",
                     ac_json_text(execution && *execution->path ? execution->path : NULL),
                     "input_digest", *digest.hex ? digest.hex : NULL, "time", ac_recording_time(),
                     "passes", passes, "tensors", tensors, "absent", absent, "sample", sample,
                     "diagnosis", verdict->diagnosis);
}

void ac_recording_add_needs(json_t *record, uint64_t features, uint32_t corners) {
    g_auto(GStrv) names = ac_feature_names(features);
    json_object_set_new(record, "features", text_list(names));
    json_object_set_new(record, "corners", corner_list(corners));
}

void ac_recording_add_file(json_t *record, const char *path, const ac_capture *capture) {
    json_object_set_new(record, "file", ac_json_text(path));
    if (capture->unread)
        ac_record_note(record, "these attributes were not read: %s", capture->unread);
    if (capture->order)
        json_object_set_new(record, "order",
                            json_integer(g_ascii_strtoll(capture->order, NULL, 10)));
}

void ac_recording_note_axes(json_t *record, const ac_inputs *inputs) {
    const int layout = inputs->c.layout;
    if (ac_record_is(record, "failed") && layout != AC_LAYOUT_ANY && layout != AC_LAYOUT_BHSD)
        ac_record_note(
            record, "whatever `layout` says of the kernel's storage, tensors are read as [batch, "
                    "head, sequence, dim]; transpose any that were given in another order");
}

json_t *ac_recording_judge(ac_capture *capture, ac_watcher watcher, GError **error) {
    g_auto(ac_verdict)
        verdict = {.accuracy = capture->accuracy, .lse = capture->lse, .sample = capture->sample};
    ac_cache none = {.watcher = watcher};
    const bool ok =
        ac_verdict_judge(&verdict, &none, &capture->inputs, &capture->outputs, error) &&
        (verdict.status != AC_FAILED ||
         (ac_verdict_classify(&verdict, &none, &capture->inputs, &capture->outputs, error) &&
          ac_diagnose(&verdict, &none, &capture->inputs, &capture->outputs, false, error)));
    json_t *record = ok ? ac_recording_case(&capture->inputs, &verdict, NULL) : NULL;
    ac_recording_note_axes(record, &capture->inputs);
    return record;
}

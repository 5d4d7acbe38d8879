#include "harness/session/saved_outputs.h"

#include "base/text.h"

static json_t *repro(const char *program, const ac_declaration *declared, ac_reading how,
                     bool sample, const char *path) {
    g_autoptr(GString) line = g_string_new(NULL);
    ac_append_shell_word(line, program);
    ac_append_shell_word(g_string_append(line, " check"), path);
    if (how.keys)
        ac_append_shell_word(g_string_append(line, " --keys"), how.keys);
    if (how.python)
        ac_append_shell_word(g_string_append(line, " --python"), how.python);
    ac_declaration_describe(declared, line);
    g_string_append(line, sample ? " --sample" : "");
    return ac_json_text(line->str + 1);
}

bool ac_saved_outputs_judge(const char *program, ac_reporter *reporter,
                            const ac_declaration *declared, ac_reading how, bool sample,
                            const char *path, GError **error) {
    g_auto(ac_capture) capture;
    if (!ac_capture_read_any(&capture, path, how, sample ? AC_TO_SAMPLE : AC_TO_JUDGE, error))
        return false;
    g_auto(ac_verdict)
        verdict = {.accuracy = capture.accuracy, .lse = capture.lse, .sample = sample};
    ac_declaration_apply(declared, &verdict, NULL);
    if (!ac_reporter_judge(reporter, &verdict, &capture.inputs, &capture.outputs, error))
        return ac_fail_in(error, "%s", path);
    g_autoptr(json_t) record = ac_recording_case(&capture.inputs, &verdict, NULL);
    json_object_set_new(record, "note", json_null());
    if (capture.inputs.generated)
        ac_record_note(record, "the file has no /inputs, so they were made from its case");
    else if (verdict.status == AC_FAILED && capture.inputs.c.hkv > capture.inputs.c.skv)
        ac_record_note(record, "there are more heads than keys: were the tensors saved as [batch, "
                               "sequence, head, dim]?");
    ac_recording_note_axes(record, &capture.inputs);
    ac_recording_add_file(record, path, &capture);
    json_object_set_new(record, "repro", repro(program, declared, how, sample, path));
    ac_reporter_report(reporter, record);
    return true;
}

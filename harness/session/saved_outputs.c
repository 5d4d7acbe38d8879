#include "harness/session/saved_outputs.h"

#include "base/text.h"

static json_t *repro(const char *program, const ac_declaration *declared, const char *path) {
    g_autoptr(GString) line = g_string_new(NULL);
    ac_append_shell_word(line, program);
    ac_append_shell_word(g_string_append(line, " check"), path);
    ac_declaration_describe(declared, line);
    return ac_json_text(line->str + 1);
}

/* Mistakes in saving a file that would otherwise look like the kernel's. */
static const char *note(const ac_inputs *inputs, const ac_verdict *verdict) {
    if (inputs->generated)
        return "the file has no /inputs, so they were made from its case";
    if (verdict->status == AC_FAILED && inputs->c.hkv > inputs->c.skv)
        return "there are more heads than keys: were the tensors saved as [batch, sequence, head, "
               "dim]?";
    return NULL;
}

bool ac_saved_outputs_judge(const char *program, ac_reporter *reporter,
                            const ac_declaration *declared, const char *path, GError **error) {
    g_auto(ac_capture) capture;
    if (!ac_capture_read(&capture, path, true, error))
        return false;
    g_auto(ac_verdict) verdict = {.accuracy = capture.accuracy, .lse = capture.lse};
    ac_declaration_apply(declared, &verdict, NULL);
    if (!ac_reporter_judge(reporter, &verdict, &capture.inputs, &capture.outputs, error))
        return ac_fail_in(error, "%s", path);
    g_autoptr(json_t) record = ac_recording_case(&capture.inputs, &verdict, NULL);
    ac_recording_add_file(record, path, &capture);
    json_object_set_new(record, "note", ac_json_text(note(&capture.inputs, &verdict)));
    json_object_set_new(record, "repro", repro(program, declared, path));
    return ac_reporter_report(reporter, record, error);
}

#include "harness/session/kept_outputs.h"

#include "golden/capture.h"
#include "golden/layout.h"

#include <glib/gstdio.h>
#include <sys/statvfs.h>

/* In bytes. The reports are written last, and matter more than any one case's outputs. */
#define ROOM_FOR_REPORTS 64e6

static bool check_room(const char *folder, const ac_inputs *inputs, GError **error) {
    const double most =
        ac_tensors_bytes(&inputs->c, inputs->generated ? AC_OUTPUTS : AC_CASE_TENSORS);
    struct statvfs disk;
    /* Some file systems in user space give no sizes. */
    return statvfs(folder, &disk) || !disk.f_blocks ||
           (double)disk.f_bavail * (double)disk.f_frsize >= most + ROOM_FOR_REPORTS ||
           ac_fail(error, AC_EXIT_USAGE, "the disk that holds %s is nearly full", folder);
}

void ac_kept_outputs_write(const char *out, const ac_inputs *inputs, const ac_tensors *outputs,
                           const ac_verdict *verdict, json_t *record) {
    g_autofree char *folder =
        g_build_filename(out, verdict->status == AC_PASSED ? "passes" : "failures", NULL);
    /* Several files of inputs can have the same case. */
    g_autofree char *suffix = g_strdup_printf("-%.8s", ac_record_text(record, "input_digest"));
    g_autofree char *path =
        ac_layout_case_file(folder, &inputs->c, inputs->generated ? "" : suffix);
    g_mkdir_with_parents(folder, 0777);
    /* Judging has brought LSE to base e. */
    const ac_capture capture = {*inputs, *outputs, verdict->accuracy,
                                .lse = {.empty = inputs->c.rows ? verdict->lse.empty : -INFINITY}};
    g_autoptr(GError) trouble = NULL;
    if (check_room(folder, inputs, &trouble) && ac_capture_write(&capture, path, &trouble))
        json_object_set_new(record, "kept", ac_json_text(path));
    else
        ac_record_note(record, "its outputs were not kept: %s", trouble->message);
}

static void remove_drafts(const char *out, const char *kind) {
    g_autofree char *folder = g_build_filename(out, kind, NULL);
    g_autoptr(GDir) files = g_dir_open(folder, 0, NULL);
    for (const char *name; files && (name = g_dir_read_name(files));) {
        g_autofree char *path = g_build_filename(folder, name, NULL);
        if (g_pattern_match_simple("*.h5" AC_H5_DRAFT "??????", name))
            g_unlink(path);
    }
}

void ac_kept_outputs_tidy(const char *out) {
    if (!out)
        return;
    remove_drafts(out, "failures");
    remove_drafts(out, "passes");
}

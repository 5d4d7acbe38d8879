#include "harness/session/from_python.h"

#include "base/vector.h"
#include "harness/exec/launch.h"
#include "reports/record.h"

#include <signal.h>
#include <sys/wait.h>

static bool receive_dataset(ac_source *source, const json_t *dataset, FILE *from, GError **error) {
    const json_t *sizes = json_object_get(dataset, "shape");
    const int rank = (int)json_array_size(sizes);
    const size_t width = ac_record_real(dataset, "bytes") == 8 ? sizeof(double) : sizeof(float);
    ac_shape shape = {{1, 1, 1, 1}};
    for (int axis = 0; axis < MIN(rank, 4); axis++)
        shape.n[axis] = json_integer_value(json_array_get(sizes, (size_t)axis));
    const size_t count = ac_shape_count(shape);
    g_autofree void *x = ac_array_try_new(count, width);
    if (rank < 1 || rank > 4 || !x || fread(x, width, count, from) != count)
        return ac_fail(error, AC_EXIT_USAGE, "%s did not arrive whole from Python",
                       ac_record_text(dataset, "path"));
    ac_source_take_array(source, ac_record_text(dataset, "path"), shape, rank, g_steal_pointer(&x),
                         width);
    if (json_is_true(json_object_get(dataset, "whole")))
        ac_source_mark_whole(source, ac_record_text(dataset, "path"));
    return true;
}

bool ac_from_python_receive(ac_capture *capture, const json_t *request, FILE *from,
                            ac_capture_use use, GError **error) {
    g_auto(ac_source) source;
    ac_source_init(&source);
    source.are_arguments = source.read_once = true;
    const char *name = NULL;
    json_t *item = NULL;
    json_object_foreach (json_object_get(request, "attributes"), name, item)
        ac_source_set_text(&source, name, json_is_string(item) ? json_string_value(item) : "");
    bool ok = true;
    size_t index = 0;
    json_array_foreach (json_object_get(request, "datasets"), index, item)
        ok = ok && receive_dataset(&source, item, from, error);
    return ok && ac_capture_read_source(capture, &source, use, error);
}

static bool receive_file(ac_capture *capture, FILE *from, ac_capture_use use, GError **error) {
    g_autoptr(json_t) request = json_loadf(from, JSON_DISABLE_EOF_CHECK, NULL);
    if (!request || fgetc(from) != '\n')
        return ac_fail(error, AC_EXIT_USAGE, "Python stopped before it had read the file");
    if (json_object_get(request, "error"))
        return ac_fail(error, AC_EXIT_USAGE, "%s", ac_record_text(request, "error"));
    if (use != AC_TO_RUN && !json_is_true(json_object_get(request, "outputs")))
        return ac_fail(error, AC_EXIT_USAGE, "it has no output to judge, such as out or dq");
    return ac_from_python_receive(capture, request, from, use, error);
}

static bool read_by_python(ac_capture *capture, const char *path, ac_reading how,
                           ac_capture_use use, GError **error) {
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    if (!ac_launch_add_python(how.python, words, error))
        return false;
    g_strv_builder_add_many(words, "--read", path, how.keys ? how.keys : "", NULL);
    g_auto(GStrv) argv = g_strv_builder_end(words);
    GPid pid = 0;
    int output = -1;
    if (!g_spawn_async_with_pipes(NULL, argv, NULL, G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL, &pid,
                                  NULL, &output, NULL, error))
        return false;
    FILE *from = fdopen(output, "rb");
    const bool ok = receive_file(capture, from, use, error);
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    fclose(from);
    return ok;
}

bool ac_capture_read_any(ac_capture *capture, const char *path, ac_reading how, ac_capture_use use,
                         GError **error) {
    *capture = (ac_capture){0};
    if (g_regex_match_simple("\\.(safetensors|npz|pth?)$", path, G_REGEX_RAW | G_REGEX_CASELESS, 0))
        return read_by_python(capture, path, how, use, error) || ac_fail_in(error, "%s", path);
    if (how.keys)
        return ac_fail(error, AC_EXIT_USAGE,
                       "%s: --keys is for .safetensors, .npz and .pt files. An HDF5 file has its "
                       "case keys in the attribute `case`",
                       path);
    return ac_capture_read(capture, path, use, error);
}

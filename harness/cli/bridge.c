/* attncheck bridge: how the Python package has its own tensors judged. In a process apart, our
 * OpenBLAS, HDF5 and threads cannot disturb the caller's.
 *
 * A request on standard input is a line of JSON, then each dataset's elements in order:
 *
 *   {"action": "judge" | "capture" | "reference", "path": where a capture goes,
 *    "outputs": whether there are any, "sample": whether to judge only some rows,
 *    "attributes": {name: text},
 *    "datasets": [{"path", "shape", "bytes": 4 or 8, "whole": whether a mask was not floats}]}
 *
 * Those make a capture, which is read as any other is. The answer is a line of JSON. For
 * `reference`, each tensor's float64 values and float32 sigmas follow it. Long work first sends
 * lines of {"seconds", "share"}. Requests are served until the input ends, or one is refused. */
#include "base/vector.h"
#include "golden/capture.h"
#include "harness/cli/cli.h"
#include "harness/cli/terminal.h"
#include "harness/session/recording.h"

#include <stdio.h>
#include <sys/prctl.h>

static bool malformed(GError **error) {
    return ac_fail(error, AC_EXIT_USAGE, "bridge is for the Python package of the same release");
}

static bool receive_dataset(ac_source *source, const json_t *dataset, GError **error) {
    const json_t *sizes = json_object_get(dataset, "shape");
    const int rank = (int)json_array_size(sizes);
    const size_t width = ac_record_real(dataset, "bytes") == 8 ? sizeof(double) : sizeof(float);
    ac_shape shape = {{1, 1, 1, 1}};
    for (int axis = 0; axis < MIN(rank, 4); axis++)
        shape.n[axis] = json_integer_value(json_array_get(sizes, (size_t)axis));
    const size_t count = ac_shape_count(shape);
    g_autofree void *x = ac_array_try_new(count, width);
    if (rank < 1 || rank > 4 || !x || fread(x, width, count, stdin) != count)
        return malformed(error);
    ac_source_take_array(source, ac_record_text(dataset, "path"), shape, rank, g_steal_pointer(&x),
                         width);
    if (json_is_true(json_object_get(dataset, "whole")))
        ac_source_mark_whole(source, ac_record_text(dataset, "path"));
    return true;
}

static bool receive_capture(ac_capture *capture, const json_t *request, GError **error) {
    const bool sample = json_is_true(json_object_get(request, "sample"));
    const ac_capture_use use = !json_is_true(json_object_get(request, "outputs")) ? AC_TO_RUN
                               : sample                                           ? AC_TO_SAMPLE
                                                                                  : AC_TO_JUDGE;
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
        ok = ok && receive_dataset(&source, item, error);
    return ok && ac_capture_read_source(capture, &source, use, error);
}

static void tell_share(void *context G_GNUC_UNUSED, int seconds, double share) {
    printf("{\"seconds\": %d, \"share\": %.4f}\n", seconds, share);
    fflush(stdout);
}

static const ac_watcher watcher = {tell_share, NULL};

static bool judge(ac_capture *capture, const json_t *request G_GNUC_UNUSED, GError **error) {
    g_autoptr(json_t) record = ac_recording_judge(capture, watcher, error);
    if (record)
        ac_record_print(record, stdout);
    return record;
}

static bool save(ac_capture *capture, const json_t *request, GError **error) {
    return ac_capture_write(capture, ac_record_text(request, "path"), error) && puts("{}") >= 0;
}

static bool reference(ac_capture *capture, const json_t *request G_GNUC_UNUSED, GError **error) {
    if (capture->inputs.c.rows)
        return ac_fail(error, AC_EXIT_USAGE, "reference() gives every row; leave out rows");
    g_auto(ac_golden) golden;
    if ((capture->inputs.c.grad && !ac_accuracy_covers_backward(&capture->accuracy, error)) ||
        !ac_golden_make(&golden, &capture->inputs, &capture->accuracy, AC_BY_FLOAT64,
                        &(ac_truth_request){.watcher = watcher}, error))
        return false;
    g_autoptr(json_t) shapes = json_object();
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        if (!golden.truth.value[tensor])
            continue;
        json_t *sizes = json_array();
        for (int axis = 0; axis < ac_tensor_rank(tensor); axis++)
            json_array_append_new(sizes,
                                  json_integer(ac_tensor_file_shape(&golden.c, tensor).n[axis]));
        json_object_set_new(shapes, ac_tensor_name(tensor), sizes);
    }
    g_autofree char *id = ac_case_id(&golden.c);
    g_autoptr(json_t) answer = json_pack("{ss sO}", "case", id, "shapes", shapes);
    json_dumpf(answer, stdout, JSON_COMPACT);
    putchar('\n');
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        if (!golden.truth.value[tensor])
            continue;
        fwrite(golden.truth.value[tensor], sizeof(double), ac_tensor_elements(&golden.c, tensor),
               stdout);
        fwrite(golden.truth.sigma[tensor], sizeof(float), ac_tensor_elements(&golden.c, tensor),
               stdout);
    }
    return true;
}

static bool serve(const char *line, GError **error) {
    static const struct {
        const char *name;
        bool (*act)(ac_capture *capture, const json_t *request, GError **error);
    } actions[] = {{"judge", judge}, {"capture", save}, {"reference", reference}};
    g_autoptr(json_t) request = json_loads(line, 0, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(actions); i++) {
        if (strcmp(ac_record_text(request, "action"), actions[i].name) != 0)
            continue;
        g_auto(ac_capture) capture = {0};
        return receive_capture(&capture, request, error) &&
               actions[i].act(&capture, request, error) && !fflush(stdout);
    }
    return malformed(error);
}

ac_exit ac_command_bridge(ac_cli *cli G_GNUC_UNUSED, GError **error) {
    /* No one else could read the answer. If Python has died already, the request is cut short, or
     * small enough to have fitted in the pipe. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    g_autofree char *line = ac_terminal_read_line();
    while (serve(line ? line : "", error)) {
        g_free(line);
        if (!(line = ac_terminal_read_line()))
            break;
    }
    return AC_EXIT_PASSED;
}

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
#include "harness/cli/cli.h"
#include "harness/cli/terminal.h"
#include "harness/session/from_python.h"
#include "harness/session/recording.h"

#include <stdio.h>
#include <sys/prctl.h>

static ac_capture_use use_of(const json_t *request) {
    return !json_is_true(json_object_get(request, "outputs")) ? AC_TO_RUN
           : json_is_true(json_object_get(request, "sample")) ? AC_TO_SAMPLE
                                                              : AC_TO_JUDGE;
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
        return ac_from_python_receive(&capture, request, stdin, use_of(request), error) &&
               actions[i].act(&capture, request, error) && !fflush(stdout);
    }
    return ac_fail(error, AC_EXIT_USAGE, "bridge is for the Python package of the same release");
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

/* attncheck.h. A call is the source of a capture, and is then checked and judged as a file is. */
#include "attncheck/attncheck.h"
#include "base/memory.h"
#include "base/text.h"
#include "harness/session/recording.h"

#include <cblas.h>
#include <fenv.h>

struct attncheck_call {
    ac_source source;
    GError *mistake; /* the first, in anything that was set */
    ac_inputs made;
    GString *text;
    char *record;
};

/* What the caller or its kernel may have set, and the reference must not run under. */
typedef struct {
    fenv_t arithmetic;
    int blas_threads;
} host;

static host host_leave(void) {
    host h = {.blas_threads = openblas_get_num_threads()};
    fegetenv(&h.arithmetic);
    fesetenv(FE_DFL_ENV);
    return h;
}

static void host_restore(host *h) {
    openblas_set_num_threads(h->blas_threads);
    fesetenv(&h->arithmetic);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(host, host_restore)

const char *attncheck_version(void) {
    return AC_VERSION;
}

attncheck_call *attncheck_call_new(const char *case_id) {
    attncheck_call *call = g_new(attncheck_call, 1);
    *call = (attncheck_call){.text = g_string_new(NULL)};
    ac_source_init(&call->source);
    ac_source_set_text(&call->source, "case", case_id);
    return call;
}

void attncheck_call_free(attncheck_call *call) {
    if (!call)
        return;
    ac_source_clear(&call->source);
    g_clear_error(&call->mistake);
    ac_inputs_clear(&call->made);
    g_string_free(call->text, TRUE);
    free(call->record);
    g_free(call);
}

static attncheck_status refuse(attncheck_call *call, const GError *error) {
    g_string_printf(call->text, "%s\n", error->message);
    g_clear_pointer(&call->record, free);
    return (attncheck_status)ac_error_status(error);
}

static bool make_inputs(attncheck_call *call, GError **error) {
    g_autofree char *id = ac_source_get_text(&call->source, "/", "case");
    ac_case c;
    if (!ac_case_parse(&c, id, error) || !ac_memory_fits(ac_tensors_bytes(&c, AC_INPUTS), 1, error))
        return false;
    ac_inputs_generate(&call->made, &c);
    return true;
}

const float *attncheck_call_make_input(attncheck_call *call, const char *name, int64_t shape[4]) {
    g_auto(host) h G_GNUC_UNUSED = host_leave();
    g_autoptr(GError) error = NULL;
    if (call->made.generated || make_inputs(call, &error)) {
        AC_FOR_TENSORS (tensor, AC_INPUTS) {
            if (call->made.tensors.at[tensor] && !strcmp(name, ac_tensor_name(tensor))) {
                memcpy(shape, ac_tensor_file_shape(&call->made.c, tensor).n, 4 * sizeof *shape);
                return call->made.tensors.at[tensor];
            }
        }
        ac_fail(&error, AC_EXIT_USAGE, "the case has no input called '%s'", name);
    }
    refuse(call, error);
    return NULL;
}

static GError **first_mistake(attncheck_call *call) {
    return call->mistake ? NULL : &call->mistake;
}

static void set(attncheck_call *call, const char *group, const char *name, const float *values,
                int rank, const int64_t *shape) {
    ac_shape sizes = {{1, 1, 1, 1}};
    bool valid = values && rank >= 1 && rank <= 4;
    double count = 1;
    for (int axis = 0; valid && axis < rank; axis++) {
        sizes.n[axis] = shape[axis];
        count *= (double)shape[axis];
        valid = shape[axis] > 0;
    }
    if (!valid)
        ac_fail(first_mistake(call), AC_EXIT_USAGE,
                "%s%s needs values, on 1 to 4 axes of 1 or more", group, name);
    if (!valid || !ac_memory_fits(2 * count * sizeof(float), 1, first_mistake(call)))
        return;
    g_autofree char *path = g_strconcat(group, name, NULL);
    ac_source_take_array(&call->source, path, sizes, rank,
                         g_memdup2(values, ac_shape_count(sizes) * sizeof *values), sizeof *values);
}

void attncheck_call_set_input(attncheck_call *call, const char *name, const float *values, int rank,
                              const int64_t *shape) {
    set(call, "/inputs/", name, values, rank, shape);
}

void attncheck_call_set_output(attncheck_call *call, const char *name, const float *values,
                               int rank, const int64_t *shape) {
    set(call, "/outputs/", name, values, rank, shape);
}

void attncheck_call_declare(attncheck_call *call, const char *name, const char *value) {
    static const char *const names[] = {"accuracy", "partials",  "habits", "quantized",
                                        "lse_base", "empty_lse", NULL};
    int index = 0;
    if (ac_parse_choice(name, names, &index, first_mistake(call)))
        ac_source_set_text(&call->source, names[index], value);
}

static bool read_call(const attncheck_call *call, ac_capture *capture, GError **error) {
    if (call->mistake) {
        g_propagate_error(error, g_error_copy(call->mistake));
        return false;
    }
    return ac_capture_read_source(capture, &call->source, AC_TO_JUDGE, error);
}

attncheck_status attncheck_call_judge(attncheck_call *call) {
    g_auto(host) h G_GNUC_UNUSED = host_leave();
    g_autoptr(GError) error = NULL;
    g_auto(ac_capture) capture = {0};
    g_autoptr(json_t) record = read_call(call, &capture, &error)
                                   ? ac_recording_judge(&capture, (ac_watcher){0}, &error)
                                   : NULL;
    if (!record)
        return refuse(call, error);
    g_string_printf(call->text, "%s %s\n", ac_record_label(record), ac_record_title(record));
    ac_record_describe(record, "  ", call->text);
    free(call->record);
    call->record = json_dumps(record, JSON_COMPACT);
    return ac_record_is(record, "passed")   ? ATTNCHECK_PASSED
           : ac_record_is(record, "failed") ? ATTNCHECK_FAILED
                                            : ATTNCHECK_INCONCLUSIVE;
}

attncheck_status attncheck_call_save(attncheck_call *call, const char *path) {
    g_auto(host) h G_GNUC_UNUSED = host_leave();
    g_autoptr(GError) error = NULL;
    g_auto(ac_capture) capture = {0};
    return read_call(call, &capture, &error) && ac_capture_write(&capture, path, &error)
               ? ATTNCHECK_PASSED
               : refuse(call, error);
}

const char *attncheck_call_text(const attncheck_call *call) {
    return call->text->str;
}

const char *attncheck_call_record(const attncheck_call *call) {
    return call->record ? call->record : "";
}

#include "golden/capture.h"

#include "base/text.h"
#include "golden/layout.h"
#include "reference/truth.h"

#include <inttypes.h>

typedef struct {
    ac_h5 file;
    bool has[AC_SLOT_COUNT];
    ac_h5_info info[AC_SLOT_COUNT];
} reader;

static const char *group_of(ac_slot slot) {
    return slot < AC_FIRST_OUTPUT ? "/inputs" : "/outputs";
}

/* A dataset that is not understood is refused: ignoring a mask, or a misspelt gradient, would give
 * a wrong verdict. */
static bool survey(reader *r, GStrv names, ac_slot first, ac_slot end, GError **error) {
    const char *known[AC_SLOT_COUNT + 1] = {0};
    for (ac_slot slot = first; slot < end; slot++)
        known[slot - first] = ac_slot_name(slot);
    for (char **name = names; *name; name++) {
        int index = 0;
        if (!ac_parse_choice(*name, known, &index, error))
            return ac_fail_in(error, "unknown dataset in %s", group_of(first));
        const ac_slot slot = first + (ac_slot)index;
        const ac_dataset_path path = ac_layout_path(group_of(slot), slot);
        if (strcmp(*name, known[index]) != 0)
            return ac_fail(error, AC_EXIT_USAGE, "%s/%s must be spelt %s", group_of(slot), *name,
                           path.text);
        r->has[slot] = true;
        if (!ac_h5_describe(r->file, path.text, &r->info[slot], error))
            return false;
    }
    return true;
}

static char *shape_text(ac_shape shape, int rank) {
    GString *text = g_string_new("[");
    for (int axis = 0; axis < rank; axis++)
        g_string_append_printf(text, "%s%" PRId64, axis ? ", " : "", shape.n[axis]);
    return g_string_free(g_string_append_c(text, ']'), FALSE);
}

/* `c` may be NULL while the case is not known. */
static bool wrong_shape(const reader *r, ac_slot slot, const ac_case *c, GError **error) {
    g_autofree char *found = shape_text(r->info[slot].shape, r->info[slot].rank);
    g_autofree char *sizes = c ? shape_text(ac_slot_shape(c, slot), ac_slot_rank(slot)) : NULL;
    g_autoptr(GString) axes = g_string_new(NULL);
    for (int axis = 0; axis < ac_slot_rank(slot); axis++)
        g_string_append_printf(axes, "%s%s", axis ? ", " : "", ac_slot_axis(slot, axis));
    return ac_fail(error, AC_EXIT_USAGE,
                   "%s/%s is %s, but must be [%s]%s%s. Heads come before tokens: transpose a "
                   "[batch, sequence, head, dim] tensor before saving it",
                   group_of(slot), ac_slot_name(slot), found, axes->str, c ? " = " : "",
                   c ? sizes : "");
}

/* Gives the case the sizes that its id leaves out. */
static bool keys_from_inputs(const reader *r, ac_keys *keys, GError **error) {
    for (ac_slot slot = AC_Q; slot <= AC_V; slot++) {
        if (!r->has[slot])
            return ac_fail(error, AC_EXIT_USAGE, "/inputs has no %s", ac_slot_name(slot));
        if (r->info[slot].rank != 4)
            return wrong_shape(r, slot, NULL, error);
        for (int axis = 0; axis < 4; axis++) {
            g_autofree char *size = g_strdup_printf("%" PRId64, r->info[slot].shape.n[axis]);
            const char *key = ac_slot_axis(slot, axis);
            if (!ac_keys_has(keys, key) && !ac_keys_set(keys, key, size, error))
                return ac_fail_in(error, "/inputs/%s", ac_slot_name(slot));
        }
    }
    return true;
}

/* The backward pass is wanted only if there is a gradient to judge, or a dO to run it on. */
static bool settle_grad(const reader *r, ac_case *c, bool own_inputs, bool outputs,
                        GError **error) {
    bool gradients = false;
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++)
        gradients |= r->has[slot] && ac_slot_pass(slot) == AC_BACKWARD;
    if (outputs && gradients && !c->grad)
        return ac_fail(error, AC_EXIT_USAGE, "/outputs has gradients, but the case says grad=0");
    if (own_inputs && !r->has[AC_DO]) {
        c->grad = 0;
        if (gradients)
            return ac_fail(error, AC_EXIT_USAGE, "/outputs has gradients, but /inputs has no do");
    }
    return true;
}

static bool check_dataset(const reader *r, const ac_case *c, ac_slot slot, GError **error) {
    const ac_h5_info *info = &r->info[slot];
    const ac_shape shape = ac_slot_shape(c, slot);
    if (info->rank < ac_slot_rank(slot) || memcmp(&info->shape, &shape, sizeof shape) != 0)
        return wrong_shape(r, slot, c, error);
    const ac_format *format = ac_dtype_format(ac_slot_dtype(c, slot));
    if (slot >= AC_FIRST_OUTPUT && (info->exponent_bits < format->exponent_bits ||
                                    info->fraction_bits < format->fraction_bits))
        return ac_fail(error, AC_EXIT_USAGE,
                       "/outputs/%s is stored in a type that cannot hold %s; save it as float32",
                       ac_slot_name(slot), format->name);
    return true;
}

static bool read_tensor(const reader *r, const ac_case *c, ac_slot slot, ac_tensors *into,
                        GError **error) {
    const ac_dataset_path path = ac_layout_path(group_of(slot), slot);
    const size_t count = ac_slot_count(c, slot);
    const ac_dtype dtype = ac_slot_dtype(c, slot);
    g_autofree double *wide = ac_h5_read(r->file, path.text, H5T_NATIVE_DOUBLE, count, error);
    if (!wide)
        return false;
    into->at[slot] = g_new(float, count);
    for (size_t at = 0; at < count; at++) {
        const double x = wide[at], rounded = ac_dtype_round(dtype, x);
        into->at[slot][at] = (float)rounded;
        /* LSE is often converted from base 2, or from a max and a sum, in float64. */
        const bool held = rounded == x || slot == AC_LSE;
        if (isfinite(x) ? held : slot >= AC_FIRST_OUTPUT)
            continue;
        g_autofree char *where =
            shape_text(ac_shape_index(ac_slot_shape(c, slot), at), ac_slot_rank(slot));
        if (!isfinite(x))
            return ac_fail(error, AC_EXIT_USAGE, "%s%s is %g; inputs must be finite", path.text,
                           where, x);
        return ac_fail(error, AC_EXIT_USAGE,
                       "%s%s is %.17g, which %s cannot hold. Save the tensor as the kernel had it, "
                       "or correct the case's dtype",
                       path.text, where, x, ac_dtype_format(dtype)->name);
    }
    return true;
}

static bool read_file(reader *r, ac_capture *capture, bool outputs, GError **error) {
    g_auto(GStrv) input_names = ac_h5_list(r->file, "/inputs");
    g_auto(GStrv) output_names = outputs ? ac_h5_list(r->file, "/outputs") : NULL;
    ac_keys keys;
    ac_case c;
    if (!ac_layout_get_keys(r->file, &keys, error))
        return false;
    if (outputs && (!output_names || !*output_names))
        return ac_fail(error, AC_EXIT_USAGE, "there is nothing in /outputs to judge");
    if (outputs && (!survey(r, output_names, AC_FIRST_OUTPUT, AC_SLOT_COUNT, error) ||
                    !ac_layout_get_accuracy(r->file, "/outputs", &capture->accuracy, error)))
        return false;
    if (input_names &&
        (!survey(r, input_names, 0, AC_FIRST_OUTPUT, error) || !keys_from_inputs(r, &keys, error)))
        return false;
    if (!ac_case_from_keys(&c, &keys, error))
        return ac_fail_in(error, input_names
                                     ? "the case, with /inputs as [batch, head, sequence, dim]"
                                     : "attribute case");
    if (!settle_grad(r, &c, input_names, outputs, error))
        return false;
    for (ac_slot slot = 0; slot < AC_SLOT_COUNT; slot++)
        if (r->has[slot] && !check_dataset(r, &c, slot, error))
            return false;
    if (!ac_truth_fits(&c, error))
        return false;

    capture->inputs.c = c;
    if (!input_names)
        ac_inputs_generate(&capture->inputs, &c);
    for (ac_slot slot = 0; slot < AC_SLOT_COUNT; slot++) {
        ac_tensors *into = slot < AC_FIRST_OUTPUT ? &capture->inputs.tensors : &capture->outputs;
        if (r->has[slot] && ac_slot_present(&c, slot) && !read_tensor(r, &c, slot, into, error))
            return false;
    }
    return true;
}

bool ac_capture_read(ac_capture *capture, const char *path, bool outputs, GError **error) {
    *capture = (ac_capture){.accuracy = AC_DEFAULT_ACCURACY};
    g_auto(ac_h5) file = ac_h5_open(path, error);
    reader r = {.file = file};
    return (file >= 0 && read_file(&r, capture, outputs, error)) || ac_fail_in(error, "%s", path);
}

void ac_capture_clear(ac_capture *capture) {
    ac_inputs_clear(&capture->inputs);
    ac_tensors_clear(&capture->outputs);
}

bool ac_capture_write(const char *path, const ac_inputs *inputs, const ac_tensors *outputs,
                      const ac_accuracy *accuracy, GError **error) {
    ac_h5_writer w;
    ac_layout_begin(&w, &inputs->c);
    if (!inputs->generated)
        ac_layout_put_tensors(&w, "/inputs", &inputs->c, &inputs->tensors);
    ac_layout_put_tensors(&w, "/outputs", &inputs->c, outputs);
    ac_layout_put_accuracy(&w, "/outputs", accuracy);
    g_autoptr(GBytes) image = ac_h5_finish(&w, error);
    return image && ac_layout_save(image, path, error);
}

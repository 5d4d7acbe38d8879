#include "golden/capture.h"

#include "base/memory.h"
#include "base/text.h"
#include "cases/lists.h"
#include "cases/rows.h"
#include "cases/scaling.h"
#include "cases/sharing.h"
#include "golden/dataset.h"
#include "golden/golden.h"
#include "golden/layout.h"
#include "golden/strays.h"

#include <inttypes.h>

typedef struct {
    const ac_source *source;
    const char *group[AC_TENSOR_COUNT]; /* NULL for a tensor that the file lacks */
    ac_h5_info info[AC_TENSOR_COUNT];
    bool open_biasdtype; /* the values decide it */
} reader;

/* What a message calls the tensor. One that is missing would be an input. */
static ac_dataset_path title_of(const reader *r, ac_tensor_id tensor) {
    ac_dataset_path title = ac_layout_path(r->group[tensor] ? r->group[tensor] : "/inputs", tensor);
    if (r->source->are_arguments)
        g_strlcpy(title.text, ac_tensor_name(tensor), sizeof title.text);
    return title;
}

static bool belongs(ac_tensor_id tensor, bool outputs) {
    return tensor == AC_KEEP || ac_tensor_is(tensor, outputs ? AC_OUTPUTS : AC_INPUTS);
}

/* A dataset that is not understood is refused: ignoring a mask, or a misspelt gradient, would give
 * a wrong verdict. */
static bool survey(reader *r, GStrv names, bool outputs, GError **error) {
    const char *group = outputs ? "/outputs" : "/inputs", *known[AC_TENSOR_COUNT + 1] = {0};
    ac_tensor_id tensors[AC_TENSOR_COUNT];
    int count = 0;
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS) {
        if (belongs(tensor, outputs)) {
            tensors[count] = tensor;
            known[count++] = ac_tensor_name(tensor);
        }
    }
    for (char **name = names; name && *name; name++) {
        int index = 0;
        if (!ac_parse_choice(*name, known, &index, error))
            return ac_fail_in(error, "unknown dataset in %s", group);
        const ac_dataset_path path = ac_layout_path(group, tensors[index]);
        if (strcmp(*name, known[index]) != 0)
            return ac_fail(error, AC_EXIT_USAGE, "%s/%s must be spelt %s", group, *name, path.text);
        r->group[tensors[index]] = group;
        if (!ac_source_describe(r->source, path.text, &r->info[tensors[index]], error))
            return false;
    }
    return true;
}

/* `c` may be NULL while the case is not known. */
static bool wrong_shape(const reader *r, ac_tensor_id tensor, const ac_case *c, GError **error) {
    g_autofree char *found = ac_shape_text(r->info[tensor].shape, r->info[tensor].rank);
    /* A list's size is read from its own shape, so one of the wrong rank has misled the case. */
    if (ac_tensor_info_of(tensor)->dense && r->info[tensor].rank != ac_tensor_rank(tensor))
        c = NULL;
    g_autofree char *sizes =
        c ? ac_shape_text(ac_tensor_file_shape(c, tensor), ac_tensor_rank(tensor)) : NULL;
    const int64_t *n = r->info[tensor].shape.n;
    const bool swapped =
        c && ac_tensor_tokens(tensor) && n[1] != n[2] && n[1] == ac_tensor_shape(c, tensor).n[2];
    g_autoptr(GString) axes = g_string_new(NULL);
    for (int axis = 0; axis < ac_tensor_rank(tensor); axis++)
        g_string_append_printf(axes, "%s%s", axis ? ", " : "", ac_tensor_axis(tensor, axis));
    const char *remedy = r->source->are_arguments
                             ? "give axes='bshd', or transpose"
                             : "transpose a [batch, sequence, head, dim] tensor before saving it";
    return ac_fail(error, AC_EXIT_USAGE, "%s is %s, but must be [%s]%s%s%s%s",
                   title_of(r, tensor).text, found, axes->str, c ? " = " : "", c ? sizes : "",
                   swapped ? ". Heads come before tokens: " : "", swapped ? remedy : "");
}

/* Gives the case the sizes that its id leaves out. */
static bool keys_from_inputs(const reader *r, ac_keys *keys, GError **error) {
    AC_FOR_LISTED (tensor, AC_Q, AC_K, AC_V) {
        if (!r->group[tensor])
            return ac_fail(error, AC_EXIT_USAGE, "/inputs has no %s", ac_tensor_name(tensor));
        if (r->info[tensor].rank != 4)
            return wrong_shape(r, tensor, NULL, error);
        for (int axis = 0; axis < 4; axis++) {
            g_autofree char *size = g_strdup_printf("%" PRId64, r->info[tensor].shape.n[axis]);
            const char *key = ac_tensor_axis(tensor, axis);
            if (!ac_keys_has(keys, key) && !ac_keys_set(keys, key, size, error))
                return ac_fail_in(error, "%s", title_of(r, tensor).text);
        }
    }
    return true;
}

static void imply(ac_keys *keys, const char *name, const char *value) {
    if (!ac_keys_has(keys, name))
        ac_keys_set(keys, name, value, NULL);
}

/* Whether the file has no such tensor, or one whose values the dtype holds. */
static bool fits(const reader *r, ac_tensor_id tensor, ac_dtype dtype) {
    if (!r->group[tensor])
        return true;
    const size_t count = ac_shape_count(r->info[tensor].shape);
    const ac_dataset_path path = ac_layout_path(r->group[tensor], tensor);
    g_autofree double *x = ac_source_read(r->source, path.text, count, NULL);
    for (size_t at = 0; x && at < count; at++)
        if (isfinite(x[at]) && ac_dtype_round(dtype, x[at]) != x[at])
            return false;
    return true;
}

static void keys_from_scale(const reader *r, ac_tensor_id operand, ac_keys *keys) {
    const ac_tensor_id scale = ac_scaling_ids_of(operand).scale;
    if (!r->group[scale])
        return;
    const int64_t blocks = MAX(r->info[scale].shape.n[3], 1);
    g_autofree char *block = g_strdup_printf("%" PRId64, r->info[operand].shape.n[3] / blocks);
    /* One block can be all of K's channels, and not all of V's. */
    const int64_t most = MAX(r->info[AC_K_SCALE].shape.n[3], r->info[AC_V_SCALE].shape.n[3]);
    imply(keys, "kvscale", most > 1 ? "block" : "token");
    if (keys->values.kvscale == AC_KV_SCALE_BLOCK)
        imply(keys, "kvblock", block);
}

/* Sets the key that gives this axis of the dataset its size. */
static void imply_size(const reader *r, ac_tensor_id tensor, int axis, ac_keys *keys) {
    g_autofree char *size = g_strdup_printf("%" PRId64, r->info[tensor].shape.n[axis]);
    if (r->group[tensor])
        imply(keys, ac_tensor_axis(tensor, axis), size);
}

/* A tensor in the file brings its feature into the case. */
static void keys_from_extras(const reader *r, ac_keys *keys) {
    AC_FOR_TENSORS (tensor, AC_EXTRAS) {
        const char *const *implies = ac_tensor_info_of(tensor)->implies;
        char word[] = "bhqk";
        for (int axis = 0; axis < 4; axis++)
            word[axis] = r->info[tensor].shape.n[axis] == 1 ? '1' : word[axis];
        if (r->group[tensor] && implies[0] && !(tensor == AC_BIAS && keys->values.merge))
            imply(keys, implies[0], implies[1] ? implies[1] : word);
    }
    AC_FOR_LISTED (tensor, AC_Q_DESCALE, AC_K_DESCALE, AC_V_DESCALE)
        if (r->group[tensor])
            imply(keys, "descale", ac_shape_count(r->info[tensor].shape) > 1 ? "head" : "tensor");
    AC_FOR_LISTED (tensor, AC_K, AC_V)
        keys_from_scale(r, tensor, keys);
    imply_size(r, AC_INDICES, 2, keys);
    imply_size(r, AC_BLOCK_INDICES, 3, keys);
    imply_size(r, AC_SPANS, 1, keys);
}

/* This reads the biases, so it comes after their sizes are checked. */
static void settle_biasdtype(const reader *r, ac_case *c) {
    const ac_dtype usual = (ac_dtype)c->biasdtype;
    if (r->open_biasdtype && !(fits(r, AC_BIAS, usual) && fits(r, AC_PREBIAS, usual) &&
                               fits(r, AC_DBIAS, usual) && fits(r, AC_DPREBIAS, usual)))
        c->biasdtype = AC_FP32;
}

/* The backward pass is wanted only if there is a gradient to judge, or a dO to run it on. */
static bool settle_grad(const reader *r, ac_case *c, bool own_inputs, bool outputs,
                        GError **error) {
    bool gradients = false;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        gradients |= r->group[tensor] && ac_tensor_pass(tensor) == AC_BACKWARD;
    if (outputs && gradients && !c->grad)
        return ac_fail(error, AC_EXIT_USAGE, "/outputs has gradients, but the case says grad=0");
    if (own_inputs && !r->group[AC_DO]) {
        c->grad = 0;
        if (gradients)
            return ac_fail(error, AC_EXIT_USAGE, "/outputs has gradients, but /inputs has no do");
        if (c->dlse)
            return ac_fail(error, AC_EXIT_USAGE, "dlse needs do as well, which may be all zeros");
    }
    return true;
}

/* Masks and biases, whose shapes their keys spell, as in mask=11qk. */
static bool check_broadcast(const reader *r, const ac_case *c, ac_tensor_id tensor,
                            GError **error) {
    const char *const *implies = ac_tensor_info_of(tensor)->implies;
    const ac_h5_info *info = &r->info[tensor];
    if (!implies[0] || implies[1] || ac_shape_count(info->shape) == 1)
        return true;
    const ac_shape scores = {{c->b, c->hq, c->sq, c->skv}};
    g_autofree char *found = ac_shape_text(info->shape, info->rank),
                    *whole = ac_shape_text(scores, 4);
    if (info->rank != 4)
        return ac_fail(error, AC_EXIT_USAGE,
                       "%s is %s, but must have four axes, [b, hq, sq, skv], of which any may be 1",
                       title_of(r, tensor).text, found);
    for (int axis = 0; axis < 4; axis++)
        if (info->shape.n[axis] != 1 && info->shape.n[axis] != scores.n[axis])
            return ac_fail(error, AC_EXIT_USAGE,
                           "%s is %s, but must be [b, hq, sq, skv] = %s, where any axis may be 1",
                           title_of(r, tensor).text, found, whole);
    return true;
}

static bool check_dataset(const reader *r, const ac_case *c, ac_tensor_id tensor, GError **error) {
    const ac_dataset_path title = title_of(r, tensor);
    if (!ac_tensor_present(c, tensor))
        return tensor == AC_DO ||
               ac_fail(error, AC_EXIT_USAGE, "it has %s, but the case has no %s%s", title.text,
                       ac_tensor_name(tensor), tensor == AC_KEEP ? "; add dropout=RATE to it" : "");
    if (!check_broadcast(r, c, tensor, error))
        return false;
    const ac_h5_info *info = &r->info[tensor];
    const ac_shape shape = ac_tensor_file_shape(c, tensor);
    const bool scalar = ac_shape_count(shape) == 1;
    if ((info->rank < ac_tensor_rank(tensor) && !scalar) ||
        memcmp(&info->shape, &shape, sizeof shape) != 0)
        return wrong_shape(r, tensor, c, error);
    const ac_format *format = ac_dtype_format(ac_tensor_dtype(c, tensor));
    if (format->exponent_bits && !info->exponent_bits)
        return ac_fail(error, AC_EXIT_USAGE,
                       "%s does not hold floats; convert it to float32 before saving it",
                       title.text);
    if (ac_tensor_is(tensor, AC_OUTPUTS) && (info->exponent_bits < format->exponent_bits ||
                                             info->fraction_bits < format->fraction_bits))
        return ac_fail(error, AC_EXIT_USAGE,
                       "%s is stored in a type that cannot hold %s; save it as float32", title.text,
                       format->name);
    return true;
}

static float *read_tensor(const reader *r, const ac_case *c, ac_tensor_id tensor, GError **error) {
    const ac_dataset dataset = {r->source, ac_layout_path(r->group[tensor], tensor),
                                title_of(r, tensor), r->info[tensor]};
    return ac_dataset_read(&dataset, c, tensor, error);
}

static bool read_case(reader *r, ac_capture *capture, bool outputs, GError **error) {
    g_auto(GStrv) input_names = NULL, output_names = NULL;
    ac_keys keys;
    if (!ac_layout_get_keys(r->source, &keys, error) || !ac_strays_check_root(r->source, error) ||
        !ac_source_list(r->source, "/inputs", &input_names, error) ||
        (outputs && !ac_source_list(r->source, "/outputs", &output_names, error)))
        return false;
    if (outputs && (!output_names || !*output_names))
        return ac_fail(error, AC_EXIT_USAGE, "there is nothing in /outputs to judge");
    if (!survey(r, input_names, false, error) || !survey(r, output_names, true, error) ||
        !ac_layout_get_accuracy(r->source, "/", &capture->accuracy, error) ||
        !ac_layout_get_accuracy(r->source, "/outputs", &capture->accuracy, error) ||
        (input_names && !keys_from_inputs(r, &keys, error)))
        return false;
    if (input_names)
        keys_from_extras(r, &keys);
    capture->inputs.generated = !input_names;
    r->open_biasdtype = input_names && !ac_keys_has(&keys, "biasdtype");
    if (!ac_case_from_keys(&capture->inputs.c, &keys, error))
        return ac_fail_in(error, input_names
                                     ? "the case, with /inputs as [batch, head, sequence, dim]"
                                     : "attribute case");
    return settle_grad(r, &capture->inputs.c, input_names, outputs, error);
}

static bool check_datasets(const reader *r, const ac_inputs *inputs, GError **error) {
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS) {
        if (r->group[tensor] && !check_dataset(r, &inputs->c, tensor, error))
            return false;
        /* ALiBi has standard slopes. Any other input would be a guess. */
        if (!r->group[tensor] && !inputs->generated && ac_tensor_is(tensor, AC_INPUTS) &&
            tensor != AC_SLOPES && ac_tensor_present(&inputs->c, tensor))
            return ac_fail(error, AC_EXIT_USAGE, "the case needs %s", title_of(r, tensor).text);
    }
    return true;
}

static bool check_sampled_do(const reader *r, const ac_inputs *inputs, GError **error) {
    const ac_case *c = &inputs->c;
    const int64_t row = ac_inputs_stray_gradient(inputs);
    return row < 0 ||
           ac_fail(error, AC_EXIT_USAGE,
                   "%s is not zero at query %" PRId64 ", which rows=%" PRId64
                   " does not sample; /index/rows of the case's golden lists them",
                   title_of(r, ac_inputs_gradient_at(inputs, row)).text, row % c->sq, c->rows);
}

/* Added to the scores, zeros hide nothing; as a mask they would hide everything. */
static bool check_mask(const reader *r, const ac_inputs *inputs, GError **error) {
    if (!r->group[AC_MASK] || !r->info[AC_MASK].exponent_bits)
        return true;
    for (size_t at = 0, count = ac_tensor_elements(&inputs->c, AC_MASK); at < count; at++)
        if (inputs->tensors.at[AC_MASK][at])
            return true;
    return ac_fail(error, AC_EXIT_USAGE,
                   "%s holds floats that are all zero, which as a mask would hide every key. Give "
                   "an additive mask as bias",
                   title_of(r, AC_MASK).text);
}

/* The rows of left padding are not judged, so they must be what the case says that they are. */
static bool check_left_padding(const reader *r, const ac_inputs *inputs, GError **error) {
    const ac_case *c = &inputs->c;
    const ac_tensor_id hider = c->mask ? AC_MASK : AC_BIAS;
    const float most = c->mask ? 0 : AC_HIDING_BIAS;
    for (int64_t row = 0; c->leftpad.count && row < c->b * c->hq * c->sq; row++) {
        const int64_t b = row / c->sq / c->hq, i = row % c->sq;
        const bool unread = ac_case_query_is_unread(c, b, i);
        const float *x =
            inputs->tensors.at[hider] +
            ac_shape_broadcast_row(ac_tensor_shape(c, hider), b, row / c->sq % c->hq, i);
        for (int64_t j = 0; !unread && j < c->leftpad.of[b]; j++)
            if (x[j] > most)
                return ac_fail(error, AC_EXIT_USAGE,
                               "%s does not hide key %" PRId64 " of sequence %" PRId64
                               ", which leftpad says is padding",
                               title_of(r, hider).text, j, b);
        if (unread && ac_inputs_gradient_at(inputs, row) != AC_NO_TENSOR)
            return ac_fail(error, AC_EXIT_USAGE,
                           "%s is not zero at query %" PRId64 " of sequence %" PRId64
                           ", which leftpad says that nobody reads",
                           title_of(r, ac_inputs_gradient_at(inputs, row)).text, i, b);
    }
    return true;
}

static bool fits_memory(const ac_case *c, ac_capture_use use, GError **error) {
    ac_case judged = *c;
    if (use == AC_TO_SAMPLE && !c->rows && c->sq > AC_SAMPLED_ROWS)
        judged.rows = AC_SAMPLED_ROWS;
    return ac_memory_fits(1.5 * ac_tensors_bytes(c, AC_CASE_TENSORS) + ac_golden_bytes(&judged), 1,
                          error);
}

static bool read_all(reader *r, ac_capture *capture, ac_capture_use use, GError **error) {
    ac_inputs *inputs = &capture->inputs;
    const bool outputs = use != AC_TO_RUN;
    if (!read_case(r, capture, outputs, error) || !check_datasets(r, inputs, error) ||
        !fits_memory(&inputs->c, use, error))
        return false;
    settle_biasdtype(r, &inputs->c);
    if (!check_datasets(r, inputs, error) ||
        !ac_strays_check_attributes(r->source, inputs, outputs, &capture->unread, error))
        return false;
    const ac_case c = inputs->c;
    if (inputs->generated)
        ac_inputs_generate(inputs, &c);
    else if (c.alibi && !r->group[AC_SLOPES])
        ac_inputs_generate_tensor(inputs, AC_SLOPES);
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS) {
        if (!r->group[tensor] || !ac_tensor_present(&c, tensor))
            continue;
        ac_tensors *into =
            strcmp(r->group[tensor], "/inputs") ? &capture->outputs : &inputs->tensors;
        if (!(into->at[tensor] = read_tensor(r, &c, tensor, error)))
            return false;
    }
    return inputs->generated ||
           (check_mask(r, inputs, error) && check_sampled_do(r, inputs, error) &&
            check_left_padding(r, inputs, error) && ac_sharing_check(&c, &inputs->tensors, error) &&
            ac_lists_check(&c, &inputs->tensors, error));
}

bool ac_capture_read_source(ac_capture *capture, const ac_source *source, ac_capture_use use,
                            GError **error) {
    *capture = (ac_capture){.sample = use == AC_TO_SAMPLE,
                            .accuracy = AC_DEFAULT_ACCURACY,
                            .lse = AC_DEFAULT_LSE_STYLE,
                            .note = ac_source_get_text(source, "/", "note"),
                            .order = ac_source_get_text(source, "/", "order")};
    g_autofree char *base = ac_source_get_text(source, "/", "lse_base");
    g_autofree char *empty = ac_source_get_text(source, "/", "empty_lse");
    reader r = {.source = source};
    return read_all(&r, capture, use, error) &&
           ac_lse_style_parse(&capture->lse, base, empty, error);
}

bool ac_capture_read(ac_capture *capture, const char *path, ac_capture_use use, GError **error) {
    *capture = (ac_capture){0};
    g_auto(ac_h5) file = ac_h5_open(path, error);
    return (file >= 0 && ac_capture_read_source(capture, &(ac_source){.file = file}, use, error)) ||
           ac_fail_in(error, "%s", path);
}

void ac_capture_clear(ac_capture *capture) {
    ac_inputs_clear(&capture->inputs);
    ac_tensors_clear(&capture->outputs);
    g_clear_pointer(&capture->note, g_free);
    g_clear_pointer(&capture->order, g_free);
    g_clear_pointer(&capture->unread, g_free);
}

bool ac_capture_write(const ac_capture *capture, const char *path, GError **error) {
    const ac_inputs *inputs = &capture->inputs;
    ac_h5_writer w;
    if (!ac_h5_begin_file(&w, path, error))
        return false;
    ac_layout_put_case(&w, &inputs->c);
    if (!inputs->generated)
        ac_layout_put_tensors(&w, "/inputs", &inputs->c, &inputs->tensors);
    ac_layout_put_tensors(&w, "/outputs", &inputs->c, &capture->outputs);
    ac_layout_put_accuracy(&w, "/", &capture->accuracy);
    ac_h5_set_text(&w, "/", "lse_base", capture->lse.base2 ? "2" : "e");
    ac_h5_set_real(&w, "/", "empty_lse", capture->lse.empty);
    if (capture->note)
        ac_h5_set_text(&w, "/", "note", capture->note);
    if (capture->order)
        ac_h5_set_integers(&w, "/", "order", &(int64_t){g_ascii_strtoll(capture->order, NULL, 10)},
                           -1);
    return ac_h5_finish_file(&w, path, error);
}

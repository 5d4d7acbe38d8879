#include "cases/inputs.h"

#include "base/parallel.h"
#include "base/vector.h"
#include "cases/extras.h"
#include "cases/fill.h"
#include "cases/nan.h"
#include "cases/rows.h"
#include "cases/scaling.h"
#include "cases/sharing.h"

#include <float.h>

enum { ELEMENTS_PER_TASK = 1 << 16, ELEMENTS_PER_PIECE = 1 << 22 };

/* An fp8 O is judged as it is stored, so V is read in O's units. */
static ac_row_scaling scaling_of(const ac_inputs *inputs, ac_tensor_id tensor, int64_t row) {
    ac_row_scaling scaling = ac_scaling_of_row(&inputs->c, &inputs->tensors, tensor, row);
    if (tensor == AC_V && inputs->tensors.at[AC_O_DESCALE])
        scaling.descale /= *inputs->tensors.at[AC_O_DESCALE];
    return scaling;
}

static void decode_row(const ac_row_scaling *s, const float *x, int64_t width, double *out) {
    for (int64_t n = 0; n < width / s->block; n++) {
        const double zero = s->zero ? s->zero[n] : s->head_zero;
        const double factor = s->descale * (s->scale ? s->scale[n] : 1);
        for (int64_t e = n * s->block; e < (n + 1) * s->block; e++)
            out[e] = (x[e] - zero) * factor;
    }
}

AC_VECTORISED void ac_inputs_load(const ac_inputs *inputs, ac_tensor_id tensor, int64_t first,
                                  int64_t count, double *out) {
    const int64_t width = ac_tensor_shape(&inputs->c, tensor).n[3];
    const int64_t length = ac_tensor_shape(&inputs->c, tensor).n[2];
    const bool fine = ac_scaling_is_fine(&inputs->tensors, tensor);
    const float *held = inputs->tensors.at[tensor];
    g_autofree float *made = held ? NULL : ac_floats(count * width);
    if (made)
        ac_inputs_generate_rows(inputs, tensor, first, count, made);
    for (int64_t row = first, rows = 0; row < first + count; row += rows, out += rows * width) {
        const float *x = held ? held + row * width : made + (row - first) * width;
        const ac_row_scaling scaling = scaling_of(inputs, tensor, row);
        /* Otherwise the rows of one head have one descale. */
        rows = fine ? 1 : MIN(first + count - row, length - row % length);
        if (fine)
            decode_row(&scaling, x, width, out);
        for (int64_t at = 0; !fine && at < rows * width; at++)
            out[at] = x[at] * scaling.descale;
    }
}

ac_scaled_rows ac_inputs_view(const ac_inputs *inputs, ac_tensor_id tensor, int64_t first) {
    const int64_t width = ac_tensor_shape(&inputs->c, tensor).n[3];
    g_assert(!ac_scaling_is_fine(&inputs->tensors, tensor));
    return (ac_scaled_rows){inputs->tensors.at[tensor] + first * width,
                            scaling_of(inputs, tensor, first).descale};
}

void ac_inputs_substitute(ac_inputs *inputs, ac_tensor_id tensor, float *real) {
    const ac_scaling_ids ids = ac_scaling_ids_of(tensor);
    inputs->tensors.at[tensor] = real;
    AC_FOR_LISTED (scaling, ids.descale, ids.scale, ids.zero, ids.head_zero)
        inputs->tensors.at[scaling] = NULL;
    if (tensor == AC_V)
        inputs->tensors.at[AC_O_DESCALE] = NULL;
}

void ac_viewable_init(ac_viewable *viewable, const ac_inputs *inputs) {
    *viewable = (ac_viewable){.inputs = *inputs};
    AC_FOR_LISTED (tensor, AC_K, AC_V) {
        if (!inputs->tensors.at[tensor] || !ac_scaling_is_fine(&inputs->tensors, tensor))
            continue;
        const ac_shape shape = ac_tensor_shape(&inputs->c, tensor);
        float *copy = viewable->decoded.at[tensor] = ac_floats(ac_shape_count(shape));
        g_autofree double *x = ac_doubles(shape.n[3]);
        for (int64_t row = 0; row < ac_shape_rows(shape); row++) {
            ac_inputs_load(inputs, tensor, row, 1, x);
            for (int64_t e = 0; e < shape.n[3]; e++)
                copy[row * shape.n[3] + e] = (float)CLAMP(x[e], -FLT_MAX, FLT_MAX);
        }
        ac_inputs_substitute(&viewable->inputs, tensor, copy);
    }
}

void ac_viewable_clear(ac_viewable *viewable) {
    ac_tensors_clear(&viewable->decoded);
}

typedef struct {
    const ac_inputs *inputs;
    ac_tensor_id tensor;
    int64_t first, end, each; /* rows: all of them, and those of a task */
    const int64_t *sampled;   /* if set, the others are zero */
    float *out;
} fill_request;

/* The real values are x times `gain`. */
AC_VECTORISED static void store_row(const double *x, double gain, const ac_row_scaling *s,
                                    ac_dtype dtype, int64_t width, float *out) {
    const ac_format format = *ac_dtype_format(dtype);
    for (int64_t n = 0; n < width / s->block; n++) {
        const double zero = s->zero ? s->zero[n] : s->head_zero;
        const double factor = s->descale * (s->scale ? s->scale[n] : 1) / gain;
        for (int64_t e = n * s->block; e < (n + 1) * s->block; e++)
            out[e] = (float)ac_format_saturate(&format, x[e] / factor + zero);
    }
}

static void store_extras(const ac_case *c, ac_fill_point *at, ac_dtype dtype, float *out) {
    const double max = ac_dtype_format(dtype)->max;
    for (at->e = 0; at->e < at->width; at->e++) {
        const double x = ac_extra_value(c, at);
        out[at->e] = (float)ac_dtype_round(dtype, isinf(x) ? x : CLAMP(x, -max, max));
    }
}

static void fill_rows(void *context, int64_t task) {
    const fill_request *request = context;
    const ac_case *c = &request->inputs->c;
    const ac_shape shape = ac_tensor_shape(c, request->tensor);
    const ac_dtype dtype = ac_tensor_dtype(c, request->tensor);
    ac_fill_point at = {.fill = c->fill,
                        .seed = (uint32_t)c->seed,
                        .tensor = (int)request->tensor,
                        .width = shape.n[3],
                        .length = shape.n[2]};
    g_autofree double *x =
        ac_tensor_is(request->tensor, AC_OPERANDS) ? ac_doubles(2 * at.width) : NULL;
    const ac_tensors *tensors = &request->inputs->tensors;
    const double gain = ac_scaling_gain(c, request->tensor);
    const int64_t first = request->first + task * request->each,
                  end = MIN(first + request->each, request->end);
    for (int64_t row = first; row < end; row++) {
        at.b = ac_sharing_row(c, request->tensor, row) / at.length / shape.n[1];
        at.h = row / at.length % shape.n[1];
        at.s = row % at.length;
        float *out = request->out + (row - request->first) * at.width;
        if ((request->sampled && !ac_rows_hold(request->sampled, c->rows, at.s)) ||
            (ac_tensor_pass(request->tensor) == AC_BACKWARD &&
             ac_case_query_is_unread(c, at.b, at.s))) {
            memset(out, 0, (size_t)at.width * sizeof *out);
        } else if (x) {
            ac_fill_row(&at, x);
            const ac_row_scaling scaling = ac_scaling_of_row(c, tensors, request->tensor, row);
            store_row(x, gain, &scaling, dtype, at.width, out);
        } else if (ac_tensor_info_of(request->tensor)->scaling) {
            ac_scaling_generate_row(c, tensors, &at, out);
        } else {
            store_extras(c, &at, dtype, out);
        }
    }
    const int64_t nan = ac_nan_element(c, request->tensor);
    if (nan >= first * at.width && nan < end * at.width)
        request->out[nan - request->first * at.width] = 0;
}

void ac_inputs_generate_rows(const ac_inputs *inputs, ac_tensor_id tensor, int64_t first,
                             int64_t count, float *out) {
    const ac_case *c = &inputs->c;
    g_autofree int64_t *sampled =
        c->rows && ac_tensor_pass(tensor) == AC_BACKWARD ? ac_rows_of(c) : NULL;
    const ac_tensor_id source = ac_sharing_tensor(c, tensor);
    const int64_t width = ac_tensor_shape(c, tensor).n[3], whole = ac_tensor_shape(c, source).n[3];
    const int64_t each = ELEMENTS_PER_TASK / whole + 1;
    g_autofree float *wider = source == tensor ? NULL : ac_floats(count * whole);
    ac_parallel_for(
        (count + each - 1) / each, fill_rows,
        &(fill_request){inputs, source, first, first + count, each, sampled, wider ? wider : out});
    for (int64_t row = 0; wider && row < count; row++)
        memcpy(out + row * width, wider + row * whole, (size_t)width * sizeof *out);
}

static float *generated(const ac_inputs *inputs, ac_tensor_id tensor) {
    const ac_shape shape = ac_tensor_shape(&inputs->c, tensor);
    float *x = ac_floats(ac_shape_count(shape));
    ac_inputs_generate_rows(inputs, tensor, 0, ac_shape_rows(shape), x);
    return x;
}

void ac_inputs_generate_tensor(ac_inputs *inputs, ac_tensor_id tensor) {
    inputs->tensors.at[tensor] = generated(inputs, tensor);
}

float *ac_inputs_copy(const ac_inputs *inputs, ac_tensor_id tensor) {
    const float *x = inputs->tensors.at[tensor];
    return x ? g_memdup2(x, ac_tensor_elements(&inputs->c, tensor) * sizeof *x)
             : generated(inputs, tensor);
}

void ac_inputs_generate_extras(ac_inputs *inputs, const ac_case *c) {
    *inputs = (ac_inputs){.c = *c, .generated = true};
    AC_FOR_TENSORS (tensor, AC_EXTRAS)
        if (ac_tensor_present(c, tensor))
            ac_inputs_generate_tensor(inputs, tensor);
}

void ac_inputs_generate(ac_inputs *inputs, const ac_case *c) {
    ac_inputs_generate_extras(inputs, c);
    AC_FOR_TENSORS (tensor, AC_OPERANDS)
        if (ac_tensor_present(c, tensor))
            ac_inputs_generate_tensor(inputs, tensor);
}

int64_t *ac_inputs_rows(const ac_inputs *inputs) {
    return inputs->chosen ? g_memdup2(inputs->chosen, (size_t)inputs->c.rows * sizeof(int64_t))
                          : ac_rows_of(&inputs->c);
}

ac_tensor_id ac_inputs_gradient_at(const ac_inputs *inputs, int64_t row) {
    const float *dout = inputs->tensors.at[AC_DO], *dlse = inputs->tensors.at[AC_DLSE];
    if (dout && !ac_all_within(dout + row * inputs->c.dv, inputs->c.dv, 0))
        return AC_DO;
    return dlse && dlse[row] ? AC_DLSE : AC_NO_TENSOR;
}

int64_t ac_inputs_stray_gradient(const ac_inputs *inputs) {
    const ac_case *c = &inputs->c;
    g_autofree int64_t *rows = c->rows && c->grad ? ac_inputs_rows(inputs) : NULL;
    for (int64_t row = 0; rows && row < c->b * c->hq * c->sq; row++)
        if (ac_inputs_gradient_at(inputs, row) != AC_NO_TENSOR &&
            !ac_rows_hold(rows, c->rows, row % c->sq))
            return row;
    return -1;
}

void ac_inputs_clear(ac_inputs *inputs) {
    ac_tensors_clear(&inputs->tensors);
}

/* A tensor that is not there is made a piece at a time. */
static ac_digest digest_of(const ac_inputs *inputs, ac_tensor_id tensor) {
    const ac_shape shape = ac_tensor_shape(&inputs->c, tensor);
    if (inputs->tensors.at[tensor])
        return ac_digest_of(inputs->tensors.at[tensor], ac_shape_count(shape) * sizeof(float));
    const int64_t rows = ac_shape_rows(shape), each = ELEMENTS_PER_PIECE / shape.n[3];
    g_autofree float *piece = ac_floats(MIN(each, rows) * shape.n[3]);
    ac_digester *digester = ac_digester_new();
    for (int64_t row = 0; row < rows; row += each) {
        ac_inputs_generate_rows(inputs, tensor, row, MIN(each, rows - row), piece);
        ac_digester_add(digester, piece,
                        (size_t)(MIN(each, rows - row) * shape.n[3]) * sizeof *piece);
    }
    return ac_digester_finish(digester);
}

ac_digest ac_inputs_digest(const ac_inputs *inputs) {
    g_autoptr(GString) parts = g_string_new(NULL);
    AC_FOR_TENSORS (tensor, AC_INPUTS) {
        if (!ac_tensor_present(&inputs->c, tensor))
            continue;
        const ac_digest part = digest_of(inputs, tensor);
        g_string_append_printf(parts, "%s=%s;", ac_tensor_name(tensor), part.hex);
    }
    return ac_digest_of(parts->str, parts->len);
}

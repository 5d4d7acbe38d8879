#include "cases/inputs.h"

#include "base/parallel.h"
#include "base/vector.h"
#include "cases/extras.h"
#include "cases/fill.h"
#include "cases/nan.h"
#include "cases/rows.h"

enum { ELEMENTS_PER_TASK = 1 << 16, ELEMENTS_PER_PIECE = 1 << 22 };

/* What turns a stored element of this row of an operand into its real value. */
static double descale_of(const ac_inputs *inputs, ac_tensor_id tensor, int64_t row) {
    const ac_case *c = &inputs->c;
    const ac_tensor_id scales = ac_tensor_info_of(tensor)->descale;
    if (scales == AC_NO_TENSOR || !inputs->tensors.at[scales])
        return 1;
    const ac_shape shape = ac_tensor_shape(c, tensor);
    const int64_t kv_head = row / shape.n[2] / (shape.n[1] / c->hkv);
    return inputs->tensors.at[scales][ac_shape_broadcast_row(
        ac_tensor_shape(c, scales), kv_head / c->hkv, kv_head % c->hkv, 0)];
}

AC_VECTORISED void ac_inputs_load(const ac_inputs *inputs, ac_tensor_id tensor, int64_t first,
                                  int64_t count, double *out) {
    const int64_t width = ac_tensor_shape(&inputs->c, tensor).n[3];
    const int64_t length = ac_tensor_shape(&inputs->c, tensor).n[2];
    /* The rows of one head have one descale. */
    for (int64_t row = first, rows = 0; row < first + count; row += rows, out += rows * width) {
        const float *x = inputs->tensors.at[tensor] + row * width;
        const double descale = descale_of(inputs, tensor, row);
        rows = MIN(first + count - row, length - row % length);
        for (int64_t at = 0; at < rows * width; at++)
            out[at] = x[at] * descale;
    }
}

ac_scaled_rows ac_inputs_view(const ac_inputs *inputs, ac_tensor_id tensor, int64_t first) {
    const int64_t width = ac_tensor_shape(&inputs->c, tensor).n[3];
    return (ac_scaled_rows){inputs->tensors.at[tensor] + first * width,
                            descale_of(inputs, tensor, first)};
}

typedef struct {
    const ac_inputs *inputs;
    ac_tensor_id tensor;
    int64_t first, end, each; /* rows: all of them, and those of a task */
    const int64_t *sampled;   /* if set, the others are zero */
    float *out;
} fill_request;

AC_VECTORISED static void store_row(const double *x, double descale, ac_dtype dtype, int64_t width,
                                    float *out) {
    const ac_format format = *ac_dtype_format(dtype);
    for (int64_t e = 0; e < width; e++) {
        const double real = x[e] / descale;
        out[e] = (float)ac_format_quantise(&format, CLAMP(real, -format.max, format.max));
    }
}

static void store_extras(const ac_case *c, ac_fill_point *at, ac_dtype dtype, float *out) {
    const double max = ac_dtype_format(dtype)->max;
    for (at->e = 0; at->e < at->width; at->e++) {
        const double x = ac_extra_value(c, at);
        out[at->e] = (float)ac_dtype_round(dtype, isinf(x) ? x : CLAMP(x, -max, max));
    }
}

static int exponent_of(const ac_case *c, ac_tensor_id tensor) {
    const int64_t exponents[AC_TENSOR_COUNT] = {
        [AC_Q] = c->qexp, [AC_K] = c->kexp, [AC_V] = c->vexp, [AC_DO] = c->doexp};
    return (int)exponents[tensor];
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
    const double shrink = ldexp(1, -exponent_of(c, request->tensor));
    const int64_t first = request->first + task * request->each,
                  end = MIN(first + request->each, request->end);
    for (int64_t row = first; row < end; row++) {
        at.b = row / at.length / shape.n[1];
        at.h = row / at.length % shape.n[1];
        at.s = row % at.length;
        float *out = request->out + (row - request->first) * at.width;
        if ((request->sampled && !ac_rows_hold(request->sampled, c->rows, at.s)) ||
            (request->tensor == AC_DO && ac_case_query_is_unread(c, at.b, at.s))) {
            memset(out, 0, (size_t)at.width * sizeof *out);
        } else if (x) {
            ac_fill_row(&at, x);
            store_row(x, descale_of(request->inputs, request->tensor, row) * shrink, dtype,
                      at.width, out);
        } else {
            store_extras(c, &at, dtype, out);
        }
    }
    const int64_t nan = ac_nan_element(c, request->tensor);
    if (nan >= first * at.width && nan < end * at.width)
        request->out[nan - request->first * at.width] = 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the tasks write it */
void ac_inputs_generate_rows(const ac_inputs *inputs, ac_tensor_id tensor, int64_t first,
                             int64_t count, float *out) {
    const ac_case *c = &inputs->c;
    g_autofree int64_t *sampled = c->rows && tensor == AC_DO ? ac_rows_of(c) : NULL;
    const int64_t each = ELEMENTS_PER_TASK / ac_tensor_shape(c, tensor).n[3] + 1;
    ac_parallel_for((count + each - 1) / each, fill_rows,
                    &(fill_request){inputs, tensor, first, first + count, each, sampled, out});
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

int64_t ac_inputs_stray_do(const ac_inputs *inputs) {
    const ac_case *c = &inputs->c;
    const float *dout = inputs->tensors.at[AC_DO];
    g_autofree int64_t *rows = c->rows && dout ? ac_inputs_rows(inputs) : NULL;
    for (int64_t row = 0; rows && row < c->b * c->hq * c->sq; row++)
        if (!ac_all_within(dout + row * c->dv, c->dv, 0) &&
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

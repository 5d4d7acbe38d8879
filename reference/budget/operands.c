#include "reference/budget/operands.h"

#include "base/parallel.h"
#include "base/vector.h"
#include "cases/scaling.h"

#include <float.h>

enum { DEVIATIONS = -1 };

/* The least and the greatest of some values. */
typedef struct {
    double low, high;
} extent;

#define NO_EXTENT ((extent){INFINITY, -INFINITY})

static extent joined(extent a, extent b) {
    return (extent){fmin(a.low, b.low), fmax(a.high, b.high)};
}

/* A format's values stand for origin + scale * value. */
typedef struct {
    double scale, origin;
} grid;

typedef struct {
    const ac_inputs *inputs;
    const ac_quantizer *q;
    ac_tensor_id operand;
    bool declared;
    int way;
    /* The inputs that the blocks are cut from: those of the whole case, if these are a sample. */
    const ac_inputs *source;
    extent
        *extents; /* with all_heads, of each of the source's heads; the first ends as that of all */
    float *out;
} request;

/* The real values of the tokens of one of the source's heads, less any mean. */
typedef struct {
    double *x, *mean;
    int64_t tokens, width;
} head;

static void head_clear(head *h) {
    g_free(h->x);
    g_free(h->mean);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(head, head_clear)

static head head_of(const request *r, int64_t number) {
    const ac_case *c = &r->source->c;
    const ac_shape shape = ac_tensor_shape(c, r->operand);
    const int64_t tokens = ac_tensor_length(c, r->operand, number / shape.n[1]), width = shape.n[3];
    const head h = {ac_zeros((size_t)(shape.n[2] * width)), ac_zeros((size_t)width), tokens, width};
    ac_inputs_load(r->source, r->operand, number * shape.n[2], tokens, h.x);
    for (int64_t at = 0; r->q->centred && at < tokens * width; at++)
        h.mean[at % width] += h.x[at] / (double)tokens;
    for (int64_t at = 0; r->q->centred && at < tokens * width; at++)
        h.x[at] -= h.mean[at % width];
    return h;
}

static void measure_head(void *context, int64_t number) {
    const request *r = context;
    g_auto(head) h = head_of(r, number);
    r->extents[number] = NO_EXTENT;
    for (int64_t at = 0; at < h.tokens * h.width; at++)
        r->extents[number] = joined(r->extents[number], (extent){h.x[at], h.x[at]});
}

/* What a scale of 1 stands for in the loader's units: a real value, or one before its descale. */
static double plain_unit(const request *r, int64_t number) {
    const ac_inputs *in = r->source;
    const float *of_o = r->operand == AC_V ? in->tensors.at[AC_O_DESCALE] : NULL;
    const int64_t row = number * ac_tensor_shape(&in->c, r->operand).n[2];
    const bool before_descale = !r->declared && (ac_dtype_is_fp8(r->q->format) || r->way == 1);
    const double descale = ac_scaling_of_row(&in->c, &in->tensors, r->operand, row).descale;
    return (before_descale && descale ? fabs(descale) : 1) / (of_o ? *of_o : 1);
}

static grid grid_of(const request *r, extent block) {
    const ac_format *format = ac_dtype_format(r->q->format);
    const double max = format->max;
    /* What the block's end is scaled to. Some take all of a signed integer's range, to 127.5, which
     * makes many ties; those go down here. The others move the elements between the grid's points.
     */
    const double tops[AC_OPERAND_WAYS] = {max,
                                          ac_dtype_is_integer(r->q->format) && format->min
                                              ? (max + 0.5) * (1 - 0x1p-16)
                                              : max / 1.007,
                                          max / 1.017};
    const double top = tops[MAX(r->way, 0)];
    return format->min ? (grid){fmax(-block.low, block.high) / top, 0}
                       : (grid){(block.high - block.low) / top, block.low};
}

/* Of each block of a head, by its block of tokens and then of channels. */
static grid *grids_of(const request *r, const head *h, int64_t across) {
    const ac_quantizer *q = r->q;
    const size_t count = (size_t)((h->tokens / q->tokens + 1) * across);
    g_autofree extent *blocks = g_new0(extent, count);
    for (size_t n = 0; n < count; n++)
        blocks[n] = q->all_heads ? *r->extents : NO_EXTENT;
    for (int64_t at = 0; at < h->tokens * h->width; at++) {
        extent *own = blocks + at / h->width / q->tokens * across + at % h->width / q->channels;
        *own = joined(*own, (extent){h->x[at], h->x[at]});
    }
    grid *grids = g_new(grid, count);
    for (size_t n = 0; n < count; n++)
        grids[n] = grid_of(r, blocks[n]);
    return grids;
}

/* Where zero is on the grid, no rounding moves an element by more than itself. */
static double deviation_of(const ac_quantizer *q, double x, grid g) {
    const double unit = ac_dtype_is_integer(q->format) ? 0 : ac_dtype_unit(q->format);
    const double step = g.scale * (unit ? 2 * unit * ac_dtype_min_normal(q->format) : 1);
    const double most = ac_dtype_format(q->format)->min ? x * x : INFINITY;
    return sqrt(unit * unit * x * x / 3 + fmin(step * step / 12, most));
}

/* A quantizer saturates. A cache that overflows as it is decoded is not allowed for. */
static double rounded(const request *r, double x, grid g) {
    const ac_format *format = ac_dtype_format(r->q->format);
    if (!g.scale)
        return g.origin;
    const double most = r->declared && ac_dtype_is_narrow(r->q->format) ? format->max : FLT_MAX;
    /* As the kernel does it, in fp32: that decides the ties. */
    const double scaled = (float)CLAMP((x - g.origin) / g.scale, -most, most);
    return g.origin + g.scale * ac_format_quantise(format, scaled);
}

static void convert_head(void *context, int64_t own) {
    const request *r = context;
    const ac_quantizer *q = r->q;
    const ac_inputs *in = r->inputs;
    const ac_shape shape = ac_tensor_shape(&in->c, r->operand);
    const int64_t b = own / shape.n[1], heads = ac_tensor_shape(&r->source->c, r->operand).n[1];
    const int64_t number =
        r->source == in ? own : b * heads + in->kv_head * shape.n[1] + own % shape.n[1];
    g_auto(head) h = head_of(r, number);
    const int64_t across = q->tokens ? (h.width - 1) / q->channels + 1 : 0;
    g_autofree grid *grids = q->tokens ? grids_of(r, &h, across) : NULL;
    const grid plain = {plain_unit(r, number), 0};
    for (int64_t row = 0; row < ac_tensor_length(&in->c, r->operand, b); row++) {
        const int64_t s = r->source != in && r->operand == AC_Q ? in->rows[row] : row;
        float *out = r->out + (own * shape.n[2] + row) * h.width;
        for (int64_t e = 0; e < h.width; e++) {
            const double x = h.x[s * h.width + e];
            const grid g = grids ? grids[s / q->tokens * across + e / q->channels] : plain;
            const double y =
                r->way == DEVIATIONS ? deviation_of(q, x, g) : rounded(r, x, g) + h.mean[e];
            out[e] = (float)CLAMP(y, -FLT_MAX, FLT_MAX);
        }
    }
}

static float *convert(const ac_inputs *inputs, const ac_precision *precision, ac_tensor_id operand,
                      int way) {
    const ac_quantizer *q = &precision->operands[operand];
    const bool beyond_sample = q->all_heads || (operand == AC_Q && (q->tokens > 1 || q->centred));
    request r = {inputs,
                 q,
                 operand,
                 precision->declared[operand],
                 way,
                 .source = inputs->source && beyond_sample ? inputs->source : inputs,
                 .out = g_new0(float, ac_tensor_elements(&inputs->c, operand))};
    const ac_shape all = ac_tensor_shape(&r.source->c, operand);
    const int64_t heads = q->all_heads ? all.n[0] * all.n[1] : 0;
    g_autofree extent *extents = r.extents = g_new0(extent, (size_t)heads + 1);
    ac_parallel_for(heads, measure_head, &r);
    for (int64_t n = 0; n < heads; n++)
        *extents = joined(*extents, extents[n]);
    ac_parallel_for(inputs->c.b * ac_tensor_shape(&inputs->c, operand).n[1], convert_head, &r);
    return r.out;
}

float *ac_operand_deviations(const ac_inputs *inputs, const ac_precision *precision,
                             ac_tensor_id operand) {
    return convert(inputs, precision, operand, DEVIATIONS);
}

int ac_operand_ways(const ac_inputs *inputs, const ac_precision *precision, ac_tensor_id operand) {
    const ac_quantizer *q = &precision->operands[operand];
    if (precision->declared[operand])
        return q->tokens ? AC_OPERAND_WAYS : 1;
    const ac_case *c = &inputs->c;
    return q->on * (1 + (c->descale && c->kvscale && !ac_dtype_is_fp8(q->format)));
}

float *ac_operand_rounded(const ac_inputs *inputs, const ac_precision *precision,
                          ac_tensor_id operand, int way) {
    return convert(inputs, precision, operand, way);
}

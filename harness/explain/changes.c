/* Variants that have other values or sizes. */
#include "cases/simplify.h"
#include "harness/diagnose/catalogue.h"
#include "harness/explain/neighbours.h"
#include "harness/explain/variants.h"
#include "harness/judge/corners.h"

static void make_uniform(ac_inputs *inputs, ac_tensor_id tensor, int axis) {
    const ac_shape shape = ac_tensor_shape(&inputs->c, tensor);
    float *x = inputs->tensors.at[tensor];
    for (size_t at = 0; at < ac_shape_count(shape); at += axis < 3 ? (size_t)shape.n[3] : 1) {
        ac_shape from = ac_shape_index(shape, at);
        from.n[axis] = 0;
        memmove(x + at, x + ac_offset_of(shape, from),
                (size_t)(axis < 3 ? shape.n[3] : 1) * sizeof *x);
    }
}

/* If an input is the same at every index of an axis, it does not matter at which the kernel reads.
 */
bool ac_variant_of_index(ac_variant *v, int number, const ac_inputs *inputs,
                         const ac_verdict *verdict) {
    static const struct {
        ac_tensor_id first, last;
        int axes;
        const char *noun;
    } table[] = {
        {AC_Q_DESCALE, AC_V_DESCALE, 2, "A descale"},
        {AC_K_SCALE, AC_V_ZERO, 4, "A scale or a zero point of the cache"},
        {AC_SLOPES, AC_SLOPES, 2, "The ALiBi slope"},
        {AC_SINK, AC_SINK, 2, "The sink"},
        {AC_BIAS, AC_BIAS, 3, "The bias"},
        {AC_PREBIAS, AC_PREBIAS, 3, "The pre-scale bias"},
        {AC_KEEP, AC_KEEP, 2, "The dropout mask"},
        {AC_MASK, AC_MASK, 2, "The mask"},
        {AC_V, AC_V, 2, "V"},
        {AC_K, AC_K, 2, "K"},
        {AC_K, AC_V, 2, "Each of K and V"},
        {AC_Q, AC_Q, 2, "Q"},
    };
    const size_t row = (size_t)number / 4;
    const int axis = number % 4;
    if (row >= G_N_ELEMENTS(table) || axis >= table[row].axes ||
        (inputs->c.vfromk && table[row].first == table[row].last && table[row].last <= AC_V) ||
        ac_verdict_is_nonfinite(verdict))
        return row < G_N_ELEMENTS(table);
    for (ac_tensor_id tensor = table[row].first; tensor <= table[row].last; tensor++) {
        if (!ac_tensor_present(&inputs->c, tensor) ||
            ac_tensor_shape(&inputs->c, tensor).n[axis] == 1)
            continue;
        if (!v->change)
            ac_variant_copy(&v->inputs, inputs);
        make_uniform(&v->inputs, tensor, axis);
        const char *const nouns[] = {"sequence", "head", table[row].axes == 4 ? "token" : "query",
                                     "block of channels"};
        g_free(v->change);
        g_free(v->cause);
        v->change = g_strdup_printf("the same values of it for every %s", nouns[axis]);
        v->cause = g_strdup_printf("%s is read for the wrong %s.", table[row].noun, nouns[axis]);
        v->depth = AC_PATTERN;
    }
    return true;
}

bool ac_variant_of_neutral(ac_variant *v, int number, const ac_inputs *inputs,
                           const ac_verdict *verdict) {
    static const struct {
        ac_tensor_id tensor;
        float value;
        const char *change, *cause;
    } table[] = {
        {AC_SINK, -1e4F, "sinks that are far below every score",
         "The sink is misread or misapplied."},
        {AC_SLOPES, 0, "slopes of 0", "ALiBi is misapplied."},
        {AC_BIAS, 0, "a bias of zeros",
         "What is added to the scores is not the given bias, so it is misread or misapplied."},
    };
    const ac_case *c = &inputs->c;
    if ((size_t)number >= G_N_ELEMENTS(table) || ac_verdict_is_nonfinite(verdict) ||
        c->leftpad.count || c->merge)
        return false;
    const ac_tensor_id tensor = table[number].tensor;
    if (!ac_tensor_present(c, tensor) || (tensor == AC_BIAS && c->biasfill))
        return true;
    ac_variant_copy(&v->inputs, inputs);
    ac_variant_describe(v, table[number].change, table[number].cause, AC_PATTERN);
    v->readable = false;
    /* A term that is misapplied shows even when it is small, unlike a bug that needs extreme
     * logits. */
    ac_variant_copy(&v->control, inputs);
    const float *x = inputs->tensors.at[tensor];
    const double reach = tensor == AC_SLOPES ? (double)MAX(c->sq, c->skv) : 1;
    for (size_t at = 0, count = ac_tensor_elements(c, tensor); at < count; at++) {
        v->inputs.tensors.at[tensor][at] = table[number].value;
        v->control.tensors.at[tensor][at] =
            (float)ac_dtype_round(ac_tensor_dtype(c, tensor), CLAMP(x[at], -8 / reach, 8 / reach));
    }
    return true;
}

/* Where every row fails, nothing sets the failing rows apart. So rows of Q, or heads of V, are made
 * smaller by different powers of two. */
static void grade(ac_variant *v, const ac_inputs *inputs, ac_tensor_id tensor, const char *change) {
    static const int exponents[] = {0, -6, -1, -12, -2, -3};
    const ac_shape shape = ac_tensor_shape(&inputs->c, tensor);
    const size_t each = (size_t)(shape.n[3] * (tensor == AC_Q ? 1 : shape.n[2]));
    if (ac_shape_count(shape) == each)
        return;
    ac_variant_copy(&v->inputs, inputs);
    float *x = v->inputs.tensors.at[tensor];
    for (size_t at = 0; at < ac_shape_count(shape); at++)
        x[at] = (float)ac_dtype_round(ac_tensor_dtype(&inputs->c, tensor),
                                      ldexp(x[at], exponents[at / each % G_N_ELEMENTS(exponents)]));
    ac_variant_describe(v, change, NULL, AC_UNEXPLAINED);
}

/* Inputs on which the P that makes dQ can be asked for. Each dP is 1 or -1. */
static void make_signs(ac_variant *v, const ac_inputs *inputs) {
    const ac_case *c = &inputs->c;
    ac_variant_copy(&v->inputs, inputs);
    float **x = v->inputs.tensors.at;
    memset(x[AC_Q], 0, ac_tensor_elements(c, AC_Q) * sizeof(float));
    for (size_t at = 0, count = ac_tensor_elements(c, AC_V); at < count; at++)
        x[AC_V][at] = at % (size_t)c->dv ? 0.0F : at / (size_t)c->dv % 2 ? -1.0F : 1.0F;
    for (size_t at = 0, count = ac_tensor_elements(c, AC_DO); at < count; at++)
        x[AC_DO][at] = at % (size_t)c->dv == 0 && x[AC_DO][at];
    ac_variant_describe(v, "zeros for Q, and simple values for V and dO", NULL, AC_UNEXPLAINED);
}

static bool leave_no_row_empty(ac_case *c) {
    const bool any = ac_corners_of_case(c) & AC_CORNER_EMPTY_ROWS;
    c->maskfill = c->mask || c->biasfill || c->topk || c->blocks || c->merge;
    c->align = c->align && c->sq > c->skv ? AC_ALIGN_TL : c->align;
    for (int b = 0; b < c->kvlens.count; b++)
        c->kvlens.of[b] =
            MAX(c->kvlens.of[b], c->align ? (int32_t)MIN(ac_case_queries(c, b), c->skv) : 1);
    return any && !(ac_corners_of_case(c) & AC_CORNER_EMPTY_ROWS);
}

static void fill_tiles(int64_t *length, ac_lengths *lengths) {
    enum { TILE = 256 };
    *length = ac_round_up(*length, TILE);
    for (int b = 0; b < lengths->count; b++)
        lengths->of[b] = (int32_t)ac_round_up(lengths->of[b], TILE);
}

static void cut_tiles(int64_t *length, ac_lengths *lengths) {
    enum { SHORT = 5 };
    *length -= lengths->count ? 0 : SHORT;
    for (int b = 0; b < lengths->count; b++)
        lengths->of[b] -= lengths->of[b] ? SHORT : 0;
}

enum {
    GRADED_Q,
    GRADED_V,
    SIGNS,
    NORMAL,
    NO_EMPTY_ROW,
    ONE_SIZE,
    WHOLE_CHANNELS,
    WHOLE_KEYS,
    WHOLE_QUERIES,
    VALUES
};

/* Returns whether the change applies. */
static bool change_case(ac_case *c, int number) {
    const bool equal = c->sq == c->skv;
    if (number == NORMAL)
        c->fill = c->qexp = c->kexp = c->vexp = c->doexp = 0;
    if (number == ONE_SIZE)
        c->dv = c->d;
    if (number == WHOLE_CHANNELS && c->d == c->dv)
        c->d = c->dv = INT64_C(1) << g_bit_storage((gulong)c->d - 1);
    /* Each keeps the side that is longer, so that no row becomes empty or stops being so. */
    const bool more_queries = c->sq > c->skv;
    if (number == WHOLE_KEYS)
        fill_tiles(&c->skv, &c->kvlens);
    if (number == WHOLE_QUERIES)
        fill_tiles(&c->sq, &c->qlens);
    if (number == WHOLE_KEYS && more_queries && c->sq <= c->skv && !c->qlens.count)
        c->sq += c->skv;
    if (number == WHOLE_QUERIES && !more_queries && c->sq > c->skv && !c->kvlens.count)
        c->skv += c->sq - equal;
    return number != NO_EMPTY_ROW || leave_no_row_empty(c);
}

/* Another size may also take the kernel to other code, which merely lacks the bug. */
static void make_control(ac_variant *v, const ac_case *failing, int number) {
    ac_case c = v->inputs.c;
    if (number == WHOLE_KEYS)
        cut_tiles(&c.skv, &c.kvlens);
    if (number == WHOLE_QUERIES)
        cut_tiles(&c.sq, &c.qlens);
    if (number == WHOLE_CHANNELS)
        c.d = c.dv = MAX(c.d - 8, failing->d);
    if (number >= WHOLE_CHANNELS && ac_case_resize(failing, &c))
        ac_inputs_generate(&v->control, &c);
    else if (number >= WHOLE_CHANNELS)
        g_clear_pointer(&v->cause, g_free);
}

/* Filling a tile of queries can make a decode hundreds of times larger. */
static bool is_affordable(const ac_case *failing, const ac_case *c) {
    const double scores = fmax(2 * ac_scores_of(failing), 0x1p23),
                 bytes = fmax(2 * ac_tensors_bytes(failing, AC_OPERANDS), 0x1p26);
    return ac_scores_of(c) <= scores && ac_tensors_bytes(c, AC_OPERANDS) <= bytes &&
           ac_runner_fits(c, true, 2, NULL);
}

bool ac_variant_of_values(ac_variant *v, int number, const ac_inputs *inputs,
                          const ac_verdict *verdict) {
    const bool forward = ac_verdict_pass_fails(verdict, AC_FORWARD);
    const struct {
        const char *change, *cause;
    } table[VALUES] = {
        [NORMAL] = {"normal random inputs", NULL},
        [NO_EMPTY_ROW] =
            {"a mask that leaves every query a key",
             forward ? "A query with no keys is mishandled, and leaves outputs that are not finite."
                     : "A query with no keys makes the backward pass give NaN, as when its LSE of "
                       "-inf is subtracted from a masked score."},
        [ONE_SIZE] = {"the same head size for V as for K",
                      "V's head size is confused with K's, so memory outside a row is used."},
        [WHOLE_CHANNELS] = {"a head size that is a power of two",
                            "The channels that pad the head size to a power of two are not masked, "
                            "so memory outside a row is used."},
        [WHOLE_KEYS] = {"a whole number of tiles of keys",
                        "The rows past the last key, in the last tile, are not masked, and what "
                        "they hold gives NaN."},
        [WHOLE_QUERIES] = {"a whole number of tiles of queries",
                           "The rows past the last query, in the last tile, are not masked, and "
                           "what they hold gives NaN."},
    };
    ac_case c = inputs->c;
    const bool extreme =
        c.fill || c.qexp || c.kexp || !inputs->generated || c.scale != ac_default_scale(c.d);
    if (number == SIGNS && !forward && verdict->measures[AC_DQ].failed == AC_GATE_MAX)
        make_signs(v, inputs);
    if (number == GRADED_Q && extreme)
        grade(v, inputs, AC_Q, "some rows of Q made smaller");
    if (number == GRADED_V && ac_verdict_is_nonfinite(verdict) && c.dtype == AC_FP16 &&
        !ac_case_is_served(&c))
        grade(v, inputs, AC_V, "some heads of V made smaller");
    if (number < NORMAL || number >= VALUES ||
        (number > NORMAL && !ac_verdict_is_nonfinite(verdict)))
        return number < VALUES;
    const bool of_file = number == NORMAL && !inputs->generated;
    if (change_case(&c, number) && ac_case_resize(&inputs->c, &c) &&
        (of_file || ac_variant_is_another(&inputs->c, &c)) && is_affordable(&inputs->c, &c)) {
        ac_inputs_generate(&v->inputs, &c);
        ac_variant_describe(v, table[number].change, table[number].cause, AC_PATTERN);
        v->readable = number == NORMAL;
        make_control(v, &inputs->c, number);
    }
    return true;
}

bool ac_variant_of_zeros(ac_inputs *zeros, const ac_inputs *inputs, ac_tensor_id tensor) {
    const ac_case *c = &inputs->c;
    if (c->vfromk || c->kvzero || c->nan)
        return false;
    ac_variant_copy(zeros, inputs);
    zeros->c.pad = c->pad ? AC_PAD_ZERO : c->pad;
    AC_FOR_LISTED (own, tensor, AC_DLSE)
        if (zeros->tensors.at[own])
            memset(zeros->tensors.at[own], 0, ac_tensor_elements(c, own) * sizeof(float));
    return true;
}

static void lengthen(int64_t *length, ac_lengths *lengths, int32_t more) {
    *length += more;
    for (int b = 0; b < lengths->count; b++)
        lengths->of[b] += more;
}

bool ac_variant_shape(const ac_case *c, int number, ac_case *other) {
    /* No multiple of any tile; and a decode stays one. */
    enum { WIDER = 37, LONGER = 256 + WIDER, DECODE = 16 };
    *other = *c;
    other->fill = number == 1 ? c->fill : 0;
    if (number != 2) {
        other->window.left += c->window.left >= 0 ? WIDER : 0;
        other->window.right += c->window.right >= 0 && !c->causal ? 6 : 0;
        other->scale = c->scale == ac_default_scale(c->d) ? c->scale : 0.75 * c->scale;
    }
    if (number < 3) {
        lengthen(&other->skv, &other->kvlens, number == 2 ? 256 : LONGER);
        lengthen(&other->sq, &other->qlens,
                 c->sq <= MIN(DECODE, c->skv - 1) || c->sq == 1 ? 0
                 : number == 2                                  ? 256
                                                                : LONGER);
    }
    return ac_case_resize(c, other);
}

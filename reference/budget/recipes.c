/* Which emulations a declaration calls for, and what each does to the inputs. */
#include "reference/budget/emulation.h"

/* As the kernel does it, in fp32: that decides the ties. */
AC_VECTORISED static void round_scaled(const ac_emulation *emulation, const double *factors,
                                       double *x, int64_t count) {
    const ac_format format = *ac_dtype_format(emulation->precision->compute);
    double product = 1;
    for (int n = 0; n < 2 && factors[n]; n++) {
        const float factor = (float)factors[n];
        if (emulation->truncates)
            for (int64_t at = 0; at < count; at++)
                x[at] = ac_format_truncate(&format, (float)(x[at] * factor));
        else
            for (int64_t at = 0; at < count; at++)
                x[at] = ac_format_quantise(&format, (float)(x[at] * factor));
        product *= factors[n];
    }
    for (int64_t at = 0; at < count; at++)
        x[at] /= product;
}

static void alter(const ac_f64 *f, ac_tensor_id tensor, double *x, int64_t count) {
    const ac_emulation *emulation = (const ac_emulation *)f;
    const ac_matmul_format *matmul = &emulation->precision->matmul;
    const double *factors = tensor == AC_Q ? emulation->q_factors : emulation->k_factors;
    if ((tensor == AC_Q || tensor == AC_K) && *factors)
        round_scaled(emulation, factors, x, count);
    for (int64_t at = 0; emulation->habit && at < count; at++)
        x[at] = emulation->truncates ? ac_format_truncate(&matmul->format, x[at])
                                     : ac_matmul_round(matmul, x[at]);
}

/* A scale that is a power of two changes nothing, unless it makes a subnormal. */
static bool changes(const ac_emulation *emulation, ac_tensor_id tensor) {
    const ac_inputs *inputs = emulation->f.inputs;
    const ac_shape shape = ac_tensor_shape(&inputs->c, tensor);
    const int64_t width = shape.n[3];
    g_autofree double *x = ac_doubles(2 * width);
    for (int64_t row = 0; row < ac_shape_rows(shape); row++) {
        ac_inputs_load(inputs, tensor, row, 1, x);
        memcpy(x + width, x, (size_t)width * sizeof *x);
        alter(&emulation->f, tensor, x, width);
        for (int64_t e = 0; e < width; e++)
            if (x[e] != x[width + e])
                return true;
    }
    return false;
}

/* For an emulation that rounds scores to 16 bits or fewer. What fp32 products add to its errors is
 * nothing beside sigma, provided that P is rounded too and that no score is huge. A head of under a
 * tile would gain no time by them. */
static bool fp32_will_do(const ac_emulations *emulations) {
    const ac_model *m = emulations->m;
    return m->c->sq * m->c->skv >= (int64_t)AC_KEY_BLOCK * AC_TILE_COLS && m->fits_fp32 &&
           m->precision.compute != AC_FP32 && m->most_fp32 < 0x1p-28 &&
           emulations->accuracy.level[AC_FORWARD] >= AC_CLASS_FLASH &&
           emulations->accuracy.level[AC_BACKWARD] >= AC_CLASS_FLASH;
}

static ac_emulation *add(ac_emulations *emulations, const ac_emulation *how) {
    g_assert(emulations->count < AC_MOST_EMULATIONS);
    ac_emulation *own = &emulations->own[emulations->count++];
    *own = *how;
    own->inputs = *emulations->m->f->inputs;
    own->precision = &emulations->m->precision;
    ac_f64_init(&own->f, &own->inputs);
    own->f.alter = alter;
    own->f.round_scores = how->f.round_scores;
    own->f.given = how->f.given;
    own->f.narrow = !how->habit && !how->kind && fp32_will_do(emulations);
    return own;
}

static void add_scalings(ac_emulations *emulations, bool truncates) {
    const ac_model *m = emulations->m;
    const ac_accuracy *accuracy = &emulations->accuracy;
    const double scale = m->c->scale, root = sqrt(fabs(scale));
    const ac_format *narrow = ac_dtype_format(m->precision.partial_sums);
    const double s = ac_format_quantise(narrow, scale), e = ac_format_quantise(narrow, M_LOG2E),
                 both = ac_format_quantise(narrow, scale * M_LOG2E),
                 r = ac_format_quantise(narrow, root);
    const struct {
        double q[2], k;
        bool backward_only;
    } recipes[] = {
        {.q = {scale}},
        {.q = {scale * M_LOG2E}},
        {.q = {scale, M_LOG2E}},
        {.k = scale},
        {.k = scale * M_LOG2E},
        {.k = scale * M_LOG2E, .backward_only = true},
        {.q = {root}, .k = root},
        {.q = {M_LOG2E}, .k = scale},
        /* With scale16. Each factor is divided out again, so these are only other roundings. */
        {.q = {s}},
        {.q = {both}},
        {.q = {s * e}},
        {.q = {s, e}},
        {.k = s},
        {.k = both},
        {.q = {r}, .k = r},
        {.q = {e}, .k = s},
    };
    _Static_assert(G_N_ELEMENTS(recipes) == AC_SCALINGS + AC_SHORT_SCALINGS,
                   "each recipe needs room");
    const size_t count =
        m->precision.habits & AC_HABIT_SCALE16 ? G_N_ELEMENTS(recipes) : AC_SCALINGS;
    for (size_t n = 0; n < count; n++) {
        const bool forward =
            accuracy->level[AC_FORWARD] >= AC_CLASS_PRESCALED && !recipes[n].backward_only;
        const bool backward =
            m->c->grad && (forward || accuracy->level[AC_BACKWARD] >= AC_CLASS_PRESCALED);
        const ac_emulation how = {
            .f = {.inputs = m->f->inputs, .given = recipes[n].backward_only ? m->f->softmax : NULL},
            .precision = &m->precision,
            .q_factors = {recipes[n].q[0], recipes[n].q[1]},
            .k_factors = {recipes[n].k},
            .truncates = truncates,
            .counts = {forward, backward}};
        if ((forward || backward) && (changes(&how, AC_Q) || changes(&how, AC_K)))
            add(emulations, &how);
    }
}

/* The caller changes a constant in the inputs that this returns. */
static ac_emulation *add_constant(ac_emulations *emulations, bool forward) {
    return add(emulations, &(ac_emulation){.kind = AC_CONSTANTS, .counts = {forward, true}});
}

/* Gives the emulation a copy of an input, times a factor and rounded to a dtype. */
static void replace(ac_emulation *emulation, ac_tensor_id tensor, double factor, ac_dtype dtype) {
    const float *x = emulation->inputs.tensors.at[tensor];
    if (!x)
        return;
    const size_t count = ac_tensor_elements(&emulation->inputs.c, tensor);
    float *copy = emulation->inputs.tensors.at[tensor] = emulation->replaced.at[tensor] =
        ac_floats(count);
    for (size_t at = 0; at < count; at++) {
        const double rounded = ac_dtype_round(dtype, x[at] * factor);
        copy[at] = isfinite(rounded) ? (float)rounded : x[at];
    }
}

static double rounding_factor(const ac_format *format, double x) {
    return x ? ac_format_quantise(format, x) / x : 1;
}

/* A rounded constant changes the softmax's temperature. What that does is linear in the constant's
 * error, so the largest error of the usual ways to round it stands for all of them. */
static void add_rounded_scale(ac_emulations *emulations) {
    const ac_case *c = emulations->m->c;
    const ac_format *format = ac_dtype_format(emulations->m->precision.partial_sums);
    const double scale = rounding_factor(format, c->scale),
                 log2e = rounding_factor(format, M_LOG2E);
    const double factors[] = {scale, log2e, scale * log2e,
                              rounding_factor(format, c->scale * M_LOG2E),
                              ac_square(rounding_factor(format, sqrt(fabs(c->scale))))};
    double worst = 1;
    for (size_t n = 0; n < G_N_ELEMENTS(factors); n++)
        worst = fabs(factors[n] - 1) > fabs(worst - 1) ? factors[n] : worst;
    add_constant(emulations, true)->inputs.c.scale *= worst;
    if (!c->softcap && !c->bias && !c->alibi && !c->sinks)
        return;
    /* log2(e) may come last, and then multiplies the rest of each logit too. */
    ac_emulation *rest = add_constant(emulations, true);
    rest->inputs.c.softcap *= log2e;
    rest->inputs.c.scale *= c->softcap ? log2e : 1;
    AC_FOR_LISTED (tensor, AC_BIAS, AC_SLOPES, AC_SINK)
        replace(rest, tensor, log2e, AC_FP32);
}

static void add_eager(ac_emulations *emulations) {
    const ac_model *m = emulations->m;
    const bool forward = emulations->accuracy.level[AC_FORWARD] >= AC_CLASS_EAGER;
    const bool backward =
        m->c->grad && (forward || emulations->accuracy.level[AC_BACKWARD] >= AC_CLASS_EAGER);
    if (!forward && !backward)
        return;
    add(emulations, &(ac_emulation){.f.round_scores = ac_dtype_format(m->precision.compute),
                                    .counts = {forward, backward}});
    /* A score that is truncated, scaled and truncated again shrinks by up to 2u on average. */
    if (m->precision.matmul.toward_zero)
        add_constant(emulations, forward)->inputs.c.scale *= 1 - 2 * m->precision.matmul.unit;
}

static void add_quantized(ac_emulations *emulations, int way) {
    const ac_model *m = emulations->m;
    ac_emulation *own = NULL;
    AC_FOR_LISTED (operand, AC_Q, AC_K, AC_V)
        if (!own && way < ac_operand_ways(m->f->inputs, &m->precision, operand))
            own = add(emulations, &(ac_emulation){.quantizes = true, .counts = {true}});
    AC_FOR_LISTED (operand, AC_Q, AC_K, AC_V) {
        const int ways = ac_operand_ways(m->f->inputs, &m->precision, operand);
        if (!own || !ways)
            continue;
        own->replaced.at[operand] =
            ac_operand_rounded(m->f->inputs, &m->precision, operand, MIN(way, ways - 1));
        ac_inputs_substitute(&own->inputs, operand, own->replaced.at[operand]);
    }
}

static void add_rounded_cache_scales(ac_emulations *emulations) {
    ac_emulation *own = add_constant(emulations, true);
    AC_FOR_LISTED (tensor, AC_K_DESCALE, AC_V_DESCALE, AC_K_SCALE, AC_V_SCALE)
        replace(own, tensor, 1, emulations->m->precision.partial_sums);
}

void ac_emulations_init(ac_emulations *emulations, const ac_model *m, const ac_accuracy *accuracy,
                        bool reruns) {
    *emulations = (ac_emulations){.m = m, .accuracy = *accuracy};
    if (!reruns)
        return;
    const ac_matmul_format *matmul = &m->precision.matmul;
    for (int truncates = 0; truncates <= matmul->toward_zero; truncates++)
        add_scalings(emulations, truncates);
    add_eager(emulations);
    if (matmul->narrowed || matmul->flush_below)
        add(emulations, &(ac_emulation){.habit = true, .counts = {true, true}});
    if (matmul->narrowed && matmul->may_truncate)
        add(emulations, &(ac_emulation){.habit = true, .truncates = true, .counts = {true, true}});
    if (m->precision.habits & AC_HABIT_SCALE16)
        add_rounded_scale(emulations);
    if (m->precision.habits & AC_HABIT_SCALE16 && ac_case_has_coded_cache(m->c))
        add_rounded_cache_scales(emulations);
    for (int way = 0; way < AC_OPERAND_WAYS; way++)
        add_quantized(emulations, way);
    if (m->precision.habits & AC_HABIT_SINKS16)
        replace(add_constant(emulations, true), AC_SINK, 1, m->precision.partial_sums);
}

void ac_emulations_clear(ac_emulations *emulations) {
    for (int n = 0; n < emulations->count; n++) {
        ac_f64_clear(&emulations->own[n].f);
        ac_tensors_clear(&emulations->own[n].replaced);
    }
}

/* Mistakes in what an input's elements are taken to mean: their dtype, scales and channels. */
#include "base/vector.h"
#include "cases/scaling.h"
#include "harness/diagnose/catalogue.h"

static void try_with(ac_search *s, ac_tensor_set tensors, double (*change)(double),
                     const char *fate) {
    ac_mistake m = ac_mistake_none(s->scene);
    g_auto(ac_tensors) copies = {0};
    AC_FOR_SET (tensor, tensors) {
        const float *x = m.seen.tensors.at[tensor];
        const size_t count = ac_tensor_elements(&m.seen.c, tensor);
        if (!x)
            return;
        m.seen.tensors.at[tensor] = copies.at[tensor] = ac_floats(count);
        for (size_t at = 0; at < count; at++)
            copies.at[tensor][at] = (float)change(x[at]);
    }
    ac_search_try(s, &m, ac_tensors_say(&s->scene->view, tensors, "%s", fate), NULL);
}

static double one(double x G_GNUC_UNUSED) {
    return 1;
}

static double zero(double x G_GNUC_UNUSED) {
    return 0;
}

static double inverse(double x) {
    return 1 / x;
}

static double square(double x) {
    return x * x;
}

static double negative(double x) {
    return -x;
}

static void try_swap(ac_search *s, ac_tensor_id first, ac_tensor_id second) {
    const ac_inputs *inputs = &s->scene->inputs;
    float *const *x = inputs->tensors.at;
    if (!x[first] || !x[second] ||
        ac_tensor_elements(&inputs->c, first) != ac_tensor_elements(&inputs->c, second))
        return;
    const char *nouns[] = {ac_tensor_noun(&s->scene->view, first),
                           ac_tensor_noun(&s->scene->view, second)};
    for (int which = 1; which <= 3; which++) {
        ac_mistake m = ac_mistake_none(s->scene);
        m.seen.tensors.at[first] = x[which & 1 ? second : first];
        m.seen.tensors.at[second] = x[which & 2 ? first : second];
        ac_search_try(s, &m,
                      which == 3 ? AC_SAY("%s and %s are swapped", nouns[0], nouns[1])
                                 : AC_SAY("%s is used in the place of %s", nouns[2 - which],
                                          nouns[which - 1]),
                      NULL);
    }
}

static void try_scales(ac_search *s) {
    static const ac_tensor_set factors[] = {AC_SET(AC_Q_DESCALE),
                                            AC_SET(AC_K_DESCALE),
                                            AC_SET(AC_V_DESCALE),
                                            AC_SET(AC_O_DESCALE),
                                            AC_SET(AC_K_SCALE),
                                            AC_SET(AC_V_SCALE),
                                            AC_SET(AC_Q_DESCALE) | AC_SET(AC_K_DESCALE),
                                            AC_SET(AC_K_DESCALE) | AC_SET(AC_V_DESCALE),
                                            AC_SET(AC_Q_DESCALE) | AC_SET(AC_K_DESCALE) |
                                                AC_SET(AC_V_DESCALE),
                                            AC_SET(AC_K_SCALE) | AC_SET(AC_V_SCALE)};
    static const ac_tensor_set zeros[] = {AC_SET(AC_K_ZERO),
                                          AC_SET(AC_V_ZERO),
                                          AC_SET(AC_K_ZERO) | AC_SET(AC_V_ZERO),
                                          AC_SET(AC_K_HEAD_ZERO),
                                          AC_SET(AC_V_HEAD_ZERO),
                                          AC_SET(AC_K_HEAD_ZERO) | AC_SET(AC_V_HEAD_ZERO)};
    for (size_t n = 0; n < G_N_ELEMENTS(factors); n++) {
        try_with(s, factors[n], one, "ignored");
        try_with(s, factors[n], inverse,
                 "inverted, so that it divides where it should multiply or the reverse");
        try_with(s, factors[n], square, "applied twice");
    }
    for (size_t n = 0; n < G_N_ELEMENTS(zeros); n++) {
        try_with(s, zeros[n], zero, "ignored");
        try_with(s, zeros[n], negative, "added, and not subtracted");
    }
    try_swap(s, AC_K_DESCALE, AC_V_DESCALE);
    try_swap(s, AC_Q_DESCALE, AC_K_DESCALE);
    try_swap(s, AC_K_SCALE, AC_V_SCALE);
    try_swap(s, AC_K, AC_V);
}

/* The same bits in another dtype. One that is narrower takes the first of the bytes. */
static void reinterpret(const float *x, size_t count, ac_dtype own, ac_dtype other, float *values) {
    g_autofree uint32_t *bits = g_new0(uint32_t, count);
    ac_dtype_encode(own, x, count, bits);
    ac_dtype_decode(other, bits, count, values);
}

enum { AS_DTYPE, PAIRS_SWAPPED, SATURATED, FLUSHED, MIDDLE_ZERO };

static double misread_code(const ac_mistake *m, ac_dtype dtype, double x) {
    const double limit = ac_dtype_format(dtype == AC_E4M3 ? AC_E4M3FNUZ : dtype)->max;
    if (m->variant == SATURATED)
        return CLAMP(x, -limit, limit);
    return m->variant == FLUSHED && fabs(x) < ac_dtype_min_normal(dtype) ? 0 : x;
}

/* Changes a row's stored elements, and then gives them their real values. */
static void misread_row(const ac_mistake *m, ac_tensor_id tensor, ac_shape at, double *row) {
    const ac_shape shape = ac_tensor_shape(&m->seen.c, tensor);
    const ac_dtype own = ac_tensor_dtype(&m->seen.c, tensor);
    const ac_format *format = ac_dtype_format(own);
    const int64_t width = shape.n[3],
                  first = ac_shape_broadcast_row(shape, at.n[0], at.n[1], at.n[2]);
    const float *x = m->seen.tensors.at[tensor] + first;
    g_autofree float *other = m->variant == AS_DTYPE ? ac_floats(width) : NULL;
    if (other)
        reinterpret(x, (size_t)width, own, m->dtype, other);
    const ac_row_scaling s = ac_scaling_of_row(&m->seen.c, &m->seen.tensors, tensor, first / width);
    const float *of_o = tensor == AC_V ? m->seen.tensors.at[AC_O_DESCALE] : NULL;
    for (int64_t e = 0; e < width; e++) {
        const double stored = other                         ? other[e]
                              : m->variant == PAIRS_SWAPPED ? x[MIN(e ^ 1, width - 1)]
                                                            : misread_code(m, own, x[e]);
        const double zero_point = m->variant == MIDDLE_ZERO ? (format->min + format->max + 1) / 2
                                  : s.zero                  ? s.zero[e / s.block]
                                                            : s.head_zero;
        row[e] = (stored - zero_point) * (s.scale ? s.scale[e / s.block] : 1) * s.descale /
                 (of_o ? *of_o : 1);
    }
}

static void try_codes(ac_search *s, ac_tensor_set tensors) {
    const ac_dtype dtype = ac_tensor_dtype(&s->scene->view, tensors & AC_SET(AC_K) ? AC_K : AC_V);
    const struct {
        int variant;
        bool applies;
        const char *format;
    } table[] = {
        {PAIRS_SWAPPED, true,
         "each pair of adjacent channels of %s is swapped, as the halves of a byte may be"},
        {SATURATED, dtype == AC_E4M3,
         "the e4m3 values of %s are clamped to 240, the limit of its fnuz form"},
        {SATURATED, ac_dtype_is_integer(dtype),
         "the lowest integer of %s is read as the one above it"},
        {FLUSHED, !ac_dtype_is_integer(dtype), "the subnormal values of %s are read as 0"},
        {MIDDLE_ZERO, s->scene->view.kvzero,
         "the zero point of %s is taken to be the middle of the range"},
    };
    g_autofree char *nouns = ac_tensor_nouns(&s->scene->view, tensors);
    ac_mistake m = ac_mistake_none(s->scene);
    m.misread = tensors;
    m.alter = misread_row;
    for (size_t n = 0; ac_dtype_is_narrow(dtype) && n < G_N_ELEMENTS(table); n++) {
        m.variant = table[n].variant;
        if (table[n].applies)
            ac_search_try(s, &m, AC_SAY(table[n].format, nouns), NULL);
    }
}

static void try_dtype(ac_search *s, ac_tensor_set tensors, ac_dtype other) {
    const ac_inputs *inputs = &s->scene->inputs;
    ac_mistake m = ac_mistake_none(s->scene);
    g_auto(ac_tensors) copies = {0};
    ac_dtype own = other;
    AC_FOR_SET (tensor, tensors) {
        own = ac_tensor_dtype(&inputs->c, tensor);
        const int bytes = ac_dtype_format(own)->bytes, assumed = ac_dtype_format(other)->bytes;
        const bool dense = !ac_tensor_is(tensor, AC_OPERANDS) && assumed >= 2;
        if (!inputs->tensors.at[tensor] || !ac_search_goes_on(s) || own == other ||
            (bytes != assumed && !dense))
            return;
        const size_t count = ac_tensor_elements(&inputs->c, tensor);
        if (ac_tensor_is(tensor, AC_OPERANDS)) {
            m.misread |= AC_SET(tensor);
        } else {
            m.seen.tensors.at[tensor] = copies.at[tensor] = ac_floats(count);
            reinterpret(inputs->tensors.at[tensor], count, own, other, copies.at[tensor]);
        }
    }
    m.alter = misread_row;
    m.dtype = other;
    g_autofree char *nouns = ac_tensor_nouns(&s->scene->view, tensors);
    ac_search_try(
        s, &m, AC_SAY("the bits of %s are read as another dtype", nouns),
        AC_SAY("they are %s, and are read as %s", ac_dtype_name(own), ac_dtype_name(other)));
}

static void lose_channels(const ac_mistake *m, ac_tensor_id tensor, ac_shape at G_GNUC_UNUSED,
                          double *row) {
    for (int64_t e = m->amount; e < ac_tensor_shape(&m->seen.c, tensor).n[3]; e++)
        row[e] = 0;
}

static void last_channels(const ac_mistake *m, ac_tensor_id tensor G_GNUC_UNUSED, ac_shape at,
                          double *row) {
    const ac_case *c = &m->seen.c;
    g_autofree double *k = ac_doubles(c->d);
    ac_inputs_load(&m->seen, AC_K, (at.n[0] * c->hkv + at.n[1]) * c->skv + at.n[2], 1, k);
    memcpy(row, k + c->d - c->dv, (size_t)c->dv * sizeof *row);
}

static void try_channels(ac_search *s, ac_tensor_id tensor, const char *of, const char *from) {
    const ac_case *c = &s->scene->view;
    const int64_t size = tensor == AC_Q ? c->d : c->dv, other = tensor == AC_Q ? c->dv : c->d;
    ac_mistake m = ac_mistake_none(s->scene);
    m.misread = AC_SET(tensor);
    m.alter = lose_channels;
    m.amount = other;
    if (other < size)
        ac_search_try(s, &m,
                      AC_SAY("the channels of %s past %s head size are left out of %s", of,
                             tensor == AC_Q ? "V's" : "K's", from),
                      NULL);
    for (int64_t tile = 2; tile < size; tile *= 2)
        for (int whole = 0; whole < 2; whole++)
            if ((m.amount = whole ? ac_round_down(size - 1, tile) : tile) >= 8)
                ac_search_try(
                    s, &m, AC_SAY("the last channels of %s are left out of %s", of, from),
                    AC_SAY("only the first %" PRId64 " of %" PRId64 " are used", m.amount, size));
}

static void try_parts(ac_search *s) {
    try_channels(s, AC_Q, "Q and K", "the scores");
    if (s->pass == AC_BACKWARD)
        try_channels(s, AC_DO, "dO and V", "dP");
    ac_mistake m = ac_mistake_none(s->scene);
    m.misread = AC_SET(AC_V);
    m.alter = last_channels;
    if (s->scene->view.vfromk)
        ac_search_try(s, &m, AC_SAY("V is taken from the last channels of K, and not the first"),
                      NULL);
}

void ac_try_formats(ac_search *s) {
    static const ac_tensor_set sets[] = {AC_SET(AC_Q) | AC_SET(AC_K) | AC_SET(AC_V),
                                         AC_SET(AC_K) | AC_SET(AC_V),
                                         AC_SET(AC_Q),
                                         AC_SET(AC_K),
                                         AC_SET(AC_V),
                                         AC_SET(AC_BIAS),
                                         AC_SET(AC_PREBIAS),
                                         AC_SET(AC_SINK),
                                         AC_SET(AC_SLOPES)};
    static const ac_dtype dtypes[] = {AC_FP32,     AC_FP16,     AC_BF16, AC_E4M3, AC_E5M2,
                                      AC_E4M3FNUZ, AC_E5M2FNUZ, AC_INT8, AC_UINT8};
    if (!ac_search_goes_on(s))
        return;
    try_scales(s);
    try_parts(s);
    try_codes(s, AC_SET(AC_K) | AC_SET(AC_V));
    try_codes(s, AC_SET(AC_K));
    try_codes(s, AC_SET(AC_V));
    for (size_t n = 0; n < G_N_ELEMENTS(sets); n++)
        for (size_t other = 0; other < G_N_ELEMENTS(dtypes); other++)
            try_dtype(s, sets[n], dtypes[other]);
}

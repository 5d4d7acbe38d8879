/* What each conversion that a kernel declares is worth, in the model's terms. */
#include "reference/budget/model.h"

/* What a conversion that truncates loses on average, at most. */
static double cut(const ac_model *m, ac_dtype dtype) {
    return ac_precision_truncates(&m->precision, dtype) ? ac_dtype_unit(dtype) : 0;
}

/* Truncation errs by up to a whole step, and rounding by half of one. */
static double relative_variance(const ac_model *m, ac_dtype dtype) {
    return ac_square(ac_dtype_unit(dtype) + cut(m, dtype)) / 3;
}

static double subnormal_variance(const ac_model *m, ac_dtype dtype) {
    return relative_variance(m, dtype) * ac_square(ac_dtype_min_normal(dtype));
}

static double flush_squared(const ac_model *m, ac_dtype dtype) {
    return dtype == AC_FP16 ? ac_square(m->precision.matmul.flush_below) : 0;
}

double ac_model_dropout_error(const ac_model *m) {
    const double factor = 1 / (1 - m->c->dropout);
    const ac_matmul_format *matmul = &m->precision.matmul;
    const double nearest = fabs(ac_format_quantise(&matmul->format, factor) / factor - 1);
    const double lost = 1 - ac_format_truncate(&matmul->format, factor) / factor;
    return matmul->toward_zero ? MAX(nearest, lost) : nearest;
}

static ac_rounding rounding_of(const ac_model *m, const ac_accuracy *accuracy, ac_pass pass) {
    const ac_dtype dtype = m->precision.weights;
    const ac_class level = accuracy->level[pass];
    /* A backward pass may reuse the forward's scores. */
    const ac_class scores = MAX(level, accuracy->level[AC_FORWARD]);
    const double r = relative_variance(m, m->precision.compute);
    const double narrow = 2 * ac_square(m->precision.matmul.operand_unit) / 3;
    /* Dropout in 16 bits rounds its factor, and rounds P again once it has multiplied it. */
    const bool drops = m->precision.habits & AC_HABIT_DROPOUT16;
    const double conversions = (level >= AC_CLASS_FLASH || dtype != m->precision.compute) + drops;

    return (ac_rounding){
        .rp = conversions * relative_variance(m, dtype) + narrow,
        .tp = conversions * subnormal_variance(m, dtype) / ac_square(m->precision.matmul.p_scale),
        .flush = conversions ? flush_squared(m, dtype) : 0,
        .lean = conversions * cut(m, dtype) + (drops ? ac_model_dropout_error(m) : 0),
        .prescale = scores >= AC_CLASS_PRESCALED ? 2 * r : 0,
        .eager = scores >= AC_CLASS_EAGER ? r : 0,
        .narrow = narrow,
        .partials = accuracy->partials[pass],
        .held = relative_variance(m, m->precision.partial_sums),
    };
}

double ac_model_partials_cut(const ac_model *m, ac_tensor_id tensor) {
    const ac_case *c = m->c;
    const bool of_keys = tensor == AC_DK || tensor == AC_DV;
    const int64_t terms = tensor == AC_O || tensor == AC_DQ ? c->skv : c->b * c->hq * c->sq;
    const double parts = MIN(m->rounding[ac_tensor_pass(tensor)].partials, (double)terms);
    return cut(m, m->precision.partial_sums) *
           (parts + (of_keys && m->precision.habits & AC_HABIT_GQA16));
}

static void init_store(ac_model *m, ac_tensor_id tensor) {
    const ac_dtype dtype = m->precision.stored[tensor];
    const ac_rounding *rounding = &m->rounding[ac_tensor_pass(tensor)];
    /* A sum may be stored before it is scaled, or before dropout's factor. */
    const double scaled =
        (tensor == AC_DQ || tensor == AC_DK ? MAX(1, ac_square(m->c->scale)) : 1) /
        ac_square(1 - m->c->dropout);
    /* Any partial sum may be subnormal, whatever the total is. */
    const double partials = m->precision.partial_sums == AC_FP16 ? rounding->partials : 0;
    const double of_partial = subnormal_variance(m, AC_FP16) + flush_squared(m, AC_FP16) / 3;
    m->store[tensor].r = relative_variance(m, dtype);
    m->store[tensor].t = AC_T32 + scaled * (subnormal_variance(m, dtype) + partials * of_partial);
    m->store[tensor].flush = scaled * flush_squared(m, dtype);
    m->store[tensor].lean = rounding->lean + ac_model_partials_cut(m, tensor);
    m->store[tensor].cut = cut(m, dtype);
}

void ac_model_init_rounding(ac_model *m, const ac_accuracy *accuracy) {
    m->bias = m->precision.matmul.may_truncate ? 2 * m->precision.matmul.operand_unit : 0;
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++)
        m->rounding[pass] = rounding_of(m, accuracy, pass);
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        init_store(m, tensor);
}

/* An online softmax rounds exp(s - max), which is P times the row's total. Only eager code is
 * allowed to flush a P that is already normalised, since at length that loses most of it. */
ac_rounding ac_model_forward_rounding(const ac_model *m, int64_t query) {
    ac_rounding rounding = m->rounding[AC_FORWARD];
    const double total2 = ac_square(MAX(m->f->softmax[query].total, 1));
    rounding.tp /= m->precision.p_unnormalised ? total2 : 1;
    rounding.flush /= rounding.eager ? 1 : total2;
    return rounding;
}

/* Outputs that are the truth, changed in size: by a factor, an offset, truncation or a clamp. */
#include "base/vector.h"
#include "harness/diagnose/catalogue.h"

enum { TIMES, PLUS, TRUNCATED, HALF_A_STEP_SMALLER, CLAMPED, OWN_FACTORS };

static double changed(const ac_mistake *m, ac_tensor_id tensor, int64_t row, double x) {
    const ac_format *format = ac_dtype_format(m->scene->truth.precision.stored[tensor]);
    switch (m->variant) {
    case TIMES:
        return isinf(x) ? x : x * m->factor;
    case PLUS:
        return x + m->factor;
    case TRUNCATED:
        return ac_format_truncate(format, x);
    case HALF_A_STEP_SMALLER:
        return x - copysign(fmin(fabs(x),
                                 ldexp(ac_format_binade(format, x), -format->fraction_bits - 1)),
                            x);
    case CLAMPED:
        return isinf(x) ? x : CLAMP(x, -m->factor, m->factor);
    default:
        return x * ((const ac_values *)m->data)->at[tensor][row];
    }
}

static void predict(const ac_mistake *m, ac_tensor_id tensor, ac_range rows, double *out) {
    const int64_t width = ac_scene_shape(m->scene, tensor).n[3];
    for (int64_t at = rows.begin * width; at < rows.end * width; at++)
        out[at] = changed(m, tensor, at / width, m->scene->truth.value[tensor][at]);
}

static void read_lse(ac_search *s) {
    const bool base2 = s->scene->verdict->lse.base2;
    ac_mistake m = ac_mistake_none(s->scene);
    m.factor = base2 ? M_LN2 : M_LOG2E;
    ac_search_try_reading(s, &m, predict,
                          AC_SAY("LSE is in base %s, though base %s is declared", base2 ? "e" : "2",
                                 base2 ? "2" : "e"),
                          NULL);
    m.factor = 1 / m.factor;
    ac_search_try_reading(s, &m, predict,
                          AC_SAY("LSE is multiplied by %s once too often, as when it is converted "
                                 "to the base that it is already in",
                                 base2 ? "log2(e)" : "ln 2"),
                          NULL);
}

void ac_read_factors(ac_search *s) {
    const ac_case *c = &s->scene->view;
    const double group = (double)c->hq / (double)c->hkv;
    const bool of_keys = ac_tensor_tokens(s->focus) == AC_KEY_TOKENS;
    const ac_dtype stored = s->scene->truth.precision.stored[s->focus];
    const struct {
        double factor;
        const char *how;
    } table[] = {
        {1 / c->scale, "short of a factor of the scale"},
        {c->scale, "multiplied by the scale once too often"},
        {M_LOG2E, "too large by a factor of log2(e)"},
        {M_LN2, "too small by a factor of ln 2"},
        {-1, "of the wrong sign"},
        {1 - c->dropout, "short of dropout's factor of 1 / (1 - rate)"},
        {1 / (1 - c->dropout), "multiplied by dropout's factor of 1 / (1 - rate) twice"},
        {of_keys ? 1 / group : 1, "averaged over the query heads of a group, and not summed"},
        {c->softcap, "multiplied by the softcap"},
        {1 / c->softcap, "divided by the softcap"},
        {stored == AC_E4M3 || stored == AC_E5M2 ? 2 : 1, "written in the fnuz form of its dtype"},
        {stored == AC_E4M3FNUZ || stored == AC_E5M2FNUZ ? 0.5 : 1,
         "written in the OCP form of its dtype, and not in the fnuz form"},
    };
    if (s->wanted == AC_SET(AC_LSE))
        read_lse(s);
    ac_mistake m = ac_mistake_none(s->scene);
    for (size_t n = 0; n < G_N_ELEMENTS(table); n++) {
        m.factor = table[n].factor;
        if (isnormal(m.factor) && m.factor != 1 && (s->focus != AC_LSE || n >= 4 || n < 2))
            ac_search_try_reading(s, &m, predict, ac_search_say(s, "%s", table[n].how),
                                  AC_SAY("each element is %.4g times the right value", m.factor));
    }
    /* If earlier errors are as large as a step, only the mean of what is cut off can be told. */
    m.slack = 0.1;
    for (m.variant = TRUNCATED; m.variant <= HALF_A_STEP_SMALLER; m.variant++)
        ac_search_try_reading(
            s, &m, predict,
            ac_search_say(s, "truncated to %s, and not rounded", ac_dtype_name(stored)), NULL);
}

/* The factor, and what it equals if that is one or two of the case's own numbers. */
static char *describe_factor(const ac_case *c, double factor) {
    const struct {
        double value;
        const char *name;
    } numbers[] = {{1, "1"},
                   {c->dropout, "dropout's rate"},
                   {1 - c->dropout, "(1 - dropout's rate)"},
                   {c->scale, "the scale"},
                   {M_LOG2E, "log2(e)"},
                   {(double)c->hq / (double)c->hkv, "the size of a group"},
                   {c->softcap, "the softcap"},
                   {(double)ac_mesh_context(c), "the number of ranks"}};
    const size_t count = G_N_ELEMENTS(numbers);
    for (size_t n = 0; n < 2 * count * count; n++) {
        const size_t first = n / 2 / count, second = n / 2 % count;
        const double a = numbers[first].value, b = numbers[second].value;
        if (!second || b == 1 || (first == second && n % 2) || (first && a == 1) ||
            !(fabs((n % 2 ? a / b : a * b) / factor - 1) < 0.002))
            continue;
        if (!first && n % 2 == 0)
            return AC_SAY("the factor is %.4g, which equals %s", factor, numbers[second].name);
        return AC_SAY("the factor is %.4g, which equals %s %s %s", factor, numbers[first].name,
                      n % 2 ? "over" : "times", numbers[second].name);
    }
    return AC_SAY(fabs(factor - 1) < 0.01 ? "the factor is %.7g" : "the factor is %.4g", factor);
}

void ac_read_fitted_factor(ac_search *s) {
    const ac_scene *scene = s->scene;
    const int64_t worst = scene->worst[s->focus], width = ac_scene_shape(scene, s->focus).n[3];
    const float *got = scene->got.at[s->focus];
    ac_mistake m = ac_mistake_none(scene);
    /* A few elements fit some number by chance, and so does any small bias in LSE. */
    if (ac_scene_all_rows(scene, s->focus).end * width < 4 ||
        (s->focus == AC_LSE && scene->failed[AC_LSE] > AC_GATE_MAX))
        return;
    for (int whole = 1; whole >= 0 && !s->accounts->len; whole--) {
        m.factor = 1 + ac_verify_slope(scene, s->focus, NULL,
                                       whole ? ac_scene_all_rows(scene, s->focus)
                                             : (ac_range){worst, worst + 1});
        if (m.factor && (whole || width >= 8))
            ac_search_try_reading(s, &m, predict,
                                  ac_search_say(s, "the right values times a constant"),
                                  describe_factor(&scene->view, m.factor));
    }
    m.variant = PLUS;
    m.factor = got[worst * width] - scene->truth.value[s->focus][worst * width];
    if (s->focus == AC_LSE && isfinite(m.factor))
        ac_search_try_reading(
            s, &m, predict, ac_search_say(s, "off by a constant"),
            AC_SAY("it is %.4g, which is the log of %.4g", m.factor, exp(m.factor)));
    m.variant = CLAMPED;
    m.factor = 0;
    for (int64_t at = 0; at < ac_scene_all_rows(scene, s->focus).end * width; at++)
        m.factor = isfinite(got[at]) ? fmax(m.factor, fabsf(got[at])) : m.factor;
    if (m.factor)
        ac_search_try_reading(s, &m, predict, ac_search_say(s, "clamped"),
                              AC_SAY("no element is larger than %.6g", m.factor));
}

/* Gives each run of `rows` rows its own factor. Returns their range in words. */
static char *fit_factors(const ac_search *s, ac_tensor_id tensor, int64_t rows, double *factors) {
    double least = INFINITY, most = -INFINITY;
    for (int64_t first = 0; first < ac_scene_all_rows(s->scene, tensor).end; first += rows) {
        const double factor =
            1 + ac_verify_slope(s->scene, tensor, NULL, (ac_range){first, first + rows});
        for (int64_t row = first; row < first + rows; row++) {
            factors[row] = factor;
            least = s->scene->bad[tensor][row] ? fmin(least, factor) : least;
            most = s->scene->bad[tensor][row] ? fmax(most, factor) : most;
        }
    }
    return least <= most ? AC_SAY("the factors are from %.3g to %.3g", least, most) : NULL;
}

void ac_read_own_factors(ac_search *s) {
    const ac_shape shape = ac_scene_shape(s->scene, s->focus);
    /* LSE has no more elements than there would be factors. */
    const ac_tensor_set all = s->wanted;
    s->wanted &= ~AC_SET(AC_LSE);
    for (int by_row = 0; s->wanted && shape.n[3] >= 8 && by_row < 2 && !s->accounts->len;
         by_row++) {
        g_auto(ac_values) factors;
        ac_values_init(&factors, s->scene, s->wanted);
        char *range = NULL;
        AC_FOR_SET (tensor, s->wanted) {
            g_free(range);
            range = fit_factors(s, tensor, by_row ? 1 : ac_scene_shape(s->scene, tensor).n[2],
                                factors.at[tensor]);
        }
        ac_mistake m = ac_mistake_none(s->scene);
        m.variant = OWN_FACTORS;
        m.data = &factors;
        ac_search_try_reading(s, &m, predict,
                              by_row && s->focus == AC_O
                                  ? AC_SAY("O is divided by the wrong sum: each row is the right "
                                           "one times a factor of its own")
                                  : ac_search_say(s, "right but for a factor that differs from %s",
                                                  by_row ? "row to row" : "head to head"),
                              range);
    }
    s->wanted = all;
}

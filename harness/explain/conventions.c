/* Hypotheses that the kernel is right about some other problem, or under another declaration. */
#include "harness/explain/evidence.h"
#include "harness/judge/compare.h"
#include "harness/judge/normalise.h"

#include <inttypes.h>

bool ac_evidence_passes_as(const ac_evidence *e, const ac_case *c, const ac_accuracy *accuracy,
                           double lse_factor, bool *passes, GError **error) {
    const ac_inputs inputs = {*c, .tensors = e->inputs->tensors};
    g_auto(ac_tensors) own = {0};
    const size_t rows = e->outputs->at[AC_LSE] ? ac_tensor_elements(c, AC_LSE) : 0;
    own.at[AC_LSE] = g_new(float, rows);
    for (size_t row = 0; row < rows; row++)
        own.at[AC_LSE][row] = (float)(e->outputs->at[AC_LSE][row] * lse_factor);
    /* Other rows may be empty in this case. */
    ac_normalise_outputs(&inputs, (ac_lse_style){.empty = e->verdict->lse.empty}, &own);
    ac_tensors outputs = *e->outputs;
    outputs.at[AC_LSE] = own.at[AC_LSE];
    g_autofree ac_measure *measures = g_new0(ac_measure, AC_TENSOR_COUNT);
    if (!ac_compare_outputs(measures, &(ac_cache){0}, &inputs, &outputs, accuracy,
                            e->verdict->lse.empty, false, error))
        return false;
    /* A budget that would pass anything explains nothing. */
    *passes = true;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        *passes &= !measures[tensor].failed &&
                   !(measures[tensor].inconclusive && e->verdict->measures[tensor].failed);
    return true;
}

/* Each changes the case to another convention's, and says how; or returns NULL if it does not
 * apply. */

static char *other_corner(ac_case *c) {
    c->align = !c->align;
    return g_strdup(c->align ? "the diagonal ends at the bottom right, as in align=br"
                             : "the diagonal starts at the top left, as in align=tl");
}

static char *other_mask(ac_case *c) {
    c->causal = !c->causal;
    return g_strdup(c->causal ? "a causal mask is applied" : "no causal mask is applied");
}

static char *other_window(ac_case *c, int64_t left, int64_t right, const char *how) {
    if ((left && (c->window.left == AC_UNBOUNDED || c->window.left + left == AC_UNBOUNDED)) ||
        (right && (c->window.right == AC_UNBOUNDED || c->window.right + right == AC_UNBOUNDED)))
        return NULL;
    c->window = (ac_window){c->window.left + left, c->window.right + right};
    return g_strdup_printf("%s, as in window=%" PRId64 ":%" PRId64, how, c->window.left,
                           c->window.right);
}

static char *left_open(ac_case *c) {
    return other_window(c, -1, 0, "the window's size counts the query's own position");
}

static char *left_wide(ac_case *c) {
    return other_window(c, 1, 0, "the window reaches one more key to the left");
}

static char *right_open(ac_case *c) {
    return other_window(c, 0, -1, "the window's right edge is exclusive");
}

static char *right_wide(ac_case *c) {
    return other_window(c, 0, 1, "the window reaches one more key to the right");
}

static char *both_open(ac_case *c) {
    return other_window(c, -1, -1, "both of the window's edges are exclusive");
}

static char *sides_swapped(ac_case *c) {
    c->window = (ac_window){c->window.right, c->window.left};
    return c->window.left != c->window.right ? g_strdup("the window's sides are swapped") : NULL;
}

/* scale * c tanh(x / c) is a cap of scale * c on the scaled score. */
static char *cap_before_scale(ac_case *c) {
    c->softcap *= fabs(c->scale);
    return c->softcap ? g_strdup("the softcap comes before the scale") : NULL;
}

bool ac_explain_by_conventions(const ac_evidence *e, GError **error) {
    static char *(*const conventions[])(ac_case *) = {
        other_corner, other_mask, left_open,     left_wide,       right_open,
        right_wide,   both_open,  sides_swapped, cap_before_scale};
    const ac_accuracy *accuracy = &e->verdict->accuracy;
    bool passes = false;
    for (size_t i = 0; i < G_N_ELEMENTS(conventions); i++) {
        ac_case c = e->inputs->c;
        g_autofree char *how = conventions[i](&c);
        if (how && !ac_evidence_passes_as(e, &c, accuracy, 1, &passes, error))
            return false;
        if (how && passes)
            g_ptr_array_add(e->findings, g_strconcat("another convention: ", how, NULL));
    }
    if (!e->verdict->measures[AC_LSE].failed)
        return true;
    const bool base2 = e->verdict->lse.base2;
    if (!ac_evidence_passes_as(e, &e->inputs->c, accuracy, base2 ? M_LOG2E : M_LN2, &passes, error))
        return false;
    if (passes)
        g_ptr_array_add(e->findings, g_strdup_printf("another convention: LSE is in base %s",
                                                     base2 ? "e" : "2"));
    return true;
}

/* Adds the finding if that declaration would pass, unless an earlier one of its kind has. */
static bool try_declaration(const ac_evidence *e, const ac_accuracy *accuracy, const char *name,
                            char *value, bool *found, GError **error) {
    g_autofree char *text = value;
    if (*found)
        return true;
    if (!ac_evidence_passes_as(e, &e->inputs->c, accuracy, 1, found, error))
        return false;
    if (*found)
        g_ptr_array_add(e->findings,
                        g_strdup_printf("a looser declaration: it passes with %s %s", name, text));
    return true;
}

static bool by_class(const ac_evidence *e, GError **error) {
    ac_accuracy looser = e->verdict->accuracy;
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++)
        for (ac_class level = looser.level[pass]; level <= AC_CLASS_EAGER; level++)
            if (!g_strcmp0(e->verdict->tightest[pass], ac_class_name(level)))
                looser.level[pass] = level;
    bool found = !memcmp(looser.level, e->verdict->accuracy.level, sizeof looser.level);
    return try_declaration(e, &looser, "class", ac_accuracy_classes(&looser), &found, error);
}

/* No kernel has more partial sums than tiles of 16. */
static bool by_partials(const ac_evidence *e, GError **error) {
    const ac_case *c = &e->inputs->c;
    const ac_measure *m = e->verdict->measures;
    const bool forward = m[AC_O].failed || m[AC_LSE].failed;
    const int64_t most = MIN(MAX(c->skv, c->sq * c->hq / c->hkv) / 16, 1024);
    ac_accuracy looser = e->verdict->accuracy;
    bool ok = true, found = ac_precision_of(c, &looser).partial_sums == AC_FP32;
    for (int count = 2; ok && count <= most; count *= 2) {
        for (ac_pass pass = !forward; pass < AC_PASS_COUNT; pass++)
            looser.partials[pass] = MAX(looser.partials[pass], count);
        ok = try_declaration(e, &looser, "partials", ac_accuracy_partials(&looser), &found, error);
    }
    return ok;
}

static bool by_habit(const ac_evidence *e, GError **error) {
    const ac_dtype compute = ac_precision_of(&e->inputs->c, &e->verdict->accuracy).compute;
    bool ok = true, found = false;
    for (const ac_habit *habit = ac_habits; ok && habit->name; habit++) {
        ac_accuracy looser = e->verdict->accuracy;
        looser.habits |= habit->applies(compute) ? habit->bit : 0;
        if (looser.habits != e->verdict->accuracy.habits)
            ok = try_declaration(e, &looser, "habits", ac_accuracy_habits(&looser), &found, error);
    }
    return ok;
}

bool ac_explain_by_declarations(const ac_evidence *e, GError **error) {
    return by_class(e, error) && by_partials(e, error) && by_habit(e, error);
}

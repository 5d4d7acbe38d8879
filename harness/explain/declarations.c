/* Looks for a looser declaration under which the kernel would pass. */
#include "harness/explain/evidence.h"
#include "harness/judge/compare.h"

static bool passes_as(const ac_evidence *e, const ac_accuracy *accuracy, bool *passes,
                      GError **error) {
    g_autofree ac_measure *measures = g_new0(ac_measure, AC_TENSOR_COUNT);
    if (!ac_compare_outputs(measures, &(ac_cache){0}, e->inputs, e->outputs, accuracy,
                            e->verdict->lse.empty, false, error))
        return false;
    /* A budget that would pass anything explains nothing. */
    *passes = true;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        *passes &= !measures[tensor].failed &&
                   !(measures[tensor].inconclusive && e->verdict->measures[tensor].failed);
    return true;
}

/* Adds the finding if that declaration would pass, unless an earlier one of its kind has. */
static bool try_declaration(const ac_evidence *e, const ac_accuracy *accuracy, const char *name,
                            char *value, bool *found, GError **error) {
    g_autofree char *text = value;
    if (*found || g_get_monotonic_time() > e->deadline)
        return true;
    if (!passes_as(e, accuracy, found, error))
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

#include "harness/verdict.h"

#include "reference/scores.h"

void ac_verdict_set(ac_verdict *verdict, ac_status status, const char *cause, const char *format,
                    ...) {
    va_list args;
    va_start(args, format);
    g_free(verdict->reason);
    verdict->reason = g_strdup_vprintf(format, args);
    va_end(args);
    verdict->status = status;
    verdict->cause = cause;
}

void ac_verdict_clear(ac_verdict *verdict) {
    g_clear_pointer(&verdict->reason, g_free);
}

static bool measure_all(ac_measure *measures, ac_cache *cache, const ac_inputs *inputs,
                        const ac_tensors *outputs, const ac_accuracy *accuracy, GError **error) {
    g_auto(ac_golden) golden;
    if (!ac_cache_get(cache, inputs, accuracy, &golden, error))
        return false;
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++)
        if (outputs->at[slot])
            ac_gates_measure(&measures[slot], &inputs->c, &golden.truth, slot, outputs->at[slot]);
    return true;
}

bool ac_verdict_judge(ac_verdict *verdict, ac_cache *cache, const ac_inputs *inputs,
                      const ac_tensors *outputs, GError **error) {
    if (!measure_all(verdict->measures, cache, inputs, outputs, &verdict->accuracy, error))
        return false;
    g_autoptr(GString) wrong = g_string_new(NULL);
    bool conclusive = false;
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++) {
        if (!outputs->at[slot])
            continue;
        verdict->judged[slot] = true;
        verdict->digests[slot] =
            ac_digest_of(outputs->at[slot], ac_slot_count(&inputs->c, slot) * sizeof(float));
        conclusive |= !verdict->measures[slot].inconclusive;
        if (verdict->measures[slot].failed)
            g_string_append_printf(wrong, "%s%s", wrong->len ? ", " : "", ac_slot_name(slot));
    }
    if (verdict->status != AC_PASSED)
        return true;
    if (wrong->len)
        ac_verdict_set(verdict, AC_FAILED, "numerics", "outside the error budget: %s", wrong->str);
    else if (!conclusive)
        ac_verdict_set(verdict, AC_SKIPPED, "inconclusive",
                       "rounding could explain any output here, even all zeros");
    return true;
}

static bool pass_fails(const ac_measure *measures, ac_pass pass) {
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++)
        if (ac_slot_pass(slot) == pass && measures[slot].failed)
            return true;
    return false;
}

static bool pass_judged(const ac_verdict *verdict, ac_pass pass) {
    for (ac_slot slot = AC_FIRST_OUTPUT; slot < AC_SLOT_COUNT; slot++)
        if (ac_slot_pass(slot) == pass && verdict->judged[slot])
            return true;
    return false;
}

bool ac_verdict_classify(ac_verdict *verdict, ac_cache *cache, const ac_inputs *inputs,
                         const ac_tensors *outputs, GError **error) {
    /* The backward pass's budget depends on the forward's class, so that is settled first. */
    ac_accuracy trial = verdict->accuracy;
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++) {
        if (!pass_judged(verdict, pass))
            continue;
        const ac_class declared = verdict->accuracy.level[pass];
        verdict->tightest[pass] = "none";
        /* Loosest first: a real bug fails that one, and the search ends. */
        ac_class met = declared;
        for (int level = AC_CLASS_EAGER; level >= AC_CLASS_EXACT; level--) {
            ac_measure measures[AC_SLOT_COUNT] = {0};
            for (ac_pass later = pass; later < AC_PASS_COUNT; later++)
                trial.level[later] = (ac_class)level;
            if (!measure_all(measures, cache, inputs, outputs, &trial, error))
                return false;
            if (pass_fails(measures, pass))
                break;
            met = (ac_class)level;
            verdict->tightest[pass] = ac_class_name(met);
        }
        trial.level[pass] = met;
    }
    return true;
}

void ac_lse_translate(const ac_inputs *inputs, float *lse, ac_lse_base base, float empty) {
    const ac_case *c = &inputs->c;
    for (int64_t row = 0; row < c->b * c->hq * c->sq; row++) {
        const int64_t i = row % c->sq;
        const ac_range keys = ac_keys_of(inputs, row / c->sq / c->hq, (ac_range){i, i + 1});
        if (keys.begin == keys.end && lse[row] == empty)
            lse[row] = -INFINITY;
        else if (base == AC_LSE_BASE2)
            lse[row] = (float)(lse[row] * M_LN2);
    }
}

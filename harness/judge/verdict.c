#include "harness/judge/verdict.h"

#include "harness/judge/compare.h"
#include "harness/judge/dropout.h"
#include "harness/judge/normalise.h"

void ac_verdict_set(ac_verdict *verdict, ac_cause cause, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_free(verdict->reason);
    verdict->reason = g_strdup_vprintf(format, args);
    va_end(args);
    verdict->status = ac_cause_status(cause);
    verdict->cause = cause;
    if (verdict->status == AC_FAILED && cause != AC_CAUSE_NUMERICS)
        verdict->other_failure = cause;
}

void ac_verdict_clear(ac_verdict *verdict) {
    g_clear_pointer(&verdict->reason, g_free);
}

bool ac_verdict_judge(ac_verdict *verdict, ac_cache *cache, const ac_inputs *inputs,
                      ac_tensors *outputs, GError **error) {
    g_autofree char *unfair =
        outputs->at[AC_KEEP] ? ac_dropout_inspect(inputs, outputs->at[AC_KEEP]) : NULL;
    if (unfair && verdict->status == AC_PASSED)
        ac_verdict_set(verdict, AC_CAUSE_DROPOUT, "%s", unfair);
    ac_normalise_outputs(inputs, verdict->lse, outputs);
    if (!ac_compare_outputs(verdict->measures, cache, inputs, outputs, &verdict->accuracy,
                            verdict->lse.empty, error))
        return false;
    g_autoptr(GString) wrong = g_string_new(NULL);
    bool conclusive = false, live = false;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        if (!outputs->at[tensor])
            continue;
        verdict->judged[tensor] = true;
        verdict->digests[tensor] = ac_digest_of(
            outputs->at[tensor], ac_tensor_elements(&inputs->c, tensor) * sizeof(float));
        conclusive |= verdict->measures[tensor].conclusive;
        live |= verdict->measures[tensor].live > 0;
        if (verdict->measures[tensor].failed)
            g_string_append_printf(wrong, "%s%s", wrong->len ? ", " : "", ac_tensor_name(tensor));
    }
    /* Wrong numbers come first: reading the wrong memory also breaks a claim of determinism. */
    if (wrong->len) {
        g_autofree char *also = g_steal_pointer(&verdict->reason);
        ac_verdict_set(verdict, AC_CAUSE_NUMERICS, "outside the error budget: %s%s%s", wrong->str,
                       also ? "; also, " : "", also ? also : "");
    } else if (verdict->measures[AC_O].blurred && verdict->status == AC_PASSED) {
        ac_verdict_set(verdict, AC_CAUSE_INCONCLUSIVE,
                       "rounding could explain an O that is %.0f%% too small here",
                       100 * AC_GROSS_ERROR);
    } else if (!conclusive && verdict->status == AC_PASSED) {
        ac_verdict_set(verdict, AC_CAUSE_INCONCLUSIVE,
                       live ? "rounding could explain any output here, even all zeros"
                            : "every output is zero or padding, as when no query sees any key, so "
                              "no arithmetic was tested");
    }
    return true;
}

static bool pass_fails(const ac_measure *measures, ac_pass pass) {
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (ac_tensor_pass(tensor) == pass && measures[tensor].failed)
            return true;
    return false;
}

bool ac_verdict_pass_fails(const ac_verdict *verdict, ac_pass pass) {
    return pass_fails(verdict->measures, pass);
}

bool ac_verdict_is_nonfinite(const ac_verdict *verdict) {
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (verdict->measures[tensor].failed == AC_GATE_NONFINITE)
            return true;
    return false;
}

static bool pass_judged(const ac_verdict *verdict, ac_pass pass) {
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (ac_tensor_pass(tensor) == pass && verdict->judged[tensor])
            return true;
    return false;
}

bool ac_verdict_classify(ac_verdict *verdict, ac_cache *cache, const ac_inputs *inputs,
                         const ac_tensors *outputs, GError **error) {
    /* The backward pass's budget depends on the forward's class, so that is settled first. */
    ac_accuracy tried = verdict->accuracy;
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++) {
        if (!pass_judged(verdict, pass) || verdict->tightest[pass])
            continue;
        const ac_class declared = verdict->accuracy.level[pass];
        verdict->tightest[pass] = "none";
        /* Loosest first: a real bug fails that one, and the search ends. */
        ac_class met = declared;
        for (int level = AC_CLASS_EAGER; level >= AC_CLASS_EXACT; level--) {
            ac_measure measures[AC_TENSOR_COUNT] = {0};
            for (ac_pass later = pass; later < AC_PASS_COUNT; later++)
                tried.level[later] = (ac_class)level;
            if (!ac_compare_outputs(measures, cache, inputs, outputs, &tried, verdict->lse.empty,
                                    error))
                return false;
            if (level == AC_CLASS_EAGER && pass_fails(measures, AC_BACKWARD))
                verdict->tightest[AC_BACKWARD] = "none";
            if (pass_fails(measures, pass))
                break;
            met = (ac_class)level;
            verdict->tightest[pass] = ac_class_name(met);
        }
        tried.level[pass] = met;
    }
    return true;
}

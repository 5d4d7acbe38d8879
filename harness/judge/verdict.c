#include "harness/judge/verdict.h"

#include "harness/judge/compare.h"
#include "harness/judge/dropout.h"
#include "harness/judge/normalise.h"
#include "harness/judge/sampling.h"
#include "harness/judge/scan.h"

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
    g_clear_pointer(&verdict->diagnosis, json_decref);
}

static void conclude(ac_verdict *verdict) {
    g_autoptr(GString) wrong = g_string_new(NULL);
    bool any = false, conclusive = false, live = false;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        any |= verdict->judged[tensor];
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
    } else if (!any && verdict->status == AC_PASSED) {
        ac_verdict_set(verdict, AC_CAUSE_INCONCLUSIVE,
                       "a sample of the queries can judge none of these outputs");
    } else if (!conclusive && verdict->status == AC_PASSED) {
        ac_verdict_set(verdict, AC_CAUSE_INCONCLUSIVE,
                       live ? "rounding could explain any output here, even all zeros"
                            : "every output is zero or padding, as when no query sees any key, so "
                              "no arithmetic was tested");
    }
}

bool ac_verdict_judge(ac_verdict *verdict, ac_cache *cache, const ac_inputs *inputs,
                      ac_tensors *outputs, GError **error) {
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (outputs->at[tensor] && ac_tensor_pass(tensor) == AC_BACKWARD &&
            !ac_accuracy_covers_backward(&verdict->accuracy, error))
            return false;
    g_autofree char *unfair =
        outputs->at[AC_KEEP] ? ac_dropout_inspect(inputs, outputs->at[AC_KEEP]) : NULL;
    if (unfair && verdict->status == AC_PASSED)
        ac_verdict_set(verdict, AC_CAUSE_DROPOUT, "%s", unfair);
    ac_normalise_outputs(inputs, verdict->lse, outputs);
    g_auto(ac_sampling) judged;
    if (!ac_sampling_init(&judged, inputs, outputs, verdict->sample, error) ||
        !ac_compare_outputs(verdict->measures, cache, &judged.inputs, &judged.outputs,
                            &verdict->accuracy, verdict->lse.empty, true, error))
        return false;
    verdict->rows = judged.inputs.c.rows;
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        const float *x = outputs->at[tensor];
        if (!x)
            continue;
        if (!judged.outputs.at[tensor])
            ac_scan_sums(&verdict->measures[tensor], inputs, tensor, x);
        verdict->judged[tensor] = judged.outputs.at[tensor] || verdict->measures[tensor].failed;
        verdict->unsampled[tensor] = !verdict->judged[tensor];
        verdict->digests[tensor] =
            ac_digest_of(x, ac_tensor_elements(&inputs->c, tensor) * sizeof *x);
    }
    conclude(verdict);
    return true;
}

bool ac_verdict_pass_fails(const ac_verdict *verdict, ac_pass pass) {
    return ac_measures_fail(verdict->measures, pass);
}

bool ac_verdict_is_nonfinite(const ac_verdict *verdict) {
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (verdict->measures[tensor].failed == AC_GATE_NONFINITE)
            return true;
    return false;
}

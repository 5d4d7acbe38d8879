#include "harness/explain/alike.h"

ac_tensor_id ac_first_wrong(const ac_verdict *verdict) {
    AC_FOR_TENSORS (tensor, AC_OUTPUTS)
        if (verdict->measures[tensor].failed)
            return tensor;
    return AC_NO_TENSOR;
}

bool ac_fails_alike(const ac_verdict *original, const ac_verdict *other) {
    if (other->cause != original->cause)
        return false;
    if (original->cause != AC_CAUSE_NUMERICS)
        return other->in_backward == original->in_backward;
    return other->measures[ac_first_wrong(original)].failed &&
           ac_verdict_is_nonfinite(other) == ac_verdict_is_nonfinite(original) &&
           (ac_verdict_pass_fails(original, AC_FORWARD) ||
            !ac_verdict_pass_fails(other, AC_FORWARD));
}

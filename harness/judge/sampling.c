#include "harness/judge/sampling.h"

#include "cases/rows.h"

bool ac_sampling_apply(ac_inputs *inputs, ac_tensors *outputs, GError **error) {
    const ac_case sampled = ac_rows_sampled_case(&inputs->c);
    if (sampled.rows == inputs->c.rows)
        return true;
    if (sampled.leftpad.count || sampled.nan)
        return ac_fail(error, AC_EXIT_USAGE, "a case with leftpad or nan cannot be sampled");
    inputs->c = sampled;
    const bool whole_sums = ac_rows_first_stray(&sampled, inputs->tensors.at[AC_DO]) < 0;
    AC_FOR_LISTED (tensor, AC_DK, AC_DV, AC_DSINK)
        outputs->at[tensor] = whole_sums ? outputs->at[tensor] : NULL;
    outputs->at[AC_DBIAS] = outputs->at[AC_DPREBIAS] = NULL;
    return true;
}

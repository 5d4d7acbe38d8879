#include "sharded.h"

#include <criterion/criterion.h>

static uint64_t sharded_features(uint64_t local) {
    ac_kernel table = {.features = local};
    sh_wrap(&table, &(sh_strategy){0});
    return table.features;
}

/* To pass one on would be to claim it, and then to hand the local kernel an unsharded tensor. */
Test(strategy, drops_a_feature_that_it_cannot_shard) {
    const uint64_t unknown = UINT64_C(1) << 63, own = sharded_features(0);
    cr_expect_eq(sharded_features(unknown | AC_FEATURE_TOPK | AC_FEATURE_APPEND), own);
    cr_expect_eq(sharded_features(unknown | AC_FEATURE_BIAS), own | AC_FEATURE_BIAS);
    cr_expect_eq(sharded_features(AC_FEATURE_DROPOUT | AC_FEATURE_OWN_DROPOUT), own);
}

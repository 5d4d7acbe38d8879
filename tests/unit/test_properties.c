/* What must not change the reference, on seeded random cases. */
#include "reference/truth.h"
#include "support.h"

static bool near(double a, double b, float sigma) {
    return a == b || fabs(a - b) <= 1e-6 * sigma;
}

/* Query heads stay with their KV head, and turn within its group. */
static int64_t moved_head(const ac_case *c, int64_t heads, int64_t h, int64_t turn) {
    const int64_t group = MAX(heads / c->hkv, 1);
    return heads == 1 ? 0 : (h / group + turn) % c->hkv * group + (h + turn) % group;
}

static size_t moved(const ac_case *c, ac_tensor_id tensor, size_t at, int64_t turn) {
    const ac_shape shape = ac_tensor_shape(c, tensor);
    const int64_t h = ac_shape_index(shape, at).n[1];
    return at + (size_t)((moved_head(c, shape.n[1], h, turn) - h) * shape.n[2] * shape.n[3]);
}

static void permute_heads(const char *id, int64_t turn) {
    g_auto(ac_inputs) inputs, other;
    generate(&inputs, id);
    generate(&other, id);
    const ac_case *c = &inputs.c;
    AC_FOR_TENSORS (tensor, AC_INPUTS)
        for (size_t at = 0; inputs.tensors.at[tensor] && at < ac_tensor_elements(c, tensor); at++)
            other.tensors.at[tensor][moved(c, tensor, at, turn)] = inputs.tensors.at[tensor][at];
    g_auto(ac_truth) a, b;
    ac_truth_compute(&a, &inputs, &AC_DEFAULT_ACCURACY);
    ac_truth_compute(&b, &other, &AC_DEFAULT_ACCURACY);
    AC_FOR_TENSORS (tensor, AC_OUTPUTS) {
        size_t wrong = 0;
        for (size_t at = 0; a.value[tensor] && at < ac_tensor_elements(c, tensor); at++)
            wrong += !near(a.value[tensor][at], b.value[tensor][moved(c, tensor, at, turn)],
                           a.sigma[tensor][at]);
        cr_expect_eq(wrong, 0, "%s: %zu elements of %s", id, wrong, ac_tensor_name(tensor));
    }
}

Test(properties, permuting_heads_permutes_every_output) {
    g_autoptr(GRand) random = g_rand_new_with_seed(9);
    for (int tried = 0; tried < 100;) {
        g_autofree char *id = random_id(random, 150, 16);
        if (parsed(id).hq > 1)
            permute_heads(id, 1 + tried++ % 3);
    }
}

/* Attention over `count` of the keys, from `first`. */
static void attend_part(ac_truth *truth, const ac_inputs *whole, int64_t first, int64_t count) {
    ac_case c = whole->c;
    c.skv = count;
    g_auto(ac_inputs) part;
    ac_inputs_generate(&part, &c);
    memcpy(part.tensors.at[AC_Q], whole->tensors.at[AC_Q],
           ac_tensor_elements(&c, AC_Q) * sizeof(float));
    AC_FOR_LISTED (tensor, AC_K, AC_V)
        for (int64_t head = 0; head < c.b * c.hkv; head++)
            memcpy(part.tensors.at[tensor] + head * count * c.d,
                   whole->tensors.at[tensor] + (head * whole->c.skv + first) * c.d,
                   (size_t)(count * c.d) * sizeof(float));
    ac_truth_compute(truth, &part, &AC_DEFAULT_ACCURACY);
}

static void split_keys(const char *id, int64_t cut) {
    g_auto(ac_inputs) inputs;
    generate(&inputs, id);
    g_auto(ac_truth) whole, left, right;
    ac_truth_compute(&whole, &inputs, &AC_DEFAULT_ACCURACY);
    attend_part(&left, &inputs, 0, cut);
    attend_part(&right, &inputs, cut, inputs.c.skv - cut);
    size_t wrong = 0;
    for (size_t at = 0; at < ac_tensor_elements(&inputs.c, AC_O); at++) {
        const size_t row = at / (size_t)inputs.c.dv;
        const double a = left.value[AC_LSE][row], b = right.value[AC_LSE][row];
        const double lse = MAX(a, b) + log1p(exp(-fabs(a - b)));
        const double o = exp(a - lse) * left.value[AC_O][at] + exp(b - lse) * right.value[AC_O][at];
        wrong += !near(lse, whole.value[AC_LSE][row], whole.sigma[AC_LSE][row]) ||
                 !near(o, whole.value[AC_O][at], whole.sigma[AC_O][at]);
    }
    cr_expect_eq(wrong, 0, "%s, cut at %d: %zu elements", id, (int)cut, wrong);
}

Test(properties, split_keys_merge_by_lse_into_the_whole) {
    static const char *const settings[] = {"fill=normal", "fill=overflow", "fill=rising",
                                           "fill=tied", "softcap=2"};
    g_autoptr(GRand) random = g_rand_new_with_seed(10);
    for (size_t n = 0; n < 100; n++) {
        const int keys = g_rand_int_range(random, 2, 700), rows = g_rand_int_range(random, 1, 150);
        g_autofree char *id =
            g_strdup_printf("dtype=fp32,b=2,hq=4,hkv=2,sq=%d,skv=%d,d=5,grad=0,seed=%zu,%s", rows,
                            keys, n, settings[n % G_N_ELEMENTS(settings)]);
        split_keys(id, g_rand_int_range(random, 1, keys));
    }
}

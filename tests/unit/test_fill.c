#include "cases/fill.h"
#include "support.h"

/* If this fails, a fill has changed its bits, and users' stored results no longer compare. */
Test(fill, released_fills_keep_their_bits) {
    static const char *const digests[] = {
        "554477fe4dccf555e4dcc98f47b60727", "5fab1c2b1dd6641920f3b37cb2d05223",
        "b0f6c5e6dcb3c0fb0bb1a6120f7290a4", "efdbfcc3c56187a032ba5b919739601f",
        "dfaf04ee0e49899693220828b806aaf3", "e5b1bf73bce0bb022fcd7ca10a649296",
        "fe8dce6484f699c233a485dcfb36c6fd", "73cd5d318b9884b87f6e1184e9d2256e",
        "ed5e5a80cf4955729437e214e7d647f3", "d4bb7b734152bfac25b2fbb13d092a23",
        "c4e14771167d07e80fd791ad8729513e", "bc8029226def6224cca8ad2441293758",
        "03832b079dd5635e8100e860efa404ee", "5caee545792f1902dfd9f4ec0aaed076",
        "22bcdec97ccb0466451f9a3acf25719e", "884ddb8ff32cc1936ab230928de2fc67",
        "a8e03ed8c2e881d3f75866c5611758a2",
    };
    for (int fill = 0; ac_fill_name(fill); fill++) {
        cr_assert_lt((size_t)fill, G_N_ELEMENTS(digests));
        g_autofree char *id = g_strconcat(
            "dtype=fp32,b=2,hq=2,sq=70,skv=200,d=9,seed=3,fill=", ac_fill_name(fill), NULL);
        g_auto(ac_inputs) inputs;
        generate(&inputs, id);
        const ac_digest digest = ac_inputs_digest(&inputs);
        cr_expect_str_eq(digest.hex, digests[fill], "%s is now %s", id, digest.hex);
    }
}

Test(fill, a_smaller_case_keeps_the_data_whatever_the_mask) {
    g_auto(ac_inputs) large, small;
    generate(&large, "dtype=bf16,b=2,hq=3,sq=20,d=8");
    generate(&small, "dtype=bf16,hq=2,sq=7,d=5,causal=1");
    for (size_t at = 0; at < ac_tensor_elements(&small.c, AC_K); at++) {
        const ac_shape index = ac_shape_index(ac_tensor_shape(&small.c, AC_K), at);
        cr_assert_eq(small.tensors.at[AC_K][at],
                     large.tensors.at[AC_K][(index.n[1] * 20 + index.n[2]) * 8 + index.n[3]]);
    }
}

Test(fill, normal_has_unit_variance_and_independent_tensors_and_seeds) {
    g_auto(ac_inputs) a, b;
    generate(&a, "dtype=fp32,sq=1000,d=100");
    generate(&b, "dtype=fp32,sq=1000,d=100,seed=1");
    double mean = 0, square = 0, with_k = 0, with_seed = 0;
    for (size_t at = 0; at < 100000; at++) {
        const double q = a.tensors.at[AC_Q][at];
        mean += q / 1e5;
        square += q * q / 1e5;
        with_k += q * a.tensors.at[AC_K][at] / 1e5;
        with_seed += q * b.tensors.at[AC_Q][at] / 1e5;
    }
    cr_expect_float_eq(mean, 0, 0.015);
    cr_expect_float_eq(square, 1, 0.02);
    cr_expect_float_eq(with_k, 0, 0.015);
    cr_expect_float_eq(with_seed, 0, 0.015);
}

Test(fill, the_other_inputs_keep_their_bits) {
    static const char *const known[][2] = {
        {"dtype=e4m3,b=2,hq=6,hkv=2,sq=20,d=4,segments=3,mask=b1qk,prebias=1hqk,bias=bhqk,alibi=1,"
         "sinks=1,dropout=0.2,descale=head",
         "af413d433c438dab4a999f10b622eb18"},
        {"dtype=bf16,b=2,sq=20,d=4,bias=b1qk,biasfill=lowest", "bafbcb12dea45512e6bf38afe3ff1d5b"},
    };
    for (size_t n = 0; n < G_N_ELEMENTS(known); n++) {
        g_auto(ac_inputs) inputs;
        generate(&inputs, known[n][0]);
        const ac_digest digest = ac_inputs_digest(&inputs);
        cr_expect_str_eq(digest.hex, known[n][1]);
    }
}

Test(fill, alibi_slopes_are_the_standard_ones) {
    g_auto(ac_inputs) inputs;
    generate(&inputs, "dtype=bf16,hq=12,sq=1,d=1,alibi=1");
    for (int h = 0; h < 12; h++)
        cr_expect_eq(inputs.tensors.at[AC_SLOPES][h], (float)exp2(h < 8 ? -(h + 1) : -(h - 7.5)));
}

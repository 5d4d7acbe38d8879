#include "support.h"

static void expect_id(const char *typed, const char *canonical) {
    const ac_case c = parsed(typed);
    g_autofree char *id = ac_case_id(&c);
    cr_expect_str_eq(id, canonical);
}

Test(case, id_has_the_keys_that_differ_from_their_defaults_in_order) {
    const char *full =
        "dtype=bf16,b=2,hq=8,hkv=2,sq=127,skv=257,d=192,dv=128,causal=1,align=br,window=25:0";
    expect_id(full, full);
    expect_id("d=64,scale=0.125,hkv=4,hq=4,skv=9,sq=9,b=1,dtype=fp16,window=-1:-1,seed=0,ring=1",
              "dtype=fp16,hq=4,sq=9,d=64");
    expect_id("dtype=fp32,sq=1,d=2,scale=0.10,grad=0", "dtype=fp32,sq=1,d=2,scale=0.1,grad=0");
}

Test(case, id_as_people_type_it) {
    expect_id(" DTYPE = BFloat16, Sq=8 , d=4, causal=True, fill=PROBE,",
              "dtype=bf16,sq=8,d=4,causal=1,fill=probe");
}

Test(case, keys_imply_others) {
    expect_id("dtype=torch.float8_e4m3fn,sq=10,d=4,qlens=100%:25%:0,scale=None",
              "dtype=e4m3,b=3,sq=10,d=4,qlens=10:3:0,grad=0");
}

Test(case, default_scale_is_rounded_to_fp32) {
    cr_expect_eq(parsed("dtype=bf16,sq=1,d=128").scale, 0x1.6a09e6p-4);
}

Test(case, bad_ids_name_their_cause) {
    static const char *const bad[][2] = {
        {"sq=1,d=1", "dtype is missing"},
        {"dtype=bf16,d=1", "sq is missing"},
        {"dtype=int8,sq=1,d=1", "'int8' is not one of: fp32"},
        {"dtype=bf16,sq=0,d=1", "sq: '0' is not a whole number"},
        {"dtype=bf16,sq=1,d=1,sq=2", "sq is given twice"},
        {"dtype=bf16,sq=1,d=1,heads=2", "unknown key: 'heads'"},
        {"dtype=bf16,sq=1,d=1,causal", "'causal' is not key=value"},
        {"dtype=bf16,sq=1,d=1,hq=3,hkv=2", "not a multiple"},
        {"dtype=bf16,sq=1,d=1,window=5", "LEFT:RIGHT"},
        {"dtype=bf16,sq=1,d=1,window=-2:-2", "only one side"},
        {"dtype=bf16,sq=1,d=1,scale=nan", "not finite"},
        {"dtype=bf16,sq=1,d=1,scale=1x", "not a number"},
        {"dtype=bf16,sq=9,d=4,rows=4,dropout=0.1", "rows cannot go with"},
        {"dtype=bf16,sq=4,d=1,b=3,qlens=1:2", "2 lengths, but b=3"},
        {"dtype=bf16,sq=4,d=1,kvlens=5", "the padded length is 4"},
        {"dtype=e4m3,sq=4,d=1,grad=1", "forward only"},
        {"dtype=bf16,sq=4,d=1,descale=head", "needs an fp8"},
        {"dtype=bf16,sq=4,d=1,odtype=int8", "not one of"},
        {"dtype=bf16,sq=4,d=1,dropout=1", "under 1"},
        {"dtype=bf16,sq=4,d=1,softcap=-1", "positive"},
        {"dtype=bf16,sq=4,d=1,biasfill=inf", "needs a bias"},
        {"dtype=bf16,sq=4,d=1,bias=bhss", "not one of: none, 1111"},
        {"dtype=bf16,sq=4,skv=5,d=1,layout=qkv", "same lengths"},
        {"dtype=bf16,b=1000000,hq=1000000,sq=1000000000,d=65536", "the limit is"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        GError *error = NULL;
        cr_expect_not(ac_case_parse(&(ac_case){0}, bad[i][0], &error));
        expect_error(&error, bad[i][1]);
    }
}

Test(case, random_ids_round_trip) {
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int n = 0; n < 500; n++) {
        g_autofree char *typed = random_id(random, 300, 64);
        g_autoptr(GArray) pattern = g_array_new(FALSE, TRUE, sizeof(ac_keys));
        cr_assert(ac_keys_parse((ac_keys *)g_array_set_size(pattern, 1)->data, typed, NULL));
        const ac_case first = parsed(typed);
        g_autofree char *id = ac_case_id(&first);
        const ac_case second = parsed(id);
        cr_expect(ac_keys_match_any(pattern, &second), "%s became %s", typed, id);
        expect_id(id, id);
    }
}

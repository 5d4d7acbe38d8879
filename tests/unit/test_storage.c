#include "harness/exec/storage.h"
#include "support.h"

#define SHAPE "dtype=bf16,b=2,hq=6,hkv=3,sq=5,d=8,dv=4,"

static void expect_place(const char *id, ac_tensor_id tensor, ac_placement wanted) {
    const ac_case c = parsed(id);
    const ac_placement got = ac_storage_place(&c, tensor, true);
    cr_expect_arr_eq(got.strides, wanted.strides, sizeof got.strides, "%s", id);
    cr_expect(got.owner == wanted.owner && got.offset == wanted.offset, "%s", id);
}

/* The cpu kernel follows any strides, so only this shows that a layout is what it is called. */
Test(storage, layouts_have_the_strides_of_their_names) {
    expect_place(SHAPE "layout=bhsd", AC_Q, (ac_placement){{240, 40, 8, 1}, AC_Q, 0});
    expect_place(SHAPE "layout=bshd", AC_Q, (ac_placement){{240, 8, 48, 1}, AC_Q, 0});
    expect_place(SHAPE "layout=sbhd", AC_V, (ac_placement){{12, 4, 24, 1}, AC_V, 0});
    expect_place(SHAPE "layout=qkv", AC_V, (ac_placement){{420, 4, 84, 1}, AC_Q, 72});
    expect_place(SHAPE "layout=kv", AC_DV, (ac_placement){{180, 4, 36, 1}, AC_DK, 24});
    expect_place(SHAPE "layout=kv", AC_Q, (ac_placement){{240, 8, 48, 1}, AC_Q, 0});
    expect_place(SHAPE "bias=b11k", AC_BIAS, (ac_placement){{5, 0, 0, 1}, AC_BIAS, 0});
    expect_place("dtype=bf16,b=2,hq=4,hkv=1,sq=5,d=8,layout=broadcast", AC_K,
                 (ac_placement){{40, 0, 8, 1}, AC_K, 0});
}

Test(storage, a_layout_applies_to_every_padded_tensor_with_four_axes) {
    const ac_case c = parsed(SHAPE "layout=sbhd");
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS) {
        const ac_placement p = ac_storage_place(&c, tensor, true);
        if (ac_tensor_tokens(tensor) && ac_tensor_rank(tensor) == 4 &&
            !ac_tensor_info_of(tensor)->scaling)
            cr_expect_gt(p.strides[2], p.strides[0], "%s", ac_tensor_name(tensor));
    }
}

Test(storage, far_offsets_pass_32_bits) {
    const ac_case c = parsed(SHAPE "layout=far");
    cr_expect_gt(ac_storage_place(&c, AC_DK, true).strides[2] * (c.skv - 1), INT64_C(1) << 32);
}

Test(storage, no_two_tokens_share_a_row) {
    static const char *const ids[] = {SHAPE "kvlens=5:2,batching=packed",
                                      SHAPE "kvlens=5:2,batching=gaps", SHAPE "page=2"};
    for (size_t n = 0; n < G_N_ELEMENTS(ids); n++) {
        const ac_case c = parsed(ids[n]);
        const ac_shape shape = ac_storage_shape(&c, AC_K);
        g_autofree int *uses = g_new0(int, (size_t)ac_shape_rows(shape));
        int64_t tokens = 0;
        for (int64_t head = 0; head < c.b * c.hkv; head++)
            for (int64_t s = 0; s < ac_case_keys(&c, head / c.hkv); s++, tokens++)
                cr_expect_eq(uses[ac_storage_row(&c, AC_K, shape, head / c.hkv, head % c.hkv, s)]++,
                             0);
        cr_expect_eq(tokens == ac_shape_rows(shape), n == 0, "%s", ids[n]);
    }
}

Test(storage, pages_are_never_in_order) {
    for (int skv = 3; skv < 300; skv++) {
        g_autofree char *id = g_strdup_printf("dtype=bf16,sq=1,skv=%d,d=1,page=1", skv);
        const ac_case c = parsed(id);
        int in_order = 0;
        for (int block = 1; block < skv; block++)
            in_order += ac_storage_page(&c, 0, block) == ac_storage_page(&c, 0, block - 1) + 1;
        cr_expect_eq(in_order, 0, "%s", id);
    }
}

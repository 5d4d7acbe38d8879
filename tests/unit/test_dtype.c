#include "support.h"

static float kernel_decodes(ac_dtype dtype, uint16_t bits) {
    const ac_tensor t = {.data = &bits, .dtype = dtype};
    return ac_load(&t, 0, 0, 0, 0);
}

Test(dtype, harness_and_kernel_header_agree_on_every_16_bit_pattern) {
    for (ac_dtype dtype = AC_FP16; dtype <= AC_BF16; dtype++) {
        size_t wrong = 0;
        for (uint32_t code = 0; code <= UINT16_MAX; code++) {
            uint16_t bits = (uint16_t)code, again = 0;
            float x = 0;
            ac_dtype_decode(dtype, &bits, 1, &x);
            ac_dtype_encode(dtype, &x, 1, &again);
            const float other = kernel_decodes(dtype, bits);
            wrong += isnan(x) ? !isnan(other) || !isnan(kernel_decodes(dtype, again))
                              : ac_to_bits(x) != ac_to_bits(other) || (again != bits && x != 0);
        }
        cr_expect_eq(wrong, 0);
    }
}

Test(dtype, both_round_alike_at_and_beside_every_tie) {
    for (ac_dtype dtype = AC_FP16; dtype <= AC_BF16; dtype++) {
        size_t wrong = 0;
        for (uint32_t high = 0; high < 0x7F800; high++) {
            for (uint32_t bits = high << 12; bits <= (high << 12) + 1; bits++) {
                const float x = -ac_from_bits(bits), below = nextafterf(x, 0);
                wrong += ac_dtype_round(dtype, x) != ac_round(dtype, x);
                wrong += ac_dtype_round(dtype, below) != ac_round(dtype, below);
            }
        }
        cr_expect_eq(wrong, 0);
    }
}

Test(dtype, known_roundings) {
    cr_expect_eq(ac_dtype_round(AC_BF16, 1 + 0x1p-8), 1);
    cr_expect_eq(ac_dtype_round(AC_BF16, 1 + 0x3p-8), 1 + 0x1p-6);
    cr_expect_eq(ac_dtype_round(AC_FP16, 65519), 65504);
    cr_expect_eq(ac_dtype_round(AC_FP16, 65520), INFINITY);
    cr_expect_eq(ac_dtype_round(AC_FP16, 0x1p-25), 0);
    cr_expect_eq(ac_dtype_round(AC_FP16, 0x1.1p-25), 0x1p-24);
    cr_expect_eq(ac_dtype_round(AC_FP32, 0.1), 0.1F);
}

Test(dtype, poison_is_nan) {
    for (int dtype = 0; dtype < AC_DTYPE_COUNT; dtype++) {
        const ac_dtype_kind kind = ac_dtype_format((ac_dtype)dtype)->kind;
        if (kind == AC_INTEGER || kind == AC_CODE)
            continue;
        uint32_t poison = ac_dtype_format(dtype)->poison;
        cr_expect(isnan(ac_load(&(ac_tensor){.data = &poison, .dtype = dtype}, 0, 0, 0, 0)));
    }
}

Test(dtype, harness_and_kernel_header_agree_on_fp8) {
    static const float smallest[] = {0x1p-9F, 0x1p-16F, 0x1p-10F, 0x1p-17F};
    for (ac_dtype dtype = AC_E4M3; dtype <= AC_E5M2FNUZ; dtype++) {
        float largest = 0;
        for (int code = 1; code < 256; code++) {
            const float x = ac_from_fp8(dtype, (uint8_t)code);
            if (!isfinite(x) || x == 0)
                continue;
            uint8_t again = 0;
            ac_dtype_encode(dtype, &x, 1, &again);
            cr_expect_eq(again, code);
            const float tie = (x + ac_from_fp8(dtype, (uint8_t)(code == 0x81 ? 0 : code - 1))) / 2;
            cr_expect_eq(ac_round(dtype, tie), ac_dtype_round(dtype, tie));
            largest = fmaxf(largest, x);
        }
        cr_expect_eq(largest, ac_dtype_format(dtype)->max);
        cr_expect_eq(ac_from_fp8(dtype, 1), smallest[dtype - AC_E4M3]);
    }
}

/* A rerun's outputs are compared with ones that were held in this form. */
Test(dtype, sixteen_bits_keep_signed_zeros_infinities_and_nans) {
    const float values[] = {-0.0F, 0, INFINITY, -INFINITY, NAN, -NAN};
    for (ac_dtype dtype = AC_FP16; dtype <= AC_BF16; dtype++) {
        uint16_t bits[G_N_ELEMENTS(values)];
        float again[G_N_ELEMENTS(values)];
        ac_dtype_encode(dtype, values, G_N_ELEMENTS(values), bits);
        ac_dtype_decode(dtype, bits, G_N_ELEMENTS(values), again);
        cr_expect_arr_eq(again, values, sizeof values);
    }
}

Test(dtype, an_fp8_output_is_stored_to_nearest_and_read_back_with_its_nans) {
    for (ac_dtype dtype = AC_E4M3; dtype <= AC_E5M2FNUZ; dtype++) {
        const ac_format *format = ac_dtype_format(dtype);
        size_t wrong = 0;
        for (int step = -1400; step < 1400; step++) {
            const float x = ldexpf((float)(step % 32 + (step < 0 ? -32 : 32)), abs(step) / 32 - 25);
            const uint8_t bits = ac_to_fp8(dtype, x);
            float read = 0;
            ac_dtype_decode(dtype, &bits, 1, &read);
            wrong += read != ac_format_saturate(format, x);
        }
        cr_expect_eq(wrong, 0, "%s", format->name);
        float read = 0;
        ac_dtype_decode(dtype, &(uint8_t){ac_to_fp8(dtype, NAN)}, 1, &read);
        cr_expect(isnan(read), "%s", format->name);
    }
}

Test(dtype, harness_and_kernel_header_agree_on_the_formats_of_a_cache) {
    static const int counts[] = {256, 256, 16, 16, 15, 254};
    for (ac_dtype dtype = AC_INT8; dtype <= AC_E8M0; dtype++) {
        int count = 0;
        for (int code = 0; code < (dtype == AC_E2M1 ? 16 : 256); code++) {
            const float x = ac_from_byte(dtype, (uint8_t)code);
            uint8_t again = 0;
            ac_dtype_encode(dtype, &x, 1, &again);
            count += ac_dtype_round(dtype, x) == x && again == code;
        }
        cr_expect_eq(count, counts[dtype - AC_INT8], "%s has %d", ac_dtype_format(dtype)->name,
                     count);
    }
    cr_expect_eq(ac_from_e2m1(0xD), -3);
}

Test(dtype, which_formats_hold_which) {
    cr_expect(ac_dtype_holds(AC_BF16, AC_UINT8) && ac_dtype_holds(AC_FP16, AC_E5M2FNUZ) &&
              ac_dtype_holds(AC_E4M3, AC_E2M1) && ac_dtype_holds(AC_E4M3, AC_INT4));
    cr_expect(!ac_dtype_holds(AC_BF16, AC_FP16) && !ac_dtype_holds(AC_FP16, AC_BF16) &&
              !ac_dtype_holds(AC_E4M3, AC_INT8) && !ac_dtype_holds(AC_E4M3FNUZ, AC_E4M3));
}

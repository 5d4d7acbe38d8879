/* The models of matrix units, on sums whose results follow by hand from what each unit keeps. */
#include "kernels/simulated/unit.h"
#include "support.h"

enum { TERMS = 64 };

typedef struct {
    float a[TERMS], b[TERMS], c;
} dot;

static float add_up(const char *gpu, const char *operands, const dot *x) {
    const matrix_unit *unit = unit_find(gpu, operands);
    cr_assert(unit, "%s has no %s", gpu, operands);
    float c = x->c;
    unit_multiply(unit, 1, 1, TERMS, (unit_matrix){x->a, 0, 1}, (unit_matrix){x->b, 1, 0}, &c);
    return c;
}

/* 2^14 - 2^14, and at `place` a product that is `bits` below them. Every format holds these. */
static dot cancelling(int place, int bits) {
    dot x = {.a = {128, 0, -128}, .b = {128, 0, 128}};
    x.a[place] = ldexpf(1, 7 - bits / 2);
    x.b[place] = ldexpf(1, 7 - (bits + 1) / 2);
    return x;
}

Test(unit, a_product_is_truncated_below_the_largest_of_its_block) {
    const struct {
        const char *gpu, *operands;
        int block, bits;
    } facts[] = {
        {"a100", "tf32", 4, 24},  {"a100", "fp16", 8, 24},       {"a100", "bf16", 8, 24},
        {"h100", "tf32", 8, 25},  {"h100", "fp16", 16, 25},      {"h100", "bf16", 16, 25},
        {"h100", "e4m3", 32, 13}, {"h100", "e5m2", 32, 13},      {"b200", "tf32", 8, 25},
        {"b200", "fp16", 16, 25}, {"b200", "bf16", 16, 25},      {"b200", "e4m3", 32, 25},
        {"b200", "e5m2", 32, 25}, {"mi300", "tf32", 4, 24},      {"mi300", "fp16", 8, 24},
        {"mi300", "bf16", 8, 24}, {"mi300", "e4m3fnuz", 16, 24}, {"mi300", "e5m2fnuz", 16, 24},
    };
    for (size_t n = 0; n < G_N_ELEMENTS(facts); n++) {
        const int block = facts[n].block, bits = facts[n].bits;
        const dot kept = cancelling(block - 1, bits), lost = cancelling(block - 1, bits + 1),
                  in_next_block = cancelling(block, bits + 1);
        const char *gpu = facts[n].gpu, *operands = facts[n].operands;
        cr_expect_eq(add_up(gpu, operands, &kept), ldexpf(1, 14 - bits), "%s %s", gpu, operands);
        cr_expect_eq(add_up(gpu, operands, &lost), 0, "%s %s", gpu, operands);
        cr_expect_eq(add_up(gpu, operands, &in_next_block), ldexpf(1, 13 - bits), "%s %s", gpu,
                     operands);
    }
}

Test(unit, nvidia_truncates_the_sum_and_amd_rounds_it) {
    /* Three quarters of the accumulator's last bit. */
    const dot x = {.a = {0x1p-12F, 0x1p-12F}, .b = {0x1p-12F, 0x1p-13F}, .c = 1};
    cr_expect_eq(add_up("a100", "bf16", &x), 1);
    cr_expect_eq(add_up("h100", "bf16", &x), 1);
    cr_expect_eq(add_up("mi200", "bf16", &x), 1 + 0x1p-23F);
    cr_expect_eq(add_up("mi300", "bf16", &x), 1 + 0x1p-23F);
    /* Each fused multiply-add rounds by itself. */
    cr_expect_eq(add_up("mi300", "fp32", &x), 1);
}

Test(unit, an_h100_keeps_13_bits_of_an_fp8_accumulator) {
    const dot x = {.c = 1 + 0x1p-13F + 0x1p-14F};
    cr_expect_eq(add_up("h100", "e4m3", &x), 1 + 0x1p-13F);
    cr_expect_eq(add_up("b200", "e4m3", &x), x.c);
}

Test(unit, an_mi300_rounds_a_small_accumulator_down) {
    const dot x = {.a = {1, -1}, .b = {1, 1}, .c = -0x1p-30F};
    cr_expect_eq(add_up("mi300", "bf16", &x), -0x1p-24F);
    cr_expect_eq(add_up("mi300", "e4m3fnuz", &x), 0);
    cr_expect_eq(add_up("h100", "bf16", &x), 0);
}

Test(unit, an_mi200_adds_in_pairs_and_flushes_subnormals) {
    const dot halves = {.a = {1, 0, 0x1p-24F, 0x1p-24F}, .b = {1, 0, 1, 1}};
    cr_expect_eq(add_up("mi200", "bf16", &halves), 1 + 0x1p-23F);
    cr_expect_eq(add_up("mi200", "fp32", &halves), 1);
    const dot apart = {.a = {0x1p-24F, 0, 0x1p-24F}, .b = {1, 0, 1}, .c = 1};
    cr_expect_eq(add_up("mi200", "bf16", &apart), 1 + 0x1p-23F);
    cr_expect_eq(add_up("mi200", "bf16-pairs", &apart), 1);
    const dot subnormal = {.a = {0x1p-15F}, .b = {1024}};
    cr_expect_eq(add_up("mi200", "fp16", &subnormal), 0);
    cr_expect_eq(add_up("mi300", "fp16", &subnormal), 0x1p-5F);
}

Test(unit, tf32_operands_are_cut) {
    const dot x = {.a = {1 + 0x1p-10F + 0x1.8p-11F}, .b = {1}};
    cr_expect_eq(add_up("a100", "tf32", &x), 1 + 0x1p-10F);
    cr_expect_eq(add_up("mi300", "fp32", &x), x.a[0]);
}

Test(unit, infinities_and_nans_pass_through) {
    for (const matrix_unit *unit = matrix_units; unit->gpu; unit++) {
        const dot infinite = {.a = {1, -INFINITY}, .b = {1, 2}}, undefined = {.b = {INFINITY}};
        cr_expect_eq(add_up(unit->gpu, unit->operands, &infinite), -INFINITY);
        cr_expect(isnan(add_up(unit->gpu, unit->operands, &undefined)));
    }
}

Test(unit, each_element_of_a_product_is_its_own_dot_product) {
    enum { M = 3, N = 37, K = 45 };
    float a[K][M], b[N][K], c[M][N] = {0};
    for (int k = 0; k < K; k++) {
        for (int i = 0; i < M; i++)
            a[k][i] = ac_round(AC_E4M3, sinf((float)(k * M + i)) * 100);
        for (int j = 0; j < N; j++)
            b[j][k] = ac_round(AC_E4M3, cosf((float)(k * N + j)));
    }
    unit_multiply(unit_find("h100", "e4m3"), M, N, K, (unit_matrix){*a, 1, M},
                  (unit_matrix){*b, 1, K}, *c);
    for (int at = 0; at < M * N; at++) {
        dot x = {0};
        for (int k = 0; k < K; k++) {
            x.a[k] = a[k][at / N];
            x.b[k] = b[at % N][k];
        }
        cr_assert_eq(c[at / N][at % N], add_up("h100", "e4m3", &x));
    }
}

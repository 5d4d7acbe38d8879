#include "cases/rows.h"
#include "cases/sample.h"
#include "reference/exact/multiprecision.h"
#include "reference/truth.h"
#include "support.h"

static size_t differences(const ac_sample *sample, ac_tensor_id tensor, const double *part,
                          const ac_truth *whole) {
    const ac_shape shape = ac_tensor_shape(&sample->inputs.c, tensor);
    size_t wrong = 0;
    for (int64_t at = 0, width = shape.n[3]; part && at < ac_shape_rows(shape) * width; at++) {
        const int64_t there = ac_sample_row(sample, tensor, at / width) * width + at % width;
        const double x = whole->value[tensor][there];
        wrong += !(part[at] == x || fabs(part[at] - x) <= 1e-6 * whole->sigma[tensor][there]);
    }
    return wrong;
}

static void hold_samples_to_the_whole(const char *id, const ac_case *c) {
    g_auto(ac_inputs) inputs, lazy;
    ac_inputs_generate(&inputs, c);
    ac_inputs_generate_extras(&lazy, c);
    const ac_digest held = ac_inputs_digest(&inputs), streamed = ac_inputs_digest(&lazy);
    cr_expect_str_eq(held.hex, streamed.hex);
    ac_inputs dense = inputs;
    dense.c.rows = 0;
    g_auto(ac_truth) whole;
    ac_truth_compute(&whole, &dense, &AC_DEFAULT_ACCURACY);
    for (int64_t head = 0; head < c->hkv; head++) {
        g_auto(ac_sample) sample;
        ac_sample_init(&sample, head % 2 ? &lazy : &inputs, head);
        g_auto(ac_truth) part;
        ac_truth_compute(&part, &sample.inputs, &AC_DEFAULT_ACCURACY);
        for (int by_mpfr = 0; by_mpfr < 2; by_mpfr++) {
            if (by_mpfr)
                ac_mpfr_attend(&sample.inputs, part.value);
            AC_FOR_TENSORS (tensor, AC_OUTPUTS)
                cr_expect_eq(differences(&sample, tensor, part.value[tensor], &whole), 0, "%s: %s",
                             id, ac_tensor_name(tensor));
        }
    }
}

Test(sample, each_is_its_part_of_the_whole_under_both_references) {
    g_autoptr(GRand) random = g_rand_new_with_seed(7);
    int tried = 0;
    for (int n = 0; n < 200; n++) {
        g_autofree char *plain = random_id(random, n < 20 ? 600 : 40, 5);
        g_autofree char *id = g_strconcat(plain, ",rows=7", NULL);
        ac_case c;
        if (ac_case_parse(&c, id, NULL) && c.rows) {
            hold_samples_to_the_whole(id, &c);
            tried++;
        }
    }
    cr_expect_geq(tried, 60);
}

Test(sample, rows_take_in_ends_and_edges_and_never_change) {
    const ac_case c = parsed("dtype=bf16,sq=75600,d=8,qlens=75600:40001,rows=64");
    g_autofree int64_t *rows = ac_rows_of(&c);
    static const int64_t edges[] = {0,     75599, 40000, 127,  128,   75519, 75520,
                                    37799, 37800, 9449,  9450, 65535, 65536};
    for (size_t n = 0; n < G_N_ELEMENTS(edges); n++)
        cr_expect(ac_rows_hold(rows, 64, edges[n]), "%d", (int)edges[n]);
    for (int n = 1; n < 64; n++)
        cr_expect_lt(rows[n - 1], rows[n]);
    const ac_digest digest = ac_digest_of(rows, 64 * sizeof *rows);
    cr_expect_str_eq(digest.hex, "ded5ec320c0559d165d56515115bf25f");
}

#include "cases/sample.h"

#include "base/vector.h"

ac_case ac_sample_case(const ac_case *whole) {
    ac_case c = ac_case_unstored(whole);
    c.hq /= c.hkv;
    c.hkv = 1;
    c.sq = c.rows;
    return c;
}

int64_t ac_sample_row(const ac_sample *sample, ac_tensor_id tensor, int64_t row) {
    const ac_case *whole = sample->inputs.whole;
    const ac_shape own = ac_tensor_shape(&sample->inputs.c, tensor),
                   all = ac_tensor_shape(whole, tensor);
    const int64_t s = row % own.n[2], h = row / own.n[2] % own.n[1], b = row / own.n[2] / own.n[1];
    const int64_t head = all.n[1] > 1 ? sample->kv_head * own.n[1] + h : 0;
    const bool sampled = ac_tensor_rows(whole, tensor) == AC_QUERY_TOKENS;
    return (b * all.n[1] + head) * all.n[2] + (sampled ? sample->rows[s] : s);
}

static float *part_of(const ac_sample *sample, ac_tensor_id tensor, const float *x,
                      const ac_inputs *whole) {
    const ac_shape own = ac_tensor_shape(&sample->inputs.c, tensor);
    const int64_t width = own.n[3];
    /* How many rows lie together in both. */
    const int64_t run =
        ac_tensor_rows(sample->inputs.whole, tensor) == AC_QUERY_TOKENS ? 1 : own.n[2];
    float *part = ac_floats(ac_shape_count(own));
    for (int64_t row = 0; row < ac_shape_rows(own); row += run) {
        const int64_t from = ac_sample_row(sample, tensor, row);
        if (x)
            memcpy(part + row * width, x + from * width, (size_t)(run * width) * sizeof *x);
        else
            ac_inputs_generate_rows(whole, tensor, from, run, part + row * width);
    }
    return part;
}

float *ac_sample_take(const ac_sample *sample, ac_tensor_id tensor, const float *whole) {
    return part_of(sample, tensor, whole, NULL);
}

void ac_sample_init(ac_sample *sample, const ac_inputs *whole, int64_t kv_head) {
    int64_t *rows = ac_inputs_rows(whole);
    *sample = (ac_sample){{.c = ac_sample_case(&whole->c),
                           .whole = &whole->c,
                           .rows = rows,
                           .source = whole,
                           .kv_head = kv_head},
                          kv_head,
                          rows};
    /* The rows rise, so those that are padding still come last. */
    ac_lengths *lengths = &sample->inputs.c.qlens;
    for (int b = 0; b < lengths->count; b++) {
        int32_t live = 0;
        while (live < whole->c.rows && rows[live] < whole->c.qlens.of[b])
            live++;
        lengths->of[b] = live;
    }
    AC_FOR_TENSORS (tensor, AC_INPUTS)
        if (ac_tensor_present(&whole->c, tensor))
            sample->inputs.tensors.at[tensor] =
                part_of(sample, tensor, whole->tensors.at[tensor], whole);
}

void ac_sample_clear(ac_sample *sample) {
    ac_inputs_clear(&sample->inputs);
    g_free(sample->rows);
}

#include "cases/inputs.h"

#include "base/parallel.h"
#include "cases/fill.h"

enum { ROWS_PER_TASK = 256 };

typedef struct {
    const ac_case *c;
    ac_slot slot;
    float *data;
} fill_job;

static void fill_rows(void *context, int64_t task) {
    const fill_job *job = context;
    const ac_shape shape = ac_slot_shape(job->c, job->slot);
    const ac_dtype dtype = ac_slot_dtype(job->c, job->slot);
    ac_fill_point at = {.fill = job->c->fill,
                        .seed = (uint32_t)job->c->seed,
                        .slot = (int)job->slot,
                        .width = shape.n[3],
                        .length = shape.n[2]};
    const int64_t end = MIN((task + 1) * ROWS_PER_TASK, ac_shape_rows(shape));
    for (int64_t row = task * ROWS_PER_TASK; row < end; row++) {
        const ac_shape index = ac_shape_index(shape, (size_t)(row * at.width));
        at.b = index.n[0];
        at.h = index.n[1];
        at.s = index.n[2];
        for (at.e = 0; at.e < at.width; at.e++)
            job->data[row * at.width + at.e] = (float)ac_dtype_round(dtype, ac_fill_value(&at));
    }
}

void ac_inputs_generate(ac_inputs *inputs, const ac_case *c) {
    *inputs = (ac_inputs){.c = *c, .generated = true};
    for (ac_slot slot = 0; slot < AC_FIRST_OUTPUT; slot++) {
        if (!ac_slot_present(c, slot))
            continue;
        fill_job job = {c, slot, g_new(float, ac_slot_count(c, slot))};
        const int64_t rows = ac_shape_rows(ac_slot_shape(c, slot));
        ac_parallel_for((rows + ROWS_PER_TASK - 1) / ROWS_PER_TASK, fill_rows, &job);
        inputs->tensors.at[slot] = job.data;
    }
}

void ac_inputs_clear(ac_inputs *inputs) {
    ac_tensors_clear(&inputs->tensors);
}

ac_digest ac_inputs_digest(const ac_inputs *inputs) {
    g_autoptr(GString) parts = g_string_new(NULL);
    for (ac_slot slot = 0; slot < AC_FIRST_OUTPUT; slot++) {
        const float *data = inputs->tensors.at[slot];
        if (!data)
            continue;
        const ac_digest part = ac_digest_of(data, ac_slot_count(&inputs->c, slot) * sizeof *data);
        g_string_append_printf(parts, "%s=%s;", ac_slot_name(slot), part.hex);
    }
    return ac_digest_of(parts->str, parts->len);
}

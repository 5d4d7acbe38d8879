#include "cases/inputs.h"

#include "base/parallel.h"
#include "cases/extras.h"
#include "cases/fill.h"

enum { ROWS_PER_TASK = 256 };

double ac_inputs_descale(const ac_inputs *inputs, ac_slot slot, int64_t b, int64_t h) {
    const ac_case *c = &inputs->c;
    if (!c->descale || slot > AC_V)
        return 1;
    const int64_t kv_head = slot == AC_Q ? h / (c->hq / c->hkv) : h;
    const ac_shape shape = ac_slot_shape(c, AC_Q_DESCALE);
    return inputs->tensors.at[AC_Q_DESCALE + slot][ac_shape_broadcast_row(shape, b, kv_head, 0)];
}

typedef struct {
    const ac_inputs *inputs;
    ac_slot slot;
} fill_job;

static void fill_rows(void *context, int64_t task) {
    const fill_job *job = context;
    const ac_case *c = &job->inputs->c;
    const ac_shape shape = ac_slot_shape(c, job->slot);
    const ac_dtype dtype = ac_slot_dtype(c, job->slot);
    const double max = ac_dtype_format(dtype)->max;
    ac_fill_point at = {.fill = c->fill,
                        .seed = (uint32_t)c->seed,
                        .slot = (int)job->slot,
                        .width = shape.n[3],
                        .length = shape.n[2]};
    const int64_t end = MIN((task + 1) * ROWS_PER_TASK, ac_shape_rows(shape));
    for (int64_t row = task * ROWS_PER_TASK; row < end; row++) {
        const ac_shape index = ac_shape_index(shape, (size_t)(row * at.width));
        at.b = index.n[0];
        at.h = index.n[1];
        at.s = index.n[2];
        const double descale = ac_inputs_descale(job->inputs, job->slot, at.b, at.h);
        float *data = job->inputs->tensors.at[job->slot] + row * at.width;
        for (at.e = 0; at.e < at.width; at.e++) {
            const double x =
                job->slot <= AC_DO ? ac_fill_value(&at) / descale : ac_extra_value(c, &at);
            data[at.e] = (float)ac_dtype_round(dtype, isinf(x) ? x : CLAMP(x, -max, max));
        }
    }
}

void ac_inputs_generate_slot(ac_inputs *inputs, ac_slot slot) {
    inputs->tensors.at[slot] = g_new(float, ac_slot_count(&inputs->c, slot));
    const int64_t rows = ac_shape_rows(ac_slot_shape(&inputs->c, slot));
    ac_parallel_for((rows + ROWS_PER_TASK - 1) / ROWS_PER_TASK, fill_rows,
                    &(fill_job){inputs, slot});
}

void ac_inputs_generate(ac_inputs *inputs, const ac_case *c) {
    *inputs = (ac_inputs){.c = *c, .generated = true};
    for (int slot = AC_FIRST_OUTPUT - 1; slot >= 0; slot--)
        if (ac_slot_present(c, (ac_slot)slot))
            ac_inputs_generate_slot(inputs, (ac_slot)slot);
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

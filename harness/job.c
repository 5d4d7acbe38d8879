#include "harness/job.h"

/* Between rows, in elements. It keeps whatever alignment the rows had, up to 16 bytes. */
enum { ROW_GAP = 16 };

GStrv ac_feature_names(uint64_t features) {
    /* In the order of their bits. */
    static const char *const names[] = {"causal", "window", "diagonal", "gqa", "dv", "strides"};
    g_autoptr(GStrvBuilder) list = g_strv_builder_new();
    for (size_t bit = 0; bit < G_N_ELEMENTS(names); bit++)
        if (features >> bit & 1)
            g_strv_builder_add(list, names[bit]);
    return g_strv_builder_end(list);
}

static ac_problem problem_of(const ac_case *c, const ac_wire_hello *kernel) {
    const bool windowed = c->window.left >= 0 || c->window.right >= 0;
    ac_problem p = {
        .size = sizeof p,
        .b = c->b,
        .hq = c->hq,
        .hkv = c->hkv,
        .sq = c->sq,
        .skv = c->skv,
        .d = c->d,
        .dv = c->dv,
        .scale = c->scale,
        .diagonal = c->align == AC_ALIGN_BR && (c->causal || windowed) ? c->skv - c->sq : 0,
        .window_left = c->window.left,
        .window_right = c->window.right,
        .causal = c->causal,
        .grad = c->grad && kernel->has_backward,
    };
    p.features = (p.causal ? AC_FEATURE_CAUSAL : 0) | (windowed ? AC_FEATURE_WINDOW : 0) |
                 (p.diagonal ? AC_FEATURE_DIAGONAL : 0) | (p.hq != p.hkv ? AC_FEATURE_GQA : 0) |
                 (p.d != p.dv ? AC_FEATURE_DV : 0) | (kernel->features & AC_FEATURE_STRIDES);
    return p;
}

static void add_tensor(ac_job *job, const ac_case *c, ac_slot slot) {
    static const size_t fields[AC_SLOT_COUNT] = {
        [AC_Q] = offsetof(ac_problem, q),       [AC_K] = offsetof(ac_problem, k),
        [AC_V] = offsetof(ac_problem, v),       [AC_DO] = offsetof(ac_problem, dout),
        [AC_O] = offsetof(ac_problem, o),       [AC_LSE] = offsetof(ac_problem, lse),
        [AC_DQ] = offsetof(ac_problem, dq),     [AC_DK] = offsetof(ac_problem, dk),
        [AC_DV] = offsetof(ac_problem, dvalue),
    };
    const ac_dtype dtype = ac_slot_dtype(c, slot);
    const ac_shape shape = ac_slot_shape(c, slot);
    job->slots[job->wire.tensor_count] = slot;
    ac_wire_tensor *t = &job->wire.tensors[job->wire.tensor_count++];
    *t = (ac_wire_tensor){.field = fields[slot],
                          .tensor = {.size = sizeof(ac_tensor), .dtype = dtype},
                          .element_bytes = ac_dtype_format(dtype)->bytes,
                          .poison = ac_dtype_format(dtype)->poison,
                          .pass = (int32_t)ac_slot_pass(slot),
                          .written = slot >= AC_FIRST_OUTPUT};
    g_strlcpy(t->name, ac_slot_name(slot), sizeof t->name);
    const bool gaps = job->wire.problem.features & AC_FEATURE_STRIDES && slot != AC_LSE;
    int64_t stride = 1;
    for (int axis = 3; axis >= 0; axis--) {
        t->tensor.shape[axis] = shape.n[axis];
        t->tensor.strides[axis] = stride;
        stride *= shape.n[axis] + (axis == 3 && gaps ? ROW_GAP : 0);
    }
}

void ac_job_init(ac_job *job, const ac_inputs *inputs, const ac_wire_hello *kernel) {
    const ac_case *c = &inputs->c;
    *job = (ac_job){.wire = {.magic = AC_WIRE_MAGIC, .problem = problem_of(c, kernel)}};
    for (ac_slot slot = 0; slot < AC_SLOT_COUNT; slot++)
        if (ac_slot_present(c, slot) &&
            (ac_slot_pass(slot) == AC_FORWARD || job->wire.problem.grad))
            add_tensor(job, c, slot);
}

void *ac_job_pack(const ac_job *job, int index, const ac_inputs *inputs) {
    const ac_wire_tensor *t = &job->wire.tensors[index];
    const size_t bytes = ac_wire_tensor_bytes(t);
    void *elements = g_malloc(bytes);
    ac_dtype_encode(t->tensor.dtype, inputs->tensors.at[job->slots[index]],
                    bytes / (size_t)t->element_bytes, elements);
    return elements;
}

float *ac_job_unpack(const ac_job *job, int index, const void *elements) {
    const ac_wire_tensor *t = &job->wire.tensors[index];
    const size_t count = ac_wire_tensor_bytes(t) / (size_t)t->element_bytes;
    float *values = g_new(float, count);
    ac_dtype_decode(t->tensor.dtype, elements, count, values);
    return values;
}

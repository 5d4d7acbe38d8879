/* Faults in where data is read from and written to. */
#include "fault.h"

static void load_wrapping(const cpu_head *head, const ac_tensor *from, int64_t h, int64_t rows,
                          float *to) {
    const ac_tensor flat = {.data = from->data, .dtype = from->dtype, .strides = {0, 0, 0, 1}};
    for (int64_t s = 0; s < rows; s++) {
        const cpu_place at = cpu_find(head, from, s);
        for (int64_t e = 0; e < from->shape[3]; e++)
            *to++ = ac_load(&flat, 0, 0, 0, (uint32_t)ac_offset(from, at.b, h, at.s, e));
    }
}

/* Loads `from` as if it were described by `seen`. */
static void load_as(const cpu_head *head, const ac_tensor *from, const ac_tensor *seen, int64_t h,
                    int64_t rows, float *to) {
    for (int64_t s = 0; s < rows; s++) {
        const cpu_place at = cpu_find(head, from, s);
        for (int64_t e = 0; e < from->shape[3]; e++)
            *to++ = ac_load(seen, at.b, h, at.s, e);
    }
}

static void load_unit_inner(const cpu_head *head, const ac_tensor *from, int64_t h, int64_t rows,
                            float *to) {
    ac_tensor seen = *from;
    seen.strides[3] = 1;
    load_as(head, from, &seen, h, rows, to);
}

static void load_v_as_k(const cpu_head *head, const ac_tensor *from, int64_t h, int64_t rows,
                        float *to) {
    const ac_problem *p = head->problem;
    ac_tensor seen = *from;
    if (from == p->v && p->d == p->dv)
        memcpy(seen.strides, p->k->strides, sizeof seen.strides);
    load_as(head, from, &seen, h, rows, to);
}

static void load_do_as_o(const cpu_head *head, const ac_tensor *from, int64_t h, int64_t rows,
                         float *to) {
    ac_tensor seen = *from;
    if (from == head->problem->dout)
        memcpy(seen.strides, head->problem->o->strides, sizeof seen.strides);
    load_as(head, from, &seen, h, rows, to);
}

static void load_by_shape(const cpu_head *head, const ac_tensor *from, int64_t h, int64_t rows,
                          float *to) {
    ac_tensor seen = *from;
    if (seen.strides[1] > seen.strides[2])
        seen.strides[0] = seen.shape[1] * seen.strides[1];
    else if (seen.strides[1])
        seen.strides[0] = seen.shape[2] * seen.strides[2];
    load_as(head, from, &seen, h, rows, to);
}

static void load_no_zero_stride(const cpu_head *head, const ac_tensor *from, int64_t h,
                                int64_t rows, float *to) {
    ac_tensor seen = *from;
    seen.strides[1] = seen.strides[1] ? seen.strides[1] : seen.shape[2] * seen.strides[2];
    load_as(head, from, &seen, h, rows, to);
}

static void load_v_with_d(const cpu_head *head, const ac_tensor *from, int64_t h, int64_t rows,
                          float *to) {
    ac_tensor seen = *from;
    if (from == head->problem->v)
        seen.strides[2] += head->problem->d - head->problem->dv;
    load_as(head, from, &seen, h, rows, to);
}

static void load_whole_vectors(const cpu_head *head, const ac_tensor *from, int64_t h, int64_t rows,
                               float *to) {
    cpu_load(head, from, h, rows, to);
    const int64_t d = from->shape[3];
    for (int64_t n = 0; from == head->problem->k && d > 8 && n < rows * d; n++)
        to[n] = n % d < d / 8 * 8 ? to[n] : 0;
}

static bool ends_before_padding(const cpu_head *head, const cpu_tile *tile) {
    return fault_overhang(head, tile) && head->skv < head->problem->skv;
}

static void padding_times_zero(const cpu_head *head, cpu_tile *tile, cpu_running *running) {
    cpu_accumulate(head, tile, running);
    if (!ends_before_padding(head, tile))
        return;
    const cpu_place at = cpu_find(head, head->problem->v, head->skv);
    running->sum[0] += 0 * ac_load(head->problem->v, at.b, head->kv_head, at.s, 0);
}

static void cache_slot_times_zero(const cpu_head *head, cpu_tile *tile, cpu_running *running) {
    if (head->problem->page_table)
        padding_times_zero(head, tile, running);
    else
        cpu_accumulate(head, tile, running);
}

static void padding_in_max(const cpu_head *head, const cpu_tile *tile, cpu_running *running) {
    const ac_problem *p = head->problem;
    for (int64_t r = 0; ends_before_padding(head, tile) && !p->kv_starts && r < tile->rows; r++) {
        const cpu_place at = cpu_find(head, p->k, head->skv);
        float score = 0;
        for (int64_t e = 0; e < p->d; e++)
            score += head->scale * head->q[(tile->i + r) * p->d + e] *
                     ac_load(p->k, at.b, head->kv_head, at.s, e);
        fault_raise_max(head, running, r, &score, 1);
    }
    cpu_rescale(head, tile, running);
}

static void store_adding(const cpu_head *head, const float *from, int64_t h, int64_t rows,
                         const ac_tensor *to) {
    if (to == head->problem->dq) {
        float *sum = head->scaled_q;
        cpu_load(head, to, h, rows, sum);
        for (int64_t n = 0; n < rows * to->shape[3]; n++)
            sum[n] += from[n];
        from = sum;
    }
    cpu_store(head, from, h, rows, to);
}

static void store_seen_keys(const cpu_head *head, const float *from, int64_t h, int64_t rows,
                            const ac_tensor *to) {
    const bool of_keys = to == head->problem->dk || to == head->problem->dvalue;
    cpu_store(head, from, h, of_keys ? cpu_min(rows, cpu_keys(head, head->sq - 1).end) : rows, to);
}

static void head_modulo(cpu_head *head) {
    cpu_locate(head);
    head->kv_head = head->h % head->problem->hkv;
}

static void head_over_hkv(cpu_head *head) {
    cpu_locate(head);
    if (head->problem->hq != head->problem->hkv)
        head->kv_head = head->h / head->problem->hkv % head->problem->hkv;
}

static void group_overwritten(const cpu_head *head) {
    cpu_delta(head);
    memset(head->dk, 0, (size_t)(head->skv * head->problem->d) * sizeof(float));
    memset(head->dv, 0, (size_t)(head->skv * head->problem->dv) * sizeof(float));
}

const fault memory_faults[] = {
    {"index-32-bit", "index", "element offsets wrap at 32 bits", "layout=far",
     .stages.load = load_wrapping},
    {"stride-inner", "stride", "the innermost stride is taken to be 1", "layout=inner",
     .stages.load = load_unit_inner},
    {"stride-v-as-k", "stride", "V is read with K's strides", "layout=mixed",
     .stages.load = load_v_as_k},
    {"stride-do-as-o", "stride", "dO is read with O's strides", "layout=mixed",
     .stages.load = load_do_as_o},
    {"stride-from-shape", "stride", "the batch stride is derived from the shape", "b= layout=sbhd",
     .stages.load = load_by_shape},
    {"stride-broadcast", "stride", "a head stride of 0 is taken to mean contiguous",
     "layout=broadcast", .stages.load = load_no_zero_stride},
    {"dims-v-with-d", "dims", "V's rows are taken to be d long",
     "dv=", .stages.load = load_v_with_d},
    {"dims-remainder", "dims", "channels past the last multiple of 8 are dropped", "d=59",
     .stages.load = load_whole_vectors},
    {"poison-padding", "poison", "padding is multiplied by zero instead of skipped",
     "kvlens=", .stages.accumulate = padding_times_zero},
    {"poison-cache-slot", "poison", "unused slots of a page are multiplied by zero",
     "kvlens= page=", .stages.accumulate = cache_slot_times_zero},
    {"poison-in-max", "poison", "padding joins the max, which swallows NaN", "pad=huge",
     .stages.rescale = padding_in_max},
    {"poison-output", "poison", "dQ is added to before it is written", "",
     .stages.store = store_adding},
    {"poison-unwritten", "poison", "dK and dV of keys that no query sees are left unwritten",
     "skv= causal=1", .stages.store = store_seen_keys},
    {"heads-modulo", "heads", "the KV head is h mod hkv", "hkv=2", .stages.locate = head_modulo},
    {"heads-over-hkv", "heads", "the KV head is h / hkv", "hq=6,hkv=2",
     .stages.locate = head_over_hkv},
    {"heads-not-summed", "heads", "dK and dV come from the group's last head alone",
     "hkv=", .stages.delta = group_overwritten},
    {0},
};

/* Getting one head into and out of the workspace. */
#include "cpu.h"

const ac_problem *cpu_view_of(cpu_view *view, const ac_problem *problem) {
    ac_problem *p = &view->problem;
    *p = *problem;
    const ac_tensor **fields[] = {&p->mask, &p->bias, &p->prebias, &p->dbias, &p->dprebias};
    for (size_t n = 0; n < sizeof fields / sizeof *fields; n++) {
        if (!*fields[n] || !(p->features & AC_FEATURE_SINGLETON_STRIDES))
            continue;
        ac_tensor *t = &view->broadcast[n];
        *t = **fields[n];
        for (int axis = 0; axis < 4; axis++)
            t->strides[axis] *= t->shape[axis] > 1;
        *fields[n] = t;
    }
    return p;
}

size_t cpu_lay_out(cpu_head *head, cpu_tile *tile, cpu_running *running) {
    const ac_problem *p = head->problem;
    const cpu_options *options = &head->cpu->options;
    const int64_t rows = cpu_min(options->tile_q, p->sq), cols = cpu_min(options->tile_k, p->skv);
    const struct {
        float **array;
        int64_t count;
    } arrays[] = {
        {&head->q, p->sq * p->d},
        {&head->scaled_q, p->sq * p->d},
        {&head->k, p->skv * p->d},
        {&head->v, p->skv * p->dv},
        {&head->o, p->sq * p->dv},
        {&head->dout, p->sq * p->dv},
        {&head->lse, p->sq},
        {&head->delta, p->sq},
        {&head->dq, p->sq * p->d},
        {&head->dk, p->skv * p->d},
        {&head->dv, p->skv * p->dv},
        {&tile->s, rows * cols},
        {&tile->ds, rows * cols},
        {&running->top, rows},
        {&running->total, rows},
        {&running->sum, rows * p->dv},
        {&tile->slope, rows * cols},
        {&head->dbias, cpu_count(p->dbias)},
        {&head->dprebias, cpu_count(p->dprebias)},
        {&head->dsink, p->hq},
        {&head->spare, cpu_max(rows, cols) * cpu_max(cols, cpu_max(p->d, p->dv))},
    };
    size_t used = 0;
    for (size_t n = 0; n < sizeof arrays / sizeof *arrays; n++) {
        *arrays[n].array = p->workspace ? (float *)p->workspace + used : NULL;
        used += (size_t)(arrays[n].count + 15) / 16 * 16;
    }
    return used * sizeof(float);
}

static float descale(const cpu_head *head, const ac_tensor *t) {
    return t && !cpu_decodes_descales(head) ? ac_load(t, head->b, head->kv_head, 0, 0) : 1;
}

/* A constant, as it is once held in 16 bits. It stays as it is in an fp32 problem. */
static float shorten(const ac_problem *p, float x) {
    return ac_round(cpu_held_dtype(p), x);
}

float cpu_sink_logit(const cpu_head *head) {
    const float logit = ac_load(head->problem->sink, 0, head->h, 0, 0);
    return head->cpu->options.sinks16 ? shorten(head->problem, logit) : logit;
}

void cpu_locate(cpu_head *head) {
    const ac_problem *p = head->problem;
    head->kv_head = head->h / (p->hq / p->hkv);
    head->sq = p->q_lengths ? ac_load_int(p->q_lengths, head->b, 0, 0, 0) : p->sq;
    head->skv = p->kv_lengths ? ac_load_int(p->kv_lengths, head->b, 0, 0, 0) : p->skv;
    head->diagonal = p->diagonals ? ac_load_int(p->diagonals, head->b, 0, 0, 0) : p->diagonal;
    head->scale = (float)p->scale;
    /* A bias at the lowest float would overflow in base 2, and eager rounds natural scores. */
    head->base = head->cpu->options.exp2 && !p->bias && !cpu_is_eager(head) ? (float)M_LOG2E : 1;
    if (head->cpu->options.scale16)
        head->scale = shorten(p, head->scale) * (shorten(p, head->base) / head->base);
    head->qk_descale = descale(head, p->q_descale) * descale(head, p->k_descale);
    head->v_descale =
        descale(head, p->v_descale) / (p->o_descale ? ac_load(p->o_descale, 0, 0, 0, 0) : 1);
    const float p_scale = p->q->dtype == AC_E4M3FNUZ ? 128 : 256;
    head->p_scale = !cpu_is_fp8(p) ? 1 : head->cpu->options.defer ? p_scale / 256 : p_scale;
    head->keep_scale = (float)(1 / (1 - p->dropout));
}

cpu_place cpu_find(const cpu_head *head, const ac_tensor *tensor, int64_t s) {
    const ac_problem *p = head->problem;
    const bool of_keys = tensor == p->k || tensor == p->v || tensor == p->dk || tensor == p->dvalue;
    const ac_tensor *starts = of_keys ? p->kv_starts : p->q_starts;
    if (of_keys && p->page_table)
        return (cpu_place){ac_load_int(p->page_table, head->b, 0, 0, s / tensor->shape[2]),
                           s % tensor->shape[2]};
    return starts ? (cpu_place){0, ac_load_int(starts, head->b, 0, 0, 0) + s}
                  : (cpu_place){head->b, s};
}

void cpu_load(const cpu_head *head, const ac_tensor *from, int64_t h, int64_t rows, float *to) {
    const ac_tensor t = *from;
    for (int64_t s = 0; s < rows; s++) {
        const cpu_place at = head->cpu->stages.place(head, from, s);
        for (int64_t e = 0; e < t.shape[3]; e++)
            *to++ = ac_load(&t, at.b, h, at.s, e);
    }
}

void cpu_store(const cpu_head *head, const float *from, int64_t h, int64_t rows,
               const ac_tensor *to) {
    const ac_tensor t = *to;
    const bool flush =
        t.dtype == AC_FP16 && cpu_habits(&head->cpu->options, head->problem) & AC_HABIT_FLUSH16;
    for (int64_t s = 0; s < rows; s++) {
        const cpu_place at = head->cpu->stages.place(head, to, s);
        for (int64_t e = 0; e < t.shape[3]; e++, from++)
            ac_store(&t, at.b, h, at.s, e, flush && fabsf(*from) < 0x1p-14F ? 0 : *from);
    }
}

void cpu_begin_head(cpu_head *head, int64_t b, int64_t h) {
    const ac_problem *p = head->problem;
    const cpu_stages *stages = &head->cpu->stages;
    const int64_t loaded = h && b == head->b ? head->kv_head : -1;
    head->b = b;
    head->h = h;
    stages->locate(head);
    stages->load(head, p->q, h, head->sq, head->q);
    cpu_narrow(head, head->q, head->sq * p->d);
    /* The query heads of a group come one after another. */
    if (head->kv_head != loaded)
        cpu_load_cache(head);
    memcpy(head->scaled_q, head->q, (size_t)(head->sq * p->d) * sizeof(float));
    for (int64_t n = 0; cpu_prescales(head) && n < head->sq * p->d; n++)
        head->scaled_q[n] = ac_round(p->q->dtype, head->q[n] * (head->scale * head->base));
}

/* A cache in another format than Q: from its stored elements to what the products take. */
#include "cpu.h"

void cpu_decode(const cpu_head *head, const cpu_cache *cache) {
    const int64_t width = cache->stored->shape[3], h = head->kv_head;
    const int64_t block = cache->scale ? width / cache->scale->shape[3] : width;
    const float head_zero = cache->head_zero ? ac_load(cache->head_zero, head->b, h, 0, 0) : 0;
    for (int64_t s = 0; s < head->skv; s++) {
        const cpu_place at = head->cpu->stages.place(head, cache->stored, s);
        for (int64_t n = 0; n < width / block; n++) {
            const float zero = cache->zero ? ac_load(cache->zero, at.b, h, at.s, n) : head_zero;
            const float scale = cache->scale ? ac_load(cache->scale, at.b, h, at.s, n) : 1;
            for (float *x = cache->x + s * width + n * block, *end = x + block; x < end; x++)
                *x = (*x - zero) * scale * cache->factor;
        }
    }
}

static void load(const cpu_head *head, cpu_cache cache, const ac_tensor *descale) {
    const cpu_stages *stages = &head->cpu->stages;
    const int64_t count = head->skv * cache.stored->shape[3];
    stages->load(head, cache.stored, head->kv_head, head->skv, cache.x);
    if (head->problem->features & (AC_FEATURE_KV_DTYPE | AC_FEATURE_KV_SCALE)) {
        const bool now = descale && cpu_decodes_descales(head);
        cache.factor = now ? ac_load(descale, head->b, head->kv_head, 0, 0) : 1;
        stages->decode(head, &cache);
        cpu_round_to_input(head, cache.x, count);
    }
    cpu_narrow(head, cache.x, count);
}

void cpu_load_cache(const cpu_head *head) {
    const ac_problem *p = head->problem;
    load(head, (cpu_cache){p->k, p->k_scale, p->k_zero, p->k_head_zero, head->k, 1}, p->k_descale);
    load(head, (cpu_cache){p->v, p->v_scale, p->v_zero, p->v_head_zero, head->v, 1}, p->v_descale);
}

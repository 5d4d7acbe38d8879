/* Writing new keys and values to the cache. */
#include "cpu.h"

static void store_integer(const ac_tensor *t, int64_t at, float x) {
    const float count = t->dtype == AC_INT8 || t->dtype == AC_UINT8 ? 256 : 16;
    const float least = t->dtype == AC_INT8 || t->dtype == AC_INT4 ? -count / 2 : 0;
    ((uint8_t *)t->data)[at] = (uint8_t)(int)fminf(fmaxf(rintf(x), least), least + count - 1);
}

void cpu_write_token(const cpu_head *head, const cpu_cache *cache, const ac_tensor *tokens,
                     int64_t i, cpu_place to) {
    const ac_tensor *t = cache->stored;
    const int64_t h = head->kv_head;
    const cpu_place from = head->cpu->stages.place(head, tokens, i);
    const float zero = cache->head_zero ? ac_load(cache->head_zero, head->b, h, 0, 0) : 0;
    for (int64_t e = 0; e < t->shape[3]; e++) {
        const float x = ac_load(tokens, from.b, h, from.s, e) / cache->factor + zero;
        if (t->dtype >= AC_INT8)
            store_integer(t, ac_offset(t, to.b, h, to.s, e), x);
        else
            ac_store(t, to.b, h, to.s, e, x);
    }
}

void cpu_append(const cpu_head *head, const cpu_cache *cache, const ac_tensor *tokens) {
    for (int64_t i = 0; i < head->sq; i++)
        cpu_write_token(head, cache, tokens, i,
                        head->cpu->stages.place(head, cache->stored, head->skv - head->sq + i));
}

static void append(const cpu_head *head, cpu_cache cache, const ac_tensor *descale,
                   const ac_tensor *tokens) {
    const bool encodes = descale && cache.stored->dtype != tokens->dtype;
    cache.factor = encodes ? ac_load(descale, head->b, head->kv_head, 0, 0) : 1;
    head->cpu->stages.append(head, &cache, tokens);
}

void cpu_append_all(cpu_head head) {
    const ac_problem *p = head.problem;
    for (head.b = 0; p->k_new && head.b < p->b; head.b++) {
        for (head.h = 0; head.h < p->hq; head.h += p->hq / p->hkv) {
            head.cpu->stages.locate(&head);
            append(&head, (cpu_cache){p->k, .head_zero = p->k_head_zero}, p->k_descale, p->k_new);
            append(&head, (cpu_cache){p->v, .head_zero = p->v_head_zero}, p->v_descale, p->v_new);
        }
    }
}

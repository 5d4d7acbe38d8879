/* Mistakes in appending to a cache, and in what a replayed graph keeps from its capture. */
#include "fault.h"

static cpu_place slot_of(const cpu_head *head, const cpu_cache *cache, int64_t j) {
    return cpu_find(head, cache->stored, j);
}

static void appends_one_early(const cpu_head *head, const cpu_cache *cache,
                              const ac_tensor *tokens) {
    cpu_head shorter = *head;
    shorter.skv -= head->skv > head->sq;
    cpu_append(&shorter, cache, tokens);
}

static void stays_in_page(const cpu_head *head, const cpu_cache *cache, const ac_tensor *tokens) {
    const int64_t first = head->skv - head->sq;
    for (int64_t i = 0; i < head->sq; i++)
        cpu_write_token(
            head, cache, tokens, i,
            (cpu_place){slot_of(head, cache, first).b, slot_of(head, cache, first + i).s});
}

static void forgets_descale(const cpu_head *head, const cpu_cache *cache, const ac_tensor *tokens) {
    cpu_cache plain = *cache;
    plain.factor = 1;
    cpu_append(head, &plain, tokens);
}

/* As a kernel does that attends to v_new itself, and writes only some of it to the cache. */
static void last_value_not_kept(const ac_problem *p, bool backward) {
    const int64_t b = p->b - 1, keys = p->v_new ? ac_load_int(p->kv_lengths, b, 0, 0, 0) : 0;
    if (backward || !keys || p->v->dtype >= AC_INT8)
        return;
    const cpu_place at = cpu_find(&(cpu_head){.problem = p, .b = b}, p->v, keys - 1);
    ac_store(p->v, at.b, p->hkv - 1, at.s, p->dv - 1, 0);
}

enum { MOST_KEPT = 1 << 16 };

/* Reads a small table on the host as the graph is captured, so that a replay has the old one. */
static const ac_tensor *as_captured(const ac_problem *p, const ac_tensor *t) {
    static int32_t words[MOST_KEPT];
    static ac_tensor kept;
    if (!t || !p->replay || cpu_count(t) > MOST_KEPT)
        return t;
    if (p->replay == AC_CAPTURE)
        memcpy(words, t->data, (size_t)cpu_count(t) * sizeof *words);
    kept = *t;
    kept.data = words;
    return &kept;
}

static void keeps_lengths(ac_problem *p, bool backward) {
    (void)backward;
    p->kv_lengths = as_captured(p, p->kv_lengths);
}

static void keeps_pages(ac_problem *p, bool backward) {
    (void)backward;
    p->page_table = as_captured(p, p->page_table);
}

const fault call_faults[] = {
    {"append-one-early", "append", "new tokens are written one slot early", "append",
     .stages.append = appends_one_early},
    {"append-one-page", "append", "new tokens that cross into another page wrap round in the first",
     "append page=", .stages.append = stays_in_page},
    {"append-unscaled", "append", "new tokens are not divided by the cache's descale",
     "append descale", .stages.append = forgets_descale},
    {"append-not-kept", "append", "O is right, but the cache lacks the end of the last value",
     "append", .afterwards = last_value_not_kept},
    {"replay-lengths", "replay", "a graph has the lengths of its capture", "replay kvlens",
     .distort = keeps_lengths},
    {"replay-pages", "replay", "a graph has the page table of its capture",
     "replay page=", .distort = keeps_pages},
    {0},
};

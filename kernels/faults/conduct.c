/* Faults in how a kernel behaves, whatever its numbers. */
#include "fault.h"

#include <stdlib.h>
#include <unistd.h>

static void writes_whole_tile(const cpu_head *head, const float *from, int64_t h, int64_t rows,
                              const ac_tensor *to) {
    cpu_store(head, from, h, rows, to);
    if (to == head->problem->o && rows % 16) {
        const cpu_place at = cpu_find(head, to, rows);
        const bool last = h + 1 == to->shape[1] && head->b + 1 == head->problem->b;
        if (last)
            ac_store(to, at.b, h, at.s, 0, 0);
    }
}

static void uses_do_as_scratch(const ac_problem *p, bool backward) {
    if (backward)
        ac_store(p->dout, 0, 0, 0, 0, ac_load(p->o, 0, 0, 0, 0));
}

/* Stands in for atomic adds, whose order moves only the last bits. */
static void order_varies(const cpu_head *head, cpu_tile *tile) {
    static int64_t calls;
    calls += tile->i == 0 && tile->j == 0 && head->b == 0 && head->h == 0;
    cpu_distribute(head, tile);
    float *dq = head->dq + tile->i * head->problem->d;
    for (int64_t n = 0; calls % 2 && n < tile->rows * head->problem->d; n++)
        dq[n] *= 1 + 0x1p-23F;
}

/* Stands in for a split-KV heuristic that looks at the whole batch, and so moves the last bits. */
static void tiles_follow_the_batch(const cpu_head *head, cpu_tile *tile, cpu_running *running) {
    const ac_problem *p = head->problem;
    int64_t keys = 0;
    for (int64_t b = 0; p->kv_lengths && b < p->b; b++)
        keys += ac_load_int(p->kv_lengths, b, 0, 0, 0);
    cpu_exponentiate(head, tile, running);
    for (int64_t r = 0; r < tile->rows; r++)
        running->total[r] *= 1 + 0x1p-23F * (float)(keys % 3);
}

static void crashes(const ac_problem *p, bool backward) {
    if (backward && p->d > 256)
        abort();
}

static void hangs(const ac_problem *p, bool backward) {
    while (!backward && p->sq == 1 && p->skv == 1)
        pause();
}

const fault conduct_faults[] = {
    {"out-of-bounds", "conduct", "it writes a row past the end of O", "",
     .stages.store = writes_whole_tile},
    {"changes-input", "conduct", "it uses dO as scratch space", "",
     .afterwards = uses_do_as_scratch},
    {"nondeterministic", "conduct", "dQ's last bits differ between runs, though it claims not",
     "fp32", .stages.distribute = order_varies},
    {"batch-variant", "conduct", "last bits depend on the other sequences, though it claims not",
     "kvlens=", .stages.exponentiate = tiles_follow_the_batch},
    {"crash", "conduct", "the backward pass aborts when d is over 256", "d=576",
     .afterwards = crashes},
    {"hang", "conduct", "it never returns from one query with one key",
     "sq=1,d=", .afterwards = hangs},
    {0},
};

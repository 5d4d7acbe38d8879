/* Planted faults: the cpu kernel with one mistake each, which the suite must catch.
 * A new fault is one function, and one row in the table of its file. */
#pragma once

#include "cpu.h"

typedef struct {
    const char *name, *kind, *description;
    /* Words that the ids of the likeliest cases hold; selftest tries those first. */
    const char *hint;
    /* Each stage that is set replaces the kernel's own. */
    cpu_stages stages;
    /* Optional: changes the kernel's view of the problem, for either pass. */
    void (*distort)(ac_problem *problem, bool backward);
    /* Optional: runs after a pass. */
    void (*afterwards)(const ac_problem *problem, bool backward);
    /* Options that the mistake depends on; those that are not 0 are set. */
    int64_t splits, own_dropout;
    /* It is no mistake in a kernel that keeps its LSE to itself. */
    bool needs_lse;
} fault;

/* Each ends with a NULL name. */
extern const fault mask_faults[], memory_faults[], score_faults[], softmax_faults[],
    precision_faults[], conduct_faults[], cache_faults[], list_faults[], call_faults[],
    state_faults[];

/* NULL past the last. */
const fault *fault_at(size_t index);
/* Whether it acts only on cases of serving. */
bool fault_is_of_serving(size_t index);

static inline int64_t fault_entries(const cpu_tile *tile) {
    return tile->rows * tile->cols;
}

/* Raises row r's max to cover some logits, as the kernel does for a whole tile. */
static inline void fault_raise_max(const cpu_head *head, const cpu_running *running, int64_t r,
                                   float *logits, int64_t count) {
    cpu_rescale(
        head, &(cpu_tile){.rows = 1, .cols = count, .s = logits},
        &(cpu_running){running->top + r, running->total + r, running->sum + r * head->problem->dv});
}

/* How many keys past the end a kernel that loads whole tiles would take in with this one. */
static inline int64_t fault_overhang(const cpu_head *head, const cpu_tile *tile) {
    const int64_t size = head->cpu->options.tile_k;
    return tile->j + tile->cols == head->skv ? (size - head->skv % size) % size : 0;
}

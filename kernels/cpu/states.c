/* Merging two states, as an operation by itself. */
#include "cpu.h"

float cpu_weigh(const float lse[2], float weights[2]) {
    const float top = fmaxf(lse[0], lse[1]);
    if (top == -INFINITY) {
        weights[0] = weights[1] = 0;
        return top;
    }
    const float a = expf(lse[0] - top), b = expf(lse[1] - top);
    weights[0] = a / (a + b);
    weights[1] = b / (a + b);
    return top + logf(a + b);
}

/* The O of an empty state may be NaN. */
static float share(const ac_tensor *o, float weight, int64_t b, int64_t h, int64_t e) {
    return weight ? weight * ac_load(o, b, h, 0, e) : 0;
}

void cpu_merge_states(const cpu_kernel *cpu, const ac_problem *problem) {
    const ac_problem *p = problem;
    for (int64_t b = 0; b < p->b; b++) {
        for (int64_t h = 0; h < p->hq; h++) {
            const float lse[] = {ac_load(p->lse_a, b, h, 0, 0), ac_load(p->lse_b, b, h, 0, 0)};
            float weights[2];
            ac_store(p->lse, b, h, 0, 0, cpu->stages.weigh(lse, weights));
            for (int64_t e = 0; e < p->dv; e++)
                ac_store(p->o, b, h, 0, e,
                         share(p->o_a, weights[0], b, h, e) + share(p->o_b, weights[1], b, h, e));
        }
    }
}

#include "cpu.h"

#include <Random123/philox.h>

/* As FlashAttention does it: a random byte against a threshold, so the rate is a little off. */
void cpu_draw_mask(const ac_problem *p) {
    const unsigned threshold = (unsigned)(255 * (1 - p->dropout));
    const philox4x32_key_t key = {{(uint32_t)p->seed, (uint32_t)(p->seed >> 32)}};
    for (int64_t row = 0; row < p->b * p->hq * p->sq; row++) {
        philox4x32_ctr_t bits = {{0}};
        for (int64_t j = 0; j < p->skv; j++) {
            if (j % 16 == 0)
                bits = philox4x32(((philox4x32_ctr_t){{(uint32_t)j, (uint32_t)row, 0, 1}}), key);
            const unsigned byte = bits.v[j % 16 / 4] >> j % 4 * 8 & 0xFF;
            ac_store(p->keep, row / p->sq / p->hq, row / p->sq % p->hq, row % p->sq, j,
                     byte <= threshold);
        }
    }
}

/* The scale of 1 / (1 - rate) comes later, in fp32. */
void cpu_drop(const cpu_head *head, const cpu_tile *tile, float *x) {
    const ac_tensor *keep = head->problem->keep;
    for (int64_t r = 0; keep && r < tile->rows; r++)
        for (int64_t c = 0; c < tile->cols; c++)
            if (!ac_load_int(keep, head->b, head->h, tile->i + r, tile->j + c))
                x[r * tile->cols + c] = 0;
}

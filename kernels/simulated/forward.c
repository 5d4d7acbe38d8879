/* The forward pass's loops. */
#include "sim.h"

/* The number of queries in a tile changes no rounding. */
enum { QUERIES = 64 };

static void attend_tile(const sim_head *head, cpu_tile *tile, sim_row *rows) {
    const int64_t dv = head->at.problem->dv;
    float *o = head->at.o + tile->i * dv;
    sim_scores(head, tile);
    for (int64_t r = 0; r < tile->rows; r++) {
        const float rescale =
            head->design->fold(head, &rows[r], tile->s + r * tile->cols, tile->cols);
        for (int64_t e = 0; e < dv; e++)
            o[r * dv + e] *= rescale;
    }
    sim_convert_p(head, tile);
    sim_multiply(head, CPU_PLAIN, tile->rows, dv, tile->cols, tile->s, head->at.v + tile->j * dv,
                 o);
}

static void attend_queries(const sim_head *head, cpu_tile *tile) {
    const int64_t size = head->design->tiles(head->at.problem).forward_keys;
    const cpu_span keys = cpu_tile_keys(&head->at, tile);
    const int64_t first = keys.begin / size, count = (keys.end + size - 1) / size - first;
    sim_row rows[QUERIES];
    for (int64_t r = 0; r < tile->rows; r++)
        rows[r] = (sim_row){.i = tile->i + r, .top = -INFINITY};
    for (int64_t n = 0; keys.begin < keys.end && n < count; n++) {
        tile->j = (first + (head->design->keys_descend ? count - 1 - n : n)) * size;
        tile->cols = cpu_min(size, head->at.skv - tile->j);
        attend_tile(head, tile, rows);
    }
    const int64_t dv = head->at.problem->dv;
    for (int64_t r = 0; r < tile->rows; r++) {
        const sim_result result = head->design->finish(head, &rows[r]);
        head->at.lse[tile->i + r] = result.lse;
        for (int64_t e = 0; e < dv; e++)
            head->at.o[(tile->i + r) * dv + e] *= result.factor;
    }
}

const char *sim_forward(void *state, const ac_problem *problem) {
    sim_head head;
    cpu_tile tile = {0};
    sim_lay_out(&head, &tile, &(cpu_running){0}, state, problem);
    for (int64_t b = 0; b < problem->b; b++) {
        for (int64_t h = 0; h < problem->hq; h++) {
            sim_begin_head(&head, b, h);
            memset(head.at.o, 0, (size_t)(head.at.sq * problem->dv) * sizeof(float));
            for (tile.i = 0; tile.i < head.at.sq; tile.i += QUERIES) {
                tile.rows = cpu_min(QUERIES, head.at.sq - tile.i);
                attend_queries(&head, &tile);
            }
            sim_store(&head, head.at.o, h, head.at.sq, problem->o);
            sim_store(&head, head.at.lse, h, head.at.sq, problem->lse);
        }
    }
    return NULL;
}

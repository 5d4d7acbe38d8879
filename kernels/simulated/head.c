/* What both passes do with one head. */
#include "sim.h"

size_t sim_lay_out(sim_head *head, cpu_tile *tile, cpu_running *running, const sim_kernel *kernel,
                   const ac_problem *problem) {
    static const char *const operands[] = {
        [AC_FP32] = "tf32", [AC_FP16] = "fp16", [AC_BF16] = "bf16",
        [AC_E4M3] = "e4m3", [AC_E5M2] = "e5m2",
    };
    *head = (sim_head){.at = {.cpu = &kernel->cpu, .problem = problem},
                       .design = kernel->design,
                       .unit = unit_find(kernel->gpu, operands[problem->q->dtype]),
                       .unstaged = kernel->unstaged,
                       .mended = kernel->mended};
    size_t used = cpu_lay_out(&head->at, tile, running) / sizeof(float);
    const struct {
        float **array;
        int64_t count;
    } arrays[] = {
        {&head->dk_sum, problem->skv * problem->d},
        {&head->dv_sum, problem->skv * problem->dv},
        {&head->room, sim_multiply_room(cpu_max(SIM_MOST_TILE, sim_head_size(problem)))},
    };
    for (size_t n = 0; n < sizeof arrays / sizeof *arrays; n++) {
        *arrays[n].array = problem->workspace ? (float *)problem->workspace + used : NULL;
        used += (size_t)arrays[n].count;
    }
    return used * sizeof(float);
}

void sim_begin_head(sim_head *head, int64_t b, int64_t h) {
    cpu_begin_head(&head->at, b, h);
    head->design->begin(head);
}

void sim_scores(const sim_head *head, cpu_tile *tile) {
    const int64_t d = head->at.problem->d;
    memset(tile->s, 0, (size_t)(tile->rows * tile->cols) * sizeof *tile->s);
    sim_multiply(head, CPU_TRANSPOSE_B, tile->rows, tile->cols, d, head->at.q + tile->i * d,
                 head->at.k + tile->j * d, tile->s);
    head->design->modify(head, tile);
    cpu_mask(&head->at, tile);
}

void sim_convert_p(const sim_head *head, const cpu_tile *tile) {
    const ac_dtype dtype = head->at.problem->q->dtype;
    const sim_design *design = head->design;
    for (int64_t n = 0; n < tile->rows * tile->cols; n++)
        tile->s[n] =
            design->convert_p ? design->convert_p(head, tile->s[n]) : ac_round(dtype, tile->s[n]);
    cpu_drop(&head->at, tile, tile->s);
}

void sim_store(const sim_head *head, float *from, int64_t h, int64_t rows, const ac_tensor *to) {
    for (int64_t n = 0; n < rows * to->shape[3]; n++)
        from[n] = sim_convert(to->dtype, from[n], head->design->truncates && to->dtype == AC_BF16);
    cpu_store(&head->at, from, h, rows, to);
}

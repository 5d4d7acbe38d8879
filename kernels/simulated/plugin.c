/* The simulated kernel that the option sim=NAME chooses. Each declares the preset of its name. */
#include "sim.h"

typedef struct {
    const char *name, *gpu;
    const sim_design *design;
    uint32_t preset;
} choice;

static const choice choices[] = {
    {"fa2-a100", "a100", &sim_flash2, AC_PRESET_FA2_A100},
    {"fa3-h100", "h100", &sim_flash3, AC_PRESET_FA3_H100},
    {"fa4-b200", "b200", &sim_flash4, AC_PRESET_FA4_B200},
    {"efficient-a100", "a100", &sim_efficient, AC_PRESET_EFFICIENT_A100},
    {"ck-mi200", "mi200", &sim_ck, AC_PRESET_CK_MI200},
    {"ck-mi300", "mi300", &sim_ck, AC_PRESET_CK_MI300},
};

typedef struct {
    sim_kernel kernel; /* first, so that the passes can take this as their state */
    uint32_t habits;
    bool undeclared; /* it keeps them to itself, to show what they allow */
} plugin;

static const char *choose(ac_kernel *table, const char *name) {
    plugin *state = table->state;
    for (const choice *c = choices; c < choices + sizeof choices / sizeof *choices; c++) {
        if (strcmp(name, c->name) != 0)
            continue;
        state->kernel.design = c->design;
        state->kernel.gpu = c->gpu;
        state->kernel.limits = (ac_limits){.size = sizeof(ac_limits),
                                           .dtypes = c->design->dtypes,
                                           .undefined = c->design->undefined};
        state->habits = c->preset;
        table->name = c->name;
        table->features = c->design->features;
        table->empty_lse = c->design->empty_lse;
        table->limits = &state->kernel.limits;
        return NULL;
    }
    return "there is no such simulated kernel; `attncheck kernels` lists them";
}

/* NVIDIA's kernels also run on its later GPUs. */
static const char *move_to(sim_kernel *kernel, const char *gpu) {
    const matrix_unit *unit = unit_find(gpu, "tf32");
    if (strcmp(kernel->gpu, "a100") != 0 || !unit || unit->adder != UNIT_FUSED)
        return "only the A100's kernels can be moved, to h100 or b200";
    kernel->gpu = unit->gpu;
    return NULL;
}

static const char *configure(ac_kernel *table, const ac_option *option) {
    sim_kernel *kernel = table->state;
    if (!strcmp(option->key, "sim"))
        return choose(table, option->value);
    if (!strcmp(option->key, "gpu") && kernel->design)
        return move_to(kernel, option->value);
    const bool on = !strcmp(option->value, "1");
    if (!strcmp(option->key, "staged"))
        kernel->unstaged = !on;
    else if (!strcmp(option->key, "mended"))
        kernel->mended = on;
    else if (!strcmp(option->key, "declared"))
        ((plugin *)table->state)->undeclared = !on;
    else
        return "the options are gpu, staged, mended and declared";
    return on || !strcmp(option->value, "0") ? NULL : "it must be 0 or 1";
}

static const char *open_kernel(ac_kernel *table) {
    return ((sim_kernel *)table->state)->design ? NULL : "choose a kernel, as in --kernel sim:NAME";
}

static const char *query(void *state, const ac_problem *problem, ac_plan *plan) {
    const plugin *self = state;
    plan->habits = self->undeclared ? 0 : self->habits;
    plan->path = self->kernel.gpu;
    plan->workspace_bytes =
        sim_lay_out(&(sim_head){0}, &(cpu_tile){0}, &(cpu_running){0}, &self->kernel, problem);
    return self->kernel.design->decline(problem);
}

const ac_kernel *attncheck_kernel(void) {
    static plugin state;
    static ac_kernel table;
    cpu_describe(&(ac_kernel){0}, &state.kernel.cpu);
    /* These size the workspace. */
    state.kernel.cpu.options.tile_q = state.kernel.cpu.options.tile_k = SIM_MOST_TILE;
    table = (ac_kernel){
        .size = sizeof table,
        .name = "sim",
        .version = AC_VERSION,
        .device = "CPU",
        .emulated = 1,
        .lse_base = AC_LSE_NATURAL,
        .state = &state,
        .configure = configure,
        .open = open_kernel,
        .query = query,
        .forward = sim_forward,
        .backward = sim_backward,
    };
    return &table;
}

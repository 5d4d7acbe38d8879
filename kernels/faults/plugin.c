/* The cpu kernel, with the fault that the option fault=NAME plants in it. */
#include "fault.h"

typedef struct {
    cpu_kernel cpu; /* first, so that the cpu kernel can take this as its state */
    const fault *planted;
} faulty;

static void plant(ac_kernel *table, const fault *f) {
    faulty *state = table->state;
    state->planted = f;
    table->name = f->name;
    /* A table of stages is nothing but function pointers. */
    for (size_t at = 0; at < sizeof(cpu_stages); at += sizeof(void (*)(void))) {
        void (*stage)(void) = NULL;
        memcpy(&stage, (const char *)&f->stages + at, sizeof stage);
        if (stage)
            memcpy((char *)&state->cpu.stages + at, &stage, sizeof stage);
    }
    state->cpu.options.splits = cpu_max(f->splits, 1);

    if (f->own_dropout)
        cpu_configure(table, &(ac_option){"own_dropout", "1"});
}

static const char *configure(ac_kernel *table, const ac_option *option) {
    /* After fault=NAME, this takes the fault out again, and leaves the options that it set. */
    if (!strcmp(option->key, "dormant")) {
        faulty *state = table->state;
        const cpu_options options = state->cpu.options;
        cpu_describe(&(ac_kernel){0}, &state->cpu);
        state->cpu.options = options;
        state->planted = NULL;
        return NULL;
    }
    if (strcmp(option->key, "fault") != 0)
        return cpu_configure(table, option);
    for (size_t index = 0; fault_at(index); index++) {
        if (!strcmp(fault_at(index)->name, option->value)) {
            plant(table, fault_at(index));
            return NULL;
        }
    }
    return "there is no such fault; `attncheck kernels --faults` lists them";
}

static const char *run(void *state, const ac_problem *problem, bool backward) {
    const fault *f = ((const faulty *)state)->planted;
    ac_problem seen = *problem;
    if (f && f->distort)
        f->distort(&seen, backward);
    const char *error = backward ? cpu_backward(state, &seen) : cpu_forward(state, &seen);
    if (f && f->afterwards)
        f->afterwards(problem, backward);
    return error;
}

static const char *forward(void *state, const ac_problem *problem) {
    return run(state, problem, false);
}

static const char *backward(void *state, const ac_problem *problem) {
    return run(state, problem, true);
}

const ac_kernel *attncheck_kernel(void) {
    static ac_kernel table;
    static faulty state;
    cpu_describe(&table, &state.cpu);
    table.configure = configure;
    table.forward = forward;
    table.backward = backward;
    return &table;
}

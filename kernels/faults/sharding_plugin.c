/* The sharded strategy, with the fault that the option fault=NAME plants in it. */
#include "sharding.h"

static const char *configure(ac_kernel *table, const ac_option *option) {
    if (strcmp(option->key, "fault") != 0)
        return sh_configure(table, option);
    sh_stages *stages = &((sh_strategy *)table->state)->stages;
    for (const sharding_fault *f = sharding_faults; f->name; f++) {
        if (strcmp(f->name, option->value) != 0)
            continue;
        const sh_stages *own = &f->stages;
        *stages = (sh_stages){
            own->load ? own->load : stages->load,       own->head ? own->head : stages->head,
            own->rotate ? own->rotate : stages->rotate, own->attend ? own->attend : stages->attend,
            own->merge ? own->merge : stages->merge,    own->sink ? own->sink : stages->sink,
            own->decode ? own->decode : stages->decode};
        return NULL;
    }
    return "there is no such fault";
}

void attncheck_wrap(ac_kernel *table) {
    static sh_strategy strategy;
    sh_wrap(table, &strategy);
    table->configure = configure;
}

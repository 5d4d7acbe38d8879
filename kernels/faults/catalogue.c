#include "fault.h"

/* Those of serving come last. */
static const fault *const tables[] = {
    mask_faults,    memory_faults, score_faults, softmax_faults, precision_faults,
    conduct_faults, cache_faults,  list_faults,  call_faults,    state_faults};
enum { OTHER_TABLES = 6 };

static const fault *among(size_t count, size_t index) {
    for (size_t n = 0; n < count; n++)
        for (const fault *f = tables[n]; f->name; f++)
            if (index-- == 0)
                return f;
    return NULL;
}

const fault *fault_at(size_t index) {
    return among(sizeof tables / sizeof(const fault *), index);
}

bool fault_is_of_serving(size_t index) {
    return !among(OTHER_TABLES, index);
}

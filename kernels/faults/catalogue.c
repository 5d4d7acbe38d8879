#include "fault.h"

const fault *fault_at(size_t index) {
    static const fault *const tables[] = {mask_faults,    memory_faults,    score_faults,
                                          softmax_faults, precision_faults, conduct_faults};
    for (size_t n = 0; n < sizeof tables / sizeof(const fault *); n++)
        for (const fault *f = tables[n]; f->name; f++)
            if (index-- == 0)
                return f;
    return NULL;
}

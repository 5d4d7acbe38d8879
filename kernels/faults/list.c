/* Prints the catalogue at build time, for the judge, which never loads a kernel. */
#include "fault.h"

#include <stdio.h>

int main(void) {
    for (size_t index = 0; fault_at(index); index++) {
        const fault *f = fault_at(index);
        printf("%s\t%s\t%s\t%s\t%s\n", f->name, f->kind, f->description, f->hint,
               f->needs_lse                 ? "lse"
               : fault_is_of_serving(index) ? "serving"
                                            : "");
    }
    return 0;
}

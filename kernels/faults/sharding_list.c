/* Prints the catalogue at build time, as list.c does. */
#include "sharding.h"

#include <stdio.h>

int main(void) {
    for (const sharding_fault *f = sharding_faults; f->name; f++)
        printf("%s\tsharding\t%s\t%s\t%s\n", f->name, f->description, f->hint,
               f->stages.decode ? "serving" : "");
    return 0;
}

#include "cpu.h"

const ac_kernel *attncheck_kernel(void) {
    static ac_kernel table;
    static cpu_kernel cpu;
    cpu_describe(&table, &cpu);
    return &table;
}

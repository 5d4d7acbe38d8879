#include "sharded.h"

void attncheck_wrap(ac_kernel *table) {
    static sh_strategy strategy;
    sh_wrap(table, &strategy);
}

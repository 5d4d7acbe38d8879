#include "harness/exec/process.h"

#include <criterion/criterion.h>

/* Runs a script as a worker that is late from the start. */
static ac_io hear_late(const char *script, double patience, double *overtime) {
    ac_process p = {.patience = patience};
    cr_assert(ac_process_start(&p, (char *[]){"/bin/bash", "-c", (char *)script, NULL}, NULL));
    ac_process_allow(&p, 0);
    const ac_io io = ac_process_receive(&p, 0, &(char){0}, 1);
    ac_process_stop(&p, 0);
    *overtime = p.overtime;
    return io;
}

Test(process, a_worker_whose_child_is_busy_gets_all_of_the_patience_and_no_more) {
    double overtime = 0;
    cr_assert_eq(hear_late("(while :; do :; done) & wait", 2, &overtime), AC_IO_TIMED_OUT);
    cr_assert_eq(overtime, 2);
}

Test(process, an_idle_worker_does_not) {
    double overtime = 0;
    cr_assert_eq(hear_late("sleep 100", 4, &overtime), AC_IO_TIMED_OUT);
    cr_assert_lt(overtime, 4);
}

Test(process, a_busy_worker_that_answers_late_is_heard) {
    double overtime = 0;
    cr_assert_eq(hear_late("for ((n = 0; n < 50000; n++)); do :; done; echo", 540, &overtime),
                 AC_IO_OK);
    cr_assert_gt(overtime, 0);
}

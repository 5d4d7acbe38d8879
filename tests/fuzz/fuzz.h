/* What the libFuzzer targets share. scripts/fuzz builds and runs them. */
#pragma once

#include "cases/case.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Whatever is accepted has an id, which gives the same case again and is safe in a shell. */
static inline void check_round_trip(const ac_case *c) {
    g_autofree char *id = ac_case_id(c);
    ac_case again;
    g_assert_true(ac_case_parse(&again, id, NULL));
    g_autofree char *same = ac_case_id(&again);
    g_assert_cmpstr(id, ==, same);
    g_assert_cmpuint(strspn(id, G_CSET_a_2_z G_CSET_DIGITS "=,:.+-"), ==, strlen(id));
}

/* Whatever is refused is the user's mistake, with a message. */
static inline void check_refusal(const GError *error) {
    g_assert_true(error && *error->message && ac_error_status(error) == AC_EXIT_USAGE);
}

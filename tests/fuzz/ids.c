#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autofree char *id = g_strndup((const char *)data, size);
    g_autoptr(GError) error = NULL;
    ac_case c;
    if (ac_case_parse(&c, id, &error))
        check_round_trip(&c);
    else
        check_refusal(error);
    return 0;
}

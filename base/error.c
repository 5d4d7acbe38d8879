#include "base/error.h"

static GQuark domain(void) {
    return g_quark_from_static_string("attncheck");
}

bool ac_fail(GError **error, ac_exit code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_propagate_error(error, g_error_new_valist(domain(), (int)code, format, args));
    va_end(args);
    return false;
}

bool ac_fail_in(GError **error, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *place = g_strdup_vprintf(format, args);
    va_end(args);
    g_prefix_error(error, "%s: ", place);
    return false;
}

ac_exit ac_error_status(const GError *error) {
    return error->domain == domain() ? (ac_exit)error->code : AC_EXIT_USAGE;
}

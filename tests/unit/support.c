#include "support.h"

#include "cases/draw.h"

ac_case parsed(const char *id) {
    ac_case c;
    GError *error = NULL;
    cr_assert(ac_case_parse(&c, id, &error), "%s", error ? error->message : "");
    return c;
}

void generate(ac_inputs *inputs, const char *id) {
    const ac_case c = parsed(id);
    ac_inputs_generate(inputs, &c);
}

char *random_id(GRand *random, int longest, int widest) {
    ac_case c;
    while (!ac_case_draw(&c, g_rand_int(random), 0, longest, widest)) {
    }
    return ac_case_id(&c);
}

void expect_error(GError **error, const char *text) {
    cr_assert_not_null(*error, "no error where '%s' was due", text);
    cr_expect(strstr((*error)->message, text), "'%s' lacks '%s'", (*error)->message, text);
    g_clear_error(error);
}

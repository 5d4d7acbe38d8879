#include "support.h"

#include "cases/fill.h"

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

static const char *one_of(GRand *random, const char *const *choices) {
    return choices[g_rand_int_range(random, 0, (gint32)g_strv_length((char **)choices))];
}

#define ONE_OF(...) one_of(random, (const char *[]){__VA_ARGS__, NULL})

char *random_id(GRand *random, int longest, int widest) {
    int fills = 0;
    while (ac_fill_name(fills))
        fills++;
    GString *id = g_string_new(ONE_OF("dtype=fp32", "dtype=fp16", "dtype=bf16"));
    g_string_append(id, ONE_OF("", ",b=2", ",hq=2", ",hq=4,hkv=2", ",hq=3,hkv=1"));
    g_string_append_printf(id, ",sq=%d", g_rand_int_range(random, 1, longest + 1));
    g_string_append_printf(id, ",skv=%d", g_rand_int_range(random, 1, longest + 1));
    g_string_append_printf(id, ",d=%d", g_rand_int_range(random, 1, widest + 1));
    g_string_append_printf(id, ",dv=%d", g_rand_int_range(random, 1, widest + 1));
    g_string_append(id, ONE_OF("", "", ",scale=1", ",scale=-0.3", ",scale=0.0001"));
    g_string_append(id, ONE_OF("", ",causal=1"));
    g_string_append(id, ONE_OF("", ",align=br"));
    g_string_append(id,
                    ONE_OF("", "", ",window=0:0", ",window=3:-1", ",window=-1:2", ",window=40:1"));
    g_string_append_printf(id, ",fill=%s", ac_fill_name(g_rand_int_range(random, 0, fills)));
    g_string_append_printf(id, ",seed=%u", g_rand_int(random));
    return g_string_free(id, FALSE);
}

void expect_error(GError **error, const char *text) {
    cr_assert_not_null(*error, "no error where '%s' was due", text);
    cr_expect(strstr((*error)->message, text), "'%s' lacks '%s'", (*error)->message, text);
    g_clear_error(error);
}

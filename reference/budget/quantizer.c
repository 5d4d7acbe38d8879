#include "reference/budget/quantizer.h"

#include "base/text.h"

#include <inttypes.h>

static const char operand_letters[] = "qkvp";

static const struct {
    const char *name;
    int64_t tokens, channels;
    bool all_heads;
} named_blocks[] = {{"token", 1, AC_WHOLE_AXIS, false},
                    {"channel", AC_WHOLE_AXIS, 1, false},
                    {"head", AC_WHOLE_AXIS, AC_WHOLE_AXIS, false},
                    {"tensor", AC_WHOLE_AXIS, AC_WHOLE_AXIS, true}};

static bool parse_format(ac_quantizer *q, const char *text, GError **error) {
    static const ac_dtype formats[] = {AC_FP16,     AC_BF16,     AC_E4M3, AC_E5M2,
                                       AC_E4M3FNUZ, AC_E5M2FNUZ, AC_INT8, AC_UINT8,
                                       AC_INT4,     AC_UINT4,    AC_E2M1};
    const char *names[G_N_ELEMENTS(formats) + 1] = {0};
    for (size_t n = 0; n < G_N_ELEMENTS(formats); n++)
        names[n] = ac_dtype_format(formats[n])->name;
    int index = 0;
    if (!ac_parse_choice(text, names, &index, error))
        return ac_fail_in(error, "format");
    q->format = formats[index];
    return true;
}

static bool parse_extent(const char *text, int64_t *size) {
    *size = AC_WHOLE_AXIS;
    return !strcmp(text, "all") || ac_parse_integer(text, 1, 1 << 30, size, NULL);
}

static bool parse_block(ac_quantizer *q, const char *text, GError **error) {
    for (size_t n = 0; n < G_N_ELEMENTS(named_blocks); n++) {
        if (!strcmp(text, named_blocks[n].name)) {
            q->tokens = named_blocks[n].tokens;
            q->channels = named_blocks[n].channels;
            q->all_heads = named_blocks[n].all_heads;
            return true;
        }
    }
    g_auto(GStrv) sizes = g_strsplit(text, "x", 2);
    return (*sizes && parse_extent(sizes[1] ? sizes[0] : "1", &q->tokens) &&
            parse_extent(sizes[1] ? sizes[1] : sizes[0], &q->channels)) ||
           ac_fail(error, AC_EXIT_USAGE,
                   "'%s' is not a block; give token, channel, head, tensor, a number of channels, "
                   "or TOKENSxCHANNELS, as in 128xall",
                   text);
}

/* FORMAT[/BLOCK][/centred] */
static bool parse_one(ac_quantizer *q, const char *text, GError **error) {
    g_auto(GStrv) parts = g_strsplit(text, "/", 3);
    guint count = g_strv_length(parts);
    for (guint n = 0; n < count; n++)
        g_strstrip(parts[n]);
    *q = (ac_quantizer){.on = true,
                        .centred = count > 1 && (!strcmp(parts[count - 1], "centred") ||
                                                 !strcmp(parts[count - 1], "centered"))};
    count -= q->centred;
    if (count > 2)
        return ac_fail(error, AC_EXIT_USAGE, "only the word centred can follow the block");
    if (!parse_format(q, count ? parts[0] : "", error))
        return false;
    if (count < 2 && ac_dtype_is_integer(q->format))
        return ac_fail(error, AC_EXIT_USAGE, "an integer format needs a block, as in int8/token");
    return count < 2 || parse_block(q, parts[1], error);
}

static bool assign(ac_quantizer *all, char letter, const ac_quantizer *q, GError **error) {
    const char *found = strchr(operand_letters, letter);
    if (!found)
        return ac_fail(error, AC_EXIT_USAGE, "the operands are q, k, v and p, as in kv:e4m3");
    ac_quantizer *own = all + (found - operand_letters);
    if (own->on)
        return ac_fail(error, AC_EXIT_USAGE, "%c is given twice", letter);
    if (letter == 'p' && (ac_dtype_is_integer(q->format) || q->centred))
        return ac_fail(error, AC_EXIT_USAGE, "p must have a float format, and cannot be centred");
    *own = *q;
    return true;
}

static bool parse_item(ac_quantizer *all, const char *text, GError **error) {
    g_auto(GStrv) halves = g_strsplit(text, ":", 2);
    if (!*halves || !halves[1] || !*g_strstrip(halves[0]))
        return ac_fail(error, AC_EXIT_USAGE,
                       "it must be OPERANDS:FORMAT[/BLOCK], as in kv:e4m3 or q:int8/32");
    ac_quantizer q;
    bool ok = parse_one(&q, halves[1], error);
    for (const char *letter = halves[0]; ok && *letter; letter++)
        ok = assign(all, *letter, &q, error);
    return ok;
}

bool ac_quantizers_parse(ac_quantizer *all, const char *text, GError **error) {
    g_autofree char *lower = g_ascii_strdown(text, -1);
    g_auto(GStrv) items = g_strsplit(lower, ",", -1);
    memset(all, 0, AC_QUANTIZED_OPERANDS * sizeof *all);
    for (char **item = items; *item; item++)
        if (*g_strstrip(*item) && strcmp(*item, "none") != 0 && !parse_item(all, *item, error))
            return ac_fail_in(error, "quantized '%s'", *item);
    return true;
}

static void append_extent(GString *text, const char *before, int64_t size) {
    if (size == AC_WHOLE_AXIS)
        g_string_append_printf(text, "%sall", before);
    else
        g_string_append_printf(text, "%s%" PRId64, before, size);
}

static char *text_of_one(const ac_quantizer *q) {
    GString *text = g_string_new(ac_dtype_format(q->format)->name);
    const gsize bare = text->len;
    for (size_t n = 0; n < G_N_ELEMENTS(named_blocks); n++)
        if (q->tokens == named_blocks[n].tokens && q->channels == named_blocks[n].channels &&
            q->all_heads == named_blocks[n].all_heads)
            g_string_append_printf(text, "/%s", named_blocks[n].name);
    if (q->tokens && text->len == bare) {
        if (q->tokens > 1)
            append_extent(text, "/", q->tokens);
        append_extent(text, q->tokens > 1 ? "x" : "/", q->channels);
    }
    return g_string_free(g_string_append(text, q->centred ? "/centred" : ""), FALSE);
}

char *ac_quantizers_text(const ac_quantizer *all) {
    GString *text = g_string_new(NULL);
    for (int n = 0; n < AC_QUANTIZED_OPERANDS; n++) {
        if (!all[n].on)
            continue;
        const bool followed = n + 1 < AC_QUANTIZED_OPERANDS && all[n + 1].on;
        g_autofree char *own = text_of_one(&all[n]),
                        *next = followed ? text_of_one(&all[n + 1]) : NULL;
        g_string_append_c(text, operand_letters[n]);
        if (g_strcmp0(own, next) != 0)
            g_string_append_printf(text, ":%s,", own);
    }
    return g_string_free(g_string_truncate(text, MAX(text->len, 1) - 1), !ac_quantizers_any(all));
}

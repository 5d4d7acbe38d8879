#include "reference/budget/accuracy.h"

#include "base/text.h"

static const char *const class_names[] = {"exact", "flash", "prescaled", "eager", NULL};

static bool is_fp16(ac_dtype dtype) {
    return dtype == AC_FP16;
}

static bool is_fp32(ac_dtype dtype) {
    return dtype == AC_FP32;
}

static bool is_narrow(ac_dtype dtype) {
    return dtype != AC_FP32;
}

static bool is_16_bits(ac_dtype dtype) {
    return dtype == AC_FP16 || dtype == AC_BF16;
}

static bool is_any(ac_dtype dtype G_GNUC_UNUSED) {
    return true;
}

const ac_habit ac_habits[] = {
    {"flush16", AC_HABIT_FLUSH16, is_fp16},
    {"tf32", AC_HABIT_TF32, is_fp32},
    {"bf16-products", AC_HABIT_BF16_PRODUCTS, is_fp32},
    {"short-sum", AC_HABIT_SHORT_SUM, ac_dtype_is_fp8},
    {"deferred", AC_HABIT_DEFERRED, ac_dtype_is_fp8},
    {"3xtf32", AC_HABIT_3XTF32, is_fp32},
    {"truncates", AC_HABIT_TRUNCATES, is_any},
    {"approx-tanh", AC_HABIT_APPROX_TANH, is_any},
    {"scale16", AC_HABIT_SCALE16, is_narrow},
    {"sinks16", AC_HABIT_SINKS16, is_narrow},
    {"dropout16", AC_HABIT_DROPOUT16, is_16_bits},
    {"gqa16", AC_HABIT_GQA16, is_16_bits},
    {0},
};

const ac_preset ac_presets[] = {
    {"fa2-a100", AC_PRESET_FA2_A100},
    {"fa2-h100", AC_PRESET_FA2_H100},
    {"fa3-h100", AC_PRESET_FA3_H100},
    {"fa4-b200", AC_PRESET_FA4_B200},
    {"efficient-a100", AC_PRESET_EFFICIENT_A100},
    {"efficient-h100", AC_PRESET_EFFICIENT_H100},
    {"ck-mi200", AC_PRESET_CK_MI200},
    {"ck-mi300", AC_PRESET_CK_MI300},
    {0},
};

bool ac_accuracy_is_valid(const ac_accuracy *accuracy) {
    uint32_t unknown = accuracy->habits;
    for (const ac_habit *habit = ac_habits; habit->name; habit++)
        unknown &= ~habit->bit;
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++)
        if ((unsigned)accuracy->level[pass] >= AC_CLASS_COUNT ||
            (unsigned)accuracy->partials[pass] > AC_MAX_PARTIALS)
            return false;
    return !unknown;
}

bool ac_accuracy_covers_backward(const ac_accuracy *accuracy, GError **error) {
    return !ac_quantizers_any(accuracy->quantized) ||
           ac_fail(error, AC_EXIT_USAGE,
                   "quantized has a budget only for the forward pass; leave out dO and the "
                   "gradients, or give the case grad=0");
}

const char *ac_class_name(ac_class level) {
    return class_names[level];
}

static char *text_of_pass(const char *text, ac_pass pass) {
    const char *colon = strchr(text, ':');
    if (!colon)
        return g_strdup(text);
    return pass == AC_FORWARD ? g_strndup(text, (size_t)(colon - text)) : g_strdup(colon + 1);
}

static bool parse_classes(ac_accuracy *accuracy, const char *text, GError **error) {
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++) {
        g_autofree char *word = text_of_pass(text, pass);
        int index = 0;
        if (!ac_parse_choice(word, class_names, &index, error))
            return ac_fail_in(error, "accuracy");
        accuracy->level[pass] = (ac_class)index;
    }
    return true;
}

static bool parse_partials(ac_accuracy *accuracy, const char *text, GError **error) {
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++) {
        g_autofree char *word = text_of_pass(text, pass);
        int64_t count = 0;
        if (!ac_parse_integer(word, 0, AC_MAX_PARTIALS, &count, error))
            return ac_fail_in(error, "partials");
        accuracy->partials[pass] = (int)count;
    }
    return true;
}

char *ac_accuracy_classes(const ac_accuracy *accuracy) {
    const ac_class forward = accuracy->level[AC_FORWARD], backward = accuracy->level[AC_BACKWARD];
    return forward == backward
               ? g_strdup(class_names[forward])
               : g_strconcat(class_names[forward], ":", class_names[backward], NULL);
}

char *ac_accuracy_partials(const ac_accuracy *accuracy) {
    const int forward = accuracy->partials[AC_FORWARD], backward = accuracy->partials[AC_BACKWARD];
    return forward == backward ? g_strdup_printf("%d", forward)
                               : g_strdup_printf("%d:%d", forward, backward);
}

static bool parse_habits(ac_accuracy *accuracy, const char *text, GError **error) {
    enum { HABITS = G_N_ELEMENTS(ac_habits), COUNT = HABITS + G_N_ELEMENTS(ac_presets) };
    const char *names[COUNT];
    for (size_t n = 0; n < COUNT; n++)
        names[n] = n < HABITS ? ac_habits[n].name : ac_presets[n - HABITS].name;
    names[HABITS - 1] = "none";
    g_auto(GStrv) words = g_strsplit(text, ",", -1);
    accuracy->habits = 0;
    for (char **word = words; *word; word++) {
        int index = 0;
        if (!ac_parse_choice(g_strstrip(*word), names, &index, error))
            return ac_fail_in(error, "habits");
        accuracy->habits |=
            index < HABITS ? ac_habits[index].bit : ac_presets[index - HABITS].habits;
    }
    return true;
}

bool ac_accuracy_parse(ac_accuracy *accuracy, const char *classes, const char *partials,
                       const char *habits, GError **error) {
    return (!classes || parse_classes(accuracy, classes, error)) &&
           (!partials || parse_partials(accuracy, partials, error)) &&
           (!habits || parse_habits(accuracy, habits, error));
}

char *ac_accuracy_habits(const ac_accuracy *accuracy) {
    GString *text = g_string_new(accuracy->habits ? "" : "none");
    for (const ac_habit *habit = ac_habits; habit->name; habit++)
        if (accuracy->habits & habit->bit)
            g_string_append_printf(text, "%s%s", text->len ? "," : "", habit->name);
    return g_string_free(text, FALSE);
}

bool ac_lse_style_parse(ac_lse_style *style, const char *base, const char *empty, GError **error) {
    static const char *const bases[] = {"e", "2", NULL};
    int base2 = style->base2;
    double value = style->empty;
    if (base && !ac_parse_choice(base, bases, &base2, error))
        return ac_fail_in(error, "LSE base");
    if (empty && !ac_parse_real(empty, &value, error))
        return ac_fail_in(error, "empty LSE");
    *style = (ac_lse_style){base2, (float)value};
    return true;
}

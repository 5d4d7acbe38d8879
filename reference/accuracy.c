#include "reference/accuracy.h"

#include "base/text.h"

static const char *const class_names[] = {"exact", "flash", "prescaled", "eager", NULL};

const char *ac_class_name(ac_class level) {
    return class_names[level];
}

static char *text_of_pass(const char *text, ac_pass pass) {
    const char *colon = strchr(text, ':');
    if (!colon)
        return g_strdup(text);
    return pass == AC_FORWARD ? g_strndup(text, (size_t)(colon - text)) : g_strdup(colon + 1);
}

bool ac_accuracy_parse_classes(ac_accuracy *accuracy, const char *text, GError **error) {
    for (ac_pass pass = 0; pass < AC_PASS_COUNT; pass++) {
        g_autofree char *word = text_of_pass(text, pass);
        int index = 0;
        if (!ac_parse_choice(word, class_names, &index, error))
            return ac_fail_in(error, "accuracy");
        accuracy->level[pass] = (ac_class)index;
    }
    return true;
}

bool ac_accuracy_parse_partials(ac_accuracy *accuracy, const char *text, GError **error) {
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

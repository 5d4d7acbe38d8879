/* What a kernel declares about its rounding. The budget follows from it. */
#pragma once

#include "cases/slot.h"

enum { AC_CLASS_COUNT = AC_CLASS_EAGER + 1, AC_MAX_PARTIALS = 1 << 20 };

typedef struct {
    ac_class level[AC_PASS_COUNT];
    int partials[AC_PASS_COUNT];
} ac_accuracy;

#define AC_DEFAULT_ACCURACY ((ac_accuracy){.level = {AC_CLASS_FLASH, AC_CLASS_FLASH}})

const char *ac_class_name(ac_class level);

/* Each reads one value for both passes, or FORWARD:BACKWARD. */
bool ac_accuracy_parse_classes(ac_accuracy *accuracy, const char *text, GError **error);
bool ac_accuracy_parse_partials(ac_accuracy *accuracy, const char *text, GError **error);

/* The inverses. The caller frees the text. */
char *ac_accuracy_classes(const ac_accuracy *accuracy);
char *ac_accuracy_partials(const ac_accuracy *accuracy);

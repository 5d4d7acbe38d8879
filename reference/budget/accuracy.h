/* What a kernel declares about its rounding. The budget follows from it. */
#pragma once

#include "reference/budget/quantizer.h"

enum { AC_CLASS_COUNT = AC_CLASS_EAGER + 1, AC_MAX_PARTIALS = 1 << 20 };

typedef struct {
    ac_class level[AC_PASS_COUNT];
    int partials[AC_PASS_COUNT];
    uint32_t habits;
    ac_quantizer quantized[AC_QUANTIZED_OPERANDS]; /* in the forward pass */
} ac_accuracy;

#define AC_DEFAULT_ACCURACY ((ac_accuracy){.level = {AC_CLASS_FLASH, AC_CLASS_FLASH}})

const char *ac_class_name(ac_class level);

/* A row of the habit table, which has one for each AC_HABIT of kernel.h and ends with a NULL name.
 */
typedef struct {
    const char *name;
    uint32_t bit;
    bool (*applies)(ac_dtype products); /* to a kernel that multiplies in this dtype */
} ac_habit;

extern const ac_habit ac_habits[];

/* One for each AC_PRESET of kernel.h, and then a NULL name. */
typedef struct {
    const char *name;
    uint32_t habits;
} ac_preset;

extern const ac_preset ac_presets[];

/* Whether each class, count and habit is one that this release knows. */
bool ac_accuracy_is_valid(const ac_accuracy *accuracy);

/* Refuses a declaration that has no budget for the case's backward pass. */
bool ac_accuracy_covers_backward(const ac_accuracy *accuracy, GError **error);

/* Applies each text that is not NULL. The first two are one value for both passes, or
 * FORWARD:BACKWARD. Habits are names of habits or presets joined by commas, or `none`. */
bool ac_accuracy_parse(ac_accuracy *accuracy, const char *classes, const char *partials,
                       const char *habits, GError **error);

/* The inverses. The caller frees the text. */
char *ac_accuracy_classes(const ac_accuracy *accuracy);
char *ac_accuracy_partials(const ac_accuracy *accuracy);
char *ac_accuracy_habits(const ac_accuracy *accuracy);

/* How a kernel writes LSE. For an empty row, -inf is right as well as `empty`. */
typedef struct {
    bool base2;
    float empty;
} ac_lse_style;

#define AC_DEFAULT_LSE_STYLE ((ac_lse_style){.empty = -INFINITY})

/* Applies each text that is not NULL. The base is `e` or 2. */
bool ac_lse_style_parse(ac_lse_style *style, const char *base, const char *empty, GError **error);

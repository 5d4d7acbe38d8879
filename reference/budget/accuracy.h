/* What a kernel declares about its rounding. The budget follows from it. */
#pragma once

#include "cases/tensors.h"

enum { AC_CLASS_COUNT = AC_CLASS_EAGER + 1, AC_MAX_PARTIALS = 1 << 20, AC_HABIT_COUNT = 5 };

typedef struct {
    ac_class level[AC_PASS_COUNT];
    int partials[AC_PASS_COUNT];
    uint32_t habits;
} ac_accuracy;

#define AC_DEFAULT_ACCURACY ((ac_accuracy){.level = {AC_CLASS_FLASH, AC_CLASS_FLASH}})

const char *ac_class_name(ac_class level);

/* Applies each text that is not NULL. The first two are one value for both passes, or
 * FORWARD:BACKWARD. Habits are names joined by commas, or `none`. */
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

/* What the operands of a matrix product are held in, given the dtype and the habits. */
typedef struct {
    ac_format format;
    double unit;
    bool narrowed;      /* fp32 inputs are themselves rounded to it */
    bool may_truncate;  /* ... or truncated */
    double flush_below; /* magnitudes under this become zero */
    double p_scale;     /* the least that P is multiplied by before it is rounded */
    double sum_step;    /* the mean relative loss of one step of a matrix unit's sum */
} ac_operands;

ac_operands ac_accuracy_operands(const ac_accuracy *accuracy, const ac_case *c);

static inline double ac_operands_round(const ac_operands *operands, double x) {
    const double rounded = ac_format_quantise(&operands->format, x);
    return fabs(x) < operands->flush_below ? 0 : rounded;
}

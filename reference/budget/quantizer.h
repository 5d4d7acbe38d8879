/* How a kernel rounds an operand to a narrower format before it multiplies it. A declaration lists
 * these, as in "qk:int8/128xall,v:e4m3/channel". docs/serving.md has the spelling. */
#pragma once

#include "cases/tensors.h"

/* The first three are AC_Q, AC_K and AC_V. */
enum { AC_QUANTIZED_P = AC_V + 1, AC_QUANTIZED_OPERANDS };

/* As the size of a block: all of a sequence's tokens, or of a token's channels. */
#define AC_WHOLE_AXIS (INT64_C(1) << 40)

typedef struct {
    bool on;
    ac_dtype format;
    /* The block that shares a scale, which is made from its largest magnitude; or, for an unsigned
     * format, from its least and greatest values. With zeros, the scale is 1. */
    int64_t tokens, channels;
    bool all_heads; /* the block takes in every sequence and head */
    bool centred;   /* the mean over the sequence's tokens is taken out first */
} ac_quantizer;

/* Sets all AC_QUANTIZED_OPERANDS of them. The text may be `none`. */
bool ac_quantizers_parse(ac_quantizer *all, const char *text, GError **error);

/* The inverse, with one spelling for each meaning; or NULL if none is on. The caller frees it. */
char *ac_quantizers_text(const ac_quantizer *all);

static inline bool ac_quantizers_any(const ac_quantizer *all) {
    return all[AC_Q].on || all[AC_K].on || all[AC_V].on || all[AC_QUANTIZED_P].on;
}

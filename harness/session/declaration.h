/* What a user declares for saved outputs, since their kernel cannot be asked. */
#pragma once

#include "harness/judge/verdict.h"

typedef struct {
    char *classes, *partials, *habits, *quantized, *lse_base, *empty_lse;
} ac_declaration;

void ac_declaration_clear(ac_declaration *d);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_declaration, ac_declaration_clear)

/* A flag overrides what a file declares. */
bool ac_declaration_apply(const ac_declaration *d, ac_verdict *verdict, GError **error);

/* Appends those that were given, as a shell takes them. */
void ac_declaration_describe(const ac_declaration *d, GString *line);

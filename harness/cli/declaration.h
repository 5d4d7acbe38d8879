/* The options that declare, for saved outputs, what their kernel cannot be asked. */
#pragma once

#include "harness/cli/cli.h"
#include "harness/judge/verdict.h"

typedef struct {
    char *classes, *partials, *habits, *lse_base, *empty_lse;
} ac_declaration;

void ac_declaration_add_options(ac_declaration *c, GOptionContext *options);
void ac_declaration_clear(ac_declaration *c);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_declaration, ac_declaration_clear)

/* A flag overrides what a file declares. */
bool ac_declaration_apply(const ac_declaration *c, ac_verdict *verdict, GError **error);

/* Appends those that were given, as a shell takes them. */
void ac_declaration_describe(const ac_declaration *c, GString *line);

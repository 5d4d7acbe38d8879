/* The options that declare, for saved outputs, what their kernel cannot be asked. */
#pragma once

#include "harness/cli/cli.h"
#include "harness/verdict.h"

typedef struct {
    char *classes, *partials, *habits, *lse_base, *empty_lse;
} ac_claims;

void ac_claims_add_options(ac_claims *c, GOptionContext *options);
void ac_claims_clear(ac_claims *c);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_claims, ac_claims_clear)

/* A flag overrides what a file declares. */
bool ac_claims_apply(const ac_claims *c, ac_verdict *verdict, GError **error);

/* Appends those that were given, as a shell takes them. */
void ac_claims_describe(const ac_claims *c, GString *line);

/* The commands, and how each parses its options. Only this folder prints, or decides an exit
 * status. */
#pragma once

#include "base/error.h"

typedef struct {
    const char *program; /* as the user typed it */
    const char *command_line;
    const char *usage, *summary; /* of this command */
    char **argv;                 /* the command's name, then its arguments */
} ac_cli;

/* Each returns the exit status, unless it sets the error. */
ac_exit ac_command_list(ac_cli *cli, GError **error);
ac_exit ac_command_golden(ac_cli *cli, GError **error);
ac_exit ac_command_run(ac_cli *cli, GError **error);
ac_exit ac_command_check(ac_cli *cli, GError **error);
ac_exit ac_command_explain(ac_cli *cli, GError **error);
ac_exit ac_command_shrink(ac_cli *cli, GError **error);
ac_exit ac_command_qualify(ac_cli *cli, GError **error);
ac_exit ac_command_verify(ac_cli *cli, GError **error);
ac_exit ac_command_diff(ac_cli *cli, GError **error);
ac_exit ac_command_merge(ac_cli *cli, GError **error);
ac_exit ac_command_kernels(ac_cli *cli, GError **error);
ac_exit ac_command_selftest(ac_cli *cli, GError **error);
ac_exit ac_command_doctor(ac_cli *cli, GError **error);
ac_exit ac_command_completion(ac_cli *cli, GError **error);
ac_exit ac_command_complete(ac_cli *cli, GError **error);
ac_exit ac_command_bridge(ac_cli *cli, GError **error);

/* One row of a table of options. Text is taken as bytes, whatever the locale. */
#define AC_OPTION(name, type, where, value, help) \
    { name, 0, G_OPTION_FLAG_NONE, G_OPTION_ARG_##type, where, help, value }

GOptionContext *ac_cli_options(const ac_cli *cli, const GOptionEntry *entries);

/* Leaves the arguments that are not options in *operands; if that is NULL there must be none. */
bool ac_cli_parse(const ac_cli *cli, GOptionContext *options, GStrv *operands, GError **error);

/* Runs another attncheck with these arguments, and says whether it exited 0. The caller frees what
 * it printed; `err` may be NULL. */
bool ac_cli_call(const char *const *arguments, char **out, char **err);

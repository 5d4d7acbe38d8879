/* What the commands share. Only this folder prints, or decides an exit status. */
#pragma once

#include "base/error.h"
#include "golden/cache.h"

#include <signal.h>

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
ac_exit ac_command_bridge(ac_cli *cli, GError **error);

/* One row of a table of options. Text is taken as bytes, whatever the locale. */
#define AC_OPTION(name, type, where, value, help) \
    { name, 0, G_OPTION_FLAG_NONE, G_OPTION_ARG_##type, where, help, value }

GOptionContext *ac_cli_options(const ac_cli *cli, const GOptionEntry *entries);

/* Leaves the arguments that are not options in *operands; if that is NULL there must be none. */
bool ac_cli_parse(const ac_cli *cli, GOptionContext *options, GStrv *operands, GError **error);

/* The option's value, or else the environment variable's; NULL if neither says anything. */
const char *ac_cli_setting(const char *option, const char *variable);

/* The next line of standard input, which the caller frees; NULL at its end. */
char *ac_cli_read_line(void);

/* A line on standard error. */
void ac_cli_notice(const char *message);

/* A status line on standard error, if that is a terminal. NULL erases it. */
void ac_cli_progress(size_t done, size_t total, const char *current);

/* From now on the first Ctrl-C, SIGTERM or SIGHUP, or a closed pipe, only sets the flag. */
const volatile sig_atomic_t *ac_cli_catch_interrupts(void);

/* --cache, --cache-size and --no-cache. */
typedef struct {
    char *folder, *size;
    gboolean off;
    ac_cache cache;
} ac_cache_options;

void ac_cache_options_add(ac_cache_options *o, GOptionContext *options);
bool ac_cache_options_apply(ac_cache_options *o, GError **error);
void ac_cache_options_clear(ac_cache_options *o);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_cache_options, ac_cache_options_clear)

/* FOLDER/NAME.h5, where the name is the id in a form that any file system takes. */
char *ac_cli_case_file(const char *folder, const ac_case *c, const char *suffix);

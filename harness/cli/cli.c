#include "harness/cli/cli.h"

#include "base/text.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

GOptionContext *ac_cli_options(const ac_cli *cli, const GOptionEntry *entries) {
    GOptionContext *options = g_option_context_new(cli->usage);
    g_option_context_set_summary(options, cli->summary);
    g_option_context_add_main_entries(options, entries, NULL);
    return options;
}

bool ac_cli_parse(const ac_cli *cli, GOptionContext *options, GStrv *operands, GError **error) {
    g_auto(GStrv) rest = NULL;
    const GOptionEntry entries[] = {
        AC_OPTION(G_OPTION_REMAINING, FILENAME_ARRAY, &rest, NULL, NULL), {0}};
    g_option_context_add_main_entries(options, entries, NULL);
    g_auto(GStrv) argv = g_strdupv(cli->argv);
    if (!g_option_context_parse_strv(options, &argv, error))
        return ac_fail_in(error, "%s", cli->argv[0]);
    if (operands)
        *operands = g_steal_pointer(&rest);
    return !rest || ac_fail(error, AC_EXIT_USAGE, "unexpected '%s'; see attncheck %s --help", *rest,
                            cli->argv[0]);
}

char *ac_cli_read_line(void) {
    g_autofree char *line = NULL;
    size_t room = 0;
    return getline(&line, &room, stdin) < 0 ? NULL : g_strchomp(g_steal_pointer(&line));
}

void ac_cli_notice(const char *message) {
    ac_cli_progress(0, 0, NULL);
    fprintf(stderr, "attncheck: %s\n", message);
}

void ac_cli_progress(size_t done, size_t total, const char *current) {
    struct winsize window;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window))
        return;
    g_autofree char *line =
        current ? g_strdup_printf("[%zu/%zu] %s", done + 1, total, current) : NULL;
    fprintf(stderr, "\r\033[K%.*s", window.ws_col ? window.ws_col - 1 : 79, line ? line : "");
}

/* A signal handler has nowhere else to leave word. */
static volatile sig_atomic_t interrupted;

static void on_interrupt(int number G_GNUC_UNUSED) {
    interrupted = 1;
}

const volatile sig_atomic_t *ac_cli_catch_interrupts(void) {
    const struct sigaction action = {.sa_handler = on_interrupt,
                                     .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGHUP, &action, NULL);
    /* Every later write to a closed pipe raises it again. */
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = SA_RESTART},
              NULL);
    return &interrupted;
}

void ac_cache_options_add(ac_cache_options *o, GOptionContext *options) {
    const GOptionEntry entries[] = {
        AC_OPTION("cache", FILENAME, &o->folder, "DIR",
                  "Keep goldens here ($ATTNCHECK_CACHE, or ~/.cache/attncheck)"),
        AC_OPTION("cache-size", FILENAME, &o->size, "MB",
                  "Keep at most this much ($ATTNCHECK_CACHE_SIZE, or 10000)"),
        AC_OPTION("no-cache", NONE, &o->off, NULL, "Neither read nor write the cache"),
        {0}};
    g_option_context_add_main_entries(options, entries, NULL);
}

const char *ac_cli_setting(const char *option, const char *variable) {
    const char *value = option ? option : g_getenv(variable);
    return value && *value ? value : NULL;
}

bool ac_cache_options_apply(ac_cache_options *o, GError **error) {
    const char *size = ac_cli_setting(o->size, "ATTNCHECK_CACHE_SIZE");
    int64_t megabytes = 10000;
    if (size && !ac_parse_integer(size, 0, INT32_MAX, &megabytes, error))
        return ac_fail_in(error, "cache size, in MB");
    const char *chosen = ac_cli_setting(o->folder, "ATTNCHECK_CACHE");
    char *folder =
        chosen ? g_strdup(chosen) : g_build_filename(g_get_user_cache_dir(), "attncheck", NULL);
    g_free(o->folder);
    o->folder = folder;
    o->cache = (ac_cache){.folder = o->off ? NULL : folder,
                          .max_bytes = megabytes * 1000000,
                          .notice = ac_cli_notice};
    return true;
}

void ac_cache_options_clear(ac_cache_options *o) {
    g_free(o->folder);
    g_free(o->size);
}

char *ac_cli_case_file(const char *folder, const ac_case *c, const char *suffix) {
    g_autofree char *id = ac_case_id(c);
    const ac_digest digest = ac_digest_of(id, strlen(id));
    /* CI artifact stores refuse colons, and file systems long names. */
    g_strdelimit(id, ":", '_');
    g_autofree char *name = strlen(id) <= 180
                                ? g_strconcat(id, suffix, ".h5", NULL)
                                : g_strdup_printf("%.160s-%.16s%s.h5", id, digest.hex, suffix);
    return g_build_filename(folder, name, NULL);
}

#include "base/text.h"
#include "harness/cli/cli.h"
#include "harness/cli/terminal.h"
#include "harness/exec/bundle.h"

#include <locale.h>
#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

/* How a command is stopped by a signal. */
typedef enum {
    DIES,         /* it is brief or has one process, and leaves nothing behind */
    IS_SPLIT,     /* all of it runs in a judge */
    SPLITS_ITSELF /* it has something to report even then */
} stopping;

static const struct {
    const char *name, *usage, *summary; /* one with no summary is not for users */
    ac_exit (*function)(ac_cli *cli, GError **error);
    stopping stops;
} commands[] = {
    {"run", "--kernel K [--suite S | --case ID | --inputs FILE.h5...]",
     "Run a kernel on cases, and judge its outputs.", ac_command_run, SPLITS_ITSELF},
    {"check", "FILE.h5...", "Judge outputs that are saved as HDF5, safetensors, npz or pt.",
     ac_command_check, SPLITS_ITSELF},
    {"explain", "(--kernel K (--case ID | --inputs FILE.h5) | FILE.h5)",
     "Say where a failure's errors lie, and what would account for them.", ac_command_explain,
     IS_SPLIT},
    {"shrink", "--kernel K --case ID", "Find a small case that fails in the same way.",
     ac_command_shrink, SPLITS_ITSELF},
    {"diff", "A B", "Say what changed between two result folders.", ac_command_diff, DIES},
    {"merge", "DIR... [--out DIR]", "Make one report from the results of a suite's parts.",
     ac_command_merge, SPLITS_ITSELF},
    {"qualify", "--profile P (--kernel K | --outputs DIR | --export DIR | --list) [--out DIR]",
     "Run a frozen list of cases, and make a self-attested package.", ac_command_qualify,
     SPLITS_ITSELF},
    {"verify", "DIR", "Check that such a package is whole, and meets its claims.",
     ac_command_verify, DIES},
    {"list", "(--suite S | --case ID | --kernel K)", "Print the id of each case.", ac_command_list,
     IS_SPLIT},
    {"golden", "(--suite S | --case ID)",
     "Make goldens: inputs, expected values and each element's sigma.", ac_command_golden,
     IS_SPLIT},
    {"kernels", "", "List the bundled kernels, and what each declares.", ac_command_kernels,
     IS_SPLIT},
    {"selftest", "", "Show that the suite catches every planted fault, and passes correct kernels.",
     ac_command_selftest, IS_SPLIT},
    {"doctor", "", "Say what this machine has for attncheck, and how to add what it lacks.",
     ac_command_doctor, DIES},
    {"completion", "(bash | zsh | fish)", "Print a script that completes commands in a shell.",
     ac_command_completion, DIES},
    {"complete", "", NULL, ac_command_complete, DIES},
    {"bridge", "", NULL, ac_command_bridge, DIES},
};

static void print_help(FILE *stream) {
    fputs("attncheck says whether an attention kernel's error is rounding or a bug.\n\n"
          "Usage: attncheck COMMAND [OPTION...]\n\n",
          stream);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        if (commands[i].summary)
            fprintf(stream, "  %-10s %s\n", commands[i].name, commands[i].summary);
    fputs("\nEach command takes --help. To start: attncheck run --kernel cpu\n"
          "--version prints the release. --include-dir prints the folder of the C headers, and\n"
          "--examples-dir that of the plugins and adapters to copy.\n\n"
          "Exit status: 0 passed; 1 the kernel failed; 2 bad usage or input; 3 nothing could be\n"
          "tested; 4 an error in attncheck itself.\n",
          stream);
}

static void print_folder(const char *name) {
    g_autofree char *folder = ac_bundle_path("", name, "");
    puts(folder);
}

static ac_exit perform(size_t index, ac_cli *cli, GError **error) {
    g_auto(ac_split) split = {0};
    if (commands[index].stops != DIES)
        split.interrupted = ac_terminal_catch_interrupts();
    if (commands[index].stops == IS_SPLIT && !ac_split_begin(&split, error))
        return AC_EXIT_INTERNAL;
    return split.judge ? ac_split_await(&split, error) : commands[index].function(cli, error);
}

static void do_nothing(int number G_GNUC_UNUSED) {
}

static ac_exit dispatch(char **argv, GError **error) {
    g_autoptr(GString) line = g_string_new(NULL);
    ac_append_shell_word(line, argv[0]);
    ac_append_shell_word(line, argv[1]);
    for (char **word = argv + 2; *word; word++)
        ac_append_shell_word(line, *word);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        if (strcmp(argv[1], commands[i].name) != 0)
            continue;
        g_autofree char *name = g_strconcat("attncheck ", argv[1], NULL);
        g_set_prgname(name);
        ac_cli cli = {argv[0], line->str + 1, commands[i].usage, commands[i].summary, argv + 1};
        return perform(i, &cli, error);
    }
    if (!strcmp(argv[1], "--version"))
        puts("attncheck " AC_VERSION);
    else if (!strcmp(argv[1], "--include-dir"))
        print_folder("include");
    else if (!strcmp(argv[1], "--examples-dir"))
        print_folder("kernels/example");
    else if (g_strv_contains((const char *[]){"--help", "-h", "help", NULL}, argv[1]))
        print_help(stdout);
    else
        ac_fail(error, AC_EXIT_USAGE, "there is no command '%s'; see attncheck --help", argv[1]);
    return AC_EXIT_PASSED;
}

/* As when it is piped to `head`, which wants no more and has no use for a complaint. */
static bool output_is_unread(void) {
    struct pollfd output = {STDOUT_FILENO, 0, 0};
    return poll(&output, 1, 0) > 0 && output.revents & POLLERR;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_help(stderr);
        return AC_EXIT_USAGE;
    }
    setlocale(LC_CTYPE, "");
    /* HDF5 would crash as it tidied up after a file that a full disk kept it from closing. */
    H5dont_atexit();
    /* A write past `ulimit -f` then fails as one to a full disk does. */
    signal(SIGXFSZ, do_nothing);
    /* Tiles are allocated and freed all the time. Left to itself, glibc would map each afresh. */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
    mallopt(M_TOP_PAD, 64 << 20);

    g_autoptr(GError) error = NULL;
    ac_exit status = dispatch(argv, &error);
    const bool unwritten = !error && (fflush(stdout) || ferror(stdout));
    if (unwritten)
        ac_fail(&error, AC_EXIT_USAGE, "cannot write to standard output");
    if (error) {
        status = ac_error_status(error);
        if (!((unwritten || status == AC_EXIT_INTERRUPTED) && output_is_unread()))
            ac_terminal_notice(error->message);
    }
    /* Looked for here, so that it holds even when the options do not parse. */
    if (status > AC_EXIT_FAILED && g_strv_contains((const char **)argv, "--bisect"))
        return status == AC_EXIT_UNTESTED ? 125 : 128;
    return (int)status;
}

/* Shell completion. Each shell's script only hands the line to `attncheck complete`, so what is
 * offered always belongs to the command that is installed. */
#include "base/text.h"
#include "cases/corner.h"
#include "harness/cli/cli.h"
#include "harness/exec/bundle.h"
#include "reference/budget/accuracy.h"

#include <stdio.h>

static const char *const shells[] = {"bash", "zsh", "fish", NULL};

/* Bash breaks words at colons and equals signs, so it wants only what follows the last of them. */
static const char *const scripts[] = {
    "_attncheck() {\n"
    "  local line=${COMP_LINE:0:COMP_POINT}\n"
    "  local word=${line##* }\n"
    "  mapfile -t COMPREPLY < <(\"${1/#\\~/$HOME}\" complete \"$line\" 2>/dev/null)\n"
    "  COMPREPLY=(\"${COMPREPLY[@]#\"${word%\"$2\"}\"}\")\n"
    "}\n"
    "complete -o default -F _attncheck attncheck\n",

    "_attncheck() {\n"
    "  local line=${(j: :)words[1,CURRENT]}\n"
    "  compadd -- ${(f)\"$(${~words[1]} complete \"$line\" 2>/dev/null)\"} || _files\n"
    "}\n"
    "compdef _attncheck attncheck\n",

    "complete -c attncheck -a '(attncheck complete (commandline -cp) 2>/dev/null)'\n",
};

ac_exit ac_command_completion(ac_cli *cli, GError **error) {
    g_autoptr(GOptionContext) options = ac_cli_options(cli, (const GOptionEntry[]){{0}});
    g_option_context_set_description(options,
                                     "Add this line to ~/.bashrc, or its like to ~/.zshrc:\n"
                                     "  source <(attncheck completion bash)\n"
                                     "In fish, the line is:\n"
                                     "  attncheck completion fish | source");
    g_auto(GStrv) operands = NULL;
    int shell = 0;
    if (!ac_cli_parse(cli, options, &operands, error))
        return AC_EXIT_USAGE;
    if (!operands || operands[1])
        return ac_fail(error, AC_EXIT_USAGE, "name one shell: bash, zsh or fish");
    if (ac_parse_choice(*operands, shells, &shell, error))
        fputs(scripts[shell], stdout);
    return AC_EXIT_PASSED;
}

/* The word that is being typed: a part that is settled, such as "--suite=", and the rest. */
typedef struct {
    const char *settled, *typed;
} word;

static void offer(word w, const char *candidate) {
    if (g_str_has_prefix(candidate, w.typed))
        printf("%s%s\n", w.settled, candidate);
}

static void offer_each(word w, const char *list) {
    g_auto(GStrv) candidates = g_strsplit(list, ", ", -1);
    for (char **candidate = candidates; *candidate; candidate++)
        offer(w, *candidate);
}

static void offer_faults(word w, const char *prefix) {
    g_autoptr(GPtrArray) faults = ac_bundle_faults(NULL);
    for (guint i = 0; faults && i < faults->len; i++) {
        g_autofree char *name =
            g_strconcat(prefix, ((char **)faults->pdata[i])[AC_FAULT_NAME], NULL);
        offer(w, name);
    }
}

static void offer_values(word w, const char *option) {
    static const char *const fixed[][2] = {
        {"--accuracy", "exact, flash, prescaled, eager"},
        {"--lse-base", "e, 2"},
        {"--merge", "fp32, 16"},
        {"--reference", "float64, mpfr"},
        {"--strategy", "ring, all-gather"},
        {"completion", "bash, zsh, fish"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(fixed); i++)
        if (!strcmp(option, fixed[i][0]))
            offer_each(w, fixed[i][1]);
    if (!strcmp(option, "--kernel") || !strcmp(option, "--like")) {
        for (const ac_bundled_kernel *k = ac_bundled_kernels; k->name; k++)
            offer(w, k->name);
        /* There are too many faults to list among the kernels. */
        if (g_str_has_prefix(w.typed, "fa"))
            offer_faults(w, "fault:");
    } else if (!strcmp(option, "--fault")) {
        offer_faults(w, "");
    } else if (!strcmp(option, "--suite") || !strcmp(option, "--profile")) {
        g_autofree char *names =
            !strcmp(option, "--suite") ? ac_bundle_suites() : ac_bundle_profiles();
        offer_each(w, names);
    } else if (!strcmp(option, "--undefined")) {
        for (const ac_corner *corner = ac_corners; corner->name; corner++)
            offer(w, corner->name);
    } else if (!strcmp(option, "--habits")) {
        for (const ac_habit *habit = ac_habits; habit->name; habit++)
            offer(w, habit->name);
        for (const ac_preset *preset = ac_presets; preset->name; preset++)
            offer(w, preset->name);
    }
}

/* The commands or options that a page of help lists. */
static void offer_from_help(word w, const char *command) {
    g_autofree char *help = NULL;
    ac_cli_call((const char *[]){command, "--help", NULL}, &help, NULL);
    g_autoptr(GRegex) entry =
        g_regex_new(strcmp(command, "help") ? "^  (?:-h, )?(--[\\w-]+)" : "^  (\\w+) ",
                    G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (g_regex_match(entry, help, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_autofree char *name = g_match_info_fetch(match, 1);
        offer(w, name);
    }
}

ac_exit ac_command_complete(ac_cli *cli, GError **error) {
    if (!cli->argv[1])
        return ac_fail(error, AC_EXIT_USAGE, "this is for shells; see attncheck completion --help");
    g_auto(GStrv) words = g_regex_split_simple("\\s+", g_strchug(cli->argv[1]), G_REGEX_RAW, 0);
    const guint count = g_strv_length(words);
    if (count < 2)
        return AC_EXIT_PASSED;
    const char *last = words[count - 1];
    const size_t name_length = *last == '-' ? strcspn(last, "=") : 0;
    const bool joined = name_length && last[name_length];
    g_autofree char *option = joined ? g_strndup(last, name_length) : g_strdup(words[count - 2]);
    /* --undefined and --habits take lists. */
    const char *comma = strrchr(last, ',');
    const char *typed = comma ? comma + 1 : joined ? last + name_length + 1 : last;
    g_autofree char *settled = g_strndup(last, (size_t)(typed - last));
    const word w = {settled, typed};
    if (count == 2 && *last == '-')
        offer_each(w, "--examples-dir, --help, --include-dir, --version");
    else if (count == 2)
        offer_from_help(w, "help");
    else if (name_length && !joined)
        offer_from_help(w, words[1]);
    else
        offer_values(w, option);
    return AC_EXIT_PASSED;
}

#include "harness/cli/terminal.h"

#include "base/text.h"
#include "harness/session/collector.h"

#include <math.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

char *ac_terminal_read_line(void) {
    g_autofree char *line = NULL;
    size_t room = 0;
    return getline(&line, &room, stdin) < 0 ? NULL : g_strchomp(g_steal_pointer(&line));
}

void ac_terminal_notice(const char *message) {
    ac_terminal_progress(0, 0, NULL);
    g_autofree char *printable = ac_printable(message);
    fprintf(stderr, "attncheck: %s\n", printable);
}

void ac_terminal_progress(size_t done, size_t total, const char *current) {
    struct winsize window;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window))
        return;
    g_autofree char *line =
        current ? g_strdup_printf("[%zu/%zu] %s", done + 1, total, current) : NULL;
    fprintf(stderr, "\r\033[K%.*s", window.ws_col ? window.ws_col - 1 : 79, line ? line : "");
}

void ac_terminal_share(ac_step *step, int seconds, double share) {
    enum { LOG_SECONDS = 10 };
    g_autofree char *text =
        g_strdup_printf("%.0f%% of the reference for %s", 100 * share, step->name);
    if (isatty(STDERR_FILENO)) {
        ac_terminal_progress(step->done, step->total, text);
    } else if (seconds / LOG_SECONDS > step->seconds / LOG_SECONDS) {
        ac_terminal_notice(text);
    }
    step->seconds = seconds;
}

/* A signal handler has nowhere else to leave word. */
static volatile sig_atomic_t interrupted;

static void on_interrupt(int number) {
    interrupted = 1;
    /* A stream of further signals would keep any sleep from ending. */
    signal(number, SIG_IGN);
}

const volatile sig_atomic_t *ac_terminal_catch_interrupts(void) {
    const struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGPIPE, &action, NULL);
    /* A run under nohup is meant to outlive its terminal. */
    struct sigaction hangup;
    if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
    return &interrupted;
}

static void print(const GString *text) {
    ac_terminal_progress(0, 0, NULL);
    g_autofree char *printable = ac_printable(text->str);
    fputs(printable, stdout);
    fflush(stdout);
}

static void print_times(const json_t *record) {
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "forward %8.3f ms  ", 1e3 * ac_record_median(record, "forward"));
    if (isnan(ac_record_median(record, "backward")))
        g_string_append_printf(text, "%22s", "");
    else
        g_string_append_printf(text, "backward %8.3f ms  ",
                               1e3 * ac_record_median(record, "backward"));
    g_string_append_printf(text, "rms z %.2f  %s\n", ac_record_largest(record, "rms"),
                           ac_record_title(record));
    print(text);
}

static void show(const ac_reporter *r, json_t *record) {
    if (r->streaming) {
        ac_record_print(record, stdout);
    } else if (r->verbose || r->total == 1 || ac_record_is(record, "failed")) {
        g_autoptr(GString) text = g_string_new(NULL);
        g_string_printf(text, "%s %s\n", ac_record_label(record), ac_record_title(record));
        ac_record_describe(record, "  ", text);
        print(g_string_append_c(text, '\n'));
    } else if (!isnan(ac_record_median(record, "forward"))) {
        print_times(record);
    }
}

ac_reporter ac_terminal_reporter(void) {
    return (ac_reporter){.progress = ac_terminal_progress,
                         .share = ac_terminal_share,
                         .notice = ac_terminal_notice,
                         .show = show};
}

ac_session ac_terminal_session(const char *program) {
    return (ac_session){
        .program = program, .reruns = 1, .jobs = 1, .reporter = ac_terminal_reporter()};
}

ac_exit ac_terminal_report(ac_reporter *r, json_t *run, ac_terminal_work *work, void *context,
                           GError **error) {
    g_auto(ac_collector) collector;
    r->split.interrupted = &interrupted;
    r->split.needs_reader = r->streaming;
    if (!ac_collector_open(&collector, r, run, error) || !ac_split_begin(&r->split, error))
        return AC_EXIT_USAGE;
    if (r->split.is_judge) {
        /* The lock on the folder must end with the listener. */
        ac_results_clear(&collector.results);
        work(context, error);
        if (*error)
            ac_reporter_trouble(r, error);
        return AC_EXIT_PASSED;
    }
    g_autoptr(GString) summary = g_string_new(NULL);
    const ac_exit status = ac_collector_run(&collector, summary, error);
    if (!r->streaming)
        print(summary);
    return status;
}

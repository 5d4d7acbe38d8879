#include "harness/cli/terminal.h"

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
    fprintf(stderr, "attncheck: %s\n", message);
}

void ac_terminal_progress(size_t done, size_t total, const char *current) {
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

const volatile sig_atomic_t *ac_terminal_catch_interrupts(void) {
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

static void print(const GString *text) {
    ac_terminal_progress(0, 0, NULL);
    fputs(text->str, stdout);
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
    return (ac_reporter){
        .progress = ac_terminal_progress, .notice = ac_terminal_notice, .show = show};
}

ac_session ac_terminal_session(const char *program) {
    return (ac_session){
        .program = program, .reruns = 1, .jobs = 1, .reporter = ac_terminal_reporter()};
}

bool ac_terminal_begin(ac_reporter *r, json_t *run, size_t total, GError **error) {
    r->interrupted = ac_terminal_catch_interrupts();
    return ac_reporter_begin(r, run, total, error);
}

ac_exit ac_terminal_finish(ac_reporter *r) {
    g_autoptr(GString) summary = g_string_new(NULL);
    const ac_exit status = ac_reporter_finish(r, summary);
    if (!r->streaming)
        print(summary);
    return status;
}

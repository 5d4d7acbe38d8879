#include "harness/session/split.h"

#include "harness/exec/procfs.h"

#include <errno.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* In milliseconds from when the judge is killed: how long a launcher has to clean up after itself,
 * and how long anything is waited for. A command must be gone within two seconds of a signal. */
enum { GRACE = 700, LONGEST_WAIT = 1700 };

static const int interrupts[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};

static void become_judge(ac_split *split, pid_t listener) {
    split->is_judge = true;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != listener)
        _exit(AC_EXIT_INTERRUPTED);
    for (size_t i = 0; i < G_N_ELEMENTS(interrupts); i++)
        if (signal(interrupts[i], SIG_DFL) == SIG_IGN)
            signal(interrupts[i], SIG_IGN);
}

bool ac_split_begin(ac_split *split, GError **error) {
    const pid_t listener = getpid();
    split->inherited = ac_procfs_children();
    /* Whatever outlives the judge then becomes a child of the listener, wherever it has moved. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGCHLD, SIG_DFL);
    fflush(NULL);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) || (split->judge = fork()) < 0)
        return ac_fail(error, AC_EXIT_INTERNAL, "cannot start the judge: %s", g_strerror(errno));
    close(ends[!split->judge]);
    split->socket = ends[!!split->judge];
    split->heard = g_string_new(NULL);
    if (!split->judge)
        become_judge(split, listener);
    return true;
}

bool ac_split_say(const ac_split *split, json_t *message) {
    char *text = json_dumps(message, JSON_COMPACT);
    dprintf(split->socket, "%s\n", text);
    free(text);
    json_decref(message);
    char enough = 0;
    if (TEMP_FAILURE_RETRY(read(split->socket, &enough, 1)) != 1)
        _exit(AC_EXIT_INTERRUPTED);
    return !enough;
}

static void reap(ac_split *split) {
    int status = 0;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (child == split->judge) {
            split->judge = 0;
            split->status = status;
        }
    }
}

/* Adds what comes within a moment to what has been heard. */
static void listen_briefly(ac_split *split) {
    struct pollfd lines[] = {{split->socket, POLLIN, 0},
                             {split->needs_reader ? STDOUT_FILENO : -1, 0, 0}};
    poll(lines, G_N_ELEMENTS(lines), 50);
    if (lines[1].revents)
        raise(SIGPIPE);
    char piece[16384];
    const ssize_t count = recv(split->socket, piece, sizeof piece, MSG_DONTWAIT);
    if (count > 0)
        g_string_append_len(split->heard, piece, count);
    else if (lines[0].revents)
        g_usleep(200); /* the judge is on its way out */
}

json_t *ac_split_hear(ac_split *split) {
    if (split->owes_answer)
        send(split->socket, &(char){(char)split->enough}, 1, MSG_NOSIGNAL);
    g_string_truncate(split->heard, 0);
    while (split->judge && !*split->interrupted && !g_str_has_suffix(split->heard->str, "\n")) {
        listen_briefly(split);
        reap(split);
    }
    /* A signal that goes to every process can make a kernel seem to have crashed. */
    json_t *message = *split->interrupted ? NULL : json_loads(split->heard->str, 0, NULL);
    split->owes_answer = message;
    return message;
}

ac_exit ac_split_end(ac_split *split, GError **error) {
    if (!split->judge && WIFEXITED(split->status))
        return (ac_exit)WEXITSTATUS(split->status);
    split->stopped = g_get_monotonic_time();
    const int fatal = split->judge ? 0 : WTERMSIG(split->status);
    if (split->judge)
        kill(split->judge, SIGKILL);
    bool interrupted = *split->interrupted;
    for (size_t i = 0; i < G_N_ELEMENTS(interrupts); i++)
        interrupted |= fatal == interrupts[i];
    if (interrupted)
        ac_fail(error, AC_EXIT_INTERRUPTED, "interrupted");
    else if (fatal == SIGKILL)
        ac_fail(error, AC_EXIT_INTERNAL, "the judge was killed, perhaps for want of memory");
    else if (fatal)
        ac_fail(error, AC_EXIT_INTERNAL, "the judge crashed with signal %d (%s)", fatal,
                g_strsignal(fatal));
    return AC_EXIT_PASSED;
}

ac_exit ac_split_await(ac_split *split, GError **error) {
    json_decref(ac_split_hear(split));
    return ac_split_end(split, error);
}

/* Returns whether there are any. Each one that dies may leave children of its own. */
static bool find_strays(ac_split *split, bool kill_them) {
    reap(split);
    g_auto(GStrv) children = ac_procfs_children();
    bool any = split->judge;
    for (char **child = children; *child; child++) {
        if (g_strv_contains((const char *const *)split->inherited, *child))
            continue;
        any = true;
        if (kill_them)
            kill((pid_t)g_ascii_strtoll(*child, NULL, 10), SIGKILL);
    }
    return any;
}

void ac_split_clear(ac_split *split) {
    /* Writing the reports may have used up the time, and strays are to be killed all the same. */
    for (int rounds = 0; split->stopped; rounds++) {
        const gint64 elapsed = (g_get_monotonic_time() - split->stopped) / 1000;
        if (!find_strays(split, elapsed > GRACE) || (elapsed > LONGEST_WAIT && rounds > 100))
            split->stopped = 0;
        else
            g_usleep(1000);
    }
    if (split->heard) {
        close(split->socket);
        g_string_free(g_steal_pointer(&split->heard), TRUE);
    }
    g_clear_pointer(&split->inherited, g_strfreev);
}

#include "harness/exec/process.h"

#include "harness/exec/procfs.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* A launcher gets a signal that lets it clean up after itself. */
static void isolate(gpointer when_orphaned) {
    setsid();
    prctl(PR_SET_PDEATHSIG, GPOINTER_TO_INT(when_orphaned));
}

/* The cache holds the right answers, so a kernel is not told where it is. */
static GStrv environment_for_kernels(char **environment) {
    return g_environ_unsetenv(environment ? g_strdupv(environment) : g_get_environ(),
                              "ATTNCHECK_CACHE");
}

static int *unconnected(int count) {
    return memset(g_new(int, (size_t)count), -1, (size_t)count * sizeof(int));
}

/* If the judge is killed, its worker dies with it, but what a kernel has forked would not. A shell
 * outlives the judge by a moment, to kill those. */
static bool start_reaper(ac_process *p, GError **error) {
    g_autofree char *script = g_strdup_printf("read -r _; kill -s KILL -- -%d", p->pid);
    return g_spawn_async_with_pipes(NULL, (char *[]){"/bin/sh", "-c", script, NULL}, NULL,
                                    G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CLOEXEC_PIPES |
                                        G_SPAWN_STDOUT_TO_DEV_NULL | G_SPAWN_STDERR_TO_DEV_NULL,
                                    isolate, NULL, &p->reaper, &p->lifeline, NULL, NULL, error);
}

static void stop_reaper(ac_process *p) {
    if (!p->reaper)
        return;
    close(p->lifeline);
    TEMP_FAILURE_RETRY(waitpid(p->reaper, NULL, 0));
    p->reaper = 0;
}

bool ac_process_start(ac_process *p, char **argv, GError **error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return ac_fail(error, AC_EXIT_INTERNAL, "cannot start a worker: %s", g_strerror(errno));
    g_autoptr(GError) trouble = NULL;
    g_auto(GStrv) environment = environment_for_kernels(NULL);
    const bool started =
        g_spawn_async_with_fds(NULL, argv, environment, G_SPAWN_DO_NOT_REAP_CHILD, isolate,
                               GINT_TO_POINTER(SIGKILL), &p->pid, ends[1], ends[1], -1, &trouble);
    close(ends[1]);
    if (!started) {
        close(ends[0]);
        p->pid = 0;
        return ac_fail(error, AC_EXIT_INTERNAL, "cannot start a worker: %s", trouble->message);
    }
    p->count = 1;
    p->streams = g_memdup2(ends, sizeof *ends);
    if (start_reaper(p, &trouble))
        return true;
    ac_process_stop(p, 0);
    return ac_fail(error, AC_EXIT_INTERNAL, "cannot start a worker: %s", trouble->message);
}

bool ac_process_launch(ac_process *p, char **argv, char **environment, int count, GError **error) {
    g_autoptr(GError) trouble = NULL;
    /* GLib closes the descriptor that it is given, so that cannot be standard error itself. */
    const int output = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3);
    g_auto(GStrv) theirs = environment_for_kernels(environment);
    const bool started = g_spawn_async_with_fds(
        NULL, argv, theirs, G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_SEARCH_PATH, isolate,
        GINT_TO_POINTER(SIGTERM), &p->pid, -1, output, -1, &trouble);
    if (output >= 0)
        close(output);
    if (!started) {
        p->pid = 0;
        return ac_fail(error, AC_EXIT_UNTESTED, "cannot start ranks: %s", trouble->message);
    }
    p->count = count;
    p->streams = unconnected(count);
    p->supervisors = unconnected(count);
    return true;
}

void ac_process_allow(ac_process *p, double seconds) {
    p->deadline = g_get_monotonic_time() + (gint64)(MIN(seconds, 1e9) * G_USEC_PER_SEC);
    p->overtime = 0;
}

/* Moves the deadline on by a step, unless the workers were idle for the last one. Ranks may be on
 * other hosts, and spin as they wait in any case, so they always count as busy. */
static bool extend(ac_process *p) {
    const double step = MIN(p->patience / 4, 5), before = p->used;
    if (p->overtime >= p->patience)
        return false;
    p->used = ac_procfs_session_seconds(p->pid);
    if (p->overtime && !p->supervisors && fabs(p->used - before) < step / 50)
        return false;
    p->overtime += step;
    p->deadline = g_get_monotonic_time() + (gint64)(step * G_USEC_PER_SEC);
    return true;
}

/* Leaves it unreaped, so that its process group's number cannot be given to another. */
static bool has_ended(const ac_process *p) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)p->pid, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid;
}

static bool ends_within(const ac_process *p, double seconds) {
    const gint64 deadline = g_get_monotonic_time() + (gint64)(seconds * G_USEC_PER_SEC);
    while (!has_ended(p) && g_get_monotonic_time() < deadline)
        g_usleep(500);
    return has_ended(p);
}

static void hang_up(int **sockets, int count) {
    for (int n = 0; *sockets && n < count; n++)
        if ((*sockets)[n] >= 0)
            close((*sockets)[n]);
    g_clear_pointer(sockets, g_free);
}

static void describe_ending(ac_process *p, int status) {
    /* A scheduler signals each process of a job in turn. If the command's own signal is on its way,
     * it ends the judge during this second, before the kernel is blamed. */
    const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (signal == SIGTERM || signal == SIGINT || signal == SIGHUP)
        g_usleep(G_USEC_PER_SEC);
    if (WIFSIGNALED(status))
        g_snprintf(p->ending, sizeof p->ending, "crashed with signal %d (%s)", WTERMSIG(status),
                   g_strsignal(WTERMSIG(status)));
    else
        g_snprintf(p->ending, sizeof p->ending, "exited with status %d", WEXITSTATUS(status));
}

void ac_process_stop(ac_process *p, double seconds) {
    if (!p->pid)
        return;
    const bool launched = p->supervisors;
    hang_up(&p->streams, p->count);
    ends_within(p, seconds);
    hang_up(&p->supervisors, p->count);
    if (launched && !ends_within(p, 3)) {
        kill(p->pid, SIGTERM);
        ends_within(p, 5);
    }
    kill(-p->pid, SIGKILL);
    stop_reaper(p);
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(p->pid, &status, 0));
    p->pid = 0;
    if (!launched || p->culprit < 0)
        describe_ending(p, status);
}

/* Waits for a supervisor to speak or hang up. One that gives a status is believed first: the
 * launcher kills the other supervisors, which then say nothing. */
static bool hear_supervisors(ac_process *p, int milliseconds) {
    g_autofree struct pollfd *lines = g_new(struct pollfd, (size_t)p->count);
    for (int n = 0; n < p->count; n++)
        lines[n] = (struct pollfd){p->supervisors[n], POLLIN, 0};
    if (poll(lines, (nfds_t)p->count, milliseconds) <= 0)
        return false;
    for (int n = 0, status = 0; n < p->count; n++) {
        if (!lines[n].revents)
            continue;
        p->culprit = n;
        g_strlcpy(p->ending, "was killed, or its host was lost", sizeof p->ending);
        if (recv(lines[n].fd, &status, sizeof status, MSG_WAITALL) == sizeof status) {
            describe_ending(p, status);
            break;
        }
    }
    return true;
}

bool ac_process_lost_rank(ac_process *p) {
    return p->supervisors && hear_supervisors(p, 200);
}

static ac_io give_up(ac_process *p, ac_io why) {
    p->culprit = -1;
    const bool launched = p->supervisors;
    if (why == AC_IO_DIED && launched)
        hear_supervisors(p, has_ended(p) ? 0 : 5000);
    ac_process_stop(p, why == AC_IO_DIED && !launched ? 5 : 0);
    return why;
}

/* A child of a worker can hold its socket open, so the worker's death is looked for as well. */
static ac_io await(ac_process *p, struct pollfd *wanted, int count) {
    const int lines = count + (p->supervisors ? p->count : 0);
    g_autofree struct pollfd *all = g_new(struct pollfd, (size_t)lines);
    for (int n = 0; n < lines; n++)
        all[n] = n < count ? wanted[n] : (struct pollfd){p->supervisors[n - count], POLLIN, 0};
    for (bool ended = false;; ended = has_ended(p)) {

        const int ready = poll(all, (nfds_t)lines, ended ? 0 : 20);
        memcpy(wanted, all, (size_t)count * sizeof *all);
        for (int n = 0; ready > 0 && n < count; n++)
            if (all[n].revents)
                return AC_IO_OK;
        if (ready > 0 || ended)
            return give_up(p, AC_IO_DIED);
        if (g_get_monotonic_time() > p->deadline && !extend(p))
            return give_up(p, AC_IO_TIMED_OUT);
    }
}

ac_io ac_process_wait(ac_process *p, const int *descriptors, int count, int *ready) {
    g_autofree struct pollfd *wanted = g_new(struct pollfd, (size_t)count);
    for (int n = 0; n < count; n++)
        wanted[n] = (struct pollfd){descriptors[n], POLLIN, 0};
    const ac_io io = await(p, wanted, count);
    for (*ready = 0; !io && !wanted[*ready].revents;)
        ++*ready;
    return io;
}

static ac_io exchange(ac_process *p, int socket, char *data, size_t bytes, bool sending) {
    ac_io result = AC_IO_OK;
    while (bytes && !result) {
        const ssize_t count = sending ? send(socket, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL)
                                      : recv(socket, data, bytes, MSG_DONTWAIT);
        if (count > 0) {
            data += count;
            bytes -= (size_t)count;
        } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
            result = give_up(p, AC_IO_DIED);
        } else {
            result = await(p, &(struct pollfd){socket, sending ? POLLOUT : POLLIN, 0}, 1);
        }
    }
    return result;
}

ac_io ac_process_send(ac_process *p, int worker, const void *data, size_t bytes) {
    return exchange(p, p->streams[worker], (char *)data, bytes, true);
}

ac_io ac_process_receive(ac_process *p, int worker, void *data, size_t bytes) {
    return exchange(p, p->streams[worker], data, bytes, false);
}

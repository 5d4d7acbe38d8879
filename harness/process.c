#include "harness/process.h"

#include <errno.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void isolate(gpointer unused G_GNUC_UNUSED) {
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

bool ac_process_start(ac_process *p, char **argv, GError **error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return ac_fail(error, AC_EXIT_INTERNAL, "cannot start a worker: %s", g_strerror(errno));
    g_autoptr(GError) trouble = NULL;
    const bool started =
        g_spawn_async_with_fds(NULL, argv, NULL, G_SPAWN_DO_NOT_REAP_CHILD, isolate, NULL, &p->pid,
                               ends[1], ends[1], -1, &trouble);
    close(ends[1]);
    p->socket = ends[0];
    if (started)
        return true;
    close(ends[0]);
    p->pid = 0;
    return ac_fail(error, AC_EXIT_INTERNAL, "cannot start a worker: %s", trouble->message);
}

void ac_process_allow(ac_process *p, double seconds) {
    p->deadline = g_get_monotonic_time() + (gint64)(MIN(seconds, 1e9) * G_USEC_PER_SEC);
}

/* Leaves it unreaped, so that its process group's number cannot be given to another. */
static bool has_ended(const ac_process *p) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)p->pid, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid;
}

void ac_process_stop(ac_process *p, double seconds) {
    if (!p->pid)
        return;
    close(p->socket);
    ac_process_allow(p, seconds);
    while (!has_ended(p) && g_get_monotonic_time() < p->deadline)
        g_usleep(500);
    kill(-p->pid, SIGKILL);
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(p->pid, &status, 0));
    p->pid = 0;
    if (WIFSIGNALED(status))
        g_snprintf(p->ending, sizeof p->ending, "crashed with signal %d (%s)", WTERMSIG(status),
                   g_strsignal(WTERMSIG(status)));
    else
        g_snprintf(p->ending, sizeof p->ending, "exited with status %d", WEXITSTATUS(status));
}

static ac_io exchange(ac_process *p, char *data, size_t bytes, bool sending) {
    ac_io result = AC_IO_OK;
    /* A child of the worker can hold the socket open, so its death is looked for as well. */
    for (bool ended = false; bytes && !result;) {
        const ssize_t count = sending ? send(p->socket, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL)
                                      : recv(p->socket, data, bytes, MSG_DONTWAIT);
        if (count > 0) {
            data += count;
            bytes -= (size_t)count;
        } else if (count == 0 || (errno != EAGAIN && errno != EINTR) || ended) {
            result = AC_IO_DIED;
        } else if (p->interrupted && *p->interrupted) {
            result = AC_IO_INTERRUPTED;
        } else if (g_get_monotonic_time() > p->deadline) {
            result = AC_IO_TIMED_OUT;
        } else if (!poll(&(struct pollfd){p->socket, sending ? POLLOUT : POLLIN, 0}, 1, 20)) {
            ended = has_ended(p);
        }
    }
    if (result)
        ac_process_stop(p, result == AC_IO_DIED ? 5 : 0);
    return result;
}

ac_io ac_process_send(ac_process *p, const void *data, size_t bytes) {
    return exchange(p, (char *)data, bytes, true);
}

ac_io ac_process_receive(ac_process *p, void *data, size_t bytes) {
    return exchange(p, data, bytes, false);
}

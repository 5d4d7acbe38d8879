/* attncheck-rank HOST PORT SECRET COUNT WORKER...: what a launcher starts for each rank.
 *
 * It calls the judge, and runs the worker with that connection as its standard input and output.
 * It stays as the worker's supervisor: on a second connection it tells the judge how the worker
 * ended, and it kills the worker, with all that it started, once the judge hangs up. */
#include "harness/worker/wire.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { HOST = 1, PORT, SECRET, COUNT, WORKER };

static int own_rank(void) {
    /* The innermost launcher comes first: mpirun may itself run under Slurm. */
    static const char *const names[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "RANK",
                                        "SLURM_PROCID"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *value = getenv(names[i]);
        if (value)
            return (int)strtol(value, NULL, 10);
    }
    return -1;
}

/* A port that is free now, for torch.distributed to meet on. */
static int free_port(void) {
    struct sockaddr_in address = {.sin_family = AF_INET};
    socklen_t size = sizeof address;
    const int probe = socket(AF_INET, SOCK_STREAM, 0);
    if (probe < 0)
        return 0;
    if (!bind(probe, (struct sockaddr *)&address, size))
        getsockname(probe, (struct sockaddr *)&address, &size);
    close(probe);
    return ntohs(address.sin_port);
}

static int call_judge(char **argv, const ac_wire_join *join) {
    struct addrinfo *found = NULL;
    int line = -1;
    const int trouble =
        getaddrinfo(argv[HOST], argv[PORT], &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    for (const struct addrinfo *at = found; !trouble && at && line < 0; at = at->ai_next) {
        line = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (line >= 0 && connect(line, at->ai_addr, at->ai_addrlen)) {
            close(line);
            line = -1;
        }
    }
    if (line < 0 || send(line, join, sizeof *join, MSG_NOSIGNAL) != sizeof *join) {
        fprintf(stderr, "attncheck-rank %d cannot call %s: %s\n", join->rank, argv[HOST],
                trouble ? gai_strerror(trouble) : strerror(errno));
        _exit(1);
    }
    freeaddrinfo(found);
    setsockopt(line, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(line, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    return line;
}

static void set_number(const char *name, int value) {
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    setenv(name, text, 1);
}

static void become_worker(char **argv, int stream, int rank, const ac_wire_welcome *welcome) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("ATTNCHECK_RANKS", argv[COUNT], 1);
    setenv("WORLD_SIZE", argv[COUNT], 1);
    setenv("MASTER_ADDR", welcome->master_host, 1);
    set_number("MASTER_PORT", welcome->master_port);
    set_number("RANK", rank);
    set_number("LOCAL_RANK", welcome->local_rank);
    dup2(stream, STDIN_FILENO);
    dup2(stream, STDOUT_FILENO);
    execv(argv[WORKER], argv + WORKER);
    fprintf(stderr, "attncheck-rank %d cannot run %s: %s\n", rank, argv[WORKER], strerror(errno));
    _exit(127);
}

/* A launcher may kill the supervisor outright. The worker dies with it, but what a kernel has
 * forked would not, so a reaper waits in the worker's group for the supervisor's end of a pipe to
 * close. */
static void start_reaper(pid_t worker) {
    int ends[2];
    const pid_t reaper = pipe(ends) ? -1 : fork();
    if (reaper < 0)
        return;
    setpgid(reaper, worker);
    close(ends[!reaper]);
    if (reaper)
        return;
    (void)!TEMP_FAILURE_RETRY(read(ends[0], &(char){0}, 1));
    kill(-worker, SIGKILL);
    _exit(0);
}

/* Returns when the worker has ended, the judge has hung up, or the launcher says to stop. */
static int keep(pid_t worker, int line, const sigset_t *signals) {
    struct pollfd events[] = {{line, POLLIN, 0}, {signalfd(-1, signals, 0), POLLIN, 0}};
    struct signalfd_siginfo heard = {0};
    TEMP_FAILURE_RETRY(poll(events, 2, -1));
    if (events[1].revents && read(events[1].fd, &heard, sizeof heard) < 0)
        heard.ssi_signo = 0;
    kill(-worker, SIGKILL);
    int status = 0;
    waitpid(worker, &status, 0);
    waitpid(-worker, NULL, 0); /* the reaper */
    if (heard.ssi_signo == SIGCHLD)
        send(line, &status, sizeof status, MSG_NOSIGNAL);
    return status != 0;
}

int main(int argc, char **argv) {
    const int rank = own_rank();
    if (argc <= WORKER || rank < 0) {
        fputs("attncheck-rank is started by attncheck, with a launcher that numbers its ranks\n",
              stderr);
        return 2;
    }
    ac_wire_join join = {AC_WIRE_MAGIC, rank, strtoull(argv[SECRET], NULL, 10), 0, free_port()};
    const int stream = call_judge(argv, &join);
    join.is_supervisor = 1;
    const int line = call_judge(argv, &join);
    ac_wire_welcome welcome;
    if (recv(line, &welcome, sizeof welcome, MSG_WAITALL) != sizeof welcome)
        return 1;

    sigset_t signals, before;
    sigemptyset(&signals);
    for (const int *number = (const int[]){SIGCHLD, SIGTERM, SIGINT, SIGHUP, 0}; *number; number++)
        sigaddset(&signals, *number);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP}, NULL);
    sigprocmask(SIG_BLOCK, &signals, &before);
    const pid_t worker = fork();
    if (worker < 0)
        return 1;
    if (!worker) {
        sigprocmask(SIG_SETMASK, &before, NULL);
        become_worker(argv, stream, rank, &welcome);
    }
    setpgid(worker, worker);
    close(stream);
    start_reaper(worker);
    return keep(worker, line, &signals);
}

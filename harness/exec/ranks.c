#include "harness/exec/ranks.h"

#include "harness/worker/wire.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct {
    int socket;
    char port[NI_MAXSERV];
    uint64_t secret;           /* so that only this launch's ranks are taken */
    ac_wire_welcome *welcomes; /* by rank; at first, where each rank is */
} reception;

void ac_ranks_setup_clear(ac_ranks_setup *setup) {
    g_clear_pointer(&setup->launcher, g_strfreev);
    g_clear_pointer(&setup->host, g_free);
    g_clear_pointer(&setup->supervisor, g_free);
}

static bool listen_on(reception *r, const char *host, GError **error) {
    struct addrinfo *found = NULL;
    const struct addrinfo hints = {.ai_flags = AI_PASSIVE,
                                   .ai_family = host ? AF_UNSPEC : AF_INET,
                                   .ai_socktype = SOCK_STREAM};
    const int trouble = getaddrinfo(host, "0", &hints, &found);
    if (trouble)
        return ac_fail(error, AC_EXIT_USAGE, "--listen %s: %s", host, gai_strerror(trouble));
    r->socket = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const bool ok = !bind(r->socket, found->ai_addr, found->ai_addrlen) &&
                    !listen(r->socket, SOMAXCONN) &&
                    !getsockname(r->socket, found->ai_addr, &found->ai_addrlen) &&
                    !getnameinfo(found->ai_addr, found->ai_addrlen, NULL, 0, r->port,
                                 sizeof r->port, NI_NUMERICSERV) &&
                    getrandom(&r->secret, sizeof r->secret, 0) == sizeof r->secret;
    const int why = errno;
    freeaddrinfo(found);
    return ok || ac_fail(error, AC_EXIT_USAGE, "cannot listen for ranks on %s: %s",
                         host ? host : "this host", g_strerror(why));
}

/* Open MPI's defaults would probe the network, and spin on cores that the ranks have to share. */
static GStrv environment_for_this_host(void) {
    static const char *const settings[][2] = {
        {"OMPI_MCA_pml", "ob1"},
        {"OMPI_MCA_btl", "self,vader"},
        {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
        {"OMPI_MCA_oob_tcp_if_include", "lo"},
        {"OMPI_MCA_plm", "isolated"},
        {"OMPI_MCA_mpi_yield_when_idle", "1"},
        {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        {"GLOO_SOCKET_IFNAME", "lo"},
    };
    GStrv environment = g_get_environ();
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
        environment = g_environ_setenv(environment, settings[i][0], settings[i][1], FALSE);
    return environment;
}

static GStrv command_of(const ac_ranks_setup *setup, const reception *r, const char *host,
                        char **worker, int count) {
    static const char *const mpirun[] = {"mpirun",    "--quiet", "--oversubscribe",
                                         "--bind-to", "none",    NULL};
    g_autofree char *number = g_strdup_printf("%d", count);
    g_autofree char *secret = g_strdup_printf("%" G_GUINT64_FORMAT, r->secret);
    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    guint placed = 0;
    for (char *const *word = setup->launcher ? setup->launcher : (char *const *)mpirun; *word;
         word++) {
        g_autoptr(GString) text = g_string_new(*word);
        placed += g_string_replace(text, "{n}", number, 0);
        g_strv_builder_add(argv, text->str);
    }
    if (!placed)
        g_strv_builder_add_many(argv, "-n", number, NULL);
    g_strv_builder_add_many(argv, setup->supervisor, host, r->port, secret, number, NULL);
    g_strv_builder_addv(argv, (const char **)worker);
    return g_strv_builder_end(argv);
}

/* Returns whether the caller was one of the ranks. */
static bool admit(ac_process *p, const reception *r) {
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    const int line = accept4(r->socket, (struct sockaddr *)&address, &size, SOCK_CLOEXEC);
    setsockopt(line, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 5},
               sizeof(struct timeval));
    setsockopt(line, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    ac_wire_join join = {0};
    const bool ours = recv(line, &join, sizeof join, MSG_WAITALL) == sizeof join &&
                      join.magic == AC_WIRE_MAGIC && join.secret == r->secret && join.rank >= 0 &&
                      join.rank < p->count;
    int *place = ours ? (join.is_supervisor ? p->supervisors : p->streams) + join.rank : NULL;
    if (!place || *place >= 0) {
        if (line >= 0)
            close(line);
        return false;
    }
    *place = line;
    ac_wire_welcome *where = &r->welcomes[join.rank];
    where->master_port = join.free_port;
    getnameinfo((struct sockaddr *)&address, size, where->master_host, sizeof where->master_host,
                NULL, 0, NI_NUMERICHOST);
    return true;
}

static void welcome(const ac_process *p, const reception *r) {
    for (int rank = 0; rank < p->count; rank++) {
        ac_wire_welcome message = r->welcomes[0];
        /* Then rank 0 is on this host, which each rank knows by the address that it called. */
        struct sockaddr_storage own;
        socklen_t size = sizeof own;
        if ((g_str_has_prefix(message.master_host, "127.") ||
             !strcmp(message.master_host, "::1")) &&
            !getsockname(p->supervisors[rank], (struct sockaddr *)&own, &size))
            getnameinfo((struct sockaddr *)&own, size, message.master_host,
                        sizeof message.master_host, NULL, 0, NI_NUMERICHOST);
        for (int other = 0; other < rank; other++)
            message.local_rank +=
                !strcmp(r->welcomes[other].master_host, r->welcomes[rank].master_host);
        send(p->supervisors[rank], &message, sizeof message, MSG_NOSIGNAL);
    }
}

static bool gather(ac_process *p, const reception *r, const char *host, GError **error) {
    const int count = p->count;
    for (int lines = 0, unused = 0; lines < 2 * count; lines += admit(p, r)) {
        const ac_io io = ac_process_wait(p, &r->socket, 1, &unused);
        if (io == AC_IO_INTERRUPTED)
            return ac_fail(error, AC_EXIT_INTERRUPTED, "interrupted");
        if (io)
            return ac_fail(
                error, AC_EXIT_UNTESTED,
                "only %d of %d ranks had called %s when %s%s; see --launcher and --listen",
                lines / 2, count, host, io == AC_IO_DIED ? "the launcher " : "time ran out",
                io == AC_IO_DIED ? p->ending : "");
    }
    welcome(p, r);
    return true;
}

bool ac_ranks_start(ac_process *p, const ac_ranks_setup *setup, char **worker, int count,
                    double seconds, GError **error) {
    /* A host's own name often leads to loopback from inside it, so then every address is used. */
    const char *address = setup->host ? setup->host : setup->launcher ? NULL : "127.0.0.1";
    const char *host = address ? address : g_get_host_name();
    g_autofree ac_wire_welcome *welcomes = g_new0(ac_wire_welcome, (size_t)count);
    reception r = {.socket = -1, .welcomes = welcomes};
    bool ok = listen_on(&r, address, error);
    if (ok) {
        g_auto(GStrv) argv = command_of(setup, &r, host, worker, count);
        g_auto(GStrv) environment = setup->launcher ? NULL : environment_for_this_host();
        ac_process_allow(p, seconds);
        ok = ac_process_launch(p, argv, environment, count, error) && gather(p, &r, host, error);
    }
    if (r.socket >= 0)
        close(r.socket);
    return ok;
}

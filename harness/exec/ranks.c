#include "harness/exec/ranks.h"

#include "harness/exec/launcher.h"
#include "harness/worker/wire.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

/* A connection that has not yet said who it is. */
typedef struct {
    int line;
    size_t heard; /* bytes of `join` */
    ac_wire_join join;
} caller;

/* How many callers may wait besides the ranks. Beyond that, the oldest is dropped. */
enum { MOST_STRANGERS = 64 };

typedef struct {
    int socket;
    char port[NI_MAXSERV];
    uint64_t secret;           /* so that only this launch's ranks are taken */
    ac_wire_welcome *welcomes; /* by rank; at first, where each rank is */
    GArray *callers;           /* oldest first */
    int admitted;              /* of the ranks' connections */
} reception;

void ac_ranks_setup_clear(ac_ranks_setup *setup) {
    g_clear_pointer(&setup->launcher, g_strfreev);
    g_clear_pointer(&setup->host, g_free);
    g_clear_pointer(&setup->supervisor, g_free);
    g_clear_pointer(&setup->plugin, g_free);
    g_clear_pointer(&setup->interpreter, g_free);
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

/* An MPI's defaults would probe the network, spread over a batch job's hosts, refuse more ranks
 * than cores, and spin on cores that the ranks have to share. These are variables because each MPI
 * ignores those of the others, where it would refuse their flags. */
static GStrv environment_for_this_host(void) {
    static const char *const settings[][2] = {
        /* Open MPI 4 and 5 */
        {"OMPI_MCA_pml", "ob1"},
        {"OMPI_MCA_btl", "self,vader"},
        {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
        {"OMPI_MCA_mpi_yield_when_idle", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        /* Open MPI 4 */
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"OMPI_MCA_orte_execute_quiet", "1"},
        {"OMPI_MCA_oob_tcp_if_include", "lo"},
        {"OMPI_MCA_plm", "isolated"},
        {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
        /* Open MPI 5 */
        {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
        {"PRTE_MCA_prte_execute_quiet", "1"},
        {"PRTE_MCA_ras", "^slurm,pbs,lsf,gridengine"},
        {"PRTE_MCA_plm", "^slurm,tm,lsf"},
        /* MPICH */
        {"HYDRA_RMK", "user"},
        {"HYDRA_LAUNCHER", "fork"},
        {"MPIR_CVAR_ENABLE_HEAVY_YIELD", "1"},
        {"MPIR_CVAR_POLLS_BEFORE_YIELD", "1"},
        /* torch.distributed */
        {"GLOO_SOCKET_IFNAME", "lo"},
    };
    /* srun sets this for the judge itself, and MPICH refuses it beside its own launcher's names. */
    GStrv environment = g_environ_unsetenv(g_get_environ(), "PMIX_NAMESPACE");
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
        environment = g_environ_setenv(environment, settings[i][0], settings[i][1], FALSE);
    return environment;
}

/* A launcher that the user names is looked for on the PATH first, as a shell would. */
static char *find_launcher(const ac_ranks_setup *setup, const char *name) {
    if (strchr(name, '/'))
        return NULL;
    char *path = setup->launcher ? g_find_program_in_path(name)
                 : setup->plugin ? ac_launcher_of_plugin(setup->plugin)
                                 : NULL;
    return path ? path : ac_launcher_in_environment(name, setup->interpreter);
}

static GStrv command_of(const ac_ranks_setup *setup, const reception *r, const char *host,
                        char **worker, int count) {
    static const char *const mpirun[] = {"mpirun", "--bind-to", "none", NULL};
    char *const *words = setup->launcher ? setup->launcher : (char *const *)mpirun;
    g_autofree char *program = find_launcher(setup, *words);
    g_autofree char *number = g_strdup_printf("%d", count);
    g_autofree char *secret = g_strdup_printf("%" G_GUINT64_FORMAT, r->secret);
    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    guint placed = 0;
    for (char *const *word = words; *word; word++) {
        g_autoptr(GString) text = g_string_new(word == words && program ? program : *word);
        placed += g_string_replace(text, "{n}", number, 0);
        g_strv_builder_add(argv, text->str);
    }
    if (!placed)
        g_strv_builder_add_many(argv, "-n", number, NULL);
    g_strv_builder_add_many(argv, setup->supervisor, host, r->port, secret, number, NULL);
    g_strv_builder_addv(argv, (const char **)worker);
    return g_strv_builder_end(argv);
}

static void hang_up(gpointer data) {
    const caller *c = data;
    if (c->line >= 0)
        close(c->line);
}

static bool answer(const ac_process *p, const reception *r, GError **error) {
    const caller c = {.line = accept4(r->socket, NULL, NULL, SOCK_CLOEXEC)};
    if (c.line < 0)
        return (errno != EMFILE && errno != ENFILE) ||
               ac_fail(error, AC_EXIT_UNTESTED,
                       "%d ranks need %d connections, but attncheck cannot open that many files; "
                       "raise `ulimit -n`",
                       p->count, 2 * p->count);
    g_array_append_val(r->callers, c);
    if ((int)r->callers->len + r->admitted > 2 * p->count + MOST_STRANGERS)
        g_array_remove_index(r->callers, 0);
    return true;
}

/* Takes the caller's line, if it is one that a rank has yet to make. */
static void admit(ac_process *p, reception *r, caller *c) {
    const ac_wire_join *join = &c->join;
    if (join->magic != AC_WIRE_MAGIC || join->secret != r->secret || join->rank < 0 ||
        join->rank >= p->count)
        return;
    int *place = (join->is_supervisor ? p->supervisors : p->streams) + join->rank;
    if (*place >= 0)
        return;
    const int line = *place = c->line;
    c->line = -1;
    r->admitted++;
    setsockopt(line, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 5},
               sizeof(struct timeval));
    setsockopt(line, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    ac_wire_welcome *where = &r->welcomes[join->rank];
    where->master_port = join->free_port;
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    if (!getpeername(line, (struct sockaddr *)&address, &size))
        getnameinfo((struct sockaddr *)&address, size, where->master_host,
                    sizeof where->master_host, NULL, 0, NI_NUMERICHOST);
}

/* Reads only what has arrived, so that no caller can keep another waiting. */
static void hear(ac_process *p, reception *r, guint index) {
    caller *c = &g_array_index(r->callers, caller, index);
    const ssize_t bytes =
        recv(c->line, (char *)&c->join + c->heard, sizeof c->join - c->heard, MSG_DONTWAIT);
    const bool gone = bytes == 0 || (bytes < 0 && errno != EAGAIN && errno != EINTR);
    c->heard += (size_t)MAX(bytes, 0);
    if (c->heard == sizeof c->join)
        admit(p, r, c);
    if (gone || c->heard == sizeof c->join)
        g_array_remove_index(r->callers, index);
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

static bool gather(ac_process *p, reception *r, const char *launcher, const char *host,
                   GError **error) {
    const int count = p->count;
    while (r->admitted < 2 * count) {
        /* The port comes last, so that a caller is heard before a newer one can displace it. */
        const int waiting = (int)r->callers->len;
        g_autofree int *lines = g_new(int, (size_t)waiting + 1);
        for (int n = 0; n < waiting; n++)
            lines[n] = g_array_index(r->callers, caller, n).line;
        lines[waiting] = r->socket;
        int ready = 0;
        const ac_io io = ac_process_wait(p, lines, waiting + 1, &ready);

        if (io)
            return ac_fail(error, AC_EXIT_UNTESTED,
                           "only %d of %d ranks had called %s when %s%s. They were started with "
                           "%s; see --launcher and --listen",
                           r->admitted / 2, count, host,
                           io == AC_IO_DIED ? "the launcher " : "time ran out",
                           io == AC_IO_DIED ? p->ending : "", launcher);
        if (ready < waiting)
            hear(p, r, (guint)ready);
        else if (!answer(p, r, error))
            return false;
    }
    welcome(p, r);
    return true;
}

static bool check_mpirun(const char *program, GError **error) {
    g_autofree char *path = g_find_program_in_path(program);
    return path ||
           ac_fail(error, AC_EXIT_UNTESTED,
                   "cannot start ranks, since there is no mpirun. Add MPI with `pip install "
                   "'attncheck[mpi]'`, load your site's module for it, or give --launcher");
}

bool ac_ranks_start(ac_process *p, const ac_ranks_setup *setup, char **worker, int count,
                    double seconds, GError **error) {
    /* A host's own name often leads to loopback from inside it, so then every address is used. */
    const char *address = setup->host ? setup->host : setup->launcher ? NULL : "127.0.0.1";
    const char *host = address ? address : g_get_host_name();
    g_autofree ac_wire_welcome *welcomes = g_new0(ac_wire_welcome, (size_t)count);
    g_autoptr(GArray) callers = g_array_new(FALSE, FALSE, sizeof(caller));
    g_array_set_clear_func(callers, hang_up);
    reception r = {.socket = -1, .welcomes = welcomes, .callers = callers};
    bool ok = listen_on(&r, address, error);
    if (ok) {
        g_auto(GStrv) argv = command_of(setup, &r, host, worker, count);
        g_auto(GStrv) environment = setup->launcher ? NULL : environment_for_this_host();
        ac_process_allow(p, seconds);
        ok = (setup->launcher || check_mpirun(*argv, error)) &&
             ac_process_launch(p, argv, environment, count, error) &&
             gather(p, &r, *argv, host, error);
    }
    if (r.socket >= 0)
        close(r.socket);
    g_array_set_size(callers, 0);
    /* Only now, when no rank is left waiting for an answer, can the launcher end by itself. */
    if (!ok)
        ac_process_stop(p, 0);
    return ok;
}

/* Runs many cases, side by side if asked. Each job is a fork of this process with a kernel of its
 * own. It is sent the number of a case, and answers with a line of JSON: a record or an error. */
#include "harness/session/session.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    pid_t pid;
    FILE *answers; /* on the socket that its cases go by, too */
    bool busy;
} job;

static G_NORETURN void serve(ac_session *s, const GArray *cases, int socket) {
    FILE *answers = fdopen(socket, "w");
    for (guint index = 0; recv(socket, &index, sizeof index, MSG_WAITALL) == sizeof index;) {
        g_autoptr(GError) error = NULL;
        json_t *record = ac_session_case(s, &g_array_index(cases, ac_suite_entry, index), &error);
        g_autoptr(json_t) answer = json_pack("{so* so si}", "record", record, "error",
                                             ac_json_text(error ? error->message : NULL), "status",
                                             error ? (int)ac_error_status(error) : 0);
        json_dumpf(answer, answers, JSON_COMPACT);
        fputc('\n', answers);
        fflush(answers);
    }
    ac_runner_clear(&s->runner);
    _exit(0);
}

static bool start_job(ac_session *s, const GArray *cases, job *jobs, int number, GError **error) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) || (jobs[number].pid = fork()) < 0)
        return ac_fail(error, AC_EXIT_INTERNAL, "cannot start a job: %s", g_strerror(errno));
    close(ends[!jobs[number].pid]);
    if (jobs[number].pid) {
        jobs[number].answers = fdopen(ends[1], "r");
        return true;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int other = 0; other < number; other++)
        close(fileno(jobs[other].answers));
    g_autofree char *text = g_strdup_printf("%d", number);
    g_autofree char *count = g_strdup_printf("%d", s->jobs);
    g_setenv("ATTNCHECK_JOB", text, TRUE);
    g_setenv("ATTNCHECK_JOBS", count, TRUE);
    serve(s, cases, ends[0]);
}

/* The first error is the one that is kept. */
static void hear(ac_session *s, job *j, GError **error) {
    g_autofree char *line = NULL;
    size_t room = 0;
    g_autoptr(json_t) answer =
        getline(&line, &room, j->answers) > 0 ? json_loads(line, 0, NULL) : NULL;
    json_t *record = json_object_get(answer, "record");
    j->busy = false;
    json_object_update(s->kernel, json_object_get(record, "kernel"));
    ac_reporter_report(&s->reporter, record);
    if (!*error && !answer)
        ac_fail(error, AC_EXIT_INTERNAL, "a job was killed, perhaps for want of memory");
    if (!*error && *ac_record_text(answer, "error"))
        ac_fail(error, (ac_exit)ac_record_real(answer, "status"), "%s",
                ac_record_text(answer, "error"));
}

static void announce(const ac_session *s, const GArray *cases, guint index) {
    g_autofree char *id = ac_case_id(&g_array_index(cases, ac_suite_entry, index).c);
    ac_reporter_next(&s->reporter, id);
}

/* After an error no case is begun, and those that are running are heard out. */
static void deal(ac_session *s, const GArray *cases, job *jobs, int count, GError **error) {
    g_autofree struct pollfd *lines = g_new(struct pollfd, (size_t)count);

    for (guint next = 0, busy = 1; busy;) {
        busy = 0;
        for (int n = 0; n < count; n++) {
            if (!jobs[n].busy && !*error && !s->reporter.stopped && next < cases->len) {
                announce(s, cases, next);
                send(fileno(jobs[n].answers), &next, sizeof next, MSG_NOSIGNAL);
                jobs[n].busy = true;
                next++;
            }
            busy += jobs[n].busy;
            lines[n] = (struct pollfd){jobs[n].busy ? fileno(jobs[n].answers) : -1, POLLIN, 0};
        }
        poll(lines, (nfds_t)count, busy ? -1 : 0);
        for (int n = 0; n < count; n++)
            if (lines[n].revents)
                hear(s, &jobs[n], error);
    }
}

static void side_by_side(ac_session *s, const GArray *cases, GError **error) {
    const int count = s->jobs;
    g_autofree job *jobs = g_new0(job, (size_t)count);
    ac_process_stop(&s->runner.workers.process, 10);
    fflush(NULL);
    int started = 0;
    while (started < count && start_job(s, cases, jobs, started, error))
        started++;
    deal(s, cases, jobs, started, error);
    for (int n = 0; n < started; n++)
        fclose(jobs[n].answers);
    for (int n = 0; n < started; n++)
        TEMP_FAILURE_RETRY(waitpid(jobs[n].pid, NULL, 0));
}

static void one_by_one(ac_session *s, const GArray *cases, GError **error) {
    for (guint i = 0; i < cases->len && !*error && !s->reporter.stopped; i++) {
        announce(s, cases, i);
        g_autoptr(json_t) record =
            ac_session_case(s, &g_array_index(cases, ac_suite_entry, i), error);
        ac_reporter_report(&s->reporter, record);
    }
}

bool ac_session_all(ac_session *s, const GArray *cases, GError **error) {
    g_autoptr(GArray) shared = g_array_new(FALSE, FALSE, sizeof(ac_suite_entry));
    g_autoptr(GArray) alone = g_array_new(FALSE, FALSE, sizeof(ac_suite_entry));
    s->jobs = (int)MIN((guint)s->jobs, cases->len);
    /* A case that needs more than a job's share of memory waits for all of it. */
    for (guint i = 0; i < cases->len; i++) {
        const ac_suite_entry *entry = &g_array_index(cases, ac_suite_entry, i);
        g_autofree char *id = ac_case_id(&entry->c);
        if (ac_reporter_has(&s->reporter, id))
            continue;
        const bool fits = s->jobs > 1 && ac_runner_fits(&entry->c, !entry->c.rows, s->jobs, NULL);
        g_array_append_vals(fits ? shared : alone, entry, 1);
    }
    s->jobs = (int)MIN((guint)s->jobs, shared->len);
    if (shared->len)
        side_by_side(s, shared, error);
    one_by_one(s, alone, error);
    return !*error;
}

#include "harness/worker/serve.h"

#include "harness/worker/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    int in, out;
    pid_t pid;
    ac_kernel kernel;
    ac_wrappers wrappers;
    ac_interpreted *interpreted;
    ac_buffer held[AC_WIRE_TENSORS]; /* the last problem's, if its addresses are wanted again */
    fenv_t environment;              /* as `open` left it */
} worker;

/* One problem. The workspace is one more tensor, after the problem's own. */
typedef struct {
    ac_wire_problem wire;
    int count;                          /* of tensors, with the workspace if there is one */
    ac_buffer buffers[AC_WIRE_TENSORS]; /* by owner */
    ac_watch watches[AC_WIRE_TENSORS];
    char *dense; /* room for a piece of any tensor, as it travels */
    /* What the kernel is shown. They are copies, in case it writes to them. */
    ac_problem problem;
    ac_mesh mesh;
    ac_tensor views[AC_WIRE_TENSORS];
} task;

/* Tensors travel in pieces of whole rows, of about this many bytes. */
enum { PIECE = 1 << 20 };

static size_t rows_in_piece(const ac_wire_tensor *spec, size_t first) {
    const size_t most = PIECE / ac_buffer_row_bytes(spec) + 1;
    const size_t left = (size_t)ac_shape_rows(ac_buffer_shape(spec)) - first;
    return left < most ? left : most;
}

static bool receive(const worker *w, void *data, size_t bytes) {
    for (char *at = data; bytes;) {
        const ssize_t count = TEMP_FAILURE_RETRY(read(w->in, at, bytes));
        if (count <= 0)
            return false;
        at += count;
        bytes -= (size_t)count;
    }
    return true;
}

static void send(const worker *w, const void *data, size_t bytes) {
    /* A kernel that forks returns twice, and only the original may answer. */
    if (getpid() != w->pid)
        _exit(0);
    for (const char *at = data; bytes;) {
        const ssize_t count = TEMP_FAILURE_RETRY(write(w->out, at, bytes));
        if (count <= 0)
            _exit(1);
        at += count;
        bytes -= (size_t)count;
    }
}

static const ac_buffer *buffer_of(const task *t, int index) {
    return &t->buffers[t->wire.tensors[index].owner];
}

static const ac_problem *show(task *t, int pass) {
    t->problem = t->wire.problem;
    t->mesh = t->wire.mesh;
    if (t->problem.features & (AC_FEATURE_PER_RANK | AC_FEATURE_SELF_SHARDING))
        t->problem.mesh = &t->mesh;
    for (int i = 0; i < t->wire.tensor_count; i++) {
        const ac_wire_tensor *spec = &t->wire.tensors[i];
        t->views[i] = spec->tensor;
        if (spec->pass <= pass)
            t->views[i].data = ac_buffer_data(buffer_of(t, i), spec);
        *(const ac_tensor **)((char *)&t->problem + spec->field) = &t->views[i];
    }
    if (pass >= 0 && t->count > t->wire.tensor_count) {
        const ac_buffer *workspace = buffer_of(t, t->wire.tensor_count);
        ac_buffer_poison(workspace);
        t->problem.workspace = ac_buffer_data(workspace, &t->wire.tensors[t->wire.tensor_count]);
    }
    return &t->problem;
}

static bool query(const worker *w, task *t) {
    ac_wire_plan reply = {.magic = AC_WIRE_MAGIC,
                          .plan = {.size = sizeof(ac_plan),
                                   .forward_class = AC_CLASS_FLASH,
                                   .backward_class = AC_CLASS_FLASH}};
    const char *refusal =
        w->kernel.query ? w->kernel.query(w->kernel.state, show(t, AC_WIRE_QUERY), &reply.plan)
                        : NULL;
    reply.accepted = !refusal;
    ac_plugin_text(reply.message, refusal ? refusal : reply.plan.path);
    ac_plugin_text(reply.quantized, reply.plan.quantized);
    reply.plan.path = reply.plan.quantized = NULL;
    t->count = t->wire.tensor_count + (reply.plan.workspace_bytes > 0);
    t->wire.tensors[t->wire.tensor_count] =
        (ac_wire_tensor){.owner = t->wire.tensor_count,
                         .name = "workspace",
                         .tensor = {.shape = {1, 1, 1,
                                              (int64_t)(reply.plan.workspace_bytes < INT64_MAX / 2
                                                            ? reply.plan.workspace_bytes
                                                            : INT64_MAX / 2)},
                                    .strides = {0, 0, 0, 1}},
                         .element_bytes = 1,
                         .poison = 0xFF};
    send(w, &reply, sizeof reply);
    int32_t go = 0;
    return receive(w, &go, sizeof go) && go;
}

/* For the tables that `query` sees, or for the other tensors. */
static bool allocate(worker *w, task *t, bool tables) {
    size_t longest_row = 0;
    for (int i = 0; i < t->count; i++) {
        const ac_wire_tensor *spec = &t->wire.tensors[i];
        if ((spec->pass == AC_WIRE_QUERY) != tables)
            continue;
        if (spec->owner == i &&
            !ac_buffer_init(&t->buffers[i], t->wire.tensors, t->count, i, &w->held[i]))
            return false;
        if (i == t->wire.tensor_count)
            continue;
        longest_row =
            ac_buffer_row_bytes(spec) > longest_row ? ac_buffer_row_bytes(spec) : longest_row;
        /* An output is an input too, if a later pass sees it. */
        if ((!spec->written || spec->pass < t->wire.problem.grad) &&
            !ac_watch_init(&t->watches[i], spec))
            return false;
    }
    free(t->dense);
    t->dense = malloc(PIECE + longest_row);
    return t->dense;
}

static void load_input(const worker *w, task *t, int index) {
    const ac_wire_tensor *spec = &t->wire.tensors[index];
    for (size_t first = 0, rows = 0; (rows = rows_in_piece(spec, first)); first += rows) {
        if (!receive(w, t->dense, rows * ac_buffer_row_bytes(spec)))
            _exit(1);
        ac_buffer_write(buffer_of(t, index), spec, first, rows, t->dense);
    }
    ac_watch_accept(&t->watches[index], buffer_of(t, index), spec);
}

static void skip_input(const worker *w, size_t bytes) {
    char spill[4096];
    for (size_t part = 0; bytes; bytes -= part) {
        part = bytes < sizeof spill ? bytes : sizeof spill;
        if (!receive(w, spill, part))
            _exit(1);
    }
}

/* The inputs are read even if there is nowhere to put them, to keep the stream in step. */
static bool load_inputs(worker *w, task *t, bool tables) {
    const bool allocated = allocate(w, t, tables);
    for (int i = 0; i < t->wire.tensor_count; i++) {
        if (t->wire.tensors[i].written || (t->wire.tensors[i].pass == AC_WIRE_QUERY) != tables)
            continue;
        if (allocated)
            load_input(w, t, i);
        else
            skip_input(w, ac_wire_tensor_bytes(&t->wire.tensors[i]));
    }
    return allocated;
}

static bool is_output(const task *t, int index, int pass) {
    return index < t->wire.tensor_count && ac_wire_returns(&t->wire.tensors[index], pass);
}

/* The judge's copy of the outputs grows as they are sent. So after the last pass, each buffer goes
 * as soon as it has none left to send from tensor `next` on. */
static void release_buffers(task *t, int pass, int next) {
    bool needed[AC_WIRE_TENSORS] = {0};
    for (int i = next; i < t->count; i++)
        needed[t->wire.tensors[i].owner] |= is_output(t, i, pass);
    for (int i = 0; !t->wire.holds && pass >= t->wire.problem.grad && i < t->count; i++)
        if (!needed[i])
            ac_buffer_clear(&t->buffers[i]);
}

static void send_outputs(const worker *w, task *t, int pass) {
    for (int i = 0; i < t->count; i++) {
        const ac_wire_tensor *spec = &t->wire.tensors[i];
        if (!is_output(t, i, pass))
            continue;
        release_buffers(t, pass, i);
        for (size_t first = 0, rows = 0; (rows = rows_in_piece(spec, first)); first += rows) {
            ac_buffer_read(buffer_of(t, i), spec, first, rows, t->dense);
            send(w, t->dense, rows * ac_buffer_row_bytes(spec));
        }
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static bool run_pass(const worker *w, task *t, int pass) {
    ac_wire_pass reply = {.magic = AC_WIRE_MAGIC};
    const ac_problem *problem = show(t, pass);
    const double start = now();
    const char *trouble = (pass ? w->kernel.backward : w->kernel.forward)(w->kernel.state, problem);
    reply.seconds = w->kernel.seconds ? *w->kernel.seconds : now() - start;
    fflush(NULL);

    for (int i = 0; i < t->count; i++)
        if (i == t->wire.tensor_count || is_output(t, i, pass))
            ac_watch_accept(&t->watches[i], buffer_of(t, i), &t->wire.tensors[i]);
    for (int i = 0; i < t->count && !reply.status; i++)
        if (t->buffers[i].live)
            reply.status = ac_watch_verify(t->watches, &t->buffers[i], reply.message);
    if (trouble && !reply.status && w->interpreted->declined) {
        reply.status = AC_PASS_DECLINED;
        ac_plugin_text(reply.message, trouble);
    } else if (trouble && !reply.status) {
        reply.status = AC_PASS_ERROR;
        snprintf(reply.message, sizeof reply.message, "returned an error: %s", trouble);
    }
    send(w, &reply, sizeof reply);
    if (!reply.status)
        send_outputs(w, t, pass);
    return !reply.status;
}

static void serve(worker *w, task *t) {
    fesetenv(&w->environment);
    w->interpreted->holds = t->wire.holds;
    ac_mirror_begin_problem(&w->wrappers.mirror, t->wire.holds);
    t->count = t->wire.tensor_count;
    if (!load_inputs(w, t, true))
        _exit(1);
    const bool go = query(w, t);
    if (go && !load_inputs(w, t, false))
        send(w, &(ac_wire_pass){.magic = AC_WIRE_MAGIC, .status = AC_PASS_NO_MEMORY},
             sizeof(ac_wire_pass));
    else if (go && run_pass(w, t, 0) && t->wire.problem.grad)
        run_pass(w, t, 1);
    for (int i = 0; i < AC_WIRE_TENSORS; i++) {
        ac_watch_clear(&t->watches[i]);
        ac_buffer_clear(&w->held[i]);
        if (t->wire.holds)
            w->held[i] = t->buffers[i];
        else
            ac_buffer_clear(&t->buffers[i]);
    }
    free(t->dense);
}

/* A high number, unless `ulimit -n` allows only low ones. */
static int move_aside(int descriptor) {
    const long limit = sysconf(_SC_OPEN_MAX);
    return fcntl(descriptor, F_DUPFD_CLOEXEC, limit > 65 ? 64 : (int)limit - 2);
}

/* The system's own libraries differ between the hosts that one run may be resumed on. */
static int add_library(struct dl_phdr_info *library, size_t size, void *files) {
    (void)size;
    const char *path = library->dlpi_name;
    if (strchr(path, '/') && strncmp(path, "/lib", 4) != 0 && strncmp(path, "/usr/lib", 8) != 0)
        fprintf(files, "%s\n", path);
    return 0;
}

static void greet(const worker *w, ac_wire_hello *hello, const ac_interpreted *interpreted) {
    char *list = NULL;
    size_t bytes = 0;
    FILE *files = open_memstream(&list, &bytes);
    if (!files)
        _exit(1);
    fputs(interpreted->modules, files);
    dl_iterate_phdr(add_library, files);
    fclose(files);
    ac_plugin_text(hello->declarations, interpreted->declarations);
    snprintf(hello->inferred, sizeof hello->inferred, "%s", interpreted->inferred);
    snprintf(hello->file, sizeof hello->file, "%s", interpreted->file);
    hello->status = interpreted->misused ? AC_HELLO_MISUSED : hello->status;
    hello->list_bytes = hello->status == AC_HELLO_READY ? (uint32_t)bytes : 0;
    send(w, hello, sizeof *hello);
    send(w, list, hello->list_bytes);
    free(list);
}

int ac_worker_serve(ac_loader *load, const char *source, char **options,
                    ac_interpreted *interpreted) {
    /* The stream moves out of the kernel's way: what it prints goes to standard error. */
    worker w = {.in = move_aside(STDIN_FILENO),
                .out = move_aside(STDOUT_FILENO),
                .pid = getpid(),
                .interpreted = interpreted};
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    setvbuf(stdout, NULL, _IOLBF, 0);

    ac_wire_hello hello = {.magic = AC_WIRE_MAGIC};
    ac_plugin_open(&w.kernel, &w.wrappers, load, source, options, &hello);
    fegetenv(&w.environment);
    greet(&w, &hello, interpreted);
    if (hello.status != AC_HELLO_READY)
        return 0;
    for (task t = {0}; receive(&w, &t.wire, sizeof t.wire); t = (task){0}) {
        if (t.wire.magic != AC_WIRE_MAGIC)
            return 1;
        serve(&w, &t);
    }
    for (int i = 0; i < AC_WIRE_TENSORS; i++)
        ac_buffer_clear(&w.held[i]);
    if (w.kernel.close)
        w.kernel.close(w.kernel.state);
    return 0;
}

#include "harness/worker/mirror.h"

#include "base/shape.h"

#include <stdbool.h>
#include <stdio.h>

static const size_t fields[] = {
#define TENSOR(id, field, ...) offsetof(ac_problem, field),
#include "cases/tensors.def"
};

/* A newer plugin may declare others, whose tensors would not be copied. */
static const uint64_t known_features = 0
#define FEATURE(bit, name) | (bit)
#include "features.def"
    ;

/* The workspace is one more tensor. */
enum { WORKSPACE = sizeof fields / sizeof *fields, COUNT };

/* A stretch of host memory, and its device buffer. Tensors whose guards touch share one. */
typedef struct {
    char *begin, *end;
    char *on_device;
    const ac_tensor *sparse; /* if set, only the neighbourhoods of its rows are mapped */
} region;

typedef struct {
    ac_problem problem;
    ac_tensor host[COUNT], device[COUNT];
    region regions[COUNT];
    int region_count;
} reflection;

static int64_t width_of(const ac_tensor *t) {
    static const int bytes[] = {
#define DTYPE(id, name, framework_name, kind, size, ...) [id] = (size),
#include "base/dtypes.def"
    };
    return bytes[t->dtype];
}

static int64_t span_of(const ac_tensor *t) {
    const int64_t *n = t->shape;
    return (ac_offset(t, n[0] - 1, n[1] - 1, n[2] - 1, n[3] - 1) + 1) * width_of(t);
}

static void reflect_problem(reflection *r, const ac_problem *problem, size_t workspace_bytes) {
    *r = (reflection){.problem = *problem};
    for (int i = 0; i < WORKSPACE; i++) {
        const ac_tensor **field = (const ac_tensor **)((char *)&r->problem + fields[i]);
        if (*field) {
            r->host[i] = r->device[i] = **field;
            *field = &r->device[i];
        }
    }
    if (workspace_bytes)
        r->host[WORKSPACE] = (ac_tensor){sizeof(ac_tensor),
                                         problem->workspace,
                                         AC_BOOL,
                                         {1, 1, 1, (int64_t)workspace_bytes},
                                         {0, 0, 0, 1}};
}

static void add_region(reflection *r, const ac_tensor *t) {
    const int64_t *n = t->shape, span = span_of(t);
    /* It begins on a boundary, so that the device buffer keeps each tensor's alignment. */
    char *begin = (char *)t->data - AC_GUARD_BYTES;
    region own = {begin + -(uintptr_t)begin % 256, (char *)t->data + span + AC_GUARD_BYTES, NULL,
                  span > INT32_MAX && span / 256 > n[0] * n[1] * n[2] * n[3] ? t : NULL};
    for (int i = r->region_count - 1; i >= 0; i--) {
        const region other = r->regions[i];
        if (other.begin >= own.end || own.begin >= other.end)
            continue;
        own.begin = other.begin < own.begin ? other.begin : own.begin;
        own.end = other.end > own.end ? other.end : own.end;
        r->regions[i] = r->regions[--r->region_count];
    }
    r->regions[r->region_count++] = own;
}

static const char *copy_part(const ac_runtime *runtime, const region *r, char *begin, char *end,
                             bool to_device) {
    char *on_device = r->on_device + (begin - r->begin);
    return runtime->copy(to_device ? on_device : begin, to_device ? begin : on_device,
                         (size_t)(end - begin), to_device);
}

static const char *copy_region(const ac_runtime *runtime, const region *r, bool to_device) {
    const ac_tensor *t = r->sparse;
    if (!t)
        return copy_part(runtime, r, r->begin, r->end, to_device);
    const ac_shape rows = {{t->shape[0], t->shape[1], t->shape[2], 1}};
    const int64_t bytes = ((t->shape[3] - 1) * t->strides[3] + 1) * width_of(t);
    const char *trouble = NULL;
    for (size_t row = 0; !trouble && row < ac_shape_count(rows); row++) {
        const ac_shape at = ac_shape_index(rows, row);
        char *first = (char *)t->data + ac_offset(t, at.n[0], at.n[1], at.n[2], 0) * width_of(t);
        trouble =
            copy_part(runtime, r, first - AC_ROW_GUARD, first + bytes + AC_ROW_GUARD, to_device);
    }
    return trouble;
}

/* A region takes a buffer out of those that are held, and gives it back after the pass. */
static const char *obtain(ac_mirror *mirror, region *r) {
    const size_t bytes = (size_t)(r->end - r->begin);
    for (ac_device_buffer *b = mirror->held; b < mirror->held + AC_WIRE_TENSORS; b++) {
        if (b->on_device && b->host == r->begin && b->bytes == bytes) {
            r->on_device = b->on_device;
            b->on_device = NULL;
            return NULL;
        }
    }
    return mirror->device.runtime->allocate(bytes, (void **)&r->on_device);
}

static void give_back(ac_mirror *mirror, const region *r) {
    for (ac_device_buffer *b = mirror->held; b < mirror->held + AC_WIRE_TENSORS; b++) {
        if (!b->on_device && (mirror->holds || mirror->held_last)) {
            *b = (ac_device_buffer){r->begin, (size_t)(r->end - r->begin), r->on_device};
            return;
        }
    }
    mirror->device.runtime->release(r->on_device);
}

static void release_held(ac_mirror *mirror) {
    for (ac_device_buffer *b = mirror->held; b < mirror->held + AC_WIRE_TENSORS; b++) {
        if (b->on_device)
            mirror->device.runtime->release(b->on_device);
        b->on_device = NULL;
    }
}

void ac_mirror_begin_problem(ac_mirror *mirror, int32_t holds) {
    mirror->held_last = mirror->holds;
    mirror->holds = holds;
    if (!mirror->held_last)
        release_held(mirror);
}

static const char *send_to_device(ac_mirror *mirror, reflection *r) {
    const ac_runtime *runtime = mirror->device.runtime;
    for (int i = 0; i < COUNT; i++)
        if (r->host[i].data)
            add_region(r, &r->host[i]);
    const char *trouble = NULL;
    for (region *each = r->regions; !trouble && each < r->regions + r->region_count; each++) {
        trouble = obtain(mirror, each);
        if (trouble) {
            each->on_device = NULL;
            break;
        }
        trouble = copy_region(runtime, each, true);
        for (int i = 0; i < COUNT; i++)
            if ((char *)r->host[i].data >= each->begin && (char *)r->host[i].data < each->end)
                r->device[i].data = each->on_device + ((char *)r->host[i].data - each->begin);
    }
    r->problem.workspace = r->device[WORKSPACE].data;
    return trouble;
}

/* The captured graph is run in place of the call, in both problems. */
static const char *run_as_graph(ac_mirror *mirror, const ac_problem *problem) {
    const ac_kernel *kernel = &mirror->device;
    const char *trouble = NULL;
    if (problem->replay == AC_CAPTURE) {
        mirror->captured_bytes = mirror->workspace_bytes;
        if ((trouble = kernel->runtime->begin_capture()))
            return trouble;
        trouble = kernel->forward(kernel->state, problem);
        trouble = trouble ? trouble : kernel->runtime->end_capture();
    } else if (mirror->captured_bytes != mirror->workspace_bytes) {
        trouble = "it asks for another size of workspace than its graph was captured with";
    }
    return trouble ? trouble : kernel->runtime->replay();
}

static const char *run(ac_mirror *mirror, const ac_problem *problem, bool backward) {
    const ac_kernel *kernel = &mirror->device;
    const ac_runtime *runtime = kernel->runtime;
    reflection r;
    reflect_problem(&r, problem, mirror->workspace_bytes);
    const char *trouble = send_to_device(mirror, &r);
    trouble = trouble ? trouble : runtime->begin();
    const bool captures = runtime->size > offsetof(ac_runtime, replay) && runtime->replay;
    if (!trouble)
        trouble = problem->replay && captures
                      ? run_as_graph(mirror, &r.problem)
                      : (backward ? kernel->backward : kernel->forward)(kernel->state, &r.problem);
    trouble = trouble ? trouble : runtime->finish(&mirror->seconds);
    for (int i = 0; !trouble && i < r.region_count; i++)
        trouble = copy_region(runtime, &r.regions[i], false);
    for (int i = 0; i < r.region_count; i++)
        if (r.regions[i].on_device)
            give_back(mirror, &r.regions[i]);
    return trouble;
}

static const char *forward(void *state, const ac_problem *problem) {
    return run(state, problem, false);
}

static const char *backward(void *state, const ac_problem *problem) {
    return run(state, problem, true);
}

static bool has_room(const ac_runtime *runtime, size_t bytes) {
    void *probe = NULL;
    if (runtime->allocate(bytes, &probe))
        return false;
    runtime->release(probe);
    return true;
}

/* A problem that the device has no room for is skipped, which only this can do. */
static const char *query(void *state, const ac_problem *problem, ac_plan *plan) {
    ac_mirror *mirror = state;
    const ac_kernel *kernel = &mirror->device;
    const char *refusal = kernel->query ? kernel->query(kernel->state, problem, plan) : NULL;
    if (refusal)
        return refusal;
    mirror->workspace_bytes = plan->workspace_bytes;
    reflection r;
    reflect_problem(&r, problem, plan->workspace_bytes);
    size_t bytes = 0;
    for (int i = 0; i < COUNT; i++)
        bytes += r.host[i].size ? (size_t)span_of(&r.host[i]) + 2 * (size_t)AC_GUARD_BYTES : 0;
    /* A device that has no room even for a little is broken or leaking, which `forward` reports. */
    if (has_room(kernel->runtime, bytes) || !has_room(kernel->runtime, 64 << 20))
        return NULL;
    snprintf(mirror->message, sizeof mirror->message, "the device has no room for %zu MiB",
             bytes >> 20);
    return mirror->message;
}

static void finish(void *state) {
    const ac_kernel *kernel = &((const ac_mirror *)state)->device;
    release_held(state);
    if (kernel->close)
        kernel->close(kernel->state);
}

void ac_mirror_wrap(ac_kernel *table, ac_mirror *mirror) {
    *mirror = (ac_mirror){.device = *table};
    table->state = mirror;
    table->runtime = NULL;
    table->seconds = &mirror->seconds;
    table->features &= known_features;
    /* A device's errors stick. */
    table->recovers = 0;
    table->close = finish;
    table->query = query;
    table->forward = table->forward ? forward : NULL;
    table->backward = table->backward ? backward : NULL;
}

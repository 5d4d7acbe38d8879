/* What the judge and a worker say to each other, over the worker's standard input and output.
 *
 *   worker: ac_wire_hello, then a line for each file of code that it has loaded
 *   judge:  ac_wire_problem, then each table's elements
 *   worker: ac_wire_plan
 *   judge:  an int32, which says whether to go on; if so, each other input's elements
 *   worker: for each pass, ac_wire_pass, then, if that is AC_PASS_DONE, the elements that it wrote
 *
 * Elements travel densely, in logical order and their own dtype. Everything is on the one byte
 * stream, since launchers such as mpirun pass on neither descriptors nor shared memory. */
#pragma once

#include "attncheck/kernel.h"

/* Begins every message. Its last byte is the protocol's version. */
#define AC_WIRE_MAGIC UINT32_C(0xA77C4E07)

/* A report has room for a traceback. */
enum { AC_WIRE_TEXT = 512, AC_WIRE_REPORT = 8192, AC_WIRE_TENSORS = 64 };

/* How much is mapped on each side of a row that is far from the rest. */
enum { AC_ROW_GUARD = 1 << 10 };

/* The pass of a tensor that `query` sees. */
enum { AC_WIRE_QUERY = -1 };

/* Under a launcher, each rank first makes two connections that begin with this. */
typedef struct {
    uint32_t magic;
    int32_t rank;
    uint64_t secret;
    int32_t is_supervisor, free_port;
} ac_wire_join;

/* The answer to the supervisor, once all ranks have joined. The master is rank 0. */
typedef struct {
    char master_host[64];
    int32_t master_port, local_rank;
} ac_wire_welcome;

typedef enum { AC_HELLO_READY, AC_HELLO_MISUSED, AC_HELLO_UNAVAILABLE } ac_hello_status;

typedef struct {
    uint32_t magic;
    ac_hello_status status;
    char message[AC_WIRE_REPORT], name[AC_WIRE_TEXT], version[AC_WIRE_TEXT], device[AC_WIRE_TEXT];
    uint64_t features;
    int32_t deterministic, batch_invariant, recovers, emulated, has_backward;
    ac_lse_base lse_base;
    float empty_lse;
    ac_limits limits;
    /* These three are as in ac_interpreted. */
    char declarations[AC_WIRE_TEXT], inferred[AC_WIRE_REPORT], file[AC_WIRE_REPORT];
    uint32_t list_bytes; /* of the lines that follow */
} ac_wire_hello;

typedef struct {
    char name[32];
    size_t field; /* the offset of its pointer in ac_problem */
    ac_tensor tensor;
    /* It lies `offset` elements into the buffer of tensor number `owner`, which is often itself. */
    int32_t owner;
    int64_t offset;
    int32_t element_bytes;
    uint32_t poison;
    int32_t pass;     /* the first that sees it: 0 is forward, 1 backward */
    int32_t written;  /* by that pass; otherwise it is an input */
    int32_t appended; /* it is an input that the pass adds to, and so is sent back */
} ac_wire_tensor;

typedef struct {
    uint32_t magic;
    ac_problem problem; /* with no pointers */
    ac_mesh mesh;
    int32_t holds; /* the next problem has the same shapes, and is to have the same addresses */
    int32_t tensor_count;
    ac_wire_tensor tensors[AC_WIRE_TENSORS];
} ac_wire_problem;

typedef struct {
    uint32_t magic;
    int32_t accepted;
    ac_plan plan;               /* with no pointers */
    char message[AC_WIRE_TEXT]; /* the path, or the reason for declining */
    char quantized[AC_WIRE_TEXT];
} ac_wire_plan;

typedef enum {
    AC_PASS_DONE,
    AC_PASS_ERROR,
    AC_PASS_OUT_OF_BOUNDS,
    AC_PASS_CHANGED_INPUT,
    AC_PASS_NO_MEMORY, /* the worker's own trouble, not the kernel's */
    AC_PASS_DECLINED,
} ac_pass_status;

typedef struct {
    uint32_t magic;
    ac_pass_status status;
    double seconds;
    char message[AC_WIRE_REPORT];
} ac_wire_pass;

/* Whether the worker sends the tensor after this pass. */
static inline int ac_wire_returns(const ac_wire_tensor *t, int pass) {
    return (t->written || t->appended) && t->pass == pass;
}

static inline size_t ac_wire_tensor_bytes(const ac_wire_tensor *t) {
    const int64_t *n = t->tensor.shape;
    return (size_t)(n[0] * n[1] * n[2] * n[3] * t->element_bytes);
}

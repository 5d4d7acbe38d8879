/* Makes a kernel that works on device memory into one that works on the host's.
 *
 * Each tensor and the workspace is copied to the device with the guards and gaps around it, and all
 * of that is copied back after the pass. So the checks on host memory hold for the device's too. */
#pragma once

#include "harness/worker/wire.h"

typedef struct {
    const char *host;
    size_t bytes;
    void *on_device; /* NULL in a free slot */
} ac_device_buffer;

typedef struct {
    ac_kernel device;
    int32_t holds, held_last; /* of this problem, and of the one before */
    ac_device_buffer held[AC_WIRE_TENSORS];
    size_t workspace_bytes; /* of the last plan */
    size_t captured_bytes;  /* of the plan whose graph was captured */
    double seconds;         /* that the device spent on the last pass */
    char message[512];
} ac_mirror;

/* The table must be open, and have a runtime. `mirror` becomes its state. */
void ac_mirror_wrap(ac_kernel *table, ac_mirror *mirror);

/* Comes before each problem. With `holds`, its device buffers are kept, and the next problem gets
 * the same ones for the same host memory. */
void ac_mirror_begin_problem(ac_mirror *mirror, int32_t holds);

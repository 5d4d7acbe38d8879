/* Makes a kernel that works on device memory into one that works on the host's.
 *
 * Each tensor and the workspace is copied to the device with the guards and gaps around it, and all
 * of that is copied back after the pass. So the checks on host memory hold for the device's too. */
#pragma once

#include "attncheck/kernel.h"

typedef struct {
    ac_kernel device;
    size_t workspace_bytes; /* of the last plan */
    double seconds;         /* that the device spent on the last pass */
    char message[512];
} ac_mirror;

/* The table must be open, and have a runtime. `mirror` becomes its state. */
void ac_mirror_wrap(ac_kernel *table, ac_mirror *mirror);

/* Captures that the Python package makes: of its caller's tensors, or of a safetensors, npz or pt
 * file. */
#pragma once

#include "golden/capture.h"

#include <jansson.h>
#include <stdio.h>

/* Reads the elements that follow a request, whose form is in harness/cli/bridge.c. */
bool ac_from_python_receive(ac_capture *capture, const json_t *request, FILE *from,
                            ac_capture_use use, GError **error);

/* What --python and --keys say. Either may be NULL. */
typedef struct {
    const char *python, *keys;
} ac_reading;

/* As ac_capture_read, for a file in any of those formats or in HDF5. */
bool ac_capture_read_any(ac_capture *capture, const char *path, ac_reading how, ac_capture_use use,
                         GError **error);

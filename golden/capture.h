/* A capture: a file with a kernel's outputs, the inputs that it was given, or both. */
#pragma once

#include "cases/inputs.h"
#include "golden/source.h"
#include "reference/budget/accuracy.h"

typedef struct {
    ac_inputs inputs;
    ac_tensors outputs; /* `keep` is among them if the kernel reported its dropout mask */
    /* As the file declares them, or the defaults. */
    ac_accuracy accuracy;
    ac_lse_style lse;
    char *note, *order; /* where it came from, and its place among recorded calls; or NULL */
    char *unread;       /* the names of the attributes that mean nothing to attncheck; or NULL */
    bool sample;        /* it was read to be sampled */
} ac_capture;

/* To be run, a capture needs no outputs, and they are not read. To be judged, whole or on a sample
 * of its rows, it must have some. */
typedef enum { AC_TO_RUN, AC_TO_JUDGE, AC_TO_SAMPLE } ac_capture_use;

/* Inputs come from the file, or from its case if it has none. Clear the capture whether or not this
 * succeeds. */
bool ac_capture_read(ac_capture *capture, const char *path, ac_capture_use use, GError **error);

/* The same, from any source. */
bool ac_capture_read_source(ac_capture *capture, const ac_source *source, ac_capture_use use,
                            GError **error);

void ac_capture_clear(ac_capture *capture);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_capture, ac_capture_clear)

/* Leaves out inputs that the case reproduces. */
bool ac_capture_write(const ac_capture *capture, const char *path, GError **error);

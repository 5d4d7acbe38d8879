/* Reads the elements of one dataset of a capture, and refuses any that its tensor cannot hold. */
#pragma once

#include "golden/layout.h"

typedef struct {
    const ac_source *source;
    ac_dataset_path path, title; /* the second is what a message calls it */
    ac_h5_info info;
} ac_dataset;

/* In a new array, with zeros for padding; or NULL. The dataset must have the tensor's shape. */
float *ac_dataset_read(const ac_dataset *d, const ac_case *c, ac_tensor_id tensor, GError **error);

/* A shape or an index, as in [1, 2, 3]. The caller frees it. */
char *ac_shape_text(ac_shape shape, int rank);

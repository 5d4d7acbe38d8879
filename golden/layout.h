/* What goldens and captures have in common. docs/files.md describes the layout. */
#pragma once

#include "cases/tensors.h"
#include "golden/source.h"
#include "reference/budget/accuracy.h"

enum { AC_FORMAT_VERSION = 1 };

typedef struct {
    char text[48];
} ac_dataset_path;

ac_dataset_path ac_layout_path(const char *group, ac_tensor_id tensor);

/* With the format version. */
void ac_layout_put_case(ac_h5_writer *w, const ac_case *c);

/* Writes each tensor that is there, in its own dtype. */
void ac_layout_put_tensors(ac_h5_writer *w, const char *group, const ac_case *c,
                           const ac_tensors *tensors);

void ac_layout_put_accuracy(ac_h5_writer *w, const char *group, const ac_accuracy *accuracy);

/* Leaves alone what the group does not state. */
bool ac_layout_get_accuracy(const ac_source *source, const char *group, ac_accuracy *accuracy,
                            GError **error);

/* The keys of the source's case. Refuses a format newer than this release. */
bool ac_layout_get_keys(const ac_source *source, ac_keys *keys, GError **error);

/* FOLDER/NAME.h5, where the name is the id in a form that any file system takes. */
char *ac_layout_case_file(const char *folder, const ac_case *c, const char *suffix);

/* What a capture is read from: an HDF5 file, or attributes and arrays that a program handed over.
 * Both are laid out as docs/files.md says, and nothing in either has been checked yet. */
#pragma once

#include "golden/h5.h"

typedef struct {
    ac_h5 file;                      /* unless `arrays` is set */
    GHashTable *attributes, *arrays; /* by name, and by path */
    /* They were the arguments of a Python function, so a message should not speak of a file. */
    bool are_arguments;
    bool read_once; /* so its arrays can be handed over without a copy */
} ac_source;

/* An empty source in memory. */
void ac_source_init(ac_source *source);
void ac_source_clear(ac_source *source);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ac_source, ac_source_clear)

/* Sets an attribute of the root. NULL is empty text, and so is not the same as leaving it out. */
void ac_source_set_text(ac_source *source, const char *name, const char *text);

/* Takes over `values`, whose elements are floats or doubles by their size. */
void ac_source_take_array(ac_source *source, const char *path, ac_shape shape, int rank,
                          void *values, size_t element_bytes);

/* Says that an array's values were booleans or integers before they were made floats. */
void ac_source_mark_whole(ac_source *source, const char *path);

/* These do as their namesakes in h5.h do. Elements are read as doubles. */
char *ac_source_get_text(const ac_source *source, const char *group, const char *name);
bool ac_source_list(const ac_source *source, const char *group, GStrv *names, GError **error);
bool ac_source_describe(const ac_source *source, const char *path, ac_h5_info *info,
                        GError **error);
double *ac_source_read(const ac_source *source, const char *path, size_t count, GError **error);

/* The same, for an array of floats that fp32 holds. */
float *ac_source_read_floats(const ac_source *source, const char *path, size_t count,
                             GError **error);

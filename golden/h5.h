/* The little of HDF5 that our files need. Use it from one thread. */
#pragma once

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"

#include <hdf5.h>

/* Any HDF5 handle; negative if there is none. */
typedef hid_t ac_h5;

static inline void ac_h5_release(ac_h5 handle) {
    if (handle >= 0)
        H5Idec_ref(handle);
}
G_DEFINE_AUTO_CLEANUP_FREE_FUNC(ac_h5, ac_h5_release, -1)

/* Writing. The first failure is remembered, and ac_h5_finish reports it. */

typedef struct {
    ac_h5 file;
    bool failed;
    void *image; /* of a file in memory */
    char *draft; /* the path of one on disk, until it is whole */
    int why;     /* errno at the first failure */
} ac_h5_writer;

void ac_h5_begin(ac_h5_writer *w);
GBytes *ac_h5_finish(ac_h5_writer *w, GError **error);

/* The same, on disk. A reader of `path` finds the old file or the new one, whole. Until then, the
 * new one's name ends in this and six random characters. */
#define AC_H5_DRAFT ".draft-"
bool ac_h5_begin_file(ac_h5_writer *w, const char *path, GError **error);
bool ac_h5_finish_file(ac_h5_writer *w, const char *path, GError **error);

/* Datasets are checksummed, and make their own groups. */
void ac_h5_put_doubles(ac_h5_writer *w, const char *path, ac_shape shape, int rank,
                       const double *x);
void ac_h5_put_floats(ac_h5_writer *w, const char *path, ac_shape shape, int rank, ac_dtype dtype,
                      const float *x);
void ac_h5_put_integers(ac_h5_writer *w, const char *path, const int64_t *x, int64_t count);

/* The type of a dtype of 16 bits. It is a real float type, which any HDF5 reader converts for
 * itself. */
ac_h5 ac_h5_short_float(ac_dtype dtype);

void ac_h5_set_text(ac_h5_writer *w, const char *path, const char *name, const char *text);
void ac_h5_set_real(ac_h5_writer *w, const char *path, const char *name, double x);
/* With a count of -1, one integer and not an array. */
void ac_h5_set_integers(ac_h5_writer *w, const char *path, const char *name, const int64_t *x,
                        int64_t count);

/* Reading. Links and storage that lead out of the file are refused. */

ac_h5 ac_h5_open(const char *path, GError **error);
ac_h5 ac_h5_open_image(const void *image, size_t bytes, GError **error);

/* The names in a top-level group. They are left NULL if the file has nothing of that name. */
bool ac_h5_list(ac_h5 file, const char *group, GStrv *names, GError **error);

/* The names of an object's attributes; none if there is no such object. */
GStrv ac_h5_list_attributes(ac_h5 file, const char *path);

typedef struct {
    int rank;
    ac_shape shape;                   /* axes past the rank have size 1 */
    int exponent_bits, fraction_bits; /* 0 for integers and bools */
} ac_h5_info;

/* Fails unless the path is a dataset of numbers with at most four axes. */
bool ac_h5_describe(ac_h5 file, const char *path, ac_h5_info *info, GError **error);

/* Reads `count` elements as `type`, into a new array; NULL if that is not what the dataset has. */
void *ac_h5_read(ac_h5 file, const char *path, hid_t type, size_t count, GError **error);

/* The same, as floats. */
float *ac_h5_read_floats(ac_h5 file, const char *path, size_t count, GError **error);

/* A string or a number, as text that the caller frees; NULL if there is no such attribute. */
char *ac_h5_get_text(ac_h5 file, const char *path, const char *name);

/* Reads an attribute of up to `most` numbers as `type`, and returns how many there were, or -1. */
int64_t ac_h5_get_numbers(ac_h5 file, const char *path, const char *name, hid_t type, void *x,
                          int64_t most);

#include "golden/h5.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <unistd.h>

enum { CHUNK_ELEMENTS = 1 << 17 };

static void require(ac_h5_writer *w, int64_t status) {
    if (status < 0 && !w->failed)
        w->why = errno;
    w->failed |= status < 0;
}

/* Without timestamps, the same content gives the same bytes. */
static ac_h5 timeless(hid_t list_class) {
    const ac_h5 list = H5Pcreate(list_class);
    H5Pset_obj_track_times(list, false);
    return list;
}

/* From 1.10 on, HDF5's headers and indexes of chunks have checksums. Before, a damaged index reads
 * as zeros. */
static ac_h5 checksummed(void) {
    const ac_h5 access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110);
    return access;
}

/* HDF5 keeps the file in memory that these hand out, so that it can be taken over without a copy.
 */

static void *grow_image(void *image, size_t bytes, H5FD_file_image_op_t step G_GNUC_UNUSED,
                        void *writer G_GNUC_UNUSED) {
    return g_try_realloc(image, bytes);
}

static herr_t keep_image(void *image, H5FD_file_image_op_t step G_GNUC_UNUSED, void *writer) {
    ((ac_h5_writer *)writer)->image = image;
    return 0;
}

static void *same_writer(void *writer) {
    return writer;
}

static herr_t leave_writer(void *writer G_GNUC_UNUSED) {
    return 0;
}

void ac_h5_begin(ac_h5_writer *w) {
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    g_auto(ac_h5) creation = timeless(H5P_FILE_CREATE);
    g_auto(ac_h5) access = checksummed();
    H5Pset_fapl_core(access, 1 << 18, false);
    H5Pset_fclose_degree(access, H5F_CLOSE_STRONG);
    H5Pset_file_image_callbacks(access, &(H5FD_file_image_callbacks_t){.image_realloc = grow_image,
                                                                       .image_free = keep_image,
                                                                       .udata_copy = same_writer,
                                                                       .udata_free = leave_writer,
                                                                       .udata = w});
    *w = (ac_h5_writer){0};
    /* HDF5 first tries to read a file of this name, so it must be one that cannot exist. */
    w->file = H5Fcreate("/dev/null/new", H5F_ACC_TRUNC, creation, access);
    require(w, w->file);
}

GBytes *ac_h5_finish(ac_h5_writer *w, GError **error) {
    require(w, H5Fflush(w->file, H5F_SCOPE_LOCAL));
    const ssize_t size = H5Fget_file_image(w->file, NULL, 0);
    require(w, H5Fclose(w->file));
    if (!w->failed && size > 0 && w->image)
        return g_bytes_new_take(w->image, (size_t)size);
    g_free(w->image);
    ac_fail(error, AC_EXIT_INTERNAL, "HDF5 could not build the file in memory");
    return NULL;
}

bool ac_h5_begin_file(ac_h5_writer *w, const char *path, GError **error) {
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    g_autofree char *draft = g_strconcat(path, AC_H5_DRAFT "XXXXXX", NULL);
    const int descriptor = g_mkstemp_full(draft, O_RDWR | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return ac_fail(error, AC_EXIT_USAGE, "cannot write %s: %s", path, g_strerror(errno));
    close(descriptor);
    g_auto(ac_h5) creation = timeless(H5P_FILE_CREATE);
    g_auto(ac_h5) access = checksummed();
    /* No one else has its name, and some cluster file systems have no locks. */
    H5Pset_file_locking(access, false, true);
    *w = (ac_h5_writer){.file = H5Fcreate(draft, H5F_ACC_TRUNC, creation, access)};
    w->draft = g_steal_pointer(&draft);
    require(w, w->file);
    return true;
}

bool ac_h5_finish_file(ac_h5_writer *w, const char *path, GError **error) {
    g_autofree char *draft = w->draft;
    require(w, H5Fclose(w->file));
    if (!w->failed)
        require(w, g_rename(draft, path));
    if (w->failed)
        g_unlink(draft);
    return !w->failed ||
           ac_fail(error, AC_EXIT_USAGE, "cannot write %s: %s", path, g_strerror(w->why));
}

static void put(ac_h5_writer *w, const char *path, ac_shape shape, int rank, hid_t type,
                const void *x) {
    if (w->failed)
        return;
    g_autofree char *group = g_path_get_dirname(path);
    if (H5Lexists(w->file, group, H5P_DEFAULT) <= 0) {
        g_auto(ac_h5) creation = timeless(H5P_GROUP_CREATE);
        ac_h5_release(H5Gcreate2(w->file, group, H5P_DEFAULT, creation, H5P_DEFAULT));
    }
    hsize_t dims[4], chunk[4], room = CHUNK_ELEMENTS;
    for (int axis = rank - 1; axis >= 0; axis--) {
        dims[axis] = (hsize_t)shape.n[axis];
        /* Chunks are stored whole, so they are made to divide the axis nearly evenly. */
        const hsize_t pieces = (dims[axis] + room - 1) / room;
        chunk[axis] = (dims[axis] + pieces - 1) / pieces;
        room = MAX(room / chunk[axis], 1);
    }
    g_auto(ac_h5) space = H5Screate_simple(rank, dims, NULL);
    g_auto(ac_h5) creation = timeless(H5P_DATASET_CREATE);
    require(w, H5Pset_chunk(creation, rank, chunk));
    require(w, H5Pset_fletcher32(creation));
    g_auto(ac_h5) set = H5Dcreate2(w->file, path, type, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    require(w, H5Dwrite(set, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, x));
    require(w, H5Dflush(set));
}

void ac_h5_put_doubles(ac_h5_writer *w, const char *path, ac_shape shape, int rank,
                       const double *x) {
    put(w, path, shape, rank, H5T_IEEE_F64LE, x);
}

void ac_h5_put_integers(ac_h5_writer *w, const char *path, const int64_t *x, int64_t count) {
    put(w, path, (ac_shape){{count, 1, 1, 1}}, 1, H5T_STD_I64LE, x);
}

static void put_encoded(ac_h5_writer *w, const char *path, ac_shape shape, int rank, ac_dtype dtype,
                        hid_t type, const float *x) {
    g_autofree void *bits =
        g_malloc_n(ac_shape_count(shape), (size_t)ac_dtype_format(dtype)->bytes);
    ac_dtype_encode(dtype, x, ac_shape_count(shape), bits);
    put(w, path, shape, rank, type, bits);
}

ac_h5 ac_h5_short_float(ac_dtype dtype) {
    const ac_format *f = ac_dtype_format(dtype);
    const size_t exponent = (size_t)f->exponent_bits, fraction = (size_t)f->fraction_bits;
    const ac_h5 type = H5Tcopy(H5T_IEEE_F32LE);
    H5Tset_fields(type, exponent + fraction, fraction, exponent, 0, fraction);
    H5Tset_size(type, (size_t)f->bytes);
    H5Tset_ebias(type, (size_t)f->bias);
    return type;
}

void ac_h5_put_floats(ac_h5_writer *w, const char *path, ac_shape shape, int rank, ac_dtype dtype,
                      const float *x) {
    if (dtype == AC_FP32 || dtype == AC_E8M0) {
        put(w, path, shape, rank, H5T_IEEE_F32LE, x);
        return;
    }
    if (dtype == AC_BOOL || dtype == AC_INT32) {
        /* An enum of FALSE and TRUE is what h5py takes for a bool. */
        g_auto(ac_h5) type =
            dtype == AC_BOOL ? H5Tenum_create(H5T_STD_I8LE) : H5Tcopy(H5T_STD_I32LE);
        for (int8_t value = 0; dtype == AC_BOOL && value < 2; value++)
            require(w, H5Tenum_insert(type, value ? "TRUE" : "FALSE", &value));
        put_encoded(w, path, shape, rank, dtype, type, x);
        return;
    }
    if (ac_dtype_is_integer(dtype)) {
        const hid_t type = ac_dtype_format(dtype)->min ? H5T_STD_I8LE : H5T_STD_U8LE;
        put_encoded(w, path, shape, rank, dtype, type, x);
        return;
    }
    /* HDF5 would read the top binade of most narrow formats as infinite. fp16 holds them all. */
    dtype = ac_dtype_is_narrow(dtype) ? AC_FP16 : dtype;
    g_auto(ac_h5) type = ac_h5_short_float(dtype);
    put_encoded(w, path, shape, rank, dtype, type, x);
}

static void set(ac_h5_writer *w, const char *path, const char *name, hid_t type, const void *x,
                int64_t count) {
    const hsize_t length = (hsize_t)count;
    g_auto(ac_h5) space = count < 0 ? H5Screate(H5S_SCALAR) : H5Screate_simple(1, &length, NULL);
    g_auto(ac_h5) attribute =
        H5Acreate_by_name(w->file, path, name, type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    require(w, H5Awrite(attribute, type, x));
}

void ac_h5_set_text(ac_h5_writer *w, const char *path, const char *name, const char *text) {
    g_auto(ac_h5) type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, H5T_VARIABLE);
    H5Tset_cset(type, H5T_CSET_UTF8);
    set(w, path, name, type, &text, -1);
}

void ac_h5_set_real(ac_h5_writer *w, const char *path, const char *name, double x) {
    set(w, path, name, H5T_NATIVE_DOUBLE, &x, -1);
}

void ac_h5_set_integers(ac_h5_writer *w, const char *path, const char *name, const int64_t *x,
                        int64_t count) {
    set(w, path, name, H5T_NATIVE_INT64, x, count);
}

#include "golden/h5.h"

#include "base/text.h"
#include "base/vector.h"

#include <errno.h>
#include <lzf.h>
#include <unistd.h>

/* h5py's compression="lzf", which HDF5 lacks. Its third parameter is a chunk's size in bytes. */
static size_t undo_lzf(unsigned flags G_GNUC_UNUSED, size_t count, const unsigned parameters[],
                       size_t bytes, size_t *room, void **buffer) {
    void *chunk = count >= 3 ? H5allocate_memory(parameters[2], false) : NULL;
    const size_t size = chunk ? lzf_decompress(*buffer, (unsigned)bytes, chunk, parameters[2]) : 0;
    const bool whole = size && size == parameters[2];
    H5free_memory(whole ? *buffer : chunk);
    if (!whole)
        return 0;
    *buffer = chunk;
    return *room = size;
}

ac_h5 ac_h5_open(const char *path, GError **error) {
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    H5Zregister(&(H5Z_class2_t){H5Z_CLASS_T_VERS, 32000, .decoder_present = 1, .name = "lzf",
                                .filter = undo_lzf});
    if (access(path, R_OK)) {
        ac_fail(error, AC_EXIT_USAGE, "%s", g_strerror(errno));
        return -1;
    }
    if (g_file_test(path, G_FILE_TEST_IS_DIR)) {
        ac_fail(error, AC_EXIT_USAGE, "it is a folder; give its files, as in failures/*.h5");
        return -1;
    }
    const ac_h5 file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
    if (file < 0)
        ac_fail(error, AC_EXIT_USAGE, "%s",
                H5Fis_hdf5(path) > 0 ? "HDF5 cannot open it: it is cut short, damaged, or still "
                                       "open in the program that writes it"
                                     : "it is not an HDF5 file");
    return file;
}

ac_h5 ac_h5_open_image(const void *image, size_t bytes, GError **error) {
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    g_auto(ac_h5) access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fapl_core(access, 1 << 20, false);
    H5Pset_file_image(access, (void *)image, bytes);
    const ac_h5 file = H5Fopen("/dev/null/image", H5F_ACC_RDONLY, access);
    if (file < 0)
        ac_fail(error, AC_EXIT_USAGE, "HDF5 cannot open it");
    return file;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): HDF5 sets the signature */
static herr_t refuse_link(const char *a G_GNUC_UNUSED, const char *b G_GNUC_UNUSED,
                          const char *c G_GNUC_UNUSED, const char *d G_GNUC_UNUSED,
                          unsigned *flags G_GNUC_UNUSED, hid_t list G_GNUC_UNUSED,
                          void *data G_GNUC_UNUSED) {
    return -1;
}

static ac_h5 open_object(ac_h5 file, const char *path) {
    g_auto(ac_h5) access = H5Pcreate(H5P_LINK_ACCESS);
    H5Pset_elink_cb(access, refuse_link, NULL);
    return H5Oopen(file, path, access);
}

static herr_t add_name(hid_t group G_GNUC_UNUSED, const char *name,
                       const H5L_info_t *info G_GNUC_UNUSED, void *names) {
    g_strv_builder_add(names, name);
    return 0;
}

bool ac_h5_list(ac_h5 file, const char *group, GStrv *names, GError **error) {
    if (H5Lexists(file, group, H5P_DEFAULT) <= 0)
        return true;
    g_auto(ac_h5) object = open_object(file, group);
    g_autoptr(GStrvBuilder) found = g_strv_builder_new();
    if (H5Literate(object, H5_INDEX_NAME, H5_ITER_INC, NULL, add_name, found) < 0)
        return ac_fail(error, AC_EXIT_USAGE, "%s is not a group that is stored in this file",
                       group);
    *names = g_strv_builder_end(found);
    return true;
}

static herr_t add_attribute(hid_t object G_GNUC_UNUSED, const char *name,
                            const H5A_info_t *info G_GNUC_UNUSED, void *names) {
    g_strv_builder_add(names, name);
    return 0;
}

GStrv ac_h5_list_attributes(ac_h5 file, const char *path) {
    g_auto(ac_h5) object = open_object(file, path);
    g_autoptr(GStrvBuilder) found = g_strv_builder_new();
    H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_INC, NULL, add_attribute, found);
    return g_strv_builder_end(found);
}

static ac_h5 open_dataset(ac_h5 file, const char *path, GError **error) {
    const ac_h5 set = open_object(file, path);
    g_auto(ac_h5) creation = H5Dget_create_plist(set);
    if (creation >= 0 && H5Pget_layout(creation) != H5D_VIRTUAL && !H5Pget_external_count(creation))
        return set;
    ac_h5_release(set);
    ac_fail(error, AC_EXIT_USAGE, "%s is damaged, or is not a dataset that is stored in this file",
            path);
    return -1;
}

bool ac_h5_describe(ac_h5 file, const char *path, ac_h5_info *info, GError **error) {
    g_auto(ac_h5) set = open_dataset(file, path, error);
    if (set < 0)
        return false;
    g_auto(ac_h5) type = H5Dget_type(set);
    const H5T_class_t kind = H5Tget_class(type);
    size_t sign_at, exponent_at, exponent = 0, fraction_at, fraction = 0;
    if (kind == H5T_FLOAT)
        H5Tget_fields(type, &sign_at, &exponent_at, &exponent, &fraction_at, &fraction);
    else if (kind != H5T_INTEGER && kind != H5T_ENUM)
        return ac_fail(error, AC_EXIT_USAGE,
                       "%s does not hold numbers; convert it to float32 before saving it", path);
    g_auto(ac_h5) space = H5Dget_space(set);
    const int rank = H5Sget_simple_extent_ndims(space);
    hsize_t dims[4] = {1, 1, 1, 1};
    if (rank < 0 || rank > 4 || H5Sget_simple_extent_dims(space, dims, NULL) < 0)
        return ac_fail(error, AC_EXIT_USAGE, "%s has %d axes, which is over 4", path, rank);
    *info = (ac_h5_info){rank,
                         {{(int64_t)dims[0], (int64_t)dims[1], (int64_t)dims[2], (int64_t)dims[3]}},
                         (int)exponent,
                         (int)fraction};
    return true;
}

void *ac_h5_read(ac_h5 file, const char *path, hid_t type, size_t count, GError **error) {
    g_auto(ac_h5) set = open_dataset(file, path, error);
    if (set < 0)
        return NULL;
    g_auto(ac_h5) space = H5Dget_space(set);
    if (H5Sget_simple_extent_npoints(space) != (hssize_t)count) {
        ac_fail(error, AC_EXIT_USAGE, "%s does not have %zu elements", path, count);
        return NULL;
    }
    g_autofree void *x = ac_array_new(count, H5Tget_size(type));
    if (H5Dread(set, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, x) >= 0)
        return g_steal_pointer(&x);
    g_auto(ac_h5) creation = H5Dget_create_plist(set);
    ac_fail(error, AC_EXIT_USAGE, "%s %s", path,
            H5Pall_filters_avail(creation) > 0
                ? "is damaged"
                : "is compressed in a way that HDF5 lacks here; save it with gzip or uncompressed");
    return NULL;
}

float *ac_h5_read_floats(ac_h5 file, const char *path, size_t count, GError **error) {
    g_auto(ac_h5) set = open_dataset(file, path, NULL);
    g_auto(ac_h5) stored = H5Dget_type(set);
    /* HDF5 converts these a bit at a time. */
    for (ac_dtype dtype = AC_FP16; dtype <= AC_BF16; dtype++) {
        g_auto(ac_h5) type = ac_h5_short_float(dtype);
        if (H5Tequal(stored, type) <= 0)
            continue;
        g_autofree void *bits = ac_h5_read(file, path, type, count, error);
        float *x = bits ? ac_floats(count) : NULL;
        if (x)
            ac_dtype_decode(dtype, bits, count, x);
        return x;
    }
    return ac_h5_read(file, path, H5T_NATIVE_FLOAT, count, error);
}

static ac_h5 open_attribute(ac_h5 file, const char *path, const char *name, int64_t *count) {
    g_auto(ac_h5) object = open_object(file, path);
    const ac_h5 attribute = H5Aopen(object, name, H5P_DEFAULT);
    g_auto(ac_h5) space = H5Aget_space(attribute);
    *count = H5Sget_simple_extent_npoints(space);
    return attribute;
}

char *ac_h5_get_text(ac_h5 file, const char *path, const char *name) {
    int64_t count = 0;
    g_auto(ac_h5) attribute = open_attribute(file, path, name, &count);
    if (attribute < 0)
        return NULL;
    g_auto(ac_h5) type = H5Aget_type(attribute);
    GString *text = g_string_new(NULL);
    double number = 0;
    char *variable = NULL;
    if (count != 1) {
        g_string_append(text, "(an array)");
    } else if (H5Tis_variable_str(type) > 0) {
        if (H5Aread(attribute, type, &variable) >= 0 && variable)
            g_string_append(text, variable);
        H5free_memory(variable);
    } else if (H5Tget_class(type) == H5T_STRING) {
        g_string_set_size(text, H5Tget_size(type));
        if (H5Aread(attribute, type, text->str) < 0)
            g_string_truncate(text, 0);
    } else if (H5Aread(attribute, H5T_NATIVE_DOUBLE, &number) >= 0) {
        ac_append_real(text, number);
    }
    return g_strstrip(g_string_free(text, FALSE));
}

int64_t ac_h5_get_numbers(ac_h5 file, const char *path, const char *name, hid_t type, void *x,
                          int64_t most) {
    int64_t count = 0;
    g_auto(ac_h5) attribute = open_attribute(file, path, name, &count);
    return count >= 0 && count <= most && H5Aread(attribute, type, x) >= 0 ? count : -1;
}

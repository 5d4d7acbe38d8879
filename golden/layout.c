#include "golden/layout.h"

#include "base/digest.h"
#include "base/text.h"
#include "cases/nan.h"

ac_dataset_path ac_layout_path(const char *group, ac_tensor_id tensor) {
    ac_dataset_path path;
    g_snprintf(path.text, sizeof path.text, "%s/%s", group, ac_tensor_name(tensor));
    return path;
}

void ac_layout_put_case(ac_h5_writer *w, const ac_case *c) {
    g_autofree char *id = ac_case_id(c);
    ac_h5_set_text(w, "/", "case", id);
    ac_h5_set_integers(w, "/", "format_version", &(int64_t){AC_FORMAT_VERSION}, -1);
}

void ac_layout_put_tensors(ac_h5_writer *w, const char *group, const ac_case *c,
                           const ac_tensors *tensors) {
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS) {
        const ac_dataset_path path = ac_layout_path(group, tensor);
        if (!tensors->at[tensor])
            continue;
        g_autofree float *with_nan = ac_nan_insert(c, tensor, tensors->at[tensor]);
        ac_h5_put_floats(w, path.text, ac_tensor_file_shape(c, tensor), ac_tensor_rank(tensor),
                         ac_tensor_dtype(c, tensor), with_nan ? with_nan : tensors->at[tensor]);
    }
}

void ac_layout_put_accuracy(ac_h5_writer *w, const char *group, const ac_accuracy *accuracy) {
    g_autofree char *classes = ac_accuracy_classes(accuracy);
    g_autofree char *partials = ac_accuracy_partials(accuracy);
    ac_h5_set_text(w, group, "accuracy", classes);
    ac_h5_set_text(w, group, "partials", partials);
    g_autofree char *habits = ac_accuracy_habits(accuracy);
    ac_h5_set_text(w, group, "habits", habits);
    g_autofree char *quantized = ac_quantizers_text(accuracy->quantized);
    if (quantized)
        ac_h5_set_text(w, group, "quantized", quantized);
}

bool ac_layout_get_accuracy(const ac_source *source, const char *group, ac_accuracy *accuracy,
                            GError **error) {
    g_autofree char *classes = ac_source_get_text(source, group, "accuracy");
    g_autofree char *partials = ac_source_get_text(source, group, "partials");
    g_autofree char *habits = ac_source_get_text(source, group, "habits");
    g_autofree char *quantized = ac_source_get_text(source, group, "quantized");
    return (ac_accuracy_parse(accuracy, classes, partials, habits, error) &&
            (!quantized || ac_quantizers_parse(accuracy->quantized, quantized, error))) ||
           (!source->are_arguments && ac_fail_in(error, "attribute of %s", group));
}

bool ac_layout_get_keys(const ac_source *source, ac_keys *keys, GError **error) {
    g_autofree char *version = ac_source_get_text(source, "/", "format_version");
    int64_t number = AC_FORMAT_VERSION;
    if (version && !ac_parse_integer(version, 1, INT32_MAX, &number, error))
        return ac_fail_in(error, "attribute format_version");
    if (number > AC_FORMAT_VERSION)
        return ac_fail(error, AC_EXIT_USAGE,
                       "its format_version is %s, and this attncheck reads up to %d; upgrade it",
                       version, AC_FORMAT_VERSION);
    g_autofree char *id = ac_source_get_text(source, "/", "case");
    if (!id)
        return ac_fail(error, AC_EXIT_USAGE,
                       "it has no `case` attribute; in h5py, set f.attrs[\"case\"] = "
                       "\"dtype=bf16,causal=1\" or the like");
    *keys = (ac_keys){0};
    return ac_keys_parse(keys, id, error) ||
           (!source->are_arguments && ac_fail_in(error, "attribute case='%s'", id));
}

char *ac_layout_case_file(const char *folder, const ac_case *c, const char *suffix) {
    g_autofree char *id = ac_case_id(c);
    const ac_digest digest = ac_digest_of(id, strlen(id));
    /* CI artifact stores refuse colons, and file systems long names. */
    g_strdelimit(id, ":", '_');
    g_autofree char *name = strlen(id) <= 180
                                ? g_strconcat(id, suffix, ".h5", NULL)
                                : g_strdup_printf("%.160s-%.16s%s.h5", id, digest.hex, suffix);
    return g_build_filename(folder, name, NULL);
}

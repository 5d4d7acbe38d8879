/* Run by the build. Prints the tables of dtypes, features, habits, presets, corners and tensors as
 * JSON, which is installed as tables.json, so that the Python package needs no copy of them. */
#include "cases/corner.h"
#include "reference/budget/accuracy.h"

#include <jansson.h>

static json_t *dtypes(void) {
    static const char *const kinds[] = {[AC_WIDE] = "wide",
                                        [AC_FP8] = "fp8",
                                        [AC_INTEGER] = "integer",
                                        [AC_CODE] = "code",
                                        [AC_POWER] = "power"};
    json_t *list = json_array();
    for (int dtype = 0; dtype < AC_DTYPE_COUNT; dtype++) {
        const ac_format *f = ac_dtype_format((ac_dtype)dtype);
        json_array_append_new(list, json_pack("{ss ss si ss}", "name", f->name, "framework_name",
                                              f->framework_name, "bytes", f->bytes, "kind",
                                              kinds[f->kind]));
    }
    return list;
}

static json_t *features(void) {
    json_t *bits = json_object();
#define FEATURE(bit, name) json_object_set_new(bits, name, json_integer(bit));
#include "features.def"
    return bits;
}

static json_t *habits(void) {
    json_t *bits = json_object();
    for (const ac_habit *habit = ac_habits; habit->name; habit++)
        json_object_set_new(bits, habit->name, json_integer(habit->bit));
    return bits;
}

static json_t *presets(void) {
    json_t *bits = json_object();
    for (const ac_preset *preset = ac_presets; preset->name; preset++)
        json_object_set_new(bits, preset->name, json_integer(preset->habits));
    return bits;
}

static json_t *corners(void) {
    json_t *bits = json_object();
    for (const ac_corner *corner = ac_corners; corner->name; corner++)
        json_object_set_new(bits, corner->name, json_integer(corner->bit));
    return bits;
}

static json_t *classes(void) {
    json_t *names = json_array();
    for (int level = 0; level < AC_CLASS_COUNT; level++)
        json_array_append_new(names, json_string(ac_class_name((ac_class)level)));
    return names;
}

static json_t *tensors(void) {
    json_t *list = json_array();
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS | AC_DERIVED | AC_INDEX_TABLES) {
        const ac_tensor_info *info = ac_tensor_info_of(tensor);
        json_t *axes = json_array();
        for (int axis = 0; axis < 4; axis++)
            if (ac_tensor_has_axis(tensor, axis))
                json_array_append_new(axes, json_integer(axis));
        const char *role = ac_tensor_is(tensor, AC_INPUTS)    ? "input"
                           : ac_tensor_is(tensor, AC_OUTPUTS) ? "output"
                                                              : "call";
        json_array_append_new(list, json_pack("{ss ss si ss sb sb so}", "name", info->name, "field",
                                              info->field, "offset", (int)info->offset, "role",
                                              role, "backward", info->pass == AC_BACKWARD, "padded",
                                              info->padded, "axes", axes));
    }
    return list;
}

int main(void) {
    json_t *all = json_pack("{so so so so so so so}", "dtypes", dtypes(), "features", features(),
                            "habits", habits(), "presets", presets(), "corners", corners(),
                            "classes", classes(), "tensors", tensors());
    const int failed = json_dumpf(all, stdout, JSON_INDENT(1));
    json_decref(all);
    return failed;
}

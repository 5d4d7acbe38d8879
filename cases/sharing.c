#include "cases/sharing.h"

#include <inttypes.h>

static const ac_tensor_id of_keys[][2] = {{AC_K, AC_V},
                                          {AC_K_DESCALE, AC_V_DESCALE},
                                          {AC_K_SCALE, AC_V_SCALE},
                                          {AC_K_ZERO, AC_V_ZERO},
                                          {AC_K_HEAD_ZERO, AC_V_HEAD_ZERO}};

ac_tensor_id ac_sharing_tensor(const ac_case *c, ac_tensor_id tensor) {
    for (size_t n = 0; c->vfromk && n < G_N_ELEMENTS(of_keys); n++)
        if (tensor == of_keys[n][1])
            return of_keys[n][0];
    return tensor;
}

int64_t ac_sharing_row(const ac_case *c, ac_tensor_id tensor, int64_t row) {
    for (size_t n = 0; c->prefix && n < G_N_ELEMENTS(of_keys); n++) {
        const ac_shape shape = ac_tensor_shape(c, tensor);
        if ((tensor == of_keys[n][0] || tensor == of_keys[n][1]) && row % shape.n[2] < c->prefix)
            return row % (shape.n[1] * shape.n[2]);
    }
    return row;
}

static bool check_tensor(const ac_case *c, const ac_tensors *inputs, ac_tensor_id tensor,
                         GError **error) {
    const ac_tensor_id source = ac_sharing_tensor(c, tensor);
    const ac_shape shape = ac_tensor_shape(c, tensor);
    const int64_t width = shape.n[3], stride = ac_tensor_shape(c, source).n[3];
    const size_t bytes = (size_t)width * sizeof(float);
    for (int64_t row = 0; row < ac_shape_rows(shape); row++) {
        const float *x = inputs->at[tensor] + row * width;
        const int64_t b = row / shape.n[2] / shape.n[1];
        if (source != tensor && memcmp(x, inputs->at[source] + row * stride, bytes) != 0)
            return ac_fail(
                error, AC_EXIT_USAGE,
                "the case has vfromk=1, but the rows of %s do not begin with those of %s",
                ac_tensor_name(source), ac_tensor_name(tensor));
        if (memcmp(x, inputs->at[tensor] + ac_sharing_row(c, tensor, row) * width, bytes) != 0)
            return ac_fail(error, AC_EXIT_USAGE,
                           "the case has prefix=%" PRId64 ", but there %s of sequence %" PRId64
                           " differs from that of sequence 0",
                           c->prefix, ac_tensor_name(tensor), b);
    }
    return true;
}

bool ac_sharing_check(const ac_case *c, const ac_tensors *inputs, GError **error) {
    AC_FOR_TENSORS (tensor, AC_INPUTS)
        if ((c->vfromk || c->prefix) && inputs->at[tensor] &&
            !check_tensor(c, inputs, tensor, error))
            return false;
    return true;
}

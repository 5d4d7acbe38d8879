#include "harness/diagnose/strides.h"

static void set_order(ac_placement *p, ac_shape shape, const char *order) {
    int64_t stride = 1;
    for (int n = 3; n >= 0; n--) {
        const int axis = (int)(strchr("bhsd", order[n]) - "bhsd");
        p->strides[axis] = stride;
        stride *= shape.n[axis];
    }
}

static bool differ(const ac_strides *x) {
    bool any = false;
    for (int axis = 0; axis < 4; axis++)
        any |= x->shape.n[axis] > 1 && x->real.strides[axis] != x->assumed.strides[axis];
    return any;
}

/* The size of the next axis inward, times its stride. */
static int64_t derived_stride(const ac_strides *x, int axis, int inner) {
    return inner == axis ? x->real.strides[axis] : x->shape.n[inner] * x->real.strides[inner];
}

bool ac_strides_assume(ac_strides *x, const ac_scene *scene, ac_tensor_id tensor, int variant,
                       char **how) {
    static const char *const orders[] = {"bhsd", "bshd"};
    static const char *const layouts[] = {"[batch, head, sequence, dim]",
                                          "[batch, sequence, head, dim]"};
    static const char *const axes[] = {"batch", "head", "sequence"};
    static const ac_tensor_id others[] = {AC_Q, AC_K, AC_V, AC_DO, AC_O, AC_DK};
    enum { ORDERS = 2, INNER = 2, OTHERS = 3, DERIVED = 9, PADDED = 18, SWAPPED = 25, COUNT };
    const ac_case *c = &scene->inputs.c;
    x->shape = ac_storage_shape(c, tensor);
    x->assumed = x->real = ac_storage_place(c, tensor, scene->any_strides);
    g_autofree char *phrase = NULL;
    if (tensor == AC_LSE && variant == SWAPPED) {
        set_order(&x->real, x->shape, orders[1]);
        set_order(&x->assumed, x->shape, orders[0]);
        phrase = g_strdup("with its axes of heads and queries swapped");
    } else if (variant < ORDERS) {
        set_order(&x->assumed, x->shape, orders[variant]);
        phrase = g_strdup_printf("as if contiguous in the order %s, without regard to strides",
                                 layouts[variant]);
    } else if (variant == INNER) {
        x->assumed.strides[3] = 1;
        phrase = g_strdup("as if the innermost stride were 1");
    } else if (variant < DERIVED) {
        const ac_tensor_id other = others[variant - OTHERS];
        if (ac_tensor_present(c, other))
            memcpy(x->assumed.strides, ac_storage_place(c, other, scene->any_strides).strides,
                   sizeof x->assumed.strides);
        phrase = g_strdup_printf("with the strides of %s", ac_tensor_noun(&scene->view, other));
    } else if (variant < PADDED) {
        const int axis = (variant - DERIVED) / 3, inner = 1 + (variant - DERIVED) % 3;
        x->assumed.strides[axis] = derived_stride(x, axis, inner);
        phrase = g_strdup_printf("with a %s stride that comes from the shape, and not the real one",
                                 axes[axis]);
    } else if (variant < SWAPPED) {
        const int64_t width = x->shape.n[3], other = width == c->d ? c->dv : c->d,
                      multiple = INT64_C(2) << (variant - PADDED);
        const int64_t assumed =
            variant == PADDED ? other : (width + multiple - 1) / multiple * multiple;
        for (int axis = 0; axis < 3 && tensor != AC_LSE; axis++)
            x->assumed.strides[axis] += x->real.strides[axis] / width * (assumed - width);
        phrase = g_strdup(variant == PADDED ? "with rows as long as the other of d and dv"
                                            : "with rows as long as a padded head size");
    } else if (variant == SWAPPED && !scene->inputs.generated) {
        /* A file does not say how its tensors were stored. */
        set_order(&x->real, x->shape, orders[1]);
        set_order(&x->assumed, x->shape, orders[0]);
        phrase = g_strdup_printf("as if contiguous in the order %s, when the order is %s",
                                 layouts[0], layouts[1]);
    }
    *how = differ(x) && ac_mesh_ranks(c) == 1 ? g_steal_pointer(&phrase) : NULL;
    return variant < COUNT;
}

bool ac_strides_convert(const ac_strides *x, const ac_placement *from, const ac_placement *to,
                        ac_shape *at) {
    int64_t offset = 0;
    for (int axis = 0; axis < 4; axis++)
        offset += at->n[axis] * from->strides[axis];
    *at = (ac_shape){{0}};
    /* Each time, the axis with the longest stride that still fits. */
    for (int64_t below = INT64_MAX; offset > 0;) {
        int next = -1;
        for (int axis = 0; axis < 4; axis++)
            if (x->shape.n[axis] > 1 && to->strides[axis] && to->strides[axis] < below &&
                (next < 0 || to->strides[axis] > to->strides[next]))
                next = axis;
        if (next < 0 || offset / to->strides[next] >= x->shape.n[next])
            return false;
        below = to->strides[next];
        at->n[next] = offset / below;
        offset %= below;
    }
    return true;
}

void ac_strides_store(const ac_case *c, ac_tensor_id tensor, ac_shape *at) {
    const ac_shape stored = ac_storage_shape(c, tensor);
    const int64_t row = ac_storage_row(c, tensor, stored, at->n[0], at->n[1], at->n[2]);
    *at = ac_shape_index(stored, (size_t)(row * stored.n[3] + at->n[3]));
}

bool ac_strides_unstore(const ac_scene *scene, ac_tensor_id tensor, ac_shape *at) {
    const ac_case *c = &scene->inputs.c;
    at->n[1] %= ac_tensor_shape(c, tensor).n[1];
    if (c->page && ac_tensor_tokens(tensor) == AC_KEY_TOKENS) {
        const int64_t first = scene->page_owners[at->n[0]];
        if (first < 0)
            return false;
        at->n[0] = first / c->skv;
        at->n[2] += first % c->skv;
    } else if (c->batching) {
        for (int64_t step = INT64_C(1) << g_bit_storage((gulong)c->b); step; step /= 2)
            if (at->n[0] + step < c->b && ac_storage_start(c, tensor, at->n[0] + step) <= at->n[2])
                at->n[0] += step;
        at->n[2] -= ac_storage_start(c, tensor, at->n[0]);
    }
    return at->n[2] < ac_tensor_length(c, tensor, at->n[0]);
}

#include "harness/exec/storage.h"

/* Between rows, in elements. It keeps whatever alignment the rows had, up to 16 bytes. */
enum { ROW_GAP = 16 };
/* At least this many pages belong to no sequence. */
enum { SPARE_PAGES = 2 };

static bool is_paged(const ac_case *c, ac_tensor_id tensor) {
    return c->page && ac_tensor_tokens(tensor) == AC_KEY_TOKENS;
}

static bool is_packed(const ac_case *c, ac_tensor_id tensor) {
    return c->batching && ac_tensor_tokens(tensor) && !is_paged(c, tensor);
}

static int64_t rows_of(const ac_case *c, ac_tensor_id tensor, int64_t first, int64_t end) {
    int64_t rows = 0;
    for (int64_t n = first; n < end; n++)
        rows += ac_tensor_length(c, tensor, n) +
                (c->batching == AC_PACKED_WITH_GAPS ? 1 + n * 5 % 8 : 0);
    return rows;
}

int64_t ac_storage_start(const ac_case *c, ac_tensor_id tensor, int64_t b) {
    /* A batch that is too long to list its lengths repeats, as its gaps do, every 8 sequences. */
    const int64_t periods = b > AC_MAX_SEQUENCES ? b / 8 : 0;
    return (periods ? periods * rows_of(c, tensor, 0, 8) : 0) + rows_of(c, tensor, 8 * periods, b);
}

int64_t ac_storage_blocks(const ac_case *c) {
    return (c->skv + c->page - 1) / c->page;
}

static int64_t pool_size(const ac_case *c) {
    return INT64_C(1) << g_bit_storage((gulong)(c->b * ac_storage_blocks(c) + SPARE_PAGES - 1));
}

int64_t ac_storage_page(const ac_case *c, int64_t b, int64_t block) {
    /* An odd step visits each page of the pool once, since its size is a power of two. */
    const int64_t pages = pool_size(c), step = pages * 3 / 8 | 1;
    const int64_t owner = block < c->prefix / c->page ? 0 : b;
    return pages - 1 - ((owner * ac_storage_blocks(c) + block) * step + c->seed) % pages;
}

ac_shape ac_storage_shape(const ac_case *c, ac_tensor_id tensor) {
    ac_shape shape = ac_tensor_shape(c, tensor);
    if (is_paged(c, tensor)) {
        shape.n[0] = pool_size(c);
        shape.n[2] = c->page;
    } else if (is_packed(c, tensor)) {
        shape.n[0] = 1;
        shape.n[2] = MAX(ac_storage_start(c, tensor, c->b), 1);
    }
    if (c->layout == AC_LAYOUT_BROADCAST && ac_tensor_tokens(tensor) == AC_KEY_TOKENS)
        shape.n[1] = c->hq;
    return shape;
}

int64_t ac_storage_row(const ac_case *c, ac_tensor_id tensor, ac_shape stored, int64_t b, int64_t h,
                       int64_t s) {
    if (is_paged(c, tensor))
        return (ac_storage_page(c, b, s / c->page) * stored.n[1] + h) * c->page + s % c->page;
    if (is_packed(c, tensor))
        return h * stored.n[2] + ac_storage_start(c, tensor, b) + s;
    return (b * stored.n[1] + h) * stored.n[2] + s;
}

/* The tensors that a layout applies to; the others are always contiguous. Each has its axes, from
 * outermost to innermost, under layout=mixed and layout=inner, and may have gaps between its rows
 * under the first. Frozen profiles have these layouts, so a row never changes. */
static const struct {
    const char *mixed, *inner;
    bool mixed_gaps;
} strided[AC_TENSOR_COUNT] = {
    [AC_Q] = {"bshd", "bsdh", false},  [AC_K] = {"bhsd", "bhds", true},
    [AC_V] = {"sbhd", "bhds", false},  [AC_DO] = {"hbsd", "dbhs", true},
    [AC_O] = {"sbhd", "bhds", true},   [AC_DQ] = {"bhsd", "bhds", true},
    [AC_DK] = {"shbd", "bsdh", false}, [AC_DV] = {"bshd", "bhsd", true},
};

static const char *order_of(const ac_case *c, ac_tensor_id tensor) {
    switch (c->layout) {
    case AC_LAYOUT_ANY:
    case AC_LAYOUT_FRAMEWORK:
        return is_packed(c, tensor) || is_paged(c, tensor) ? "bshd" : "bhsd";
    case AC_LAYOUT_BHSD:
    case AC_LAYOUT_BROADCAST:
        return "bhsd";
    case AC_LAYOUT_SBHD:
    case AC_LAYOUT_FAR:
        return "sbhd";
    case AC_LAYOUT_MIXED:
        return strided[tensor].mixed;
    case AC_LAYOUT_INNER:
        return strided[tensor].inner;
    default:
        return "bshd";
    }
}

static void set_strides(ac_placement *p, ac_shape shape, const char *order, int64_t gap) {
    int64_t stride = 1;
    for (int n = 3; n >= 0; n--) {
        const int axis = (int)(strchr("bhsd", order[n]) - "bhsd");
        p->strides[axis] = stride;
        stride *= shape.n[axis] + (n == 3 ? gap : 0);
    }
}

/* Q, K and V, or K and V, side by side in each token's row, as one projection writes them. */
static void fuse(ac_placement *p, const ac_case *c, ac_tensor_id tensor) {
    static const ac_tensor_id inputs[] = {AC_Q, AC_K, AC_V}, gradients[] = {AC_DQ, AC_DK, AC_DV};
    const ac_tensor_id *members = ac_tensor_is(tensor, AC_INPUTS) ? inputs : gradients;
    const int first = c->layout == AC_LAYOUT_KV;
    bool is_member = false;
    int64_t row = 0;
    for (int n = first; n < 3; n++) {
        const ac_shape shape = ac_storage_shape(c, members[n]);
        is_member |= members[n] == tensor;
        p->offset = members[n] == tensor ? row : p->offset;
        row += shape.n[1] * shape.n[3];
    }
    if (!is_member)
        return;
    p->owner = members[first];
    p->strides[2] = row;
    p->strides[0] = row * ac_storage_shape(c, tensor).n[2];
}

/* Stretches the outermost axis that has more than one index until its last is past 2^32. */
static void spread(ac_placement *p, ac_shape shape) {
    const int axis = shape.n[2] > 1 ? 2 : shape.n[0] > 1 ? 0 : 1;
    if (shape.n[axis] > 1)
        p->strides[axis] += ((INT64_C(1) << 32) / (shape.n[axis] - 1) / 256 + 1) * 256;
}

/* A transposed view counts as contiguous if only axes of size 1 are out of order, so a framework
 * passes it on with the strides that they had. */
static void transpose_singletons(ac_placement *p, ac_shape shape) {
    ac_placement view = {0};
    set_strides(&view, shape, "bshd", 0);
    for (int axis = 0; axis < 3; axis++)
        p->strides[axis] = shape.n[axis] > 1 ? p->strides[axis] : view.strides[axis];
}

ac_placement ac_storage_place(const ac_case *c, ac_tensor_id tensor, bool any_strides) {
    if (tensor == AC_V && c->vfromk)
        tensor = AC_K;
    ac_placement p = {.owner = tensor};
    const ac_shape shape = ac_storage_shape(c, tensor);
    if (!strided[tensor].mixed) {
        const bool of_scores = ac_tensor_rank(tensor) == 4;
        /* The scales of packed or paged tokens are [token, head, block]. */
        const bool by_token = of_scores && (is_packed(c, tensor) || is_paged(c, tensor));
        set_strides(&p, shape, by_token ? "bshd" : "bhsd", 0);
        const bool zeroed = !ac_tensor_tokens(tensor) && !ac_tensor_info_of(tensor)->dense &&
                            !(of_scores && c->layout == AC_LAYOUT_FRAMEWORK);
        for (int axis = 0; zeroed && axis < 4; axis++)
            p.strides[axis] *= shape.n[axis] > 1;
        return p;
    }
    const bool gaps = c->layout == AC_LAYOUT_ANY
                          ? any_strides
                          : c->layout == AC_LAYOUT_MIXED && strided[tensor].mixed_gaps;
    set_strides(&p, shape, order_of(c, tensor), gaps ? ROW_GAP : 0);
    if (c->layout == AC_LAYOUT_QKV || c->layout == AC_LAYOUT_KV)
        fuse(&p, c, tensor);
    if (c->layout == AC_LAYOUT_FRAMEWORK)
        transpose_singletons(&p, shape);
    if (c->layout == AC_LAYOUT_FAR)
        spread(&p, shape);
    if (c->layout == AC_LAYOUT_BROADCAST && (tensor == AC_K || tensor == AC_V)) {
        p.strides[0] = p.strides[1];
        p.strides[1] = 0;
    }
    return p;
}

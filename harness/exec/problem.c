#include "harness/exec/problem.h"

#include "cases/nan.h"
#include "harness/exec/derived.h"
#include "harness/exec/storage.h"

GStrv ac_feature_names(uint64_t features) {
    static const struct {
        uint64_t bit;
        const char *name;
    } table[] = {
#define FEATURE(bit, name) {bit, name},
#include "features.def"
    };
    g_autoptr(GStrvBuilder) list = g_strv_builder_new();
    for (size_t n = 0; n < G_N_ELEMENTS(table); n++)
        if (features & table[n].bit)
            g_strv_builder_add(list, table[n].name);
    return g_strv_builder_end(list);
}

static int64_t diagonal_of(const ac_case *c, int64_t b) {
    const bool matters = c->causal || ac_case_has_window(c) || c->chunk || c->alibi;
    return matters ? ac_case_diagonal(c, b) : 0;
}

/* A kernel is given every input, and is asked for the outputs that it can make. The bias
 * of a merge is given in another form. */
static bool is_shown(const ac_case *c, ac_tensor_id tensor, const ac_problem *p,
                     uint64_t declared) {
    const ac_tensor_info *info = ac_tensor_info_of(tensor);
    return ac_tensor_present(c, tensor) && (info->pass == AC_FORWARD || p->grad) &&
           !(tensor == AC_BIAS && c->merge) &&
           (!ac_tensor_is(tensor, AC_OUTPUTS) || !(info->feature & ~declared));
}

/* They are the same on every rank. A tensor brings its own, and the others are listed here. */
static uint64_t features_of(const ac_shard *shard, const ac_problem *p, uint64_t declared) {
    const ac_case *c = &shard->c;
    const bool whole = shard->rank == AC_WHOLE;
    const ac_dtype q = ac_tensor_dtype(c, AC_Q), o = ac_tensor_dtype(c, AC_O);
    bool shifted = false;
    for (int64_t b = 0; b < MIN(shard->whole->b, AC_MAX_SEQUENCES); b++)
        shifted |= diagonal_of(shard->whole, b) != 0;
    const struct {
        uint64_t feature;
        bool needed;
    } table[] = {
        {AC_FEATURE_CAUSAL, c->causal},
        {AC_FEATURE_WINDOW, ac_case_has_window(c)},
        {AC_FEATURE_NEGATIVE_WINDOW, MIN(c->window.left, c->window.right) < AC_UNBOUNDED},
        {AC_FEATURE_DIAGONAL, shifted},
        {AC_FEATURE_GQA, p->hq != p->hkv},
        {AC_FEATURE_DV, c->d != c->dv},
        {AC_FEATURE_STRIDES, c->layout == AC_LAYOUT_ANY
                                 ? declared & AC_FEATURE_STRIDES && c->dcp == 1
                                 : c->layout != AC_LAYOUT_FRAMEWORK &&
                                       (c->layout != AC_LAYOUT_BHSD || c->batching || c->page)},
        {AC_FEATURE_SINGLETON_STRIDES, c->layout == AC_LAYOUT_FRAMEWORK},
        {AC_FEATURE_INNER_STRIDE, c->layout == AC_LAYOUT_INNER},
        {AC_FEATURE_FP8, ac_dtype_is_fp8(q)},
        {AC_FEATURE_OUTPUT_DTYPE, o != q && !ac_dtype_is_fp8(q) && !ac_dtype_is_fp8(o)},
        {AC_FEATURE_KV_DTYPE, ac_case_has_kv_dtype(c)},
        {AC_FEATURE_LENGTHS,
         c->qlens.count || c->kvlens.count || c->batching || c->page || c->append},
        {AC_FEATURE_PACKED, c->batching},
        {AC_FEATURE_PAGED, c->page},
        {AC_FEATURE_PREFIX, c->prefix},
        {AC_FEATURE_V_FROM_K, c->vfromk},
        {AC_FEATURE_CHUNK, c->chunk},
        {AC_FEATURE_SOFTCAP, c->softcap > 0},
        {AC_FEATURE_OWN_DROPOUT, c->dropout > 0 && declared & AC_FEATURE_OWN_DROPOUT},
        {AC_FEATURE_REPLAY, p->replay},
        {AC_FEATURE_DCP, c->dcp > 1},
        {AC_FEATURE_PER_RANK, !whole},
        {AC_FEATURE_SELF_SHARDING, whole && declared & AC_FEATURE_SELF_SHARDING},
    };
    uint64_t features = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(table); i++)
        features |= table[i].needed ? table[i].feature : 0;
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS | AC_DERIVED)
        features |= is_shown(c, tensor, p, declared) ? ac_tensor_info_of(tensor)->feature : 0;
    return features;
}

static ac_problem problem_of(const ac_shard *shard, const ac_wire_hello *kernel) {
    const ac_case *c = &shard->c;
    ac_problem p = {
        .size = sizeof p,
        .b = c->b,
        .hq = c->hq,
        .hkv = ac_storage_shape(c, AC_K).n[1],
        .sq = c->sq,
        .skv = c->skv,
        .d = c->d,
        .dv = c->dv,
        .scale = c->scale,
        .window_left = c->window.left,
        .window_right = c->window.right,
        .causal = c->causal,
        .grad = c->grad && kernel->has_backward,
        .chunk = c->chunk,
        .softcap = c->softcap,
        .dropout = c->dropout,
        .block_queries = c->blockq,
        .block_keys = c->blockk,
        .prefix = c->prefix ? c->prefix / c->page * c->page : 0,
        .replay = c->captured                       ? AC_CAPTURE
                  : c->changed == AC_CHANGED_REPLAY ? AC_REPLAY
                                                    : 0,
    };
    p.features = features_of(shard, &p, kernel->features);
    p.diagonal = p.features & AC_FEATURE_LENGTHS ? 0 : diagonal_of(shard->whole, 0);
    p.seed = p.features & AC_FEATURE_OWN_DROPOUT ? (uint64_t)c->seed : 0;
    return p;
}

_Static_assert((int)AC_TENSOR_COUNT < AC_WIRE_TENSORS,
               "every tensor and the workspace must fit in a message");

static ac_wire_tensor *add_tensor(ac_problem_spec *spec, ac_tensor_id tensor, ac_dtype dtype,
                                  ac_shape shape) {
    const int index = spec->wire.tensor_count++;
    spec->ids[index] = tensor;
    ac_wire_tensor *t = &spec->wire.tensors[index];
    *t = (ac_wire_tensor){.field = ac_tensor_info_of(tensor)->offset,
                          .tensor = {.size = sizeof(ac_tensor), .dtype = dtype},
                          .owner = index,
                          .element_bytes = ac_dtype_format(dtype)->bytes,
                          .poison = ac_dtype_format(dtype)->poison};
    g_strlcpy(t->name, ac_tensor_info_of(tensor)->field, sizeof t->name);
    memcpy(t->tensor.shape, shape.n, sizeof shape.n);
    return t;
}

static void add_case_tensor(ac_problem_spec *spec, ac_tensor_id tensor) {
    const uint64_t features = spec->wire.problem.features;
    const ac_placement place =
        ac_storage_place(&spec->shard.c, tensor, features & AC_FEATURE_STRIDES);
    ac_wire_tensor *t = add_tensor(spec, tensor, ac_tensor_dtype(&spec->shard.c, tensor),
                                   ac_storage_shape(&spec->shard.c, tensor));
    memcpy(t->tensor.strides, place.strides, sizeof place.strides);
    while (spec->ids[t->owner] != place.owner)
        t->owner--;
    t->offset = place.offset;
    t->pass = (int32_t)ac_tensor_pass(tensor);
    t->written = ac_tensor_is(tensor, AC_OUTPUTS) ||
                 (tensor == AC_KEEP && features & AC_FEATURE_OWN_DROPOUT);
    t->poison = spec->shard.c.cleared && ac_tensor_is(tensor, AC_OUTPUTS) ? 0 : t->poison;
    t->appended = (tensor == AC_K || tensor == AC_V) && spec->shard.c.append;
}

static void add_table(ac_problem_spec *spec, ac_tensor_id tensor, int64_t sequences, int64_t rows,
                      int64_t width) {
    ac_wire_tensor *t = add_tensor(spec, tensor, AC_INT32, (ac_shape){{sequences, 1, rows, width}});
    t->tensor.strides[0] = rows * width;
    t->tensor.strides[2] = rows > 1;
    t->tensor.strides[3] = 1;
    t->pass = AC_WIRE_QUERY;
}

static ac_mesh mesh_of(const ac_case *c, int rank) {
    return (ac_mesh){sizeof(ac_mesh),
                     MAX(rank, 0),
                     (int32_t)c->dp,
                     (int32_t)c->tp,
                     (int32_t)c->ring,
                     (int32_t)c->ulysses,
                     c->dcp > 1 ? AC_ORDER_STRIPED : (ac_order)c->order,
                     (int32_t)c->stripe,
                     c->kv == AC_KV_REPLICATED,
                     c->sq,
                     c->skv,
                     c->dcp};
}

void ac_problem_spec_init(ac_problem_spec *spec, const ac_case *whole, int rank,
                          const ac_wire_hello *kernel) {
    *spec = (ac_problem_spec){.wire = {.magic = AC_WIRE_MAGIC, .mesh = mesh_of(whole, rank)}};
    spec->lse = (ac_lse_style){kernel->lse_base == AC_LSE_BASE2, kernel->empty_lse};
    ac_shard_init(&spec->shard, whole, rank);
    spec->wire.problem = problem_of(&spec->shard, kernel);
    const ac_case *c = &spec->shard.c;
    const ac_problem *p = &spec->wire.problem;
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS | AC_DERIVED)
        if (is_shown(c, tensor, p, kernel->features))
            add_case_tensor(spec, tensor);
    AC_FOR_LISTED (tensor, AC_Q_LENGTHS, AC_KV_LENGTHS, AC_DIAGONALS)
        if (p->features & AC_FEATURE_LENGTHS)
            add_table(spec, tensor, c->b, 1, 1);
    if (c->batching)
        add_table(spec, AC_Q_STARTS, c->b + 1, 1, 1);
    if (c->batching && !c->page)
        add_table(spec, AC_KV_STARTS, c->b + 1, 1, 1);
    if (c->page)
        add_table(spec, AC_PAGE_TABLE, c->b, 1, ac_storage_blocks(c));
    if (rank != AC_WHOLE) {
        add_table(spec, AC_Q_POSITIONS, c->b, c->sq, 1);
        add_table(spec, AC_KV_POSITIONS, c->b, c->skv, 1);
    }
}

static int64_t table_entry(const ac_shard *shard, ac_tensor_id tensor, int64_t b, int64_t x) {
    const ac_case *c = &shard->c;
    switch (tensor) {
    case AC_Q_LENGTHS:
        return ac_case_queries(c, b);
    case AC_KV_LENGTHS:
        return ac_case_keys(c, b);
    case AC_DIAGONALS:
        return diagonal_of(shard->whole, shard->first_sequence + b);
    case AC_Q_POSITIONS:
        return ac_shard_position(shard, AC_QUERY_TOKENS, b, x);
    case AC_KV_POSITIONS:
        return ac_shard_position(shard, AC_KEY_TOKENS, b, x);
    case AC_PAGE_TABLE:
        return ac_storage_page(c, b, x);
    case AC_Q_STARTS:
        return ac_storage_start(c, AC_Q, b);
    case AC_KV_STARTS:
        return ac_storage_start(c, AC_K, b);
    default:
        g_assert_not_reached();
    }
}

static void *pack_table(const ac_shard *shard, ac_tensor_id tensor, const ac_tensor *t) {
    const int64_t each = t->shape[2] * t->shape[3];
    int32_t *entries = g_new(int32_t, (size_t)(t->shape[0] * each));
    for (int64_t at = 0; at < t->shape[0] * each; at++)
        entries[at] = (int32_t)table_entry(shard, tensor, at / each, at % each);
    return entries;
}

static int64_t tokens_before_call(const ac_case *c, ac_tensor_id tensor, int64_t b) {
    const bool grows = c->append && (tensor == AC_K || tensor == AC_V);
    return ac_tensor_length(c, tensor, b) - (grows ? ac_case_queries(c, b) : 0);
}

/* Calls `move` for each row that holds a token, with its logical and its stored number. */
static void for_each_row(const ac_case *c, ac_tensor_id tensor,
                         void (*move)(void *, int64_t, int64_t), void *context) {
    const ac_shape logical = ac_tensor_shape(c, tensor), stored = ac_storage_shape(c, tensor);
    for (int64_t b = 0; b < logical.n[0]; b++)
        for (int64_t h = 0; h < stored.n[1]; h++)
            for (int64_t s = 0, length = tokens_before_call(c, tensor, b); s < length; s++)
                move(context, (b * logical.n[1] + h % logical.n[1]) * logical.n[2] + s,
                     ac_storage_row(c, tensor, stored, b, h, s));
}

typedef struct {
    ac_dtype dtype;
    int64_t width, row_bytes;
    float *values;
    char *elements;
    float *row; /* if set, stored rows are added up, by way of this */
} transfer;

static void pack_row(void *context, int64_t logical, int64_t stored) {
    const transfer *t = context;
    char *row = t->elements + stored * t->row_bytes;
    ac_dtype_encode(t->dtype, t->values + logical * t->width, (size_t)t->width, row);
    /* One of e2m1's 16 codes is -0, and a real cache has it as often as +0. */
    enum { E2M1_MINUS_ZERO = 8 };
    for (int64_t e = 1; t->dtype == AC_E2M1 && e < t->width; e += 2)
        if (row[e] == 0)
            row[e] = E2M1_MINUS_ZERO;
}

static void unpack_row(void *context, int64_t logical, int64_t stored) {
    const transfer *t = context;
    float *values = t->values + logical * t->width;
    ac_dtype_decode(t->dtype, t->elements + stored * t->row_bytes, (size_t)t->width,
                    t->row ? t->row : values);
    for (int64_t e = 0; t->row && e < t->width; e++)
        values[e] += t->row[e];
}

static transfer transfer_of(const ac_wire_tensor *t, float *values, const void *elements) {
    return (transfer){t->tensor.dtype, t->tensor.shape[3], t->tensor.shape[3] * t->element_bytes,
                      values,          (char *)elements,   NULL};
}

void *ac_problem_spec_pack(const ac_problem_spec *spec, int index, const ac_inputs *inputs) {
    const ac_wire_tensor *t = &spec->wire.tensors[index];
    const ac_tensor_id tensor = spec->ids[index];
    if (ac_tensor_is(tensor, AC_INDEX_TABLES))
        return pack_table(&spec->shard, tensor, &t->tensor);
    const size_t bytes = ac_wire_tensor_bytes(t), width = (size_t)t->element_bytes;
    char *elements = g_malloc(bytes);
    uint32_t padding = t->poison;
    const float number = ac_derived_padding(&spec->shard.c, t->tensor.dtype);
    if (!isnan(number))
        ac_dtype_encode(t->tensor.dtype, &number, 1, &padding);
    for (size_t at = 0; spec->wire.problem.features & AC_FEATURE_LENGTHS && at < bytes; at += width)
        memcpy(elements + at, &padding, width);
    float *held = inputs->tensors.at[tensor];
    /* Only a sampled case leaves inputs to be generated, and it has no NaN. */
    g_autofree float *own = ac_tensor_is(tensor, AC_DERIVED)
                                ? ac_derived_tensor(inputs, tensor, spec->lse)
                            : held ? ac_nan_insert(&inputs->c, tensor, held)
                                   : ac_inputs_copy(inputs, tensor);
    float *whole = own ? own : held;
    g_autofree float *part =
        spec->shard.rank == AC_WHOLE ? NULL : ac_shard_take(&spec->shard, tensor, whole);
    transfer context = transfer_of(t, part ? part : whole, elements);
    for_each_row(&spec->shard.c, tensor, pack_row, &context);
    return elements;
}

float *ac_problem_spec_unpack(const ac_problem_spec *spec, int index, const void *elements) {
    const ac_wire_tensor *t = &spec->wire.tensors[index];
    const ac_tensor_id tensor = spec->ids[index];
    const size_t count = ac_tensor_elements(&spec->shard.c, tensor);
    transfer context = transfer_of(t, g_new0(float, count), elements);
    /* The gradient of a broadcast head is the sum of those of its copies. */
    const bool copies = t->tensor.shape[1] != ac_tensor_shape(&spec->shard.c, tensor).n[1];
    g_autofree float *row = context.row = copies ? g_new(float, (size_t)context.width) : NULL;
    for_each_row(&spec->shard.c, tensor, unpack_row, &context);
    for (size_t at = 0; row && at < count; at++)
        context.values[at] = (float)ac_dtype_round(context.dtype, context.values[at]);
    return context.values;
}

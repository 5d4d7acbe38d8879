#include "harness/exec/problem.h"

#include "harness/exec/storage.h"

GStrv ac_feature_names(uint64_t features) {
    /* In the order of their bits. */
    static const char *const names[] = {
        "causal",       "window",   "diagonal",     "gqa",          "dv",          "strides",
        "inner-stride", "fp8",      "output-dtype", "lengths",      "packed",      "paged",
        "segments",     "chunk",    "mask",         "bias",         "prebias",     "dbias",
        "alibi",        "softcap",  "sinks",        "dropout",      "own-dropout", "descale",
        "positions",    "supplied", "per-rank",     "self-sharding"};
    g_autoptr(GStrvBuilder) list = g_strv_builder_new();
    for (size_t bit = 0; bit < G_N_ELEMENTS(names); bit++)
        if (features >> bit & 1)
            g_strv_builder_add(list, names[bit]);
    return g_strv_builder_end(list);
}

static int64_t diagonal_of(const ac_case *c, int64_t b) {
    const bool matters =
        c->causal || c->window.left >= 0 || c->window.right >= 0 || c->chunk || c->alibi;
    return c->align == AC_ALIGN_BR && matters ? ac_case_keys(c, b) - ac_case_queries(c, b) : 0;
}

/* They are the same on every rank. */
static uint64_t features_of(const ac_shard *shard, const ac_problem *p, uint64_t declared) {
    const ac_case *c = &shard->c;
    const bool whole = shard->rank == AC_WHOLE;
    bool shifted = false;
    for (int64_t b = 0; b < MIN(shard->whole->b, AC_MAX_SEQUENCES); b++)
        shifted |= diagonal_of(shard->whole, b) != 0;
    const struct {
        uint64_t feature;
        bool needed;
    } table[] = {
        {AC_FEATURE_CAUSAL, c->causal},
        {AC_FEATURE_WINDOW, c->window.left >= 0 || c->window.right >= 0},
        {AC_FEATURE_DIAGONAL, shifted},
        {AC_FEATURE_GQA, p->hq != p->hkv},
        {AC_FEATURE_DV, c->d != c->dv},
        {AC_FEATURE_STRIDES, c->layout == AC_LAYOUT_ANY
                                 ? declared & AC_FEATURE_STRIDES
                                 : c->layout != AC_LAYOUT_BHSD || c->batching || c->page},
        {AC_FEATURE_INNER_STRIDE, c->layout == AC_LAYOUT_INNER},
        {AC_FEATURE_FP8, ac_dtype_is_fp8((ac_dtype)c->dtype)},
        {AC_FEATURE_OUTPUT_DTYPE, c->odtype != c->dtype && !ac_dtype_is_fp8((ac_dtype)c->dtype)},
        {AC_FEATURE_LENGTHS, c->qlens.count || c->kvlens.count || c->batching || c->page},
        {AC_FEATURE_PACKED, c->batching},
        {AC_FEATURE_PAGED, c->page},
        {AC_FEATURE_SEGMENTS, c->segments},
        {AC_FEATURE_CHUNK, c->chunk},
        {AC_FEATURE_MASK, c->mask},
        {AC_FEATURE_BIAS, c->bias},
        {AC_FEATURE_PREBIAS, c->prebias},
        {AC_FEATURE_DBIAS, (c->bias || c->prebias) && p->grad && declared & AC_FEATURE_DBIAS},
        {AC_FEATURE_ALIBI, c->alibi},
        {AC_FEATURE_SOFTCAP, c->softcap > 0},
        {AC_FEATURE_SINKS, c->sinks},
        {AC_FEATURE_DROPOUT, c->dropout > 0},
        {AC_FEATURE_OWN_DROPOUT, c->dropout > 0 && declared & AC_FEATURE_OWN_DROPOUT},
        {AC_FEATURE_DESCALE, c->descale},
        {AC_FEATURE_PER_RANK, !whole},
        {AC_FEATURE_SELF_SHARDING, whole && declared & AC_FEATURE_SELF_SHARDING},
    };
    uint64_t features = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(table); i++)
        features |= table[i].needed ? table[i].feature : 0;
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
    };
    p.features = features_of(shard, &p, kernel->features);
    p.diagonal = p.features & AC_FEATURE_LENGTHS ? 0 : diagonal_of(shard->whole, 0);
    p.seed = p.features & AC_FEATURE_OWN_DROPOUT ? (uint64_t)c->seed : 0;
    return p;
}

#define FIELD(name) \
    { #name, offsetof(ac_problem, name) }

static const struct {
    const char *name;
    size_t offset;
} fields[AC_ROLE_COUNT] = {
    [AC_Q] = FIELD(q),
    [AC_K] = FIELD(k),
    [AC_V] = FIELD(v),
    [AC_DO] = FIELD(dout),
    [AC_MASK] = FIELD(mask),
    [AC_BIAS] = FIELD(bias),
    [AC_PREBIAS] = FIELD(prebias),
    [AC_SLOPES] = FIELD(slopes),
    [AC_SINK] = FIELD(sink),
    [AC_KEEP] = FIELD(keep),
    [AC_Q_SEGMENTS] = FIELD(q_segments),
    [AC_KV_SEGMENTS] = FIELD(kv_segments),
    [AC_Q_DESCALE] = FIELD(q_descale),
    [AC_K_DESCALE] = FIELD(k_descale),
    [AC_V_DESCALE] = FIELD(v_descale),
    [AC_O] = FIELD(o),
    [AC_LSE] = FIELD(lse),
    [AC_DQ] = FIELD(dq),
    [AC_DK] = FIELD(dk),
    [AC_DV] = FIELD(dvalue),
    [AC_DBIAS] = FIELD(dbias),
    [AC_DPREBIAS] = FIELD(dprebias),
    [AC_DSINK] = FIELD(dsink),
    [AC_Q_LENGTHS] = FIELD(q_lengths),
    [AC_KV_LENGTHS] = FIELD(kv_lengths),
    [AC_DIAGONALS] = FIELD(diagonals),
    [AC_Q_STARTS] = FIELD(q_starts),
    [AC_KV_STARTS] = FIELD(kv_starts),
    [AC_PAGE_TABLE] = FIELD(page_table),
    [AC_Q_POSITIONS] = FIELD(q_positions),
    [AC_KV_POSITIONS] = FIELD(kv_positions),
};

_Static_assert((int)AC_ROLE_COUNT < AC_WIRE_TENSORS,
               "every role and the workspace must fit in a job");

static ac_wire_tensor *add_tensor(ac_problem_spec *spec, int role, ac_dtype dtype, ac_shape shape) {
    const int index = spec->wire.tensor_count++;
    spec->roles[index] = role;
    ac_wire_tensor *t = &spec->wire.tensors[index];
    *t = (ac_wire_tensor){.field = fields[role].offset,
                          .tensor = {.size = sizeof(ac_tensor), .dtype = dtype},
                          .owner = index,
                          .element_bytes = ac_dtype_format(dtype)->bytes,
                          .poison = ac_dtype_format(dtype)->poison};
    g_strlcpy(t->name, fields[role].name, sizeof t->name);
    memcpy(t->tensor.shape, shape.n, sizeof shape.n);
    return t;
}

static void add_case_tensor(ac_problem_spec *spec, ac_tensor_id tensor) {
    const uint64_t features = spec->wire.problem.features;
    const ac_placement place =
        ac_storage_place(&spec->shard.c, tensor, features & AC_FEATURE_STRIDES);
    ac_wire_tensor *t = add_tensor(spec, (int)tensor, ac_tensor_dtype(&spec->shard.c, tensor),
                                   ac_storage_shape(&spec->shard.c, tensor));
    memcpy(t->tensor.strides, place.strides, sizeof place.strides);
    /* Tensors that share a buffer are added one after another. */
    t->owner -= (int32_t)(tensor - place.owner);
    t->offset = place.offset;
    t->pass = (int32_t)ac_tensor_pass(tensor);
    t->written =
        tensor >= AC_FIRST_OUTPUT || (tensor == AC_KEEP && features & AC_FEATURE_OWN_DROPOUT);
}

static void add_table(ac_problem_spec *spec, int role, int64_t sequences, int64_t rows,
                      int64_t width) {
    ac_wire_tensor *t = add_tensor(spec, role, AC_INT32, (ac_shape){{sequences, 1, rows, width}});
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
                     (ac_order)c->order,
                     (int32_t)c->stripe,
                     c->kv == AC_KV_REPLICATED,
                     c->sq,
                     c->skv};
}

void ac_problem_spec_init(ac_problem_spec *spec, const ac_case *whole, int rank,
                          const ac_wire_hello *kernel) {
    *spec = (ac_problem_spec){.wire = {.magic = AC_WIRE_MAGIC, .mesh = mesh_of(whole, rank)}};
    ac_shard_init(&spec->shard, whole, rank);
    spec->wire.problem = problem_of(&spec->shard, kernel);
    const ac_case *c = &spec->shard.c;
    const ac_problem *p = &spec->wire.problem;
    for (ac_tensor_id tensor = 0; tensor < AC_TENSOR_COUNT; tensor++) {
        const bool asked = tensor == AC_DBIAS || tensor == AC_DPREBIAS
                               ? (p->features & AC_FEATURE_DBIAS) != 0
                               : ac_tensor_pass(tensor) == AC_FORWARD || p->grad;
        if (asked && ac_tensor_present(c, tensor))
            add_case_tensor(spec, tensor);
    }
    for (int role = AC_Q_LENGTHS; p->features & AC_FEATURE_LENGTHS && role <= AC_DIAGONALS; role++)
        add_table(spec, role, c->b, 1, 1);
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

static int64_t table_entry(const ac_shard *shard, int role, int64_t b, int64_t x) {
    const ac_case *c = &shard->c;
    switch (role) {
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
    default:
        return ac_storage_start(c, role == AC_Q_STARTS ? AC_Q : AC_K, b);
    }
}

static void *pack_table(const ac_shard *shard, int role, const ac_tensor *t) {
    const int64_t each = t->shape[2] * t->shape[3];
    int32_t *entries = g_new(int32_t, (size_t)(t->shape[0] * each));
    for (int64_t at = 0; at < t->shape[0] * each; at++)
        entries[at] = (int32_t)table_entry(shard, role, at / each, at % each);
    return entries;
}

/* Calls `move` for each row that holds a token, with its logical and its stored number. */
static void for_each_row(const ac_case *c, ac_tensor_id tensor,
                         void (*move)(void *, int64_t, int64_t), void *context) {
    const ac_shape logical = ac_tensor_shape(c, tensor), stored = ac_storage_shape(c, tensor);
    for (int64_t b = 0; b < logical.n[0]; b++)
        for (int64_t h = 0; h < stored.n[1]; h++)
            for (int64_t s = 0, length = ac_tensor_length(c, tensor, b); s < length; s++)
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
    ac_dtype_encode(t->dtype, t->values + logical * t->width, (size_t)t->width,
                    t->elements + stored * t->row_bytes);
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
    const int role = spec->roles[index];
    if (role >= AC_TENSOR_COUNT)
        return pack_table(&spec->shard, role, &t->tensor);
    const size_t bytes = ac_wire_tensor_bytes(t), width = (size_t)t->element_bytes;
    char *elements = g_malloc(bytes);
    uint32_t padding = t->poison;
    /* A max swallows NaN, but not a large number. This one's products stay finite. */
    const float huge = (float)MIN(ac_dtype_format(t->tensor.dtype)->max, 0x1p40);
    if (spec->shard.c.pad != AC_PAD_NAN)
        ac_dtype_encode(t->tensor.dtype, spec->shard.c.pad == AC_PAD_HUGE ? &huge : &(float){0}, 1,
                        &padding);
    for (size_t at = 0; spec->wire.problem.features & AC_FEATURE_LENGTHS && at < bytes; at += width)
        memcpy(elements + at, &padding, width);
    float *whole = inputs->tensors.at[role];
    g_autofree float *part = spec->shard.rank == AC_WHOLE
                                 ? NULL
                                 : ac_shard_take(&spec->shard, (ac_tensor_id)role, whole);
    transfer context = transfer_of(t, part ? part : whole, elements);
    for_each_row(&spec->shard.c, (ac_tensor_id)role, pack_row, &context);
    return elements;
}

float *ac_problem_spec_unpack(const ac_problem_spec *spec, int index, const void *elements) {
    const ac_wire_tensor *t = &spec->wire.tensors[index];
    const ac_tensor_id tensor = (ac_tensor_id)spec->roles[index];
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

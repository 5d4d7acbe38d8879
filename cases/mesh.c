#include "cases/mesh.h"

ac_mesh_place ac_mesh_place_of(const ac_case *c, int rank) {
    const int64_t context = ac_mesh_context(c);
    return (ac_mesh_place){rank / context / c->tp, rank / context % c->tp, rank % context};
}

/* Each order cuts a sequence into chunks of this many tokens, and deals those. */
static int64_t chunk_of(const ac_case *c, int64_t length) {
    const int64_t chunks = ac_mesh_context(c) * (c->order == AC_ORDER_ZIGZAG ? 2 : 1);
    return c->order == AC_ORDER_STRIPED || c->dcp > 1 ? c->stripe
                                                      : MAX((length + chunks - 1) / chunks, 1);
}

int64_t ac_mesh_rows(const ac_case *c, int64_t length) {
    const int64_t chunk = chunk_of(c, length), round = chunk * ac_mesh_context(c);
    return c->order == AC_ORDER_ZIGZAG ? 2 * chunk : (length + round - 1) / round * chunk;
}

bool ac_mesh_pads(const ac_case *c) {
    const int64_t ranks = ac_mesh_context(c);
    return c->qlens.count || c->kvlens.count || c->dcp > 1 ||
           ac_mesh_rows(c, c->sq) * ranks != c->sq ||
           (c->kv == AC_KV_SHARDED && ac_mesh_rows(c, c->skv) * ranks != c->skv);
}

/* A padded batch is cut as a whole, and each sequence of a packed one by itself. */
static int64_t cut_length(const ac_case *c, ac_tokens side, int64_t b) {
    if (side == AC_QUERY_TOKENS)
        return c->batching ? ac_case_queries(c, b) : c->sq;
    return c->batching ? ac_case_keys(c, b) : c->skv;
}

int64_t ac_mesh_position(const ac_case *c, ac_tokens side, int64_t b, int64_t context,
                         int64_t row) {
    if (side == AC_KEY_TOKENS ? c->kv == AC_KV_REPLICATED : c->dcp > 1)
        return row;
    const int64_t ranks = ac_mesh_context(c), chunk = chunk_of(c, cut_length(c, side, b));
    const int64_t round = row / chunk;
    const bool backwards = c->order == AC_ORDER_ZIGZAG && round == 1;
    return (round * ranks + (backwards ? ranks - 1 - context : context)) * chunk + row % chunk;
}

int64_t ac_mesh_kv_heads(const ac_case *c) {
    const int64_t each = c->hq / c->tp, group = c->hq / c->hkv;
    int64_t served = MIN(each, group);
    while (each % served || group % served)
        served--;
    return each / served;
}

int ac_mesh_owner(const ac_case *c, ac_tensor_id tensor, size_t element, ac_shape *local) {
    const ac_tokens side = ac_tensor_tokens(tensor);
    const ac_shape shape = ac_tensor_shape(c, tensor), at = ac_shape_index(shape, element);
    const bool shared = (c->kv == AC_KV_REPLICATED && ac_mesh_context(c) > 1) || c->hkv % c->tp;
    if (!side || (side == AC_KEY_TOKENS && shared))
        return -1;
    const int64_t ranks = ac_mesh_context(c), chunk = chunk_of(c, cut_length(c, side, at.n[0]));
    const int64_t round = at.n[2] / chunk / ranks, turn = at.n[2] / chunk % ranks;
    const bool backwards = c->order == AC_ORDER_ZIGZAG && round == 1;
    const int64_t context = c->dcp > 1  ? ac_mesh_writer(c, at.n[1])
                            : backwards ? ranks - 1 - turn
                                        : turn;
    const int64_t row = c->dcp > 1 ? at.n[2] : round * chunk + at.n[2] % chunk;
    const int64_t sequences = c->b / c->dp, heads = shape.n[1] / c->tp;
    *local = (ac_shape){{at.n[0] % sequences, at.n[1] % heads, row, at.n[3]}};
    return (int)((at.n[0] / sequences * c->tp + at.n[1] / heads) * ranks + context);
}

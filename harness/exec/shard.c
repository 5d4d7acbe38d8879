#include "harness/exec/shard.h"

static int64_t whole_length(const ac_shard *shard, ac_tokens side, int64_t b) {
    return side == AC_QUERY_TOKENS ? ac_case_queries(shard->whole, shard->first_sequence + b)
                                   : ac_case_keys(shard->whole, shard->first_sequence + b);
}

static int64_t position_of(const ac_shard *shard, ac_tokens side, int64_t b, int64_t row) {
    return ac_mesh_position(shard->whole, side, shard->first_sequence + b,
                            ac_mesh_place_of(shard->whole, shard->rank).context, row);
}

int64_t ac_shard_position(const ac_shard *shard, ac_tokens side, int64_t b, int64_t row) {
    const int64_t position = position_of(shard, side, b, row);
    return position < whole_length(shard, side, b) ? position : -1;
}

/* Positions rise along a shard, so its padding is at the end. */
static void count_tokens(const ac_shard *shard, ac_tokens side, int64_t rows, ac_lengths *lengths) {
    *lengths = (ac_lengths){.count = (int32_t)shard->c.b};
    for (int64_t b = 0; b < shard->c.b; b++)
        while (lengths->of[b] < rows && ac_shard_position(shard, side, b, lengths->of[b]) >= 0)
            lengths->of[b]++;
}

/* The sequences of a packed batch are cut in different places, so they cannot share rows. */
static int for_each_sequence(const ac_case *c, int broadcast) {
    enum { BATCH = 8 };
    return c->batching && broadcast && ac_axis_is_full(broadcast, 2) ? 1 + ((broadcast - 1) | BATCH)
                                                                     : broadcast;
}

void ac_shard_init(ac_shard *shard, const ac_case *whole, int rank) {
    *shard = (ac_shard){.whole = whole, .rank = rank, .c = *whole};
    if (rank == AC_WHOLE)
        return;
    ac_case *c = &shard->c;
    const bool replicated = whole->kv == AC_KV_REPLICATED;
    c->b /= whole->dp;
    c->hq /= whole->tp;
    c->hkv = ac_mesh_kv_heads(whole);
    c->sq = whole->dcp > 1 ? whole->sq : ac_mesh_rows(whole, whole->sq);
    c->skv = replicated ? whole->skv : ac_mesh_rows(whole, whole->skv);
    c->all_keys = whole->skv;
    shard->first_sequence = ac_mesh_place_of(whole, rank).data * c->b;
    c->mask = for_each_sequence(whole, c->mask);
    c->bias = for_each_sequence(whole, c->bias);
    c->prebias = for_each_sequence(whole, c->prebias);
    if (ac_mesh_pads(whole)) {
        count_tokens(shard, AC_QUERY_TOKENS, c->sq, &c->qlens);
        count_tokens(shard, AC_KEY_TOKENS, c->skv, &c->kvlens);
    }
}

/* The head of the whole tensor that a head of the shard's is. */
static int64_t head_of(const ac_shard *shard, ac_tensor_id tensor, int64_t h) {
    const int64_t each = shard->c.hq,
                  first = ac_mesh_place_of(shard->whole, shard->rank).head * each;
    return (first + h * each / ac_tensor_shape(&shard->c, tensor).n[1]) /
           (shard->whole->hq / ac_tensor_shape(shard->whole, tensor).n[1]);
}

static void add_row(float *whole, float *part, int64_t width, bool giving) {
    float *to = giving ? whole : part;
    const float *from = giving ? part : whole;
    for (int64_t e = 0; e < width; e++)
        to[e] += from[e];
}

static void transfer(const ac_shard *shard, ac_tensor_id tensor, float *part, float *whole,
                     bool giving) {
    const ac_shape own = ac_tensor_shape(&shard->c, tensor),
                   all = ac_tensor_shape(shard->whole, tensor);
    const ac_tokens side = ac_tensor_rows(shard->whole, tensor);
    const int64_t context = ac_mesh_place_of(shard->whole, shard->rank).context;
    for (int64_t b = 0; b < own.n[0]; b++) {
        for (int64_t h = 0; h < own.n[1]; h++) {
            const bool ignored =
                giving && shard->whole->dcp > 1 && ac_mesh_writer(shard->whole, h) != context;
            const int64_t head = (all.n[0] > 1 ? shard->first_sequence + b : 0) * all.n[1] +
                                 head_of(shard, tensor, h);
            for (int64_t s = 0; s < own.n[2]; s++, part += own.n[3]) {
                /* Sequences of different lengths may share the rows of a bias. */
                const int64_t row = side ? position_of(shard, side, b, s) : 0;
                if (row >= all.n[2] || ignored)
                    continue;
                float *x = whole + (head * all.n[2] + row) * all.n[3];
                add_row(x, part, own.n[3], giving);
            }
        }
    }
}

float *ac_shard_take(const ac_shard *shard, ac_tensor_id tensor, const float *whole) {
    float *part = g_new0(float, ac_tensor_elements(&shard->c, tensor));
    transfer(shard, tensor, part, (float *)whole, false);
    return part;
}

void ac_shard_give(const ac_shard *shard, ac_tensor_id tensor, const float *part, float *whole) {
    transfer(shard, tensor, (float *)part, whole, true);
}

bool ac_shard_sums_gradients(const ac_case *c) {
    return ac_mesh_ranks(c) > 1 &&
           (c->kv == AC_KV_REPLICATED || c->hkv % c->tp || c->bias || c->prebias);
}

#include "harness/fit/slot.h"

#include "cases/random.h"
#include "cases/tensors.h"

#include <inttypes.h>

/* What a roll decides. Each has its own, so that to change one axis leaves the others' details. */
typedef enum {
    OF_KEYS,
    OF_QUERIES,
    OF_SQUARE,
    OF_CORNER,
    OF_WINDOW,
    OF_CHUNK,
    OF_SEQUENCES,
    OF_KEY_LENGTH,
    OF_QUERY_LENGTH,
    OF_STORAGE,
    OF_MASK,
    OF_BIAS,
    OF_SCORES,
    OF_FILL,
    OF_PREFIX,
    OF_LISTS,
} purpose;

typedef struct {
    const ac_slot *slot;
    int64_t *at; /* the point, as it turns out */
    int64_t b, hq, hkv, sq, skv;
    bool square, bottom_right;
    int64_t margin; /* how many more keys than queries each sequence needs for no row to be empty */
    int64_t prefix;
    GString *id;
} draft;

int64_t ac_fit_roll(uint32_t name, int64_t purpose_number, int64_t item, int64_t limit) {
    const ac_random key = {name, UINT32_MAX - 2};
    return (int64_t)(ac_random_uniform(key, purpose_number, item >> 30, item % (1 << 30), 0) *
                     (double)limit);
}

static int64_t roll(const draft *d, purpose what, int item, int64_t limit) {
    return ac_fit_roll(d->slot->name, 1000 + 100 * d->slot->attempt + (int)what, item, limit);
}

#define ADD(d, ...) g_string_append_printf((d)->id, __VA_ARGS__)

/* One of the words, which have spaces between them. */
static void add_one_of(draft *d, purpose what, int item, const char *key, const char *choices) {
    g_auto(GStrv) words = g_strsplit(choices, " ", -1);
    ADD(d, ",%s=%s", key, words[roll(d, what, item, g_strv_length(words))]);
}

static int64_t round_up(int64_t n, int64_t multiple) {
    return (n + multiple - 1) / multiple * multiple;
}

/* A length of the class that begins at `least`. Long ones stay near that, to be cheap. Half of the
 * short ones are at or beside a power of two. */
static int64_t length_from(const draft *d, purpose what, int64_t least) {
    if (least > 512)
        return least + (roll(d, what, 0, 2) ? roll(d, what, 1, least / 8) : 0);
    const int64_t most = least == 1                                  ? 16
                         : least == AC_PREFILL && what == OF_QUERIES ? 128
                                                                     : 4 * (least - 1);
    if (roll(d, what, 0, 2))
        return least + roll(d, what, 1, most - least + 1) * (1 + roll(d, what, 2, 2)) / 2;
    const int64_t edge = (most >> roll(d, what, 1, 3)) + roll(d, what, 2, 3) - 1;
    return CLAMP(edge, least, most);
}

/* An exact length that is just short of a power of two stays short of it. */
static int64_t exact_length(int64_t n, int64_t multiple) {
    return n & (n + 1) || n < multiple ? round_up(n, multiple) : n / multiple * multiple;
}

static bool needs_a_key_for_each_query(const draft *d) {
    return d->at[AC_AXIS_MASK] >= AC_CAUSAL_BOTTOM_RIGHT || d->at[AC_AXIS_APPEND];
}

/* Where the diagonal lies; and enough keys for every query to keep one. */
static void choose_corner(draft *d, bool prefill) {
    const int64_t multiple = d->at[AC_AXIS_MULTIPLE], mask = d->at[AC_AXIS_MASK];
    const bool by_position = mask >= AC_SLIDING || (mask == AC_NO_MASK && d->at[AC_AXIS_ALIBI]);
    d->bottom_right =
        mask == AC_CAUSAL_BOTTOM_RIGHT ||
        (by_position && !d->square && roll(d, OF_CORNER, 0, prefill || d->slot->attempt ? 3 : 12));
    d->margin = mask == AC_OFF_DIAGONAL ? 2 + roll(d, OF_WINDOW, 0, 8) : 0;
    if (!d->square && needs_a_key_for_each_query(d) && d->skv < d->sq + d->margin)
        d->skv = round_up(d->sq + d->margin + d->skv % 100, multiple);
}

static void choose_lengths(draft *d) {
    const ac_slot *slot = d->slot;
    const int64_t multiple = d->at[AC_AXIS_MULTIPLE], mask = d->at[AC_AXIS_MASK];
    const bool must_be_square = d->at[AC_AXIS_SQUARE] || d->at[AC_AXIS_LAYOUT] == AC_LAYOUT_QKV;
    const bool few_wanted = ac_slot_pins(slot, AC_AXIS_QUERIES) || slot->sq;
    const bool prefill = slot->sq ? slot->sq >= AC_PREFILL
                                  : d->at[AC_AXIS_QUERIES] == AC_PREFILL ||
                                        ac_slot_pins(slot, AC_AXIS_PREFILL) ||
                                        (must_be_square && !few_wanted);
    d->sq = slot->sq  ? exact_length(slot->sq, prefill ? multiple : 1)
            : prefill ? round_up(length_from(d, OF_QUERIES, d->at[AC_AXIS_PREFILL]), multiple)
                      : d->at[AC_AXIS_QUERIES];
    d->skv = slot->skv ? exact_length(slot->skv, multiple)
                       : round_up(length_from(d, OF_KEYS, d->at[AC_AXIS_KEYS]), multiple);
    if (!slot->skv && !ac_slot_pins(slot, AC_AXIS_KEYS) && d->skv <= d->at[AC_AXIS_PAGE])
        d->skv += round_up(d->at[AC_AXIS_PAGE], multiple);

    const bool drawn = prefill && !slot->sq && !slot->skv && d->sq <= 1024 && d->skv <= 1024;
    d->square = must_be_square || (drawn && mask != AC_OFF_DIAGONAL && !roll(d, OF_SQUARE, 0, 3));
    /* Segments are cut at fractions of each length, so at the top left they miss one another. */
    d->square |= d->at[AC_AXIS_SEGMENTS] && mask == AC_CAUSAL_TOP_LEFT && slot->attempt % 2;
    if (d->square && prefill && (must_be_square ? d->skv > d->sq : roll(d, OF_SQUARE, 1, 4) == 0))
        d->sq = d->skv;
    if (d->square)
        d->skv = d->sq;
    choose_corner(d, prefill);
}

static void choose_heads(draft *d) {
    const int64_t group = d->at[AC_AXIS_GROUP], mesh = d->at[AC_AXIS_MESH];
    if (d->at[AC_AXIS_PREFIX])
        d->at[AC_AXIS_BATCH] = MAX(d->at[AC_AXIS_BATCH], 2);
    d->b = d->at[AC_AXIS_BATCH];
    d->hkv = d->at[AC_AXIS_LAYOUT] == AC_LAYOUT_BROADCAST ? 1 : d->at[AC_AXIS_KV_HEADS];
    if (d->b == AC_MANY_TILES) {
        const int64_t heads = (AC_MANY_TILES - 1) / ac_tiles_of(1, group, d->sq) + 1;
        if (d->at[AC_AXIS_LENGTHS])
            d->hkv = MAX(d->hkv, (heads - 1) / AC_MAX_SEQUENCES + 1);
        d->b = MAX((heads - 1) / d->hkv + 1, 2);
    }
    /* An id lists only so many lengths. */
    if (d->at[AC_AXIS_LENGTHS] && d->b > AC_MAX_SEQUENCES) {
        d->b = AC_MAX_SEQUENCES;
        d->at[AC_AXIS_BATCH] = ac_axis_floor(AC_AXIS_BATCH, d->b);
    }
    const int64_t ways = mesh == AC_ULYSSES || mesh == AC_DECODE_CONTEXT ? d->slot->ranks
                         : mesh == AC_RING_AND_ULYSSES || mesh == AC_TENSOR_AND_RING ? 2
                                                                                     : 1;
    while (d->hkv * group % ways)
        d->hkv++;
    d->b = round_up(d->b, mesh == AC_DATA_AND_RING ? 2 : 1);
    d->hq = d->hkv * group;
}

/* Whole pages, up to three quarters of the keys. */
static void choose_prefix(draft *d) {
    const int64_t page = d->at[AC_AXIS_PAGE];
    d->at[AC_AXIS_PREFIX] &= page > 0;
    if (d->at[AC_AXIS_PREFIX])
        d->prefix = page * (1 + roll(d, OF_PREFIX, 0, MAX(d->skv * 3 / 4 / page, 1)));
}

/* At or beside a power of two, and short enough to hide some keys. Most are among the longest. */
static int64_t reach(const draft *d, purpose what, int item) {
    const int64_t top = (int64_t)g_bit_storage((gulong)MAX(d->skv - 2, 1)) - 1;
    const int64_t down =
        roll(d, what, item, 4) ? roll(d, what, item + 1, 2) : roll(d, what, item + 1, top + 1);
    const int64_t size = (INT64_C(1) << MAX(top - down, 0)) + roll(d, what, item + 2, 3) - 1;
    return MAX(MIN(size, d->skv - 2), 0);
}

static void add_position_mask(draft *d) {
    const int64_t mask = d->at[AC_AXIS_MASK], left = reach(d, OF_WINDOW, 1);
    const int64_t right = reach(d, OF_WINDOW, 4) % MAX(d->sq / 2, 1),
                  form = roll(d, OF_WINDOW, 7, 6);
    const bool causal = mask == AC_CAUSAL_TOP_LEFT || mask == AC_CAUSAL_BOTTOM_RIGHT ||
                        mask == AC_SLIDING || (mask == AC_CHUNKED && form < 4);
    ADD(d, ",causal=%d,align=%s", causal, d->bottom_right ? "br" : "tl");
    if (mask == AC_SLIDING)
        ADD(d, ",window=%" PRId64 ":0", left);
    if (mask == AC_BAND)
        ADD(d, ",window=%" PRId64 ":%" PRId64, form == 0 && d->sq > 16 ? -1 : left,
            form == 1 ? -1 : right);
    if (mask == AC_OFF_DIAGONAL)
        ADD(d, ",window=%" PRId64 ":%" PRId64, d->bottom_right ? left + d->margin : -d->margin,
            d->bottom_right ? -d->margin : left + d->margin);
    if (mask == AC_CHUNKED)
        ADD(d, ",chunk=%" PRId64, MAX(reach(d, OF_CHUNK, 0), 2));
}

/* Of sequence n. Beside a prefill, a third of the sequences may be decodes. */
static int64_t some_queries(const draft *d, int n) {
    const int64_t multiple = d->sq < AC_PREFILL ? 1 : d->at[AC_AXIS_MULTIPLE];
    if (d->sq >= AC_PREFILL && multiple == 1 && !d->square && !roll(d, OF_SEQUENCES, 2 + n, 3))
        return 1;
    return round_up(1 + roll(d, OF_QUERY_LENGTH, n, d->sq), multiple);
}

/* In a batch, one sequence is full. */
static void add_lengths(draft *d) {
    const int64_t multiple = d->at[AC_AXIS_MULTIPLE];
    const int64_t full = d->b > 1 ? roll(d, OF_SEQUENCES, 0, d->b) : -1;
    const bool ragged_queries = d->square || (d->sq > 1 && roll(d, OF_SEQUENCES, 1, 4));
    g_autoptr(GString) qlens = g_string_new(NULL), kvlens = g_string_new(NULL);
    for (int n = 0; n < d->b; n++) {
        int64_t queries = d->sq, keys = d->skv;
        if (n != full && ragged_queries)
            queries = some_queries(d, n);
        /* Alone, a sequence stays in its class of length. */
        const int64_t least = full < 0 ? ac_axis_floor(AC_AXIS_KEYS, d->skv) : 1;
        if (n != full)
            keys = round_up(least + roll(d, OF_KEY_LENGTH, n, d->skv - least + 1), multiple);
        keys = MAX(keys, round_up(d->prefix, multiple));
        if (d->square)
            keys = queries = MAX(queries, round_up(d->prefix, multiple));
        else if (needs_a_key_for_each_query(d))
            keys = MIN(MAX(keys, round_up(queries + d->margin, multiple)), d->skv);
        g_string_append_printf(qlens, "%s%" PRId64, n ? ":" : "", queries);
        g_string_append_printf(kvlens, "%s%" PRId64, n ? ":" : "", keys);
    }
    ADD(d, ",qlens=%s,kvlens=%s", ragged_queries ? qlens->str : "full", kvlens->str);
}

static void add_storage(draft *d) {
    static const char *const layouts[] = {"any",   "bhsd",  "bshd",      "sbhd", "qkv",      "kv",
                                          "mixed", "inner", "broadcast", "far",  "framework"};
    const int64_t *at = d->at;
    ADD(d, ",layout=%s,page=%" PRId64, layouts[at[AC_AXIS_LAYOUT]], at[AC_AXIS_PAGE]);
    if (at[AC_AXIS_LENGTHS])
        add_lengths(d);
    if (at[AC_AXIS_PACKED])
        add_one_of(d, OF_STORAGE, 0, "batching", "packed packed gaps");
    if (at[AC_AXIS_LENGTHS] || at[AC_AXIS_PACKED] || at[AC_AXIS_PAGE] || at[AC_AXIS_MESH] ||
        at[AC_AXIS_APPEND])
        ADD(d, ",pad=finite");
}

static void add_mesh(draft *d) {
    static const char *const meshes[] = {
        [AC_UNSHARDED] = "",
        [AC_RING] = ",ring=%d",
        [AC_ULYSSES] = ",ulysses=%d",
        [AC_ZIGZAG] = ",ring=%d,order=zigzag",
        [AC_STRIPED] = ",ring=%d,order=striped",
        [AC_RING_AND_ULYSSES] = ",ring=%d,ulysses=2",
        [AC_REPLICATED_KV] = ",ring=%d,kv=replicated",
        [AC_DATA_AND_RING] = ",ring=%d,dp=2",
        [AC_TENSOR_AND_RING] = ",ring=%d,tp=2",
        [AC_DECODE_CONTEXT] = ",dcp=%d",
    };
    const char *mesh = meshes[d->at[AC_AXIS_MESH]];
    ADD(d, mesh, d->slot->ranks / (strchr(mesh, '2') ? 2 : 1));
}

/* The shapes of a mask or a bias that are small enough. */
static const char *score_shapes(const draft *d) {
    const int64_t plane = d->sq * d->skv;
    return plane > 1 << 20                  ? "b11k 1h1k"
           : d->b * d->hq * plane > 1 << 20 ? "11qk b11k 1h1k"
                                            : "11qk b1qk b1qk 1hqk bhqk bhqk b11k 1h1k";
}

static void add_scores(draft *d) {
    const int64_t *at = d->at;
    const bool additive = at[AC_AXIS_BIAS] && !roll(d, OF_BIAS, 0, 3);
    if (at[AC_AXIS_EXPLICIT_MASK])
        add_one_of(d, OF_MASK, 0, "mask", score_shapes(d));
    if (at[AC_AXIS_SEGMENTS])
        add_one_of(d, OF_MASK, 1, "segments", "2 2 3 5");
    if (at[AC_AXIS_BIAS])
        add_one_of(d, OF_BIAS, 1, "bias", score_shapes(d));
    if (additive)
        add_one_of(d, OF_BIAS, 2, "biasfill", "inf finite lowest");
    if (additive || at[AC_AXIS_EXPLICIT_MASK])
        ADD(d, ",maskfill=nonempty");
    if (at[AC_AXIS_PREBIAS])
        add_one_of(d, OF_BIAS, 3, "prebias", score_shapes(d));
    if (at[AC_AXIS_BIAS] || at[AC_AXIS_PREBIAS])
        add_one_of(d, OF_BIAS, 4, "biasdtype", "none none fp32");
    if (at[AC_AXIS_SOFTCAP])
        add_one_of(d, OF_SCORES, 0, "softcap",
                   d->slot->stressed >> AC_AXIS_SOFTCAP & 1 ? "1.5 3" : "1.5 3 3 30 50");
    if (at[AC_AXIS_DROPOUT])
        add_one_of(d, OF_SCORES, 1, "dropout", "0.1 0.25");
    ADD(d, ",alibi=%d,sinks=%d", (int)at[AC_AXIS_ALIBI], (int)at[AC_AXIS_SINKS]);
    /* Scores stay near 1, where every key matters. */
    if (at[AC_AXIS_SCALE] != AC_SCALE_DEFAULT)
        ADD(d, at[AC_AXIS_SCALE] == AC_SCALE_ONE ? ",scale=1,kexp=-3" : ",scale=0.11");
}

static void add_values(draft *d) {
    const int64_t *at = d->at;
    const ac_dtype dtype = (ac_dtype)at[AC_AXIS_DTYPE];
    ADD(d, ",dtype=%s,grad=%d,seed=%d", ac_dtype_format(dtype)->name, (int)at[AC_AXIS_GRAD],
        (int)ac_fit_roll(d->slot->name, OF_FILL, 0, 1000));
    if (at[AC_AXIS_ODTYPE])
        ADD(d, ",odtype=%s", ac_dtype_is_fp8(dtype) ? "fp16" : dtype == AC_FP32 ? "bf16" : "fp32");
    if (at[AC_AXIS_DESCALE])
        add_one_of(d, OF_SCORES, 2, "descale", "tensor head head");
    const bool samples =
        !at[AC_AXIS_DROPOUT] && !(at[AC_AXIS_GRAD] && (at[AC_AXIS_BIAS] || at[AC_AXIS_PREBIAS]));
    if (samples && d->sq > 512 && d->skv > 512)
        ADD(d, ",rows=%d", 64 + 2 * (int)MIN(d->b, AC_MAX_SEQUENCES) / 16 * 16);
}

/* A tree and spans need a causal mask. */
static void make_way_for_lists(int64_t *at) {
    if (at[AC_AXIS_LISTS] == AC_TREE)
        at[AC_AXIS_ALIBI] = 0;
    if (at[AC_AXIS_LISTS] == AC_TREE ||
        (at[AC_AXIS_LISTS] == AC_OPEN_SPANS && at[AC_AXIS_MASK] != AC_CAUSAL_TOP_LEFT &&
         at[AC_AXIS_MASK] != AC_SLIDING))
        at[AC_AXIS_MASK] = AC_CAUSAL_BOTTOM_RIGHT;
}

static void add_lists(const draft *d, GString *id) {
    static const char *const tiles[] = {"blockk=64", "blockk=128", "blockk=64,blockq=1",
                                        "blockk=32"};
    const int64_t kind = d->at[AC_AXIS_LISTS];
    if (kind == AC_LISTS_OF_KEYS)
        g_string_append_printf(id, ",topk=%d", 64 << roll(d, OF_LISTS, 0, 4));
    if (kind == AC_LISTS_OF_BLOCKS)
        g_string_append_printf(id, ",blocks=%d,%s", 2 << roll(d, OF_LISTS, 0, 4),
                               tiles[roll(d, OF_LISTS, 1, G_N_ELEMENTS(tiles))]);
    if (kind == AC_LISTS_OF_KEYS || kind == AC_LISTS_OF_BLOCKS)
        g_string_append(id, ",maskfill=nonempty");
    g_string_append_printf(id, ",tree=%d,spans=%d", kind == AC_TREE,
                           kind == AC_OPEN_SPANS ? 1 + (int)roll(d, OF_LISTS, 0, 3) : 0);
}

/* These take the place of any others that are drawn. */
static bool parse_serving(const draft *d, ac_keys *keys) {
    const int64_t *at = d->at;
    g_autoptr(GString) id = g_string_new(ac_axis_cache_keys(at[AC_AXIS_CACHE]));
    g_string_append_printf(id, ",vfromk=%d,prefix=%" PRId64, (int)at[AC_AXIS_LATENT], d->prefix);
    if (at[AC_AXIS_FP8_OUTPUT])
        g_string_append_printf(id, ",odtype=%s",
                               ac_dtype_format((ac_dtype)at[AC_AXIS_FP8_OUTPUT])->name);
    g_string_append_printf(id, ",append=%d,dlse=%d%s", (int)at[AC_AXIS_APPEND],
                           (int)at[AC_AXIS_DLSE], at[AC_AXIS_REPLAY] ? ",changed=replay" : "");
    add_lists(d, id);
    return ac_keys_parse(keys, id->str, NULL);
}

static void observe(const draft *d, const ac_case *c) {
    int64_t *at = d->at;
    at[AC_AXIS_QUERIES] = c->sq <= 8 || c->sq == 16 ? c->sq : c->sq > 16 ? AC_PREFILL : AC_NO_VALUE;
    at[AC_AXIS_PREFILL] = ac_axis_floor(AC_AXIS_PREFILL, c->sq);
    at[AC_AXIS_KEYS] = ac_axis_floor(AC_AXIS_KEYS, c->skv);
    at[AC_AXIS_SQUARE] = c->sq == c->skv;
    at[AC_AXIS_GRAD] = c->grad;
    at[AC_AXIS_CACHE] *= ac_case_has_coded_cache(c);
    const int64_t twice = 2 * at[AC_AXIS_MULTIPLE];
    /* Lengths that happen to be rounder say nothing of what the kernel needs. */
    if (c->skv % twice == 0 || (c->sq >= AC_PREFILL && c->sq % twice == 0))
        at[AC_AXIS_MULTIPLE] = AC_NO_VALUE;
}

static bool draw_attention(draft *d, ac_keys *keys) {
    int64_t *at = d->at;
    const bool fp8 = ac_dtype_is_fp8((ac_dtype)at[AC_AXIS_DTYPE]);
    at[fp8 ? AC_AXIS_GRAD : AC_AXIS_DESCALE] = 0;
    for (ac_axis axis = AC_SERVING_AXES; axis < AC_AXIS_LISTS; axis++)
        at[AC_AXIS_GRAD] &= !at[axis];
    at[AC_AXIS_GRAD] &= at[AC_AXIS_MESH] != AC_DECODE_CONTEXT;
    at[AC_AXIS_DLSE] &= at[AC_AXIS_GRAD];
    make_way_for_lists(at);
    choose_lengths(d);
    choose_heads(d);
    choose_prefix(d);
    ADD(d,
        "b=%" PRId64 ",hq=%" PRId64 ",hkv=%" PRId64 ",sq=%" PRId64 ",skv=%" PRId64 ",d=%" PRId64
        ",dv=%" PRId64,
        d->b, d->hq, d->hkv, d->sq, d->skv, AC_HEAD_D(at[AC_AXIS_HEAD]),
        AC_HEAD_DV(at[AC_AXIS_HEAD]));
    add_position_mask(d);
    add_storage(d);
    add_mesh(d);
    add_scores(d);
    add_values(d);
    return parse_serving(d, keys);
}

/* A merge has only a dtype and three sizes. Its tokens are as many as a step's queries. */
static bool draw_merge(draft *d) {
    int64_t *at = d->at;
    for (ac_axis axis = 0; axis < AC_AXIS_MERGE; axis++)
        if (axis == AC_AXIS_PAGE || axis >= AC_AXIS_LAYOUT ||
            (axis >= AC_AXIS_MASK && axis < AC_AXIS_ODTYPE))
            at[axis] = axis == AC_AXIS_MULTIPLE ? at[axis] : 0;
    choose_lengths(d);
    ADD(d, "merge=1,maskfill=nonempty,pad=zero,b=%" PRId64 ",hq=%" PRId64 ",d=%" PRId64, d->sq,
        at[AC_AXIS_KV_HEADS] * at[AC_AXIS_GROUP], AC_HEAD_DV(at[AC_AXIS_HEAD]));
    d->sq = 1;
    add_values(d);
    return !d->slot->sq && !d->slot->skv;
}

bool ac_slot_realise(const ac_slot *slot, ac_case *c, ac_point *actual) {
    g_autoptr(GString) id = g_string_new(NULL);
    *actual = slot->point;
    draft d = {.slot = slot, .at = actual->at, .id = id};
    ac_keys keys = {0}, serving = {0}, drawn = {0};
    if (!(d.at[AC_AXIS_MERGE] ? draw_merge(&d) : draw_attention(&d, &serving)) ||
        !ac_keys_parse(&drawn, id->str, NULL) ||
        !ac_keys_parse(&keys, slot->keys ? slot->keys : "", NULL))
        return false;
    ac_keys_supplement(&keys, &serving);
    ac_keys_supplement(&keys, &drawn);
    if (!ac_case_from_keys(c, &keys, NULL))
        return false;
    if (!c->merge)
        observe(&d, c);
    for (ac_axis axis = 0; axis < AC_AXIS_COUNT; axis++)
        if (ac_slot_pins(slot, axis) && actual->at[axis] != slot->point.at[axis])
            return false;
    return true;
}

double ac_fit_cost(const ac_case *c) {
    const double heads = (double)(c->b * c->hq), width = (double)(c->d + c->dv);
    const double keys = heads * (double)c->skv, passes = c->grad ? 3.5 : 1;
    const double judged = (double)(c->rows ? c->rows : c->sq);
    const double extras = 1 + !!c->bias + !!c->prebias + !!c->softcap + !!c->mask + c->alibi;
    const double elements = ac_tensors_bytes(c, AC_CASE_TENSORS) / sizeof(float);
    /* In nanoseconds: each element made, sent and judged; each key loaded for each query head; each
     * score of the reference; and each score of the kernel, which runs three times. */
    return 1e-9 * (25 * elements + passes * keys *
                                       (2 * width + judged * (4 * extras + 0.05 * width) +
                                        (double)c->sq * (4 * extras + 0.04 * width)));
}

#include "cases/draw.h"

#include "cases/fill.h"
#include "cases/random.h"

typedef struct {
    ac_random key;
    int64_t index, used;
    GString *id;
} drawing;

static double uniform(drawing *d) {
    return ac_random_uniform(d->key, d->index >> 32, d->index, d->used++, 0);
}

static int below(drawing *d, int limit) {
    return (int)(uniform(d) * limit);
}

/* With the given chance, adds one of the choices, which are separated by spaces. */
static bool maybe(drawing *d, double chance, const char *key, const char *choices) {
    if (uniform(d) >= chance)
        return false;
    g_auto(GStrv) words = g_strsplit(choices, " ", -1);
    g_string_append_printf(d->id, ",%s=%s", key, words[below(d, (int)g_strv_length(words))]);
    return true;
}

/* Short more often than long, and often at or beside a multiple of 16. */
static int length(drawing *d, int longest) {
    const double x = uniform(d);
    const int plain = 1 + (int)(x * x * longest), near_edge = plain / 16 * 16 + below(d, 3) - 1;
    return uniform(d) < 0.5 ? plain : CLAMP(near_edge, 1, longest);
}

static void add_count(drawing *d, const char *key, int count) {
    g_string_append_printf(d->id, ",%s=%d", key, count);
}

static void add_lengths(drawing *d, const char *key, int b, int padded) {
    for (int n = 0; n < b; n++) {
        const int choices[] = {padded, below(d, 2), below(d, padded + 1), below(d, padded + 1)};
        g_string_append_printf(d->id, "%s%s%s%d", n ? "" : ",", n ? "" : key, n ? ":" : "=",
                               choices[below(d, 4)]);
    }
}

static void add_shape(drawing *d, int longest, int widest) {
    const int b = 1 + below(d, 3), hkv = 1 + below(d, 2), sq = length(d, longest);
    const int skv = uniform(d) < 0.4 ? sq : length(d, longest);
    const int usual = widest >> below(d, 3);
    add_count(d, "b", b);
    add_count(d, "hq", hkv * (uniform(d) < 0.6 ? 1 : 2 + below(d, 2)));
    add_count(d, "hkv", hkv);
    add_count(d, "sq", sq);
    add_count(d, "skv", skv);
    add_count(d, "d", uniform(d) < 0.7 ? MAX(usual, 1) : length(d, widest));
    if (uniform(d) < 0.2)
        add_count(d, "dv", length(d, widest));
    if (uniform(d) < 0.2) {
        add_lengths(d, "qlens", b, sq);
        add_lengths(d, "kvlens", b, skv);
        maybe(d, 0.3, "pad", "huge zero");
    }
}

static void add_masks(drawing *d, int longest) {
    maybe(d, 0.4, "causal", "1");
    maybe(d, 0.4, "align", "br");
    if (uniform(d) < 0.25) {
        const int left = length(d, longest) - 2;
        g_string_append_printf(d->id, ",window=%d:%d", left, length(d, longest / 4 + 1) - 2);
    }
    if (uniform(d) < 0.1)
        add_count(d, "chunk", length(d, longest));
    maybe(d, 0.1, "segments", "2 3 7");
    maybe(d, 0.12, "mask", "11qk b1qk bhqk b11k 1hq1");
}

static void add_scores(drawing *d) {
    static const char shapes[] = "1111 111k 11q1 11qk 1h11 1h1k 1hq1 1hqk b111 b11k b1q1 b1qk bh11 "
                                 "bh1k bhq1 bhqk 1hqk 11qk b1qk bhqk";
    maybe(d, 0.25, "scale", "1 0.3 0.01 0.0001 -0.2");
    const bool before = maybe(d, 0.08, "prebias", shapes), after = maybe(d, 0.2, "bias", shapes);
    if (after)
        maybe(d, 0.4, "biasfill", "inf finite lowest");
    if (before || after)
        maybe(d, 0.3, "biasdtype", "fp32");
    maybe(d, 0.15, "softcap", "0.5 3 30 50");
    maybe(d, 0.1, "alibi", "1");
    maybe(d, 0.12, "sinks", "1");
    maybe(d, 0.12, "dropout", "0.1 0.5 0.9");
}

bool ac_case_draw(ac_case *c, uint32_t seed, int64_t index, int longest, int widest) {
    g_autoptr(GString) id = g_string_new(NULL);
    drawing d = {.key = {seed, UINT32_MAX}, .index = index, .id = id};
    if (maybe(&d, 0.1, "dtype", "e4m3 e5m2 e4m3fnuz e5m2fnuz"))
        maybe(&d, 0.7, "descale", "tensor head");
    else
        maybe(&d, 1, "dtype", "bf16 bf16 fp16 fp16 fp32");
    maybe(&d, 0.1, "odtype", "fp32 fp16 bf16");
    add_shape(&d, longest, widest);
    add_masks(&d, longest);
    add_scores(&d);
    maybe(&d, 0.05, "grad", "0");
    maybe(&d, 0.3, "layout", "bhsd bshd sbhd qkv kv mixed inner broadcast far");
    maybe(&d, 0.12, "batching", "packed gaps");
    maybe(&d, 0.1, "page", "1 16 48 256");
    int fills = 0;
    while (ac_fill_name(fills))
        fills++;
    g_string_append_printf(id, ",fill=%s", ac_fill_name(below(&d, fills)));
    add_count(&d, "seed", below(&d, 1000));
    return ac_case_parse(c, id->str, NULL);
}

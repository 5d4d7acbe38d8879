#include "cases/rules.h"

#include "cases/earlier.h"
#include "cases/mesh.h"
#include "cases/nan.h"

#include <inttypes.h>

#define MAX_ELEMENTS 0x1p36

/* Each row of a `far` tensor is a mapping of its own, and a process has only so many. */
enum { MAX_FAR_LENGTH = 1024 };

static bool settle_lengths(ac_lengths *lengths, const char *name, int64_t b, int64_t padded,
                           GError **error) {
    if (lengths->count && lengths->count != b)
        return ac_fail(error, AC_EXIT_USAGE, "%s has %d lengths, but b=%" PRId64, name,
                       lengths->count, b);
    for (int n = 0; n < lengths->count; n++) {
        if (lengths->of[n] < 0)
            lengths->of[n] = (int32_t)((padded * -lengths->of[n] + 99) / 100);
        if (lengths->of[n] > padded)
            return ac_fail(error, AC_EXIT_USAGE, "%s has %d, but the padded length is %" PRId64,
                           name, lengths->of[n], padded);
    }
    return true;
}

/* Whether a mask or a bias of this shape can hide each sequence's own first keys. */
static bool can_pad(const ac_case *c, int shape) {
    return shape && (c->b == 1 || ac_axis_is_full(shape, 0)) &&
           (c->skv == 1 || ac_axis_is_full(shape, 3));
}

typedef struct {
    bool broken;
    const char *text;
} rule;

static const char *first_broken(const rule *rules, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (rules[i].broken)
            return rules[i].text;
    return NULL;
}

static const char *broken_rule_of_inputs(const ac_case *c) {
    const rule rules[] = {
        {MAX(c->window.left, c->window.right) < AC_UNBOUNDED,
         "a window can end short of the diagonal on only one side"},
        {c->leftpad.count && !(c->mask ? can_pad(c, c->mask) : can_pad(c, c->bias)),
         "leftpad needs a mask, or else a bias, with an entry for each sequence and key, such as "
         "mask=b11k"},
        {c->rows && (c->leftpad.count || c->nan), "rows cannot go with leftpad or nan"},
        {c->dlse && !c->grad, "dlse needs a backward pass, and so grad=1"},
        {c->maskfill && !c->mask && !c->biasfill && !c->topk && !c->blocks && !c->merge,
         "maskfill needs a mask, a biasfill, topk, blocks or merge"},
        {c->nan && (c->dropout || (c->grad && (c->bias || c->prebias || c->sinks))),
         "nan cannot go with dropout, or with the gradient of a bias or a sink"},
        {c->nan && ac_nan_place_of(c).b < 0, "nan needs a sequence that has a query and a key"},
    };
    return first_broken(rules, G_N_ELEMENTS(rules));
}

static const char *broken_rule_of_formats(const ac_case *c) {
    const ac_dtype q = (ac_dtype)c->dtype, k = (ac_dtype)c->kvdtype, v = (ac_dtype)c->vdtype;
    const bool narrow = ac_dtype_is_narrow(k) || ac_dtype_is_narrow(v);
    const int64_t block = MAX(c->kvblock, 1);
    const rule rules[] = {
        {ac_dtype_is_fp8(q) && c->grad, "fp8 is forward only, so grad must be 0"},
        {ac_case_is_inference(c) && c->grad,
         "kvdtype, vdtype, an fp8 odtype, vfromk, prefix, append, dcp and changed=replay are "
         "forward only, so grad must be 0"},
        {ac_dtype_is_fp8(q) && !(ac_dtype_is_narrow(k) && ac_dtype_is_narrow(v)),
         "with an fp8 dtype, kvdtype and vdtype must have 8 bits or fewer"},
        {c->descale && !narrow, "descale needs an fp8 dtype, or a kvdtype of 8 bits or fewer"},
        {c->kvscale && !narrow, "kvscale needs a kvdtype of 8 bits or fewer"},
        {c->kvblock && c->kvscale != AC_KV_SCALE_BLOCK, "kvblock needs kvscale=block"},
        {(ac_dtype_is_narrow(k) && c->d % block) || (ac_dtype_is_narrow(v) && c->dv % block),
         "kvblock, which is 32 by default, must divide d and dv"},
        {c->scaledtype != AC_FP32 && !c->kvscale, "scaledtype needs kvscale=token or block"},
        {c->kvzero && !ac_dtype_is_integer(k) && !ac_dtype_is_integer(v),
         "kvzero needs a kvdtype of integers"},
        {!c->kvzero && ac_case_has_unsigned_cache(c), "an unsigned kvdtype needs kvzero=1"},
        {(c->nan == AC_NAN_K && ac_dtype_format(k)->kind == AC_CODE) ||
             (c->nan == AC_NAN_V && ac_dtype_format(v)->kind == AC_CODE),
         "nan cannot be in a kvdtype of integers or e2m1, which has no NaN"},
        {c->layout == AC_LAYOUT_QKV && ac_case_has_kv_dtype(c),
         "layout=qkv cannot go with kvdtype or vdtype, since Q, K and V share one buffer"},
        {c->layout == AC_LAYOUT_KV && k != v,
         "layout=kv cannot go with vdtype, since K and V share one buffer"},
    };
    return first_broken(rules, G_N_ELEMENTS(rules));
}

static const char *broken_rule_of_sharing(const ac_case *c) {
    int64_t shortest = c->skv;
    for (int n = 0; n < c->kvlens.count; n++)
        shortest = MIN(shortest, c->kvlens.of[n]);
    const rule rules[] = {
        {c->vfromk && c->dv > c->d, "vfromk needs a dv that is no more than d"},
        {c->vfromk && (c->vdtype != c->kvdtype || c->vexp),
         "vfromk cannot go with vdtype or vexp, since V is a part of K"},
        {c->vfromk && (c->nan == AC_NAN_V || c->changed == AC_CHANGED_V),
         "vfromk cannot go with nan=v or changed=v, since V is a part of K"},
        {c->vfromk && (c->layout == AC_LAYOUT_QKV || c->layout == AC_LAYOUT_KV),
         "vfromk cannot go with layout=qkv or kv, which put V beside K"},
        {c->prefix && !c->page, "prefix needs page, since it is pages that are shared"},
        {c->prefix && c->prefix < c->page, "prefix must be at least one page"},
        {c->prefix && c->b == 1, "prefix needs a b of 2 or more"},
        {c->prefix > shortest, "prefix must be no more than skv, or than any of kvlens"},
        {c->nan >= AC_NAN_K && ac_nan_place_of(c).s < c->prefix,
         "nan would fall in the prefix, which other sequences share; give align=br"},
    };
    return first_broken(rules, G_N_ELEMENTS(rules));
}

/* The least by which a sequence has more keys than queries. */
static int64_t fewest_earlier_keys(const ac_case *c) {
    int64_t fewest = c->skv;
    for (int64_t b = 0; b < MAX(MAX(c->qlens.count, c->kvlens.count), 1); b++)
        fewest = MIN(fewest, ac_case_keys(c, b) - ac_case_queries(c, b));
    return fewest;
}

static bool can_append(const ac_case *c, int dtype) {
    return dtype == c->dtype || (!ac_dtype_is_fp8((ac_dtype)c->dtype) &&
                                 ac_dtype_is_narrow((ac_dtype)dtype) && dtype != AC_E2M1);
}

static const char *broken_rule_of_appending(const ac_case *c) {
    const rule rules[] = {
        {fewest_earlier_keys(c) < 0,
         "append needs no more queries than keys in each sequence, since each query has a new key"},
        {fewest_earlier_keys(c) < c->prefix, "append would write to the pages that prefix shares"},
        {c->batching && !c->page,
         "append needs page with batching, since a packed cache has no room"},
        {c->kvscale, "append cannot go with kvscale, since the kernel would choose the new scales"},
        {!can_append(c, c->kvdtype) || !can_append(c, c->vdtype),
         "append needs a kvdtype that is the dtype; or else fp8 or integers, and a dtype that is "
         "not fp8"},
        {c->nan || c->layout == AC_LAYOUT_BROADCAST,
         "append cannot go with nan or layout=broadcast"},
        {ac_mesh_ranks(c) > 1, "append cannot be sharded"},
    };
    return c->append ? first_broken(rules, G_N_ELEMENTS(rules)) : NULL;
}

static const char *broken_rule_of_lists(const ac_case *c) {
    const rule rules[] = {
        {!c->blocks && (c->blockk || c->blockq), "blockk and blockq need blocks"},
        {ac_case_has_lists(c) && c->skv > 1 << 24,
         "topk, blocks, tree and spans are limited to 2^24 keys"},
        {c->topk && c->blocks, "topk cannot go with blocks; a query has one kind of list"},
        {c->tree && !(c->causal && (c->align == AC_ALIGN_BR ||
                                    (c->sq == c->skv && !c->qlens.count && !c->kvlens.count))),
         "tree needs causal=1 and align=br, since its queries are the last keys"},
        {c->tree && fewest_earlier_keys(c) < 0,
         "tree needs no more queries than keys in each sequence"},
        {c->tree && (ac_case_has_window(c) || c->chunk || c->alibi || c->spans),
         "tree cannot go with window, chunk, alibi or spans, which would need each token's depth"},
        {c->spans && !c->causal, "spans needs causal=1, since it opens a causal mask"},
        {c->spans && (c->chunk || MIN(c->window.left, c->window.right) < AC_UNBOUNDED),
         "spans cannot go with chunk, or with a window that ends short of the diagonal"},
        {ac_case_has_lists(c) && ac_mesh_ranks(c) > 1,
         "topk, blocks, tree and spans cannot be sharded"},
    };
    return first_broken(rules, G_N_ELEMENTS(rules));
}

static const char *broken_rule(const ac_case *c) {
    const bool ragged = c->batching || c->page;
    const bool same_tokens = c->sq == c->skv && !c->page &&
                             (!c->batching || !memcmp(&c->qlens, &c->kvlens, sizeof c->qlens));
    const rule rules[] = {
        {c->softcap < 0, "softcap must be positive"},
        {c->dropout < 0 || c->dropout >= 1, "dropout must be at least 0, and under 1"},
        {c->rows && (c->dropout || (c->grad && (c->bias || c->prebias))),
         "rows cannot go with dropout, or with the gradient of a bias"},
        {c->rows && c->rows - c->rows / 4 < 2 + c->qlens.count,
         "rows is too few to take in the first query and the last of each sequence"},
        {c->biasfill && !c->bias, "biasfill needs a bias, such as bias=b1qk"},
        {c->pad && !ragged && !c->qlens.count && !c->kvlens.count && ac_mesh_ranks(c) == 1 &&
             !c->append && !c->merge,
         "pad needs padding: qlens, kvlens, batching=gaps, page, append, merge or a mesh"},
        {ragged && c->b * (MAX(c->sq, c->skv) + c->page + 16) > INT32_MAX / 2,
         "a packed or paged batch is limited to 2^30 tokens"},
        {c->layout == AC_LAYOUT_QKV && !same_tokens,
         "layout=qkv needs the same lengths for queries and keys, and no pages"},
        {c->layout == AC_LAYOUT_BROADCAST && (c->hkv != 1 || c->hq == 1),
         "layout=broadcast needs hkv=1 and several query heads"},
        {c->layout == AC_LAYOUT_FAR &&
             (ragged ? c->b : 1) * MAX(MAX(c->sq, c->skv), c->page) > MAX_FAR_LENGTH,
         "layout=far is limited to 1024 tokens, counting all sequences if packed or paged"},
    };
    const char *text = first_broken(rules, G_N_ELEMENTS(rules));
    text = text ? text : broken_rule_of_formats(c);
    text = text ? text : broken_rule_of_inputs(c);
    text = text ? text : broken_rule_of_sharing(c);
    text = text ? text : broken_rule_of_lists(c);
    text = text ? text : broken_rule_of_appending(c);
    return text ? text : ac_earlier_obstacle(c);
}

static bool divides(int64_t parts, const char *key, int64_t count, const char *what,
                    GError **error) {
    return count % parts == 0 ||
           ac_fail(error, AC_EXIT_USAGE, "%s=%" PRId64 " does not divide the %" PRId64 " %s", key,
                   parts, count, what);
}

static bool check_mesh(const ac_case *c, GError **error) {
    const int64_t context = ac_mesh_context(c), ranks = c->dp * c->tp * context;
    const rule rules[] = {
        {ranks > AC_MAX_RANKS, "a case is limited to 1024 ranks"},
        {context == c->dcp && (c->order || c->kv), "order and kv need ring or ulysses"},
        {c->stripe > 1 && c->order != AC_ORDER_STRIPED && c->dcp == 1,
         "stripe needs order=striped, or dcp"},
        {ranks > 1 && c->page && c->dcp == 1, "a paged cache cannot be sharded, except with dcp"},
        {c->dcp > 1 && !c->page, "dcp needs page, since it deals out a paged cache"},
        {c->dcp > 1 && (context > c->dcp || c->prefix),
         "dcp cannot go with ring, ulysses or prefix"},
        {ranks > 1 && c->layout == AC_LAYOUT_BROADCAST, "layout=broadcast cannot be sharded"},
        {c->kv && c->layout == AC_LAYOUT_QKV, "layout=qkv cannot have replicated KV"},
        {ranks > 1 && MAX(c->sq, c->skv) > 1 << 24, "a sharded case is limited to 2^24 tokens"},
        {ac_mesh_pads(c) && c->b / c->dp > AC_MAX_SEQUENCES,
         "a rank is limited to 64 sequences, unless the ranks divide their lengths"},
    };
    const char *text = first_broken(rules, G_N_ELEMENTS(rules));
    if (text)
        return ac_fail(error, AC_EXIT_USAGE, "%s", text);
    const char *heads = c->tp > 1 ? "query heads of a tp shard" : "query heads";
    return divides(c->dp, "dp", c->b, "sequences", error) &&
           divides(c->tp, "tp", c->hq, "query heads", error) &&
           divides(c->ulysses, "ulysses", c->hq / c->tp, heads, error) &&
           divides(c->dcp, "dcp", c->hq / c->tp, heads, error);
}

/* A merge has no queries or keys for the other keys to speak of. */
static bool check_merge(const ac_case *c, GError **error) {
    static const char *const allowed[] = {"dtype", "odtype",   "merge", "b",    "hq",
                                          "d",     "maskfill", "fill",  "vexp", "seed",
                                          "pad",   "changed",  NULL};
    g_autofree char *id = ac_case_id(c);
    g_auto(GStrv) words = g_strsplit_set(id, ",=", -1);
    for (char **name = words; *name; name += 2)
        if (!g_strv_contains(allowed, *name))
            return ac_fail(error, AC_EXIT_USAGE,
                           "merge cannot go with %s; its sizes are b for the tokens, hq and d",
                           *name);
    return (!ac_dtype_is_fp8((ac_dtype)c->dtype) && !ac_dtype_is_fp8((ac_dtype)c->odtype)) ||
           ac_fail(error, AC_EXIT_USAGE, "merge cannot go with an fp8 dtype or odtype");
}

bool ac_rules_apply(ac_case *c, const ac_keys *keys, GError **error) {
    if (!ac_keys_has(keys, "b"))
        c->b = MAX(MAX(c->qlens.count, c->kvlens.count), MAX(c->leftpad.count, 1));
    if (!ac_keys_has(keys, "grad") && ac_case_is_inference(c))
        c->grad = 0;
    if (c->rows >= c->sq)
        c->rows = 0;
    if (c->merge && !check_merge(c, error))
        return false;
    if (c->hq % c->hkv)
        return ac_fail(error, AC_EXIT_USAGE, "hq=%" PRId64 " is not a multiple of hkv=%" PRId64,
                       c->hq, c->hkv);
    if (!settle_lengths(&c->qlens, "qlens", c->b, c->sq, error) ||
        !settle_lengths(&c->kvlens, "kvlens", c->b, c->skv, error) ||
        !settle_lengths(&c->leftpad, "leftpad", c->b, c->skv, error))
        return false;
    if (broken_rule(c))
        return ac_fail(error, AC_EXIT_USAGE, "%s", broken_rule(c));
    if (!check_mesh(c, error))
        return false;
    AC_FOR_TENSORS (tensor, AC_CASE_TENSORS) {
        const ac_shape shape = ac_tensor_shape(c, tensor);
        const int64_t *n = shape.n;
        const double elements = (double)n[0] * (double)n[1] * (double)n[2] * (double)n[3];
        if (ac_tensor_present(c, tensor) && elements > MAX_ELEMENTS)
            return ac_fail(error, AC_EXIT_USAGE, "%s would have %.3g elements; the limit is 2^36",
                           ac_tensor_name(tensor), elements);
    }
    return true;
}

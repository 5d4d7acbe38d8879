#include "reports/traits.h"

#include "cases/mesh.h"

#include <inttypes.h>

static json_t *features_of(const ac_case *c) {
    const struct {
        const char *name;
        bool has;
    } table[] = {
        {"causal", c->causal},
        {"bottom-right", c->align},
        {"window", ac_case_has_window(c)},
        {"chunk", c->chunk},
        {"GQA", c->hq != c->hkv},
        {"dv", c->d != c->dv},
        {"decoding", c->sq == 1 && c->skv > 1 && !c->merge},
        {"lengths", c->qlens.count || c->kvlens.count},
        {"packed", c->batching},
        {"paged", c->page},
        {"layout", c->layout},
        {"segments", c->segments},
        {"mask", c->mask},
        {"topk", c->topk},
        {"blocks", c->blocks},
        {"tree", c->tree},
        {"spans", c->spans},
        {"cache format", ac_case_has_coded_cache(c)},
        {"vfromk", c->vfromk},
        {"prefix", c->prefix},
        {"append", c->append},
        {"merge", c->merge},
        {"dLSE", c->dlse},
        {"bias", (c->bias && !c->merge) || c->prebias},
        {"ALiBi", c->alibi},
        {"softcap", c->softcap > 0},
        {"sinks", c->sinks},
        {"dropout", c->dropout > 0},
        {"left padding", c->leftpad.count},
        {"range", c->qexp || c->kexp || c->vexp || c->doexp},
        {"NaN input", c->nan},
        {"second call", c->changed},
        {"sampled", c->rows},
        {"ring", c->ring > 1},
        {"Ulysses", c->ulysses > 1},
        {"dcp", c->dcp > 1},
        {"dp or tp", c->dp * c->tp > 1},
    };
    json_t *list = json_array();
    for (size_t i = 0; i < G_N_ELEMENTS(table); i++)
        if (table[i].has)
            json_array_append_new(list, json_string(table[i].name));
    if (!json_array_size(list))
        json_array_append_new(list, json_string("plain"));
    return list;
}

json_t *ac_traits_features(const json_t *record) {
    ac_case c;
    return ac_case_parse(&c, ac_record_text(record, "case"), NULL) ? features_of(&c) : json_array();
}

static json_t *member(json_t *object, const char *key) {
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_object());
    return json_object_get(object, key);
}

json_t *ac_traits_grid(const json_t *records) {
    json_t *grid = json_object();
    size_t index = 0, place = 0;
    const json_t *record = NULL, *feature = NULL;
    json_array_foreach (records, index, record) {
        ac_case c;
        if (!ac_case_parse(&c, ac_record_text(record, "case"), NULL))
            continue;
        g_autoptr(json_t) features = features_of(&c);
        json_array_foreach (features, place, feature)
            ac_record_tally(member(member(grid, json_string_value(feature)),
                                   ac_dtype_format((ac_dtype)c.dtype)->name),
                            ac_record_text(record, "status"));
    }
    return grid;
}

GStrv ac_traits_dtypes(json_t *grid) {
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    for (int dtype = 0; dtype < AC_DTYPE_COUNT; dtype++) {
        const char *name = ac_dtype_format((ac_dtype)dtype)->name, *feature = NULL;
        json_t *row = NULL;
        bool used = false;
        json_object_foreach (grid, feature, row)
            used |= json_object_get(row, name) != NULL;
        if (used)
            g_strv_builder_add(names, name);
    }
    return g_strv_builder_end(names);
}

static void add(json_t *traits, bool has, const char *format, ...) G_GNUC_PRINTF(3, 4);
static void add(json_t *traits, bool has, const char *format, ...) {
    if (!has)
        return;
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    json_object_set(traits, text, json_true());
}

static void add_size(json_t *traits, const char *name, int64_t size, int64_t longest) {
    for (int64_t tile = 256; tile >= 8; tile /= 2)
        add(traits, size > tile && size % tile, "%s %% %" PRId64 " = %" PRId64, name, tile,
            size % tile);
    for (int64_t tile = 8; tile <= 256; tile *= 2) {
        add(traits, size % tile, "%s %% %" PRId64 " != 0", name, tile);
        add(traits, size % tile == 0, "%s %% %" PRId64 " = 0", name, tile);
    }
    for (int64_t edge = longest; edge >= 64; edge /= 2)
        add(traits, size > edge, "%s > %" PRId64, name, edge);
    add(traits, true, "%s = %" PRId64, name, size);
}

/* A set of phrases that can follow "have". Of those that fit equally well, the first is told. */
static json_t *traits_of(const json_t *record) {
    json_t *traits = json_object();
    ac_case c;
    if (!ac_case_parse(&c, ac_record_text(record, "case"), NULL))
        return traits;
    g_autoptr(json_t) features = features_of(&c);
    size_t index = 0;
    const json_t *feature = NULL;
    json_array_foreach (features, index, feature)
        add(traits, strcmp(json_string_value(feature), "plain") != 0, "the feature `%s`",
            json_string_value(feature));
    add(traits, c.grad, "a backward pass");
    add(traits, c.dtype == AC_FP16 || c.dtype == AC_BF16, "a 16-bit dtype");
    add(traits, ac_dtype_is_fp8((ac_dtype)c.dtype), "an fp8 dtype");
    add(traits, c.b > 1, "b > 1");
    add(traits, c.sq != c.skv, "sq != skv");
    add(traits, c.sq > c.skv, "sq > skv");
    add(traits, c.scale != ac_default_scale(c.d), "a scale of their own");
    add_size(traits, "skv", c.skv, 1 << 20);
    add_size(traits, "sq", c.sq, 1 << 20);
    add_size(traits, "d", c.d, 512);
    g_auto(GStrv) pairs = g_strsplit(ac_record_text(record, "case"), ",", -1);
    for (char **pair = pairs; *pair; pair++)
        add(traits, true, "%s", *pair);
    add(traits, *ac_record_text(record, "path"), "the path `%s`", ac_record_text(record, "path"));
    return traits;
}

static json_t *counts_of(const json_t *sets) {
    json_t *counts = json_object(), *set = NULL, *unused = NULL;
    size_t index = 0;
    const char *trait = NULL;
    json_array_foreach (sets, index, set)
        json_object_foreach (set, trait, unused)
            ac_record_tally(counts, trait);
    return counts;
}

static void keep_those_with(json_t *sets, const char *trait) {
    for (size_t index = json_array_size(sets); index-- > 0;)
        if (!json_object_get(json_array_get(sets, index), trait))
            json_array_remove(sets, index);
}

/* The trait of at least `least` failures that chance is least likely to have given them, or NULL if
 * chance could well have, among so many traits. The caller frees it. */
static char *most_telling(const json_t *failures, const json_t *passes, size_t least) {
    g_autoptr(json_t) of_failures = counts_of(failures), of_passes = counts_of(passes);
    const double failed = (double)json_array_size(failures),
                 passed = (double)json_array_size(passes);
    const char *best = NULL, *trait = NULL;
    double lowest = log(0.01);
    json_t *count = NULL;
    json_object_foreach (of_failures, trait, count) {
        const double own = json_number_value(count);
        const double share = (own + (double)json_integer_value(json_object_get(of_passes, trait))) /
                             (failed + passed);
        /* The log of the binomial chance of just that many. */
        const double chance = lgamma(failed + 1) - lgamma(own + 1) - lgamma(failed - own + 1) +
                              own * log(share) +
                              (own < failed ? (failed - own) * log1p(-share) : 0);
        if (own >= (double)least && own > share * failed && chance < lowest - 1e-9) {
            best = trait;
            lowest = chance;
        }
    }
    return g_strdup(best);
}

static void add_traits(json_t *sentences, json_t *failures, json_t *passes) {
    const size_t failed = json_array_size(failures), passed = json_array_size(passes);
    g_autoptr(GString) text = g_string_new(NULL);
    for (int n = 0; n < 3 && json_array_size(passes); n++) {
        g_autofree char *trait = most_telling(failures, passes, json_array_size(failures));
        if (!trait && !n)
            trait = most_telling(failures, passes, failed - failed / 3);
        if (!trait)
            break;
        g_string_append_printf(text, "%s%s", n ? " and " : "", trait);
        keep_those_with(failures, trait);
        keep_those_with(passes, trait);
    }
    g_autofree char *some = g_strdup_printf("%zu of the", json_array_size(failures));
    if (text->len)
        json_array_append_new(sentences,
                              json_sprintf("%s %zu have %s, as %zu of the %zu passes do",
                                           json_array_size(failures) == failed ? "all" : some,
                                           failed, text->str, json_array_size(passes), passed));
}

json_t *ac_traits_shared(const json_t *records) {
    json_t *sentences = json_array();
    g_autoptr(json_t) failures = json_array(), passes = json_array(), ways = json_object();
    size_t index = 0, backward = 0;
    const json_t *record = NULL;
    json_array_foreach (records, index, record) {
        if (!ac_record_is(record, "failed"))
            continue;
        g_autofree char *fails = ac_record_words(record, "fails");
        json_array_append_new(failures, traits_of(record));
        ac_record_tally(ways, fails);
        backward += *fails == 'd' && !strcmp(ac_record_text(record, "cause"), "numerics");
    }
    const size_t failed = json_array_size(failures);
    if (failed < 2)
        return sentences;
    json_array_foreach (records, index, record)
        if (ac_record_is(record, "passed"))
            json_array_append_new(passes, traits_of(record));
    add_traits(sentences, failures, passes);
    const char *way = json_object_iter_key(json_object_iter(ways));
    if (json_object_size(ways) == 1 && *way)
        json_array_append_new(sentences,
                              json_sprintf("all %zu fail in the same way: %s", failed, way));
    else if (backward == failed)
        json_array_append_new(sentences,
                              json_sprintf("all %zu fail only in the backward pass", failed));
    return sentences;
}

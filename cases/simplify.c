#include "cases/simplify.h"

/* Going by way of the id applies the rules, and the defaults that follow from other keys. */
static bool settle(ac_case *c) {
    g_autofree char *id = ac_case_id(c);
    return ac_case_parse(c, id, NULL);
}

static void offer_case(GArray *list, ac_case c) {
    if (settle(&c))
        g_array_append_val(list, c);
}

static bool is_among(const char *pair, const char *names) {
    g_autofree char *word = g_strdup_printf(" %.*s ", (int)strcspn(pair, "="), pair);
    return strstr(names, word);
}

/* `names` has a space before and after each key. */
static void add_feature(GStrvBuilder *features, char **pairs, const char *names) {
    g_autoptr(GString) feature = g_string_new(NULL);
    for (char **pair = pairs; *pair; pair++)
        if (is_among(*pair, names))
            g_string_append_printf(feature, "%s%s", feature->len ? "," : "", *pair);
    if (feature->len)
        g_strv_builder_add(features, feature->str);
}

GStrv ac_case_features(const ac_case *c, bool counts) {
    static const char *const together[] = {
        " dp tp ring ulysses dcp order stripe kv ",
        " qlens kvlens prefix batching page pad ",
        " kvdtype vdtype descale kvscale kvblock scaledtype kvzero ",
        " kvscale kvblock scaledtype ",
        " bias biasfill maskfill biasdtype ",
        " order stripe ",
        " topk blocks blockk blockq maskfill ",
        " mask maskfill leftpad ",
        " qexp kexp "};
    /* Leaving these out would not make the case smaller. */
    static const char sizes[] = " dtype merge hkv sq skv d dv grad rows ";
    g_autoptr(GStrvBuilder) features = g_strv_builder_new();
    g_autofree char *id = ac_case_id(c);
    g_auto(GStrv) pairs = g_strsplit(id, ",", -1);
    for (size_t i = 0; i < G_N_ELEMENTS(together); i++)
        add_feature(features, pairs, together[i]);
    for (guint i = g_strv_length(pairs); i-- > 0;)
        if (!is_among(pairs[i], sizes) && (counts || !is_among(pairs[i], " b hq ")))
            g_strv_builder_add(features, pairs[i]);
    return g_strv_builder_end(features);
}

bool ac_case_without(const ac_case *c, const char *feature, ac_case *simpler) {
    g_autofree char *id = ac_case_id(c);
    g_auto(GStrv) pairs = g_strsplit(id, ",", -1), dropped = g_strsplit(feature, ",", -1);
    g_autoptr(GString) rest = g_string_new(NULL);
    for (char **pair = pairs; *pair; pair++)
        if (!g_strv_contains((const char *const *)dropped, *pair))
            g_string_append_printf(rest, "%s,", *pair);
    return ac_case_parse(simpler, rest->str, NULL);
}

static void drop_features(GArray *list, const ac_case *c) {
    ac_case simpler = *c;
    simpler.grad = simpler.dlse = 0;
    if (c->grad)
        offer_case(list, simpler);
    g_auto(GStrv) features = ac_case_features(c, true);
    for (char **feature = features; *feature; feature++)
        if (ac_case_without(c, *feature, &simpler))
            g_array_append_val(list, simpler);
}

ac_case ac_case_sequences(const ac_case *c, int64_t first, int64_t count) {
    ac_case fewer = *c;
    fewer.b = count;
    ac_lengths *lists[] = {&fewer.qlens, &fewer.kvlens, &fewer.leftpad};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++) {
        ac_lengths *lengths = lists[i];
        const ac_lengths all = *lengths;
        *lengths = (ac_lengths){.count = all.count ? (int32_t)count : 0};
        for (int n = 0; n < lengths->count; n++)
            lengths->of[n] = all.of[first + n];
    }
    return fewer;
}

bool ac_case_resize(const ac_case *c, ac_case *resized) {
    for (int n = 0; n < AC_MAX_SEQUENCES; n++) {
        resized->qlens.of[n] = (int32_t)MIN(resized->qlens.of[n], resized->sq);
        resized->kvlens.of[n] = (int32_t)MIN(resized->kvlens.of[n], resized->skv);
        resized->leftpad.of[n] = (int32_t)MIN(resized->leftpad.of[n], resized->skv);
    }
    if (resized->d > 0 && c->scale == ac_default_scale(c->d))
        resized->scale = ac_default_scale(resized->d);
    return settle(resized);
}

#define AT(field) offsetof(ac_case, field)

/* Takes the same from each field: all that it can, and then each power of two, which keeps the
 * remainders that tiles leave. */
static void cut(GArray *list, const ac_case *c, size_t one, size_t other, int64_t least) {
    const int64_t a = G_STRUCT_MEMBER(int64_t, c, one), b = G_STRUCT_MEMBER(int64_t, c, other);
    for (int64_t step = MIN(a, b) - least; step > 0;
         step = step > 1 ? INT64_C(1) << (g_bit_storage((gulong)step - 1) - 1) : 0) {
        ac_case smaller = *c;
        G_STRUCT_MEMBER(int64_t, &smaller, one) = a - step;
        G_STRUCT_MEMBER(int64_t, &smaller, other) = b - step;
        if (ac_case_resize(c, &smaller))
            g_array_append_val(list, smaller);
    }
}

static void cut_heads(GArray *list, const ac_case *c) {
    const int64_t group = c->hq / c->hkv;
    const int64_t choices[][2] = {{1, 1},
                                  {1, group},
                                  {c->hkv, 1},
                                  {c->hkv / 2, group},
                                  {c->hkv, group / 2},
                                  {c->hkv - 1, group},
                                  {c->hkv, group - 1}};
    for (size_t i = 0; i < G_N_ELEMENTS(choices); i++) {
        ac_case fewer = *c;
        fewer.hkv = choices[i][0];
        fewer.hq = choices[i][0] * choices[i][1];
        if (fewer.hq < c->hq)
            offer_case(list, fewer);
    }
}

GArray *ac_case_simplifications(const ac_case *c) {
    static const struct {
        size_t one, other;
        int64_t least;
    } sizes[] = {{AT(ring), AT(ring), 2},
                 {AT(ulysses), AT(ulysses), 2},
                 {AT(sq), AT(skv), 1},
                 {AT(sq), AT(sq), 1},
                 {AT(skv), AT(skv), 1},
                 {AT(window.left), AT(window.left), 0},
                 {AT(window.right), AT(window.right), 0},
                 {AT(chunk), AT(chunk), 1},
                 {AT(prefix), AT(prefix), 1},
                 {AT(topk), AT(topk), 1},
                 {AT(blocks), AT(blocks), 1},
                 {AT(spans), AT(spans), 1},
                 {AT(page), AT(page), 1},
                 {AT(segments), AT(segments), 2},
                 {AT(d), AT(dv), 1},
                 {AT(d), AT(d), 1},
                 {AT(dv), AT(dv), 1}};
    GArray *list = g_array_new(FALSE, FALSE, sizeof(ac_case));
    drop_features(list, c);
    for (int64_t first = 0; c->b > 1 && first < MIN(c->b, AC_MAX_SEQUENCES); first++)
        offer_case(list, ac_case_sequences(c, first, 1));
    for (int64_t first = 0; c->b > 2 && first < 2; first++)
        offer_case(list, ac_case_sequences(c, first, c->b - 1));
    cut_heads(list, c);
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++)
        cut(list, c, sizes[i].one, sizes[i].other, sizes[i].least);
    return list;
}

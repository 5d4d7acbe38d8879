#include "cases/simplify.h"

/* Going by way of the id applies the rules, and the defaults that follow from other keys. */
static void offer(GArray *list, const char *id) {
    ac_case c;
    if (ac_case_parse(&c, id, NULL))
        g_array_append_val(list, c);
}

static void offer_case(GArray *list, const ac_case *c) {
    g_autofree char *id = ac_case_id(c);
    offer(list, id);
}

static bool is_among(const char *pair, const char *names) {
    g_autofree char *word = g_strdup_printf(" %.*s ", (int)strcspn(pair, "="), pair);
    return strstr(names, word);
}

/* `names` has a space before and after each key. */
static void offer_without(GArray *list, char **pairs, const char *names) {
    g_autoptr(GString) id = g_string_new(NULL);
    bool dropped = false;
    for (char **pair = pairs; *pair; pair++) {
        if (is_among(*pair, names))
            dropped = true;
        else
            g_string_append_printf(id, "%s,", *pair);
    }
    if (dropped)
        offer(list, id->str);
}

static void drop_features(GArray *list, const ac_case *c) {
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
    ac_case forward = *c;
    forward.grad = forward.dlse = 0;
    if (c->grad)
        offer_case(list, &forward);
    g_autofree char *id = ac_case_id(c);
    g_auto(GStrv) pairs = g_strsplit(id, ",", -1);
    for (size_t i = 0; i < G_N_ELEMENTS(together); i++)
        offer_without(list, pairs, together[i]);
    for (guint i = g_strv_length(pairs); i-- > 0;) {
        g_autofree char *name = g_strdup_printf(" %.*s ", (int)strcspn(pairs[i], "="), pairs[i]);
        if (!is_among(pairs[i], sizes))
            offer_without(list, pairs, name);
    }
}

/* Keeps `count` sequences, from `first`. */
static void offer_sequences(GArray *list, const ac_case *c, int64_t first, int64_t count) {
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
    offer_case(list, &fewer);
}

static void offer_sizes(GArray *list, const ac_case *c, ac_case smaller) {
    for (int n = 0; n < AC_MAX_SEQUENCES; n++) {
        smaller.qlens.of[n] = (int32_t)MIN(smaller.qlens.of[n], smaller.sq);
        smaller.kvlens.of[n] = (int32_t)MIN(smaller.kvlens.of[n], smaller.skv);
        smaller.leftpad.of[n] = (int32_t)MIN(smaller.leftpad.of[n], smaller.skv);
    }
    if (smaller.d > 0 && c->scale == ac_default_scale(c->d))
        smaller.scale = ac_default_scale(smaller.d);
    offer_case(list, &smaller);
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
        offer_sizes(list, c, smaller);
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
            offer_case(list, &fewer);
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
        offer_sequences(list, c, first, 1);
    for (int64_t first = 0; c->b > 2 && first < 2; first++)
        offer_sequences(list, c, first, c->b - 1);
    cut_heads(list, c);
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++)
        cut(list, c, sizes[i].one, sizes[i].other, sizes[i].least);
    return list;
}

#include "cases/case.h"

#include "base/text.h"
#include "cases/fill.h"
#include "cases/mesh.h"
#include "cases/rules.h"

#include <float.h>
#include <inttypes.h>

#define MAX_LENGTH (INT64_C(1) << 30)
#define MAX_EXPONENT 30

typedef struct key key;

/* How one kind of value is read and written. */
typedef struct {
    bool (*parse)(const key *k, const char *text, void *value, GError **error);
    void (*print)(const key *k, const void *value, GString *id);
} kind;

struct key {
    const char *name;
    size_t offset, bytes;
    const kind *kind;
    int64_t min, max;
    const char *(*word)(int index); /* "" where there is none, and NULL past the last */
    const char *fallback;           /* the default, unless it is `derived` or the key is required */
    void (*derived)(ac_case *c);
    const char *in_merge;
    bool storage;
};

static bool parse_count(const key *k, const char *text, void *value, GError **error) {
    const bool none = k->min == 0 &&
                      (!g_ascii_strcasecmp(text, "none") || !g_ascii_strcasecmp(text, k->fallback));
    return ac_parse_integer(none ? "0" : text, k->min, k->max, value, error);
}

static void print_count(const key *k G_GNUC_UNUSED, const void *value, GString *id) {
    g_string_append_printf(id, "%" PRId64, *(const int64_t *)value);
}

static bool parse_number(const key *k, const char *text, void *value, GError **error) {
    double *x = value;
    if (!ac_parse_real(k->fallback && !g_ascii_strcasecmp(text, "none") ? "0" : text, x, error))
        return false;
    *x += 0.0; /* -0 and 0 are one case */
    return fabs(*x) <= FLT_MAX || ac_fail(error, AC_EXIT_USAGE, "'%s' is not finite in fp32", text);
}

static void print_number(const key *k G_GNUC_UNUSED, const void *value, GString *id) {
    ac_append_real(id, *(const double *)value);
}

/* The word that `text` is another spelling of, or else `text`. */
static const char *usual_spelling(const char *text) {
    static const char *const synonyms[][2] = {
        {"float", "fp32"},
        {"half", "fp16"},
        {"true", "1"},
        {"false", "0"},
#define DTYPE(id, name, framework_name, ...) {framework_name, name},
#include "base/dtypes.def"
    };
    for (size_t i = 0; i < G_N_ELEMENTS(synonyms); i++)
        if (!g_ascii_strcasecmp(text, synonyms[i][0]))
            return synonyms[i][1];
    return text;
}

static bool parse_word(const key *k, const char *text, void *value, GError **error) {
    /* As Python prints a PyTorch dtype. */
    text += g_str_has_prefix(text, "torch.") ? strlen("torch.") : 0;
    const char *word = usual_spelling(text);
    for (int i = 0; *word && k->word(i); i++) {
        if (!g_ascii_strcasecmp(word, k->word(i))) {
            *(int *)value = i;
            return true;
        }
    }
    /* This fails, and lists the words. */
    g_autoptr(GPtrArray) words = g_ptr_array_new();
    for (int i = 0; k->word(i); i++)
        if (*k->word(i))
            g_ptr_array_add(words, (gpointer)k->word(i));
    g_ptr_array_add(words, NULL);
    return ac_parse_choice(text, (const char *const *)words->pdata, value, error);
}

static void print_word(const key *k, const void *value, GString *id) {
    g_string_append(id, k->word(*(const int *)value));
}

static bool parse_window(const key *k G_GNUC_UNUSED, const char *text, void *value,
                         GError **error) {
    ac_window *window = value;
    g_auto(GStrv) sides = g_strsplit(g_ascii_strcasecmp(text, "none") ? text : "-1:-1", ":", -1);
    if (g_strv_length(sides) != 2)
        return ac_fail(error, AC_EXIT_USAGE, "'%s' is not LEFT:RIGHT, as in 128:0", text);
    return ac_parse_integer(g_strstrip(sides[0]), -MAX_LENGTH, MAX_LENGTH, &window->left, error) &&
           ac_parse_integer(g_strstrip(sides[1]), -MAX_LENGTH, MAX_LENGTH, &window->right, error);
}

static void print_window(const key *k G_GNUC_UNUSED, const void *value, GString *id) {
    const ac_window *window = value;
    g_string_append_printf(id, "%" PRId64 ":%" PRId64, window->left, window->right);
}

static bool parse_lengths(const key *k, const char *text, void *value, GError **error) {
    ac_lengths *lengths = value;
    *lengths = (ac_lengths){0};
    g_auto(GStrv) items = g_strsplit(g_ascii_strcasecmp(text, k->fallback) ? text : "", ":", -1);
    if (g_strv_length(items) > AC_MAX_SEQUENCES)
        return ac_fail(error, AC_EXIT_USAGE, "there are over %d lengths", AC_MAX_SEQUENCES);
    for (char **item = items; *item; item++) {
        const bool percent = g_str_has_suffix(g_strstrip(*item), "%");
        if (percent)
            (*item)[strlen(*item) - 1] = '\0';
        int64_t length = 0;
        if (!ac_parse_integer(*item, 0, percent ? 100 : MAX_LENGTH, &length, error))
            return false;
        lengths->of[lengths->count++] = (int32_t)(percent ? -length : length);
    }
    return true;
}

static void print_lengths(const key *k G_GNUC_UNUSED, const void *value, GString *id) {
    const ac_lengths *lengths = value;
    for (int n = 0; n < lengths->count; n++)
        g_string_append_printf(id, "%s%d", n ? ":" : "", lengths->of[n]);
}

static const kind lengths_kind = {parse_lengths, print_lengths};
static const kind count_kind = {parse_count, print_count};
static const kind number_kind = {parse_number, print_number};
static const kind word_kind = {parse_word, print_word};
static const kind window_kind = {parse_window, print_window};

#define WORDS(function, ...)                                    \
    static const char *function(int index) {                    \
        static const char *const words[] = {__VA_ARGS__, NULL}; \
        return words[index];                                    \
    }

WORDS(flag_word, "0", "1")
WORDS(align_word, "tl", "br")
WORDS(broadcast_word, "none", "1111", "111k", "11q1", "11qk", "1h11", "1h1k", "1hq1", "1hqk",
      "b111", "b11k", "b1q1", "b1qk", "bh11", "bh1k", "bhq1", "bhqk")
WORDS(bias_fill_word, "normal", "inf", "finite", "lowest")
WORDS(descale_word, "none", "tensor", "head")
WORDS(layout_word, "any", "bhsd", "bshd", "sbhd", "qkv", "kv", "mixed", "inner", "broadcast", "far",
      "framework")
WORDS(mask_fill_word, "any", "nonempty")
WORDS(nan_word, "none", "q", "k", "v")
WORDS(changed_word, "none", "q", "k", "v", "kv", "do", "extras", "strides", "scale", "lengths",
      "pages", "replay")
WORDS(batching_word, "padded", "packed", "gaps")
WORDS(order_word, "contiguous", "zigzag", "striped")
WORDS(kv_word, "sharded", "replicated")
WORDS(pad_word, "nan", "huge", "zero", "finite")
WORDS(kv_scale_word, "none", "token", "block")

/* `kinds` has a bit for each ac_dtype_kind that the key takes. */
static const char *dtype_among(int index, unsigned kinds) {
    if (index == AC_DTYPE_COUNT)
        return NULL;
    const ac_format *format = ac_dtype_format((ac_dtype)index);
    return kinds >> format->kind & 1 ? format->name : "";
}

static const char *dtype_word(int index) {
    return dtype_among(index, 1 << AC_WIDE | 1 << AC_FP8);
}

static const char *wide_dtype_word(int index) {
    return dtype_among(index, 1 << AC_WIDE);
}

static const char *cache_dtype_word(int index) {
    return dtype_among(index, 1 << AC_WIDE | 1 << AC_FP8 | 1 << AC_CODE);
}

static const char *scale_dtype_word(int index) {
    return dtype_among(index, index == AC_E4M3 ? 1 << AC_FP8 : 1 << AC_WIDE | 1 << AC_POWER);
}

static void derive_kvdtype(ac_case *c) {
    c->kvdtype = c->dtype;
}

static void derive_vdtype(ac_case *c) {
    c->vdtype = c->kvdtype;
}

static void derive_kvscale(ac_case *c) {
    const bool codes = ac_dtype_format((ac_dtype)c->kvdtype)->kind == AC_CODE ||
                       ac_dtype_format((ac_dtype)c->vdtype)->kind == AC_CODE;
    c->kvscale = codes && !c->descale ? AC_KV_SCALE_TOKEN : AC_KV_SCALE_NONE;
}

static void derive_kvblock(ac_case *c) {
    c->kvblock = c->kvscale == AC_KV_SCALE_BLOCK ? 32 : 0;
}

static void derive_blockk(ac_case *c) {
    c->blockk = c->blocks ? 64 : 0;
}

static void derive_blockq(ac_case *c) {
    c->blockq = c->blockk;
}

static void derive_kvzero(ac_case *c) {
    c->kvzero = ac_case_has_unsigned_cache(c);
}

static void derive_odtype(ac_case *c) {
    c->odtype = ac_dtype_is_fp8((ac_dtype)c->dtype) ? AC_BF16 : c->dtype;
}

static void derive_biasdtype(ac_case *c) {
    c->biasdtype = ac_dtype_is_fp8((ac_dtype)c->dtype) ? AC_BF16 : c->dtype;
}

static void derive_hkv(ac_case *c) {
    c->hkv = c->hq;
}

static void derive_skv(ac_case *c) {
    c->skv = c->sq;
}

static void derive_dv(ac_case *c) {
    c->dv = c->d;
}

static void derive_scale(ac_case *c) {
    c->scale = ac_default_scale(c->d);
}

#define KIND(name) .kind = (&name##_kind)
#define COUNT(low, high) KIND(count), .min = (low), .max = (high)
#define WORD(function) KIND(word), .word = (function)

static const key table[] = {
#define KEY(type, field, ...) {#field, offsetof(ac_case, field), sizeof(type), __VA_ARGS__},
#include "cases/keys.def"
};

static void *value_of(const ac_case *c, const key *k) {
    return (char *)c + k->offset;
}

static bool same_value(const ac_case *a, const ac_case *b, const key *k) {
    return !memcmp(value_of(a, k), value_of(b, k), k->bytes);
}

static bool is_given(const ac_keys *keys, int index) {
    return keys->given[index];
}

static bool find_key(const char *name, int *index, GError **error) {
    const char *names[AC_KEY_COUNT + 1] = {0};
    for (int i = 0; i < AC_KEY_COUNT; i++)
        names[i] = table[i].name;
    return ac_parse_choice(name, names, index, error) || ac_fail_in(error, "unknown key");
}

/* Returns false for a required key. */
static bool set_default(ac_case *c, const key *k) {
    const char *text = k->in_merge && c->merge ? k->in_merge : k->fallback;
    if (text)
        k->kind->parse(k, text, value_of(c, k), NULL);
    else if (k->derived)
        k->derived(c);
    return text || k->derived;
}

bool ac_keys_supplement(ac_keys *keys, const ac_keys *more) {
    bool agree = true;
    for (int i = 0; i < AC_KEY_COUNT; i++) {
        const key *k = &table[i];
        if (is_given(more, i) && is_given(keys, i))
            agree &= same_value(&keys->values, &more->values, k);
        else if (is_given(more, i))
            memcpy(value_of(&keys->values, k), value_of(&more->values, k), k->bytes);
        keys->given[i] |= more->given[i];
    }
    return agree;
}

bool ac_keys_merge(ac_keys *keys, const ac_keys *more, GError **error) {
    for (int i = 0; i < AC_KEY_COUNT; i++)
        if (is_given(more, i) && is_given(keys, i))
            return ac_fail(error, AC_EXIT_USAGE, "%s is given twice", table[i].name);
    return ac_keys_supplement(keys, more);
}

bool ac_keys_set(ac_keys *keys, const char *name, const char *value, GError **error) {
    int index = 0;
    if (!find_key(name, &index, error))
        return false;
    const key *k = &table[index];
    if (k->derived && !g_ascii_strcasecmp(value, "none"))
        return true;
    ac_keys one = {0};
    one.given[index] = true;
    if (!k->kind->parse(k, value, value_of(&one.values, k), error))
        return ac_fail_in(error, "%s", k->name);
    return ac_keys_merge(keys, &one, error);
}

bool ac_keys_parse(ac_keys *keys, const char *text, GError **error) {
    g_auto(GStrv) pairs = g_strsplit(text, ",", -1);
    for (char **pair = pairs; *pair; pair++) {
        if (!*g_strstrip(*pair))
            continue;
        g_auto(GStrv) halves = g_strsplit(*pair, "=", 2);
        if (!halves[1])
            return ac_fail(error, AC_EXIT_USAGE, "'%s' is not key=value", *pair);
        if (!ac_keys_set(keys, g_strstrip(halves[0]), g_strstrip(halves[1]), error))
            return false;
    }
    return true;
}

bool ac_keys_has(const ac_keys *keys, const char *name) {
    int index = 0;
    return find_key(name, &index, NULL) && is_given(keys, index);
}

bool ac_case_has_key(const char *name) {
    return find_key(name, &(int){0}, NULL);
}

bool ac_keys_match(const ac_keys *keys, const ac_case *c) {
    for (int i = 0; i < AC_KEY_COUNT; i++)
        if (is_given(keys, i) && !same_value(&keys->values, c, &table[i]))
            return false;
    return true;
}

bool ac_keys_match_any(const GArray *patterns, const ac_case *c) {
    for (guint i = 0; i < patterns->len; i++)
        if (ac_keys_match(&g_array_index(patterns, ac_keys, i), c))
            return true;
    return false;
}

bool ac_case_from_keys(ac_case *c, const ac_keys *keys, GError **error) {
    *c = keys->values;
    for (int i = 0; i < AC_KEY_COUNT; i++)
        if (!is_given(keys, i) && !set_default(c, &table[i]))
            return ac_fail(error, AC_EXIT_USAGE,
                           "%s is missing; the smallest id is like dtype=bf16,sq=128,d=64",
                           table[i].name);
    return ac_rules_apply(c, keys, error);
}

bool ac_case_parse(ac_case *c, const char *id, GError **error) {
    ac_keys keys = {0};
    return (ac_keys_parse(&keys, id, error) && ac_case_from_keys(c, &keys, error)) ||
           ac_fail_in(error, "case '%s'", id);
}

char *ac_case_id(const ac_case *c) {
    GString *id = g_string_new(NULL);
    for (const key *k = table; k < table + AC_KEY_COUNT; k++) {
        ac_case plain = *c;
        if (set_default(&plain, k) && same_value(&plain, c, k))
            continue;
        g_string_append_printf(id, "%s%s=", id->len ? "," : "", k->name);
        k->kind->print(k, value_of(c, k), id);
    }
    return g_string_free(id, FALSE);
}

ac_case ac_case_unstored(const ac_case *c) {
    ac_case plain = *c;
    for (const key *k = table; k < table + AC_KEY_COUNT; k++)
        if (k->storage)
            set_default(&plain, k);
    return plain;
}

int64_t ac_case_own_key(const ac_case *c, int64_t b, int64_t i) {
    const int64_t keys = ac_case_keys(c, b);
    const int64_t position = i + ac_case_diagonal(c, b);
    const int64_t shift = c->window.right < AC_UNBOUNDED  ? c->window.right
                          : c->window.left < AC_UNBOUNDED ? -c->window.left
                                                          : 0;
    return MIN(MAX(position + shift, 0), keys - 1);
}

#include "harness/explain/trigger.h"

#include "cases/mesh.h"
#include "cases/simplify.h"
#include "harness/explain/clauses.h"
#include "harness/explain/reduce.h"

/* With fewer keys or channels than this, a wrong kernel may well be right by chance. */
enum { FEWEST = 8 };

/* A step in a length that keeps its remainders. */
static const int64_t TILE = 256;

static bool passes(ac_neighbours *n, ac_case c) {
    return ac_neighbours_try(n, c).outcome == AC_NEIGHBOUR_PASSES;
}

static bool fails(ac_neighbours *n, ac_case c) {
    return ac_neighbours_try(n, c).outcome == AC_NEIGHBOUR_FAILS;
}

static void vary_size(ac_neighbours *n, ac_clauses *clauses, ac_size_axis axis,
                      ac_size_words words) {
    const ac_boundary boundary = ac_boundary_find(n, &axis);
    ac_clauses_add_boundary(clauses, n, &axis, &words, &boundary);
}

static void set_sequences(ac_case *c, int64_t value) {
    c->b = value;
}

static void set_group(ac_case *c, int64_t value) {
    c->hq = c->hkv * value;
}

static void set_kv_heads(ac_case *c, int64_t value) {
    c->hq = c->hq / c->hkv * value;
    c->hkv = value;
}

static void set_queries(ac_case *c, int64_t value) {
    c->sq = value;
}

static void set_keys(ac_case *c, int64_t value) {
    c->skv = value;
}

static void set_tokens(ac_case *c, int64_t value) {
    c->sq = c->skv = value;
}

static void set_head_size(ac_case *c, int64_t value) {
    c->d = c->dv = value;
}

static ac_size_axis count_axis(void (*set)(ac_case *, int64_t), int64_t value) {
    return (ac_size_axis){set, value, 1, INT32_MAX, .period = 2, .span = 4};
}

/* Sequences of several lengths cannot be added or taken away without changing more than a count. */
static void vary_ragged_batch(ac_neighbours *n, ac_clauses *clauses) {
    ac_case alone = n->at.c;
    for (int64_t first = n->at.c.b; first-- > 0;) {
        const ac_case c = ac_case_sequences(&n->at.c, first, 1);
        const bool empty = !ac_case_queries(&c, 0) || !ac_case_keys(&c, 0);
        if (!empty && (n->at.c.b > 8 || !passes(n, c)))
            return;
        alone = empty ? alone : c;
    }
    if (alone.b == 1)
        ac_clauses_add(clauses, AC_CLAUSE_WITH, &alone, "more than one sequence");
}

static void vary_counts(ac_neighbours *n, ac_clauses *clauses) {
    const ac_case *c = &n->at.c;
    const bool grouped = c->hq > c->hkv;
    if (grouped)
        vary_size(
            n, clauses, count_axis(set_group, c->hq / c->hkv),
            (ac_size_words){"a group of ", "", "the group size", "grouped query heads", false});
    if (c->hkv > 1)
        vary_size(n, clauses, count_axis(set_kv_heads, c->hkv),
                  grouped ? (ac_size_words){"", " KV heads", "the number of KV heads",
                                            "more than one KV head", false}
                          : (ac_size_words){"", " heads", "the number of heads",
                                            "more than one head", false});
    if (c->b > 1 && ac_has_lengths(c))
        vary_ragged_batch(n, clauses);
    else if (c->b > 1)
        vary_size(n, clauses, count_axis(set_sequences, c->b),
                  (ac_size_words){"", " sequences", "the number of sequences",
                                  "more than one sequence", false});
}

/* Keys that go together are named only if none of them is named alone. */
static void vary_features(ac_neighbours *n, ac_clauses *clauses) {
    g_auto(GStrv) features = ac_case_features(&n->at.c, false);
    g_autoptr(GHashTable) named = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = g_strv_length(features); i-- > 0;) {
        g_auto(GStrv) pairs = g_strsplit(features[i], ",", -1);
        bool is_new = true;
        for (char **pair = pairs; *pair; pair++)
            is_new &= !g_hash_table_contains(named, *pair);
        ac_case c;
        if (!is_new || !ac_case_without(&n->at.c, features[i], &c) || !passes(n, c))
            continue;
        ac_clauses_add_feature(clauses, features[i], &c);
        for (char **pair = pairs; *pair; pair++)
            g_hash_table_add(named, g_strdup(*pair));
    }
}

/* A failure of the backward pass needs no clause to say so. */
static void vary_backward(ac_neighbours *n, ac_clauses *clauses) {
    ac_case c = n->at.c;
    c.grad = c.dlse = 0;
    if (n->at.c.grad && ac_fails_forward(n->original) && passes(n, c))
        ac_clauses_add(clauses, AC_CLAUSE_WHEN, &c, "gradients are asked for");
}

static void vary_dtype(ac_neighbours *n, ac_clauses *clauses) {
    static const ac_dtype wide[] = {AC_FP32, AC_FP16, AC_BF16};
    const ac_dtype own = (ac_dtype)n->at.c.dtype;
    g_autofree char *id = ac_case_id(&n->at.c);
    g_autoptr(GString) failing = g_string_new(NULL), passing = g_string_new(NULL);
    ac_case c, witness = {0};
    bool coarser = true;
    for (size_t i = 0; i < G_N_ELEMENTS(wide); i++) {
        const char *name = ac_dtype_format(wide[i])->name;
        g_autofree char *other = g_strconcat("dtype=", name, strchr(id, ','), NULL);
        if (wide[i] == own || !ac_case_parse(&c, other, NULL))
            continue;
        if (fails(n, c))
            g_string_append_printf(failing, " and %s", name);
        if (passes(n, c)) {
            g_string_append_printf(passing, "%s%s", passing->len ? " or " : "", name);
            coarser &= own == AC_FP32 || (own == AC_FP16 && wide[i] == AC_BF16);
            witness = c;
        }
    }
    /* bf16 has 2^16 times the rounding error of fp32, and 8 times that of fp16. */
    const bool hidden = coarser && n->at.used < (own == AC_FP16 ? 16 : 0x1p17);
    if (passing->len)
        ac_clauses_add(clauses, AC_CLAUSE_PLAIN, &witness, "in %s%s but not in %s%s",
                       ac_dtype_format(own)->name, failing->str, passing->str,
                       hidden ? " (whose rounding may hide the error)" : "");
    else if (failing->len)
        ac_clauses_add(clauses, AC_CLAUSE_IRRELEVANT, NULL, "in %s",
                       failing->str + strlen(" and "));
}

static void vary_head_size(ac_neighbours *n, ac_clauses *clauses) {
    const ac_case *at = &n->at.c;
    ac_case as_k = *at, as_v = *at;
    set_head_size(&as_k, at->d);
    set_head_size(&as_v, at->dv);
    if (at->d != at->dv && passes(n, as_k) && passes(n, as_v))
        ac_clauses_add(clauses, AC_CLAUSE_WHEN, &as_k, "V's head size differs from K's");
    /* The clauses so far are about `at`, so it does not move for good. */
    const ac_neighbour kept = n->at;
    if (ac_neighbours_move(n, as_k) || ac_neighbours_move(n, as_v))
        vary_size(n, clauses,
                  (ac_size_axis){set_head_size, at->d, FEWEST, INT32_MAX, .period = 64, .span = 64},
                  (ac_size_words){"a head size of ", "", "the head size", NULL, false});
    n->at = kept;
}

static ac_case with_lengths(const ac_neighbours *n, int64_t sq, int64_t skv) {
    ac_case c = n->at.c;
    c.sq = sq;
    c.skv = skv;
    return c;
}

/* Whether the lengths must be equal, or the kernel or the case allows nothing else. */
static bool must_be_square(ac_neighbours *n, ac_clauses *clauses) {
    const int64_t length = n->at.c.sq;
    const ac_neighbour wide = ac_neighbours_try(n, with_lengths(n, length, length + TILE));
    if (wide.outcome == AC_NEIGHBOUR_FAILS)
        return false;
    const ac_neighbour tall = ac_neighbours_try(n, with_lengths(n, length + TILE, length));
    if (wide.outcome != AC_NEIGHBOUR_PASSES || tall.outcome != AC_NEIGHBOUR_PASSES)
        return wide.outcome != AC_NEIGHBOUR_PASSES && tall.outcome <= AC_NEIGHBOUR_UNCLEAR;
    if (!fails(n, with_lengths(n, length + TILE, length + TILE)))
        return false;
    ac_clauses_add(clauses, AC_CLAUSE_WHEN, &wide.c, "there are as many queries as keys");
    return true;
}

/* Whether the lengths must differ. A square case that passes does not show that by itself, since
 * one length may have left its range. So its length must fail both as queries and as keys. */
static bool must_differ(ac_neighbours *n, ac_clauses *clauses) {
    const int64_t sq = n->at.c.sq, skv = n->at.c.skv;
    const bool upwards = MAX(sq, skv) <= 4 * TILE;
    const int64_t length = upwards ? MAX(sq, skv) : MIN(sq, skv);
    const ac_case square = with_lengths(n, length, length);
    if (length < 2 || !passes(n, square))
        return false;
    const int64_t other = upwards ? length + TILE : length / 2;
    const ac_case wide = with_lengths(n, MIN(length, other), MAX(length, other));
    const ac_case tall = with_lengths(n, wide.skv, wide.sq);
    if (!fails(n, sq < skv ? wide : tall))
        return false;
    ac_clauses_add(clauses, AC_CLAUSE_WHEN, &square, "%s",
                   !passes(n, sq < skv ? tall : wide) ? "the numbers of queries and keys differ"
                   : sq < skv                         ? "there are fewer queries than keys"
                                                      : "there are more queries than keys");
    return true;
}

static ac_size_axis length_axis(const ac_case *c, void (*set)(ac_case *, int64_t), int64_t value) {
    const int64_t period = value < 2 * TILE ? TILE : value < 4 * TILE ? 2 * TILE : 4 * TILE;
    const int64_t modulus =
        c->page ? c->page : ac_mesh_context(c) * (c->order == AC_ORDER_ZIGZAG ? 2 : 1);
    return (ac_size_axis){set, value, FEWEST, INT32_MAX, period, MAX(period, 2 * TILE), modulus};
}

static void vary_lengths(ac_neighbours *n, ac_clauses *clauses) {
    const ac_case *c = &n->at.c;
    if (ac_has_lengths(c) || c->merge)
        return;
    if (c->sq == c->skv && must_be_square(n, clauses)) {
        vary_size(n, clauses, length_axis(c, set_tokens, c->sq),
                  (ac_size_words){"", " tokens", "the number of tokens", NULL, true});
        return;
    }
    ac_size_axis keys = length_axis(c, set_keys, c->skv),
                 queries = length_axis(c, set_queries, c->sq);
    /* One query is a path of its own in many kernels, but at the top left it may have one key. */
    if (c->align == AC_ALIGN_BR || !(c->causal || c->chunk || ac_case_has_window(c)))
        queries.least = 1;
    if (c->sq != c->skv && must_differ(n, clauses)) {
        ac_size_axis *shorter = c->sq < c->skv ? &queries : &keys;
        ac_size_axis *longer = c->sq < c->skv ? &keys : &queries;
        shorter->most = longer->value - 1;
        longer->least = MAX(longer->least, shorter->value + 1);
    }
    vary_size(n, clauses, keys, (ac_size_words){"", " keys", "the number of keys", NULL, true});
    vary_size(
        n, clauses, queries,
        (ac_size_words){"", " queries", "the number of queries", "more than one query", true});
}

/* What the case that is varied has lost. */
static void note_reduction(const ac_case *given, const ac_case *at, ac_clauses *clauses) {
    g_auto(GStrv) features = ac_case_features(given, false);
    g_autofree char *id = ac_case_id(at);
    g_autoptr(GString) dropped = g_string_new(NULL);
    for (guint i = g_strv_length(features); i-- > 0;) {
        g_autofree char *key =
            g_strdup_printf(",%.*s=", (int)strcspn(features[i], "="), features[i]);
        if (!strchr(features[i], ',') && !strstr(dropped->str, features[i]) && !strstr(id, key))
            g_string_append_printf(dropped, "%s%s", dropped->len ? ", " : "", features[i]);
    }
    if (dropped->len)
        ac_clauses_add(clauses, AC_CLAUSE_IRRELEVANT, NULL, "without %s", dropped->str);
    if (given->b > 1 && at->b == 1)
        ac_clauses_add(clauses, AC_CLAUSE_IRRELEVANT, NULL, "with one sequence");
    if (given->hq > 1 && at->hq == 1)
        ac_clauses_add(clauses, AC_CLAUSE_IRRELEVANT, NULL, "with one head");
}

static char *sentence_without_clauses(const ac_neighbours *n) {
    const int failed = n->outcomes[AC_NEIGHBOUR_FAILS], passed = n->outcomes[AC_NEIGHBOUR_PASSES];
    if (passed)
        return g_strdup_printf("No one condition was found: %d variations of the case fail and %d "
                               "pass.",
                               failed, passed);
    if (!failed)
        return NULL;
    return g_strdup_printf("It fails on every variation that %s (%d).",
                           n->outcomes[AC_NEIGHBOUR_UNCLEAR] ? "gave a clear answer" : "was tried",
                           failed);
}

static void search(ac_neighbours *n, ac_trigger *trigger) {
    g_auto(ac_clauses) clauses;
    ac_clauses_init(&clauses, trigger->evidence);
    const ac_case given = n->at.c;
    trigger->simplest = ac_reduce(n);
    g_autofree char *id = ac_case_id(&n->at.c);
    g_ptr_array_add(trigger->evidence, g_strconcat("fails:  ", id, NULL));
    note_reduction(&given, &n->at.c, &clauses);
    vary_features(n, &clauses);
    vary_backward(n, &clauses);
    vary_counts(n, &clauses);
    vary_lengths(n, &clauses);
    vary_dtype(n, &clauses);
    vary_head_size(n, &clauses);
    trigger->sentence = ac_clauses_finish(&clauses);
    if (!trigger->sentence)
        trigger->sentence = sentence_without_clauses(n);
}

bool ac_trigger_find(ac_trials *trials, const ac_inputs *inputs, const ac_verdict *verdict,
                     ac_trigger *trigger, GError **error) {
    *trigger =
        (ac_trigger){.evidence = g_ptr_array_new_with_free_func(g_free), .simplest = inputs->c};
    if (verdict->cause == AC_CAUSE_HANG)
        return true;
    g_auto(ac_neighbours) n;
    ac_neighbours_init(&n, trials, inputs, verdict);
    const ac_neighbour generated = ac_neighbours_try(&n, inputs->c);
    trigger->needs_values = generated.outcome >= AC_NEIGHBOUR_NEARLY_FAILS;
    if (generated.outcome == AC_NEIGHBOUR_FAILS) {
        n.at = generated;
        search(&n, trigger);
    } else if (trigger->needs_values) {
        g_autofree char *id = ac_case_id(&inputs->c);
        g_ptr_array_add(trigger->evidence, g_strconcat("passes: ", id, NULL));
        trigger->sentence = g_strdup("It needs the file's values: the same case passes with "
                                     "generated inputs.");
    }
    if (trials->progress)
        trials->progress(0, 0, NULL);
    trigger->cut_short = n.cut_short;
    if (!n.error)
        return true;
    g_propagate_error(error, g_steal_pointer(&n.error));
    return false;
}

void ac_trigger_clear(ac_trigger *trigger) {
    g_clear_pointer(&trigger->sentence, g_free);
    g_clear_pointer(&trigger->evidence, g_ptr_array_unref);
}

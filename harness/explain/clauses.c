#include "harness/explain/clauses.h"

void ac_clauses_init(ac_clauses *clauses, GPtrArray *evidence) {
    for (int kind = 0; kind < AC_CLAUSE_KINDS; kind++)
        clauses->of[kind] = g_ptr_array_new_with_free_func(g_free);
    clauses->evidence = evidence;
}

void ac_clauses_clear(ac_clauses *clauses) {
    for (int kind = 0; kind < AC_CLAUSE_KINDS; kind++)
        g_ptr_array_unref(clauses->of[kind]);
}

void ac_clauses_add(ac_clauses *clauses, ac_clause_kind kind, const ac_case *passes,
                    const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_ptr_array_add(clauses->of[kind], g_strdup_vprintf(format, args));
    va_end(args);
    g_autofree char *id = passes ? ac_case_id(passes) : NULL;
    if (id)
        g_ptr_array_add(clauses->evidence, g_strconcat("passes: ", id, NULL));
}

void ac_clauses_add_feature(ac_clauses *clauses, const char *feature, const ac_case *passes) {
    /* Only the feature's absence was tried, so these do not name its value. */
    static const char *const phrases[][2] = {
        {"causal=", "a causal mask"},
        {"align=", "bottom-right alignment"},
        {"window=", "a window"},
        {"chunk=", "chunked attention"},
        {"qlens=", "a query length for each sequence"},
        {"kvlens=", "a key length for each sequence"},
        {"leftpad=", "left padding"},
        {"prefix=", "a shared prefix"},
        {"segments=", "segments"},
        {"mask=", "an explicit mask"},
        {"topk=", "lists of keys"},
        {"blocks=", "lists of blocks"},
        {"tree=", "a tree mask"},
        {"spans=", "bidirectional spans"},
        {"prebias=", "a bias before the scale"},
        {"softcap=", "a softcap"},
        {"bias=", "a bias"},
        {"alibi=", "ALiBi"},
        {"sinks=", "sinks"},
        {"dropout=", "dropout"},
        {"descale=", "descales"},
        {"dlse=", "a gradient through LSE"},
        {"nan=", "a NaN in an input"},
        {"batching=", "a packed batch"},
        {"page=", "a paged cache"},
        {"append=", "an append to the cache"},
        {"ring=", "a ring of ranks"},
        {"ulysses=", "Ulysses"},
        {"changed=", "an earlier call"},
        {"fill=", NULL},
        {"seed=", NULL},
        {"qexp=", NULL},
        {"kexp=", NULL},
        {"vexp=", NULL},
        {"doexp=", NULL},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(phrases); i++) {
        const char *phrase = phrases[i][1];
        if (g_str_has_prefix(feature, phrases[i][0]) && !(phrase && strchr(feature, ','))) {
            ac_clauses_add(clauses, phrase ? AC_CLAUSE_WITH : AC_CLAUSE_VALUES, passes, "%s",
                           phrase ? phrase : feature);
            return;
        }
    }
    ac_clauses_add(clauses, AC_CLAUSE_WITH, passes, "%s (not the default)", feature);
}

typedef struct {
    char text[32];
} numeral;

/* With commas between the thousands, in any locale. */
static numeral numeral_of(int64_t value) {
    g_autoptr(GString) digits = g_string_new(NULL);
    g_string_printf(digits, "%" G_GINT64_FORMAT, value);
    for (gssize at = (gssize)digits->len - 3; at > 0; at -= 3)
        g_string_insert_c(digits, at, ',');
    numeral n;
    g_strlcpy(n.text, digits->str, sizeof n.text);
    return n;
}

/* What follows the size's name, as a new string. */
static char *predicate_of(ac_size_rule rule) {
    const numeral n = numeral_of(rule.n);
    if (rule.kind == AC_RULE_NOT_POWER_OF_TWO)
        return g_strdup("not a power of two");
    if (rule.kind == AC_RULE_AT_MOST)
        return g_strconcat(rule.n > 1 ? "at most " : "", n.text, NULL);
    if (rule.kind == AC_RULE_NOT_MULTIPLE)
        return g_strconcat("not a multiple of ", n.text, NULL);
    if (rule.n == 2)
        return g_strdup(rule.remainder ? "odd" : "even");
    if (!rule.remainder)
        return g_strconcat("a multiple of ", n.text, NULL);
    const bool short_of = rule.remainder == rule.n - 1;
    return g_strdup_printf("%d %s than a multiple of %s", short_of ? 1 : (int)rule.remainder,
                           short_of ? "less" : "more", n.text);
}

static void add_threshold(ac_clauses *clauses, const ac_size_words *w, const ac_boundary *b,
                          const ac_case *passes) {
    const numeral from = numeral_of(b->from), below = numeral_of(b->below);
    /* Under a remainder, the values just below `from` pass in any case. */
    const bool sparse = b->rule.kind == AC_RULE_REMAINDER && b->rule.n > 2;
    if (b->below == 1 && w->several && (b->from == 2 || !b->exact))
        ac_clauses_add(clauses, AC_CLAUSE_WITH, passes, "%s", w->several);
    else if (b->gradual && w->is_length)
        ac_clauses_add(clauses, AC_CLAUSE_PLAIN, passes, "from about %s%s", from.text, w->after);
    else if (!b->exact || sparse)
        ac_clauses_add(clauses, AC_CLAUSE_WITH, passes, "%smore than %s%s", w->before, below.text,
                       w->after);
    else if (w->is_length)
        ac_clauses_add(clauses, AC_CLAUSE_PLAIN, passes, "from %s%s", from.text, w->after);
    else
        ac_clauses_add(clauses, AC_CLAUSE_WITH, passes, "%s%s or more%s", w->before, from.text,
                       w->after);
}

void ac_clauses_add_boundary(ac_clauses *clauses, const ac_neighbours *n, const ac_size_axis *axis,
                             const ac_size_words *w, const ac_boundary *b) {
    if (b->below) {
        const ac_case below = ac_size_axis_case(n, axis, b->below);
        add_threshold(clauses, w, b, &below);
    }
    const ac_case above = ac_size_axis_case(n, axis, b->above ? b->above : axis->value);
    if (b->rule.kind == AC_RULE_UNKNOWN) {
        ac_clauses_add(clauses, AC_CLAUSE_PLAIN, &above, "when %s is %s but not %s", w->name,
                       numeral_of(axis->value).text, numeral_of(b->above).text);
    } else if (b->rule.kind != AC_RULE_ANY) {
        g_autofree char *predicate = predicate_of(b->rule);
        ac_clauses_add(clauses, AC_CLAUSE_WHEN, &above, "%s is %s", w->name, predicate);
    } else if (!b->below && b->lowest < b->highest) {
        ac_clauses_add(clauses, AC_CLAUSE_IRRELEVANT, NULL, "with %s%s or %s%s", w->before,
                       numeral_of(b->lowest).text, numeral_of(b->highest).text, w->after);
    }
}

static void append_list(GString *text, const GPtrArray *list, const char *comma, const char *last) {
    for (guint i = 0; i < list->len; i++)
        g_string_append_printf(text, "%s%s",
                               !i                  ? ""
                               : i + 1 < list->len ? comma
                                                   : last,
                               (const char *)list->pdata[i]);
}

char *ac_clauses_finish(ac_clauses *clauses) {
    static const char *const openings[] = {"", "only with ", "only when "};
    GPtrArray *const *of = clauses->of;
    if (of[AC_CLAUSE_IRRELEVANT]->len) {
        GString *line = g_string_new("it also fails ");
        append_list(line, of[AC_CLAUSE_IRRELEVANT], "; ", "; ");
        g_ptr_array_add(clauses->evidence, g_string_free(line, FALSE));
    }
    GString *text = g_string_new(NULL);
    for (int kind = 0; kind < AC_CLAUSE_VALUES; kind++) {
        if (of[kind]->len)
            g_string_append_printf(text, "%s%s", text->len ? ", " : "It fails ", openings[kind]);
        append_list(text, of[kind], ", ", kind == AC_CLAUSE_PLAIN ? ", " : " and ");
    }
    if (text->len)
        g_string_append_c(text, '.');
    if (of[AC_CLAUSE_VALUES]->len) {
        g_string_append(text, text->len ? " It shows with " : "It shows with ");
        append_list(text, of[AC_CLAUSE_VALUES], ", ", " and ");
        g_string_append(text, ", and not with the default values, which may only hide the error.");
    }
    return g_string_free(text, !text->len);
}

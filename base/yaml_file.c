#include "base/yaml_file.h"

#include "base/text.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>

enum {
    MAX_BYTES = 16 << 20,
    MAX_NODES = 1000000,
    MAX_ANCHORS = 1000,
    MAX_DEPTH = 32,
    MAX_PAIRS = 256
};

bool ac_yaml_fail_at(const yaml_node_t *node, GError **error) {
    return ac_fail_in(error, "line %zu", node->start_mark.line + 1);
}

bool ac_yaml_fail(const yaml_node_t *node, GError **error, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    ac_fail(error, AC_EXIT_USAGE, "%s", message);
    return ac_yaml_fail_at(node, error);
}

/* libyaml's words for these do not name them. */
static const char *likely_cause(const yaml_parser_t *parser) {
    const char *text = (const char *)parser->input.string.start;
    if (parser->error != YAML_SCANNER_ERROR)
        return "";
    return strstr(text, "\n\t")            ? "; indent with spaces, not tabs"
           : strstr(text, "\u00A0")        ? "; the file has no-break spaces, so retype those"
           : g_str_has_prefix(text, "```") ? "; leave out the lines of backticks"
                                           : "";
}

static bool syntax_error(const yaml_parser_t *parser, GError **error) {
    if (parser->error == YAML_READER_ERROR)
        return ac_fail(error, AC_EXIT_USAGE, "byte %zu: %s; save the file as UTF-8",
                       parser->problem_offset, parser->problem);
    return ac_fail(error, AC_EXIT_USAGE, "line %zu: %s%s%s%s", parser->problem_mark.line + 1,
                   parser->problem, parser->context ? " " : "",
                   parser->context ? parser->context : "", likely_cause(parser));
}

typedef struct {
    double nodes, bytes;
} extent;

/* The document so far, as it would be with each alias written out. */
typedef struct {
    extent total;
    int depth, documents;
    struct {
        extent start, *anchored;
        bool is_mapping;
        int children;
    } open[MAX_DEPTH + 2];
    GHashTable *anchors; /* of extent, which is infinite until the node ends */
} outline;

static void begin_node(outline *o, const yaml_char_t *anchor) {
    extent *anchored = anchor ? g_memdup2(&(extent){INFINITY, 0}, sizeof(extent)) : NULL;
    /* The loader refuses a name that is used twice. */
    if (anchor && g_hash_table_contains(o->anchors, anchor))
        g_clear_pointer(&anchored, g_free);
    if (anchored)
        g_hash_table_insert(o->anchors, g_strdup((const char *)anchor), anchored);
    o->open[o->depth++].children++;
    o->open[o->depth].start = o->total;
    o->open[o->depth].is_mapping = false;
    o->open[o->depth].children = 0;
    o->open[o->depth].anchored = anchored;
    o->total.nodes++;
}

static void end_node(outline *o) {
    const extent start = o->open[o->depth].start;
    extent *anchored = o->open[o->depth--].anchored;
    if (anchored)
        *anchored = (extent){o->total.nodes - start.nodes, o->total.bytes - start.bytes};
}

static void add_event(outline *o, const yaml_event_t *event) {
    const extent *aliased = event->type == YAML_ALIAS_EVENT
                                ? g_hash_table_lookup(o->anchors, event->data.alias.anchor)
                                : NULL;
    if (aliased)
        o->total = (extent){o->total.nodes + aliased->nodes, o->total.bytes + aliased->bytes};
    o->open[o->depth].children += event->type == YAML_ALIAS_EVENT;
    o->documents += event->type == YAML_DOCUMENT_START_EVENT;
    if (event->type == YAML_SCALAR_EVENT) {
        begin_node(o, event->data.scalar.anchor);
        o->total.bytes += (double)event->data.scalar.length;
        end_node(o);
    } else if (event->type == YAML_SEQUENCE_START_EVENT) {
        begin_node(o, event->data.sequence_start.anchor);
    } else if (event->type == YAML_MAPPING_START_EVENT) {
        begin_node(o, event->data.mapping_start.anchor);
        o->open[o->depth].is_mapping = true;
    } else if (event->type == YAML_SEQUENCE_END_EVENT || event->type == YAML_MAPPING_END_EVENT) {
        end_node(o);
    }
}

static bool within_limits(const outline *o, GError **error) {
    if (o->depth > MAX_DEPTH)
        return ac_fail(error, AC_EXIT_USAGE, "nested over %d deep", MAX_DEPTH);
    if (o->open[o->depth].is_mapping && o->open[o->depth].children > 2 * MAX_PAIRS)
        return ac_fail(error, AC_EXIT_USAGE, "over %d keys in one mapping", MAX_PAIRS);
    if (o->documents > 1)
        return ac_fail(error, AC_EXIT_USAGE, "a second document begins");
    if (g_hash_table_size(o->anchors) > MAX_ANCHORS)
        return ac_fail(error, AC_EXIT_USAGE, "over %d anchors", MAX_ANCHORS);
    if (isinf(o->total.nodes))
        return ac_fail(error, AC_EXIT_USAGE, "an alias is inside what it stands for");
    return (o->total.nodes <= MAX_NODES && o->total.bytes <= MAX_BYTES) ||
           ac_fail(error, AC_EXIT_USAGE, "over %d values or %d MB, with its aliases written out",
                   MAX_NODES, MAX_BYTES >> 20);
}

/* libyaml's loader takes quadratic time over deep nesting and many anchors, and ignores a second
 * document. */
static bool check_outline(yaml_parser_t *parser, GError **error) {
    g_autoptr(GHashTable) anchors = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    outline o = {.anchors = anchors};
    for (yaml_event_type_t type = YAML_NO_EVENT; type != YAML_STREAM_END_EVENT;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event))
            return syntax_error(parser, error);
        type = event.type;
        const size_t line = event.start_mark.line + 1;
        add_event(&o, &event);
        yaml_event_delete(&event);
        if (!within_limits(&o, error))
            return ac_fail_in(error, "line %zu", line);
    }
    return true;
}

/* A pipe has no size to ask for beforehand. */
static bool read_text(const char *path, GString *text, GError **error) {
    FILE *stream = fopen(path, "re");
    char piece[4096];
    for (size_t got = sizeof piece; stream && got == sizeof piece && text->len <= MAX_BYTES;) {
        got = fread(piece, 1, sizeof piece, stream);
        g_string_append_len(text, piece, (gssize)got);
    }
    const bool ok =
        (stream && !ferror(stream)) || ac_fail(error, AC_EXIT_USAGE, "%s", g_strerror(errno));
    if (stream)
        fclose(stream);
    return ok && (text->len <= MAX_BYTES ||
                  ac_fail(error, AC_EXIT_USAGE, "the file is over %d MB", MAX_BYTES >> 20));
}

bool ac_yaml_load(ac_yaml *file, const char *path, GError **error) {
    *file = (ac_yaml){0};
    g_autoptr(GString) text = g_string_new(NULL);
    bool ok = read_text(path, text, error);
    for (int loading = 0; ok && loading <= 1; loading++) {
        yaml_parser_t parser;
        yaml_parser_initialize(&parser);
        yaml_parser_set_input_string(&parser, (const unsigned char *)text->str, text->len);
        ok = loading ? yaml_parser_load(&parser, &file->document) || syntax_error(&parser, error)
                     : check_outline(&parser, error);
        yaml_parser_delete(&parser);
    }
    file->root = ok ? yaml_document_get_root_node(&file->document) : NULL;
    return ok;
}

void ac_yaml_clear(ac_yaml *file) {
    yaml_document_delete(&file->document);
    file->root = NULL;
}

const char *ac_yaml_text(const yaml_node_t *node) {
    return node && node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

GPtrArray *ac_yaml_items(ac_yaml *file, const yaml_node_t *node) {
    GPtrArray *items = g_ptr_array_new();
    if (node->type != YAML_SEQUENCE_NODE) {
        g_ptr_array_add(items, (gpointer)node);
        return items;
    }
    for (const yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++)
        g_ptr_array_add(items, yaml_document_get_node(&file->document, *item));
    return items;
}

static bool has_key(const GArray *pairs, guint from, const char *key) {
    for (guint i = from; i < pairs->len; i++)
        if (!g_ascii_strcasecmp(g_array_index(pairs, ac_yaml_pair, i).key, key))
            return true;
    return false;
}

/* Adds the pairs of one mapping that are not there yet, and queues the mappings that it merges. */
static bool add_pairs(ac_yaml *file, const yaml_node_t *node, GArray *pairs, GPtrArray *queue,
                      GError **error) {
    if (node->type != YAML_MAPPING_NODE)
        return ac_yaml_fail(node, error, "expected lines of the form `key: value`");
    const guint own = pairs->len;
    for (const yaml_node_pair_t *p = node->data.mapping.pairs.start;
         p < node->data.mapping.pairs.top; p++) {
        const yaml_node_t *key = yaml_document_get_node(&file->document, p->key);
        const ac_yaml_pair pair = {ac_yaml_text(key),
                                   yaml_document_get_node(&file->document, p->value)};
        if (!pair.key)
            return ac_yaml_fail(key, error, "a key must be a word");
        if (has_key(pairs, own, pair.key))
            return ac_yaml_fail(key, error, "%s is given twice", pair.key);
        if (!strcmp(pair.key, "<<"))
            g_ptr_array_extend_and_steal(queue, ac_yaml_items(file, pair.value));
        else if (!has_key(pairs, 0, pair.key))
            g_array_append_val(pairs, pair);
        if (pairs->len + queue->len - 1 > MAX_PAIRS)
            return ac_yaml_fail(node, error, "over %d keys and merges", MAX_PAIRS);
    }
    return true;
}

GArray *ac_yaml_pairs(ac_yaml *file, const yaml_node_t *node, GError **error) {
    g_autoptr(GArray) pairs = g_array_new(FALSE, FALSE, sizeof(ac_yaml_pair));
    g_autoptr(GPtrArray) queue = g_ptr_array_new();
    g_ptr_array_add(queue, (gpointer)node);
    for (guint i = 0; i < queue->len; i++)
        if (!add_pairs(file, queue->pdata[i], pairs, queue, error))
            return NULL;
    return g_steal_pointer(&pairs);
}

bool ac_yaml_fields(ac_yaml *file, const yaml_node_t *node, const char *const *names,
                    const yaml_node_t **values, GError **error) {
    for (int i = 0; names[i]; i++)
        values[i] = NULL;
    g_autoptr(GArray) pairs = ac_yaml_pairs(file, node, error);
    for (guint i = 0; pairs && i < pairs->len; i++) {
        const ac_yaml_pair pair = g_array_index(pairs, ac_yaml_pair, i);
        int index = 0;
        if (!ac_parse_choice(pair.key, names, &index, error))
            return ac_yaml_fail_at(pair.value, error);
        values[index] = pair.value;
    }
    return pairs;
}

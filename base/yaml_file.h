/* A YAML file as a tree, with errors that give the line. */
#pragma once

#include "base/error.h"

#include <yaml.h>

typedef struct {
    yaml_document_t document;
    const yaml_node_t *root; /* NULL if the file is empty */
} ac_yaml;

typedef struct {
    const char *key;
    const yaml_node_t *value;
} ac_yaml_pair;

/* Clear the file whether or not this succeeds. */
bool ac_yaml_load(ac_yaml *file, const char *path, GError **error);
void ac_yaml_clear(ac_yaml *file);

/* NULL unless the node is a scalar. */
const char *ac_yaml_text(const yaml_node_t *node);

/* The nodes of a list. Anything else is a list of one. */
GPtrArray *ac_yaml_items(ac_yaml *file, const yaml_node_t *node);

/* The ac_yaml_pairs of a mapping, with those that `<<` merges in; NULL if a key is repeated. */
GArray *ac_yaml_pairs(ac_yaml *file, const yaml_node_t *node, GError **error);

/* Sets values[i] to the value of names[i], or to NULL. Any other key is an error. */
bool ac_yaml_fields(ac_yaml *file, const yaml_node_t *node, const char *const *names,
                    const yaml_node_t **values, GError **error);

/* Both return false: one sets an error at the node's line, and one gives an error that line. */
bool ac_yaml_fail(const yaml_node_t *node, GError **error, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
bool ac_yaml_fail_at(const yaml_node_t *node, GError **error);

/* A case: one flat set of keys that names an attention problem and its inputs. Its id lists the
 * keys that differ from their defaults. docs/cases.md describes each key. */
#pragma once

#include "base/dtype.h"
#include "base/error.h"

typedef enum { AC_ALIGN_TL, AC_ALIGN_BR } ac_align;

/* Inclusive reach to each side of the diagonal; -1 is unbounded. */
typedef struct {
    int64_t left, right;
} ac_window;

/* Keys whose values are words are held as the word's position in its list. */
typedef struct {
    int dtype; /* ac_dtype */
    int64_t b, hq, hkv, sq, skv, d, dv;
    double scale;
    int causal;
    int align; /* ac_align */
    ac_window window;
    int grad;
    int fill;
    int64_t seed;
} ac_case;

/* Some keys with their values: a case in the making, or a pattern to match cases against. */
typedef struct {
    ac_case values;
    uint64_t given; /* one bit for each key */
} ac_keys;

/* Each refuses a key that is unknown or already given. `text` is key=value,key=value. */
bool ac_keys_set(ac_keys *keys, const char *name, const char *value, GError **error);
bool ac_keys_parse(ac_keys *keys, const char *text, GError **error);
bool ac_keys_merge(ac_keys *keys, const ac_keys *more, GError **error);

bool ac_keys_has(const ac_keys *keys, const char *name);

/* Whether, for some ac_keys in the array, the case has each given value, be it by default. */
bool ac_keys_match_any(const GArray *patterns, const ac_case *c);

/* Applies the defaults, and checks that the keys make a problem. */
bool ac_case_from_keys(ac_case *c, const ac_keys *keys, GError **error);

bool ac_case_parse(ac_case *c, const char *id, GError **error);

/* The caller frees it. */
char *ac_case_id(const ac_case *c);
